//! The ranges that PaddleX and Paddle-TRT store beside a model.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use umiak_ir::{Context, Result, ensure};
use umiak_paddle::Program;
use umiak_tensorrt::Profile;

use super::{paddle_trt, paddlex};

/// Paddle-TRT records some 250 bytes for each tensor of a model.
const MAX_BYTES: u64 = 16 << 20;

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
        paddle_trt::parse(text)
    } else {
        paddlex::parse(text)
    }
}

#[cfg(test)]
mod tests {
    use umiak_tensorrt::Bounds;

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
            (&"[".repeat(100_000), "100000 brackets"),
            (&"- ".repeat(600_000), "1200000 bytes"),
            (&"- *a\n".repeat(300), "300 aliases"),
            (&PADDLEX.replace("736", &"7, ".repeat(5000)), "a list of 5001 numbers"),
            (&PADDLEX.replace("  ", "\t"), "spaces, not tabs"),
            ("shape_range_info { name: \"x\" least: 1 }", "`least`"),
            ("Hpi: {backend_configs: {tensorrt: {dynamic_shapes: {x: [[1], [2]]}}}}", "dynamic_shapes.x"),
        ] {
            let message = parse(text).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
