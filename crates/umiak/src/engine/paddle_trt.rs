//! The ranges that Paddle-TRT collects in `shape_range_info.pbtxt`.

use std::collections::BTreeMap;

use umiak_ir::{Result, bail, ensure, error};
use umiak_tensorrt::{Bounds, Profile};

/// Protobuf text: `shape_range_info { name: "x" min_shape: 1 max_shape: 8 opt_shape: 4 ... }`, repeated.
pub fn parse(text: &str) -> Result<Profile> {
    let mut profile = Profile::default();
    let mut tokens = tokens(text);
    while let Some(token) = tokens.next() {
        ensure!(
            token == "shape_range_info" && tokens.next() == Some("{"),
            Input,
            "expected `shape_range_info {{`, found `{token}`"
        );
        let (mut name, mut field, mut lists) = (None, "", BTreeMap::<&str, Vec<i64>>::new());
        loop {
            match tokens.next() {
                None => bail!(Input, "the file ends inside a shape_range_info; it may be truncated"),
                Some("}") => break,
                Some(quoted) if field == "name" && quoted.starts_with(['"', '\'']) => {
                    name = Some(unquote(quoted))
                }
                Some(
                    word @ ("name" | "min_shape" | "opt_shape" | "max_shape" | "min_value" | "opt_value"
                    | "max_value"),
                ) => field = word,
                Some(number) => {
                    let number = number
                        .parse()
                        .map_err(|_| error!(Input, "`{number}` is no field and no whole number"))?;
                    lists.entry(field).or_default().push(number);
                }
            }
        }
        let name = name.ok_or_else(|| error!(Input, "a shape_range_info has no name"))?;
        let mut bounds = |fields: [&str; 3]| {
            let [min, opt, max] = fields.map(|field| lists.remove(field).unwrap_or_default());
            Bounds { min, opt, max }
        };
        profile.shapes.insert(name.clone(), bounds(["min_shape", "opt_shape", "max_shape"]));
        let values = bounds(["min_value", "opt_value", "max_value"]);
        profile.values.extend((!values.min.is_empty()).then_some((name, values)));
    }
    Ok(profile)
}

/// Words, quoted strings and braces. Other punctuation only separates them.
fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    let is_separator = |c: char| c.is_whitespace() || ":,;[]".contains(c);
    std::iter::from_fn(move || {
        text = text.trim_start_matches(is_separator);
        while text.starts_with('#') {
            text = text.split_once('\n').unwrap_or_default().1.trim_start_matches(is_separator);
        }
        let length = match text.chars().next()? {
            '{' | '}' => Some(1),
            quote @ ('"' | '\'') => text[1..].find(quote).map(|inner| inner + 2),
            _ => text.find(|c| is_separator(c) || "{}#\"'".contains(c)),
        };
        let (token, rest) = text.split_at(length.unwrap_or(text.len()));
        text = rest;
        Some(token)
    })
}

/// Protobuf writes each byte outside ASCII as an octal escape.
fn unquote(quoted: &str) -> String {
    let mut pieces = quoted.trim_matches(['"', '\'']).split('\\');
    let mut bytes = pieces.next().unwrap_or_default().as_bytes().to_vec();
    for piece in pieces {
        let octal = piece.get(..3).and_then(|digits| u8::from_str_radix(digits, 8).ok());
        bytes.extend(octal);
        bytes.extend(piece[if octal.is_some() { 3 } else { 0 }..].bytes());
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
