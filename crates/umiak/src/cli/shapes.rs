//! Shapes as people type them.

use umiak_ir::MAX_RANK;

/// Splits `NAME=VALUE` at the last `=`, since names are the model's and may hold one.
pub fn named(text: &str, form: &str) -> Result<(String, String), String> {
    let (name, value) = text.rsplit_once('=').ok_or_else(|| format!("expected {form}"))?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

/// Parses `NAME=SHAPE`.
pub fn named_shape(text: &str) -> Result<(String, Vec<Option<usize>>), String> {
    let (name, extents) = named(text, "NAME=SHAPE, as in x=1x3x48x320")?;
    Ok((name, shape(&extents)?))
}

/// Splits `MIN:OPT:MAX` and the like.
pub fn bounds(text: &str) -> Vec<&str> {
    text.split([':', '：']).collect()
}

/// The entries of `1x3x48`, `1,3,48`, `[1, 3, 48]`, `(1, 3, 48,)` or `[1 3 48]`, also with the punctuation
/// of a Chinese keyboard.
fn entries(text: &str) -> Vec<&str> {
    const SEPARATORS: [char; 6] = ['x', 'X', '×', '*', ',', '，'];
    const BRACKETS: [(char, char); 4] = [('[', ']'), ('(', ')'), ('（', '）'), ('【', '】')];
    let text = text.trim();
    let inner = BRACKETS.iter().find_map(|&(open, close)| text.strip_prefix(open)?.strip_suffix(close));
    let inner = inner.unwrap_or(text).trim().trim_end_matches([',', '，']);
    if inner.contains(SEPARATORS) {
        inner.split(SEPARATORS).map(str::trim).collect()
    } else {
        inner.split_whitespace().collect()
    }
}

/// A free axis, typed as `-1`, `?` or `None`, gives `None`.
fn shape(text: &str) -> Result<Vec<Option<usize>>, String> {
    let extent = |entry: &str| match entry {
        "-1" | "?" | "？" | "None" => Ok(None),
        number => number.parse::<u32>().map(|extent| Some(extent as usize)).map_err(|_| {
            format!("`{number}` is not an extent; write shapes like 1x3x48x320, with -1 or ? for a free axis")
        }),
    };
    let shape = entries(text).into_iter().map(extent).collect::<Result<Vec<_>, _>>()?;
    match shape.len() {
        0..=MAX_RANK => Ok(shape),
        rank => Err(format!("rank {rank} is above the limit of {MAX_RANK}")),
    }
}

/// A shape with no free axis.
pub fn fixed_shape(text: &str) -> Result<Vec<usize>, String> {
    let extents: Option<_> = shape(text)?.into_iter().collect();
    extents.ok_or_else(|| format!("`{text}` has a free axis, but a bound needs numbers"))
}

/// Whole numbers of either sign, listed like the extents of a shape.
pub fn numbers(text: &str) -> Result<Vec<i64>, String> {
    let number = |entry: &str| entry.parse().map_err(|_| format!("`{entry}` is not a whole number"));
    entries(text).into_iter().map(number).collect()
}

/// Any numbers, listed in the same way.
pub fn decimals(text: &str) -> Result<Vec<f32>, String> {
    let number = |entry: &str| entry.parse().map_err(|_| format!("`{entry}` is not a number"));
    entries(text).into_iter().map(number).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_shape() {
        let plain =
            ["1x3x?x-1", "1,3,-1,-1", "[1, 3, -1, -1]", " (1, 3, None, ?,) ", "[ 1  3 -1 -1]", "1*3*?*?"];
        for text in plain.into_iter().chain(["1×3×?×?", "（1，3，？，？）"]) {
            assert_eq!(shape(text), Ok(vec![Some(1), Some(3), None, None]), "{text}");
        }
        assert_eq!(named_shape("a=b=[]"), Ok(("a=b".into(), vec![])));
    }

    #[test]
    fn mistakes_are_quoted() {
        for (text, culprit) in [("1x-2", "`-2`"), ("1xx3", "``"), ("[1,3", "`[1`"), ("1.5", "`1.5`")] {
            assert!(shape(text).unwrap_err().contains(culprit), "{text}");
        }
        assert!(named_shape("1x3").unwrap_err().contains("NAME=SHAPE"));
    }
}
