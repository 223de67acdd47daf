//! Tidying the LaTeX of formula models, which put a space between all tokens.

/// Their arguments are words, whose letters belong together.
const WORD_COMMANDS: [&str; 4] = ["\\operatorname", "\\mathrm", "\\text", "\\mathbf"];

pub(super) fn tidy_for_latex_ocr(text: &str) -> String {
    drop_needless_spaces(&join_words(text.trim()))
}

pub(super) fn tidy_for_unimernet(text: &str) -> String {
    let plain = unwrap_chinese(text).replace('"', "").replace("\r\n", "\n");
    drop_needless_spaces(&plain.chars().map(plain_form).collect::<String>())
}

/// The ASCII for full-width characters and curly quotes.
fn plain_form(character: char) -> char {
    match character {
        '\u{ff01}'..='\u{ff5e}' => char::from_u32(character as u32 - 0xfee0).unwrap_or(character),
        '\u{3000}' => ' ',
        '\u{2bc}' | '\u{2018}'..='\u{201b}' => '\'',
        '\u{201c}'..='\u{201f}' => '"',
        '\r' => '\n',
        _ => character,
    }
}

/// `\text{面积}` becomes `面积`.
fn unwrap_chinese(text: &str) -> String {
    let mut parts = text.split("\\text");
    let mut result = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let is_chinese =
            |inner: &str| !inner.contains('{') && inner.contains(|c| ('\u{4e00}'..='\u{9fff}').contains(&c));
        match part.trim_start().strip_prefix('{').and_then(|argument| argument.split_once('}')) {
            Some((inner, rest)) if is_chinese(inner) => result.extend([inner, rest]),
            _ => result.extend(["\\text", part]),
        }
    }
    result
}

/// `\mathrm { s i n }` becomes `\mathrm{sin}`.
fn join_words(text: &str) -> String {
    let (mut result, mut rest) = (String::new(), text);
    while let Some(start) = rest.find('\\') {
        result += &rest[..start];
        rest = &rest[start..];
        let after_name = WORD_COMMANDS.iter().find_map(|command| rest.strip_prefix(command));
        let has_argument = after_name
            .is_some_and(|after| [" {", "  {", "* {", " * {"].iter().any(|start| after.starts_with(start)));
        let length = rest.find('}').filter(|_| has_argument).map_or(1, |end| end + 1);
        result += &rest[..length].replace(' ', "");
        rest = &rest[length..];
    }
    result + rest
}

/// White space stays only between two letters, and as the command `\ `.
fn drop_needless_spaces(text: &str) -> String {
    let characters: Vec<_> = text.chars().collect();
    let runs: Vec<_> = characters.chunk_by(|a, b| a.is_whitespace() == b.is_whitespace()).collect();
    let is_foreign = |c: char| c.is_alphabetic() && !c.is_ascii();
    let mut result = String::new();
    for (index, &run) in runs.iter().enumerate() {
        let before = index.checked_sub(1).and_then(|index| runs[index].last().copied());
        let after = runs.get(index + 1).map(|run| run[0]);
        let is_kept = match before.zip(after).filter(|_| run[0].is_whitespace()) {
            None => true,
            Some(('\\', _)) => run[0] == ' ',
            Some((before, after)) => {
                is_foreign(before) || is_foreign(after) || before.is_alphabetic() && after.is_alphabetic()
            }
        };
        if is_kept {
            result.extend(if run[0].is_whitespace() { &run[..1] } else { run });
        }
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spaces_stay_only_where_they_mean_something() {
        let tidy = tidy_for_latex_ocr(" \\frac { a b } { 2 } \\ \\alpha x + \\mathrm { s i n } ^ { 2 } ");
        assert_eq!(tidy, "\\frac{a b}{2}\\ \\alpha x+\\mathrm{sin}^{2}");
    }

    #[test]
    fn chinese_is_unwrapped_and_wide_signs_become_ascii() {
        assert_eq!(tidy_for_unimernet("\\text {面积}＝\\text { a } （ 2 ）"), "面积=\\text{a}(2)");
    }
}
