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

/// Parses `1x3x48x320`, `1,3,48,320` or `[1, 3, -1, -1]`. A free axis, typed as `-1`, `?` or `None`,
/// gives `None`.
pub fn shape(text: &str) -> Result<Vec<Option<usize>>, String> {
    let text = text.trim();
    let brackets = [('[', ']'), ('(', ')')];
    let inner = brackets.iter().find_map(|&(open, close)| text.strip_prefix(open)?.strip_suffix(close));
    let inner = inner.unwrap_or(text).trim().trim_end_matches(',');
    if inner.is_empty() {
        return Ok(Vec::new());
    }
    let extents = inner.split(['x', 'X', '×', ',', '，']).map(|extent| match extent.trim() {
        "-1" | "?" | "None" => Ok(None),
        number => number.parse::<u32>().map(|extent| Some(extent as usize)).map_err(|_| {
            format!("`{number}` is not an extent; write shapes like 1x3x48x320, with -1 or ? for a free axis")
        }),
    });
    let shape = extents.collect::<Result<Vec<_>, _>>()?;
    match shape.len() {
        0..=MAX_RANK => Ok(shape),
        rank => Err(format!("rank {rank} is above the limit of {MAX_RANK}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_shape() {
        for text in ["1x3x?x-1", "1,3,-1,-1", "[1, 3, -1, -1]", " (1, 3, None, ?,) ", "1×3×?×?", "1，3，?，?"]
        {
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
