//! The YAML file beside a model, and typed access to its fields.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde_norway::Value;
use umiak_ir::{Context, Result, ensure, error};

/// In order of preference.
const FILE_NAMES: [&str; 6] =
    ["inference.yml", "inference.yaml", "infer_cfg.yml", "deploy.yaml", "deploy.yml", "model.yml"];
/// A formula model's file, with its vocabulary, has about 2 MiB.
const MAX_BYTES: u64 = 64 << 20;
/// The parser's time grows with the square of their depth.
const MAX_BRACKETS: usize = 50_000;

/// Whose script the file is for. They read steps of the same name in different ways.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Suite {
    /// PaddleX 3, and the exports of PaddleOCR and PaddleClas, which it reads.
    PaddleX3,
    PaddleX2,
    PaddleX1,
    PaddleDetection,
    PaddleSeg,
}

pub(crate) struct Config {
    pub file_name: &'static str,
    root: Value,
}

impl Config {
    pub fn find(folder: &Path) -> Result<Option<Self>> {
        let Some(file_name) = FILE_NAMES.into_iter().find(|name| folder.join(name).is_file()) else {
            return Ok(None);
        };
        let text = read_text(&folder.join(file_name)).context(|| file_name)?;
        Self::parse(file_name, &text).context(|| file_name).map(Some)
    }

    pub fn require(folder: &Path) -> Result<Self> {
        Self::find(folder)?.ok_or_else(|| {
            error!(
                Model,
                "no inference.yml, infer_cfg.yml, deploy.yaml or model.yml is beside it, so its steps are not known"
            )
        })
    }

    pub fn parse(file_name: &'static str, text: &str) -> Result<Self> {
        let is_pointer = text.starts_with("version https://git-lfs");
        ensure!(!is_pointer, Model, "it is a Git LFS pointer; fetch the file itself with `git lfs pull`");
        let brackets = text.bytes().filter(|byte| matches!(byte, b'[' | b'{')).count();
        ensure!(brackets <= MAX_BRACKETS, Model, "it has more brackets than the limit of {MAX_BRACKETS}");
        let root: Value =
            serde_norway::from_str(text).map_err(|cause| error!(Model, "it is not YAML ({cause})"))?;
        ensure!(root.is_mapping(), Model, "it lists no settings");
        Ok(Self { file_name, root })
    }

    pub fn fields(&self) -> Fields<'_> {
        Fields { name: "", value: &self.root }
    }

    pub fn model_name(&self) -> &str {
        self.root["Global"]["model_name"].as_str().unwrap_or_default()
    }

    pub fn suite(&self) -> Suite {
        let has = |key| self.fields().get(key).is_present();
        if has("Transforms") {
            let version = self.fields().get("version").text().ok().flatten();
            if version.is_some_and(|version| version.starts_with('2')) {
                Suite::PaddleX2
            } else {
                Suite::PaddleX1
            }
        } else if !self.model_name().is_empty() || has("PreProcess") {
            Suite::PaddleX3
        } else if has("Deploy") {
            Suite::PaddleSeg
        } else {
            Suite::PaddleDetection
        }
    }

    /// The steps before the network, each under its name.
    pub fn steps(&self) -> Result<Vec<Fields<'_>>> {
        let root = self.fields();
        let lists = [
            root.get("PreProcess").get("transform_ops"),
            root.get("Preprocess"),
            root.get("Deploy").get("transforms"),
            root.get("Transforms"),
        ];
        let list =
            lists.into_iter().find(Fields::is_present).ok_or_else(|| error!(Model, "it lists no steps"))?;
        list.items()?.into_iter().map(Fields::as_step).collect()
    }
}

/// The text of a file, without a byte order mark.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, Model, "it is larger than the limit of {MAX_BYTES} bytes");
    let text =
        String::from_utf8(bytes).map_err(|_| error!(Model, "it is not UTF-8 text; save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// A value under its key. One that is missing is null, and each getter gives `None` for that.
#[derive(Clone, Copy)]
pub(crate) struct Fields<'a> {
    pub name: &'a str,
    value: &'a Value,
}

impl<'a> Fields<'a> {
    pub fn get(self, key: &'a str) -> Self {
        Self { name: key, value: self.value.get(key).unwrap_or(&Value::Null) }
    }

    /// Whether the key is there, even without a value.
    pub fn has(self, key: &str) -> bool {
        self.value.get(key).is_some()
    }

    pub fn is_present(&self) -> bool {
        !self.value.is_null()
    }

    pub fn is_list(&self) -> bool {
        self.value.is_sequence()
    }

    /// A step is a map with its name under `type`, or a map from its name to its settings.
    fn as_step(self) -> Result<Self> {
        let typed = self.value["type"].as_str().map(|name| Self { name, ..self });
        let keyed = || {
            let (name, value) = self.value.as_mapping()?.iter().next()?;
            Some(Self { name: name.as_str()?, value })
        };
        typed.or_else(keyed).ok_or_else(|| error!(Model, "a step under `{}` has no name", self.name))
    }

    fn typed<T>(self, kind: &str, read: impl FnOnce(&'a Value) -> Option<T>) -> Result<Option<T>> {
        if !self.is_present() {
            return Ok(None);
        }
        read(self.value).map(Some).ok_or_else(|| error!(Model, "`{}` is not {kind}", self.name))
    }

    /// The getter's value, which must be there.
    pub fn needed<T>(self, getter: impl FnOnce(Self) -> Result<Option<T>>) -> Result<T> {
        getter(self)?.ok_or_else(|| error!(Model, "`{}` is missing", self.name))
    }

    pub fn items(self) -> Result<Vec<Self>> {
        let list = self.typed("a list", Value::as_sequence)?;
        Ok(list.into_iter().flatten().map(|value| Self { value, ..self }).collect())
    }

    pub fn entries(self) -> Result<Vec<(String, Self)>> {
        let map = self.typed("a map", Value::as_mapping)?.into_iter().flatten();
        Ok(map.filter_map(|(key, value)| Some((spelling(key)?, Self { value, ..self }))).collect())
    }

    pub fn flag(self) -> Result<Option<bool>> {
        self.typed("true or false", Value::as_bool)
    }

    pub fn text(self) -> Result<Option<String>> {
        self.typed("text", spelling)
    }

    pub fn texts(self) -> Result<Option<Vec<String>>> {
        self.typed("a list of texts", |list| list.as_sequence()?.iter().map(spelling).collect())
    }

    pub fn number(self) -> Result<Option<f64>> {
        self.typed("a number", number)
    }

    pub fn count(self) -> Result<Option<usize>> {
        self.typed("a whole number from 1 to a million", count)
    }

    /// Two counts, or one for both.
    pub fn pair(self) -> Result<Option<[usize; 2]>> {
        self.typed("one or two whole numbers from 1 to a million", |value| repeated(value, count))
    }

    /// `N` numbers, or one for all.
    pub fn numbers<const N: usize>(self) -> Result<Option<[f64; N]>> {
        self.typed(&format!("one number or {N}"), |value| repeated(value, number))
    }
}

/// Labels and characters that look like numbers are not always quoted.
fn spelling(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        Value::Bool(flag) => Some(flag.to_string()),
        _ => None,
    }
}

/// Also reads a quotient such as `1./255.`, which the suites evaluate as Python.
fn number(value: &Value) -> Option<f64> {
    let quotient = |text: &str| {
        let (dividend, divisor) = text.split_once('/').unwrap_or((text, "1"));
        Some(dividend.trim().parse::<f64>().ok()? / divisor.trim().parse::<f64>().ok()?)
    };
    value.as_f64().or_else(|| quotient(value.as_str()?)).filter(|number| number.is_finite())
}

fn count(value: &Value) -> Option<usize> {
    number(value)
        .filter(|number| number.fract() == 0.0 && (1.0..=1e6).contains(number))
        .map(|whole| whole as usize)
}

fn repeated<T: Copy, const N: usize>(value: &Value, read: fn(&Value) -> Option<T>) -> Option<[T; N]> {
    match value.as_sequence().map_or(std::slice::from_ref(value), Vec::as_slice) {
        [one] => Some([read(one)?; N]),
        several => several.iter().map(read).collect::<Option<Vec<_>>>()?.try_into().ok(),
    }
}
