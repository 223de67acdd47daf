//! The ranges in PaddleX's `inference.yml`.

use std::collections::BTreeMap;

use serde::Deserialize;
use umiak_ir::{Result, ensure, error};
use umiak_tensorrt::{Bounds, Profile};

/// The YAML parser needs over a hundred times a file's size. Real files are below 200 kB, most of it an OCR
/// dictionary.
const MAX_BYTES: usize = 1 << 20;
/// It takes quadratic time in the depth of brackets. Real files have a few dozen.
const MAX_BRACKETS: usize = 4096;
/// Each alias repeats a list, so these two limits together bound what a small file can expand to.
const MAX_ALIASES: usize = 256;
const MAX_NUMBERS: usize = 4096;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Document {
    #[serde(rename = "Hpi")]
    hpi: Option<Hpi>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Hpi {
    backend_configs: Option<BackendConfigs>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct BackendConfigs {
    paddle_infer: Option<BackendConfig>,
    tensorrt: Option<BackendConfig>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct BackendConfig {
    #[serde(alias = "trt_dynamic_shapes")]
    dynamic_shapes: Triples<i64>,
    trt_dynamic_shape_input_data: Triples<f64>,
}

/// For each input, MIN, OPT and MAX.
type Triples<T> = Option<BTreeMap<String, [Numbers<T>; 3]>>;

#[derive(Deserialize)]
#[serde(try_from = "Vec<T>")]
struct Numbers<T>(Vec<T>);

impl<T> TryFrom<Vec<T>> for Numbers<T> {
    type Error = String;

    fn try_from(numbers: Vec<T>) -> Result<Self, String> {
        match numbers.len() {
            ..=MAX_NUMBERS => Ok(Self(numbers)),
            count => Err(format!("a list of {count} numbers is past the limit of {MAX_NUMBERS}")),
        }
    }
}

pub fn parse(text: &str) -> Result<Profile> {
    check_limits(text)?;
    let document: Option<Document> = serde_norway::from_str(text).map_err(|cause| {
        let has_tabs = text.lines().any(|line| line.starts_with('\t'));
        let advice = if has_tabs { "; YAML is indented with spaces, not tabs" } else { "" };
        error!(Input, "not a readable inference.yml ({cause}){advice}")
    })?;
    let configs = document.and_then(|document| document.hpi?.backend_configs).unwrap_or_default();
    let mut profile = Profile::default();
    // The later one wins.
    for config in [configs.paddle_infer, configs.tensorrt].into_iter().flatten() {
        for (name, shapes) in config.dynamic_shapes.unwrap_or_default() {
            let [min, opt, max] = shapes.map(|shape| shape.0);
            profile.shapes.insert(name, Bounds { min, opt, max });
        }
        for (name, samples) in config.trt_dynamic_shape_input_data.unwrap_or_default() {
            profile.values.extend(value_range(samples).map(|bounds| (name, bounds)));
        }
    }
    Ok(profile)
}

fn check_limits(text: &str) -> Result<()> {
    let check = |count: usize, most: usize, what: &str| {
        ensure!(count <= most, Input, "the file has {count} {what}, past the limit of {most}");
        Ok(())
    };
    check(text.len(), MAX_BYTES, "bytes")?;
    check(text.matches(['[', '{']).count(), MAX_BRACKETS, "brackets")?;
    let starts_name = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    check(
        text.split('*').skip(1).filter(|rest| rest.starts_with(starts_name)).count(),
        MAX_ALIASES,
        "aliases",
    )
}

/// These are sample inputs: any that are no range of integers cannot be those of a shape tensor.
fn value_range(samples: [Numbers<f64>; 3]) -> Option<Bounds> {
    let is_whole = samples.iter().flat_map(|sample| &sample.0).all(|value| value.fract() == 0.0);
    let [min, opt, max] = samples.map(|sample| sample.0.into_iter().map(|value| value as i64).collect());
    Some(Bounds { min, opt, max }).filter(|bounds| is_whole && bounds.check_order().is_ok())
}
