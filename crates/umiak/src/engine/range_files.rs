//! The ranges that PaddleX and Paddle-TRT store beside a model.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use serde::Deserialize;
use umiak_ir::{Context, Result, bail, ensure, error};
use umiak_paddle::Program;
use umiak_tensorrt::{Bounds, Profile};

/// Real files are below 1 MB, most of it an OCR dictionary.
const MAX_BYTES: u64 = 16 << 20;

/// The YAML parser takes quadratic time in the depth of brackets. Real files have a few dozen.
const MAX_BRACKETS: usize = 4096;

pub struct RangeFile {
    pub path: PathBuf,
    contents: Bytes,
}

impl RangeFile {
    pub fn beside(program: &Program) -> Option<Self> {
        let names = ["shape_range_info.pbtxt", "inference.yml"];
        names
            .into_iter()
            .find_map(|name| program.beside(name))
            .map(|(path, contents)| Self { path, contents })
    }

    pub fn open(path: &Path) -> Result<Self> {
        let mut contents = Vec::new();
        let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut contents));
        read.context(|| path.display())?;
        Ok(Self { path: path.into(), contents: contents.into() })
    }

    pub fn ranges(&self) -> Result<Profile> {
        let (path, size) = (self.path.display(), self.contents.len() as u64);
        ensure!(size <= MAX_BYTES, Input, "{path} is past the limit of {} MB", MAX_BYTES >> 20);
        parse(&decode(&self.contents)).context(|| path)
    }
}

/// Windows editors add a byte-order mark, or save UTF-16. Only a dictionary can hold other encodings.
fn decode(bytes: &[u8]) -> String {
    let utf16 = |units: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&units.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
}

fn parse(text: &str) -> Result<Profile> {
    let first_line = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
    if first_line.is_some_and(|line| line.starts_with("shape_range_info")) {
        paddle_trt(text)
    } else {
        paddlex(text)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Document {
    #[serde(rename = "Hpi")]
    hpi: Option<Hpi>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Hpi {
    backend_configs: BTreeMap<String, Option<BackendConfig>>,
}

/// For each input, MIN, OPT and MAX.
type Triples<T> = Option<BTreeMap<String, [Vec<T>; 3]>>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct BackendConfig {
    #[serde(alias = "trt_dynamic_shapes")]
    dynamic_shapes: Triples<i64>,
    trt_dynamic_shape_input_data: Triples<f64>,
}

fn paddlex(text: &str) -> Result<Profile> {
    let brackets = text.matches(['[', '{']).count();
    ensure!(
        brackets <= MAX_BRACKETS,
        Input,
        "the file has {brackets} brackets, past the limit of {MAX_BRACKETS}"
    );
    let document: Option<Document> =
        serde_norway::from_str(text).map_err(|cause| error!(Input, "{cause}"))?;
    let mut configs = document.and_then(|document| document.hpi).unwrap_or_default().backend_configs;
    let mut profile = Profile::default();
    // The later one wins.
    for config in ["paddle_infer", "tensorrt"].into_iter().filter_map(|name| configs.remove(name)?) {
        for (name, [min, opt, max]) in config.dynamic_shapes.unwrap_or_default() {
            profile.shapes.insert(name, Bounds { min, opt, max });
        }
        // These are sample inputs: one that is no range of integers cannot be a shape tensor's.
        for (name, samples) in config.trt_dynamic_shape_input_data.unwrap_or_default() {
            let is_whole = samples.iter().flatten().all(|value| value.fract() == 0.0);
            let [min, opt, max] =
                samples.map(|sample| sample.into_iter().map(|value| value as i64).collect());
            let bounds = Bounds { min, opt, max };
            if is_whole && bounds.check_order().is_ok() {
                profile.values.insert(name, bounds);
            }
        }
    }
    Ok(profile)
}

/// Protobuf text: `shape_range_info { name: "x" min_shape: 1 max_shape: 8 opt_shape: 4 ... }`, repeated.
fn paddle_trt(text: &str) -> Result<Profile> {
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

#[cfg(test)]
mod tests {
    use super::*;

    const PADDLEX: &str = "\
Hpi:
  backend_configs:
    paddle_infer:
      trt_dynamic_shapes: &id001
        x:
        - - 1
          - 32
        - [1, 736]
        - [8, 4000]
      trt_dynamic_shape_input_data:
        scale_factor: [[2, 2], [1, 1], [0.67, 0.67]]
        size: [[1], [2], [3]]
    tensorrt:
      dynamic_shapes: *id001
PostProcess:
  character_dict: ['文', '!', =, ~]
";

    fn expected() -> Bounds {
        Bounds { min: vec![1, 32], opt: vec![1, 736], max: vec![8, 4000] }
    }

    #[test]
    fn paddlex_files_read_the_same_however_they_were_saved() {
        let windows = format!("\u{feff}{}", PADDLEX.replace('\n', "\r\n"));
        let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [PADDLEX.as_bytes(), windows.as_bytes(), &utf16] {
            let profile = parse(&decode(bytes)).unwrap();
            assert_eq!(profile.shapes, [("x".into(), expected())].into());
            assert_eq!(Vec::from_iter(profile.values.keys()), ["size"]);
        }
        assert_eq!(parse("Global: {}").unwrap(), Profile::default());
        assert_eq!(parse("").unwrap(), Profile::default());
    }

    #[test]
    fn paddle_trt_puts_max_before_opt() {
        let text = r#"# collected
            shape_range_info { name: "x" min_shape: 1 min_shape: 32 max_shape: 8 max_shape: 4000 opt_shape: [1, 736] }
            shape_range_info{name:"\345\233\276{" min_shape:1 max_shape:1 opt_shape:1 min_value:-1 max_value:9 opt_value:4}"#;
        let profile = parse(text).unwrap();
        assert_eq!(profile.shapes["x"], expected());
        assert_eq!(
            profile.values,
            [("图{".into(), Bounds { min: vec![-1], opt: vec![4], max: vec![9] })].into()
        );
    }

    #[test]
    fn damage_is_named() {
        for (text, cause) in [
            ("shape_range_info { name: \"x\" min_shape: 1", "truncated"),
            ("shape_range_info { min_shape: 1 }", "no name"),
            (&"[".repeat(100_000), "past the limit"),
            ("shape_range_info { name: \"x\" least: 1 }", "`least`"),
            ("Hpi: {backend_configs: {tensorrt: {dynamic_shapes: {x: [[1], [2]]}}}}", "dynamic_shapes.x"),
        ] {
            let message = parse(text).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
