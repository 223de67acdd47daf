//! TensorRT's Python module.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::{Value, json};
use umiak_ir::{ErrorKind, Result, error};
use umiak_tensorrt::{Bounds, Profile};

use super::{Job, Release, process};

const SCRIPT: &str = include_str!("build_engine.py");

/// That of the active environment, or else the one on the search path.
pub fn interpreter() -> PathBuf {
    let environments = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    let mut programs = environments
        .flat_map(|root| ["bin/python", "Scripts/python.exe", "python.exe"].map(|name| root.join(name)));
    programs
        .find(|program| program.is_file())
        .unwrap_or_else(|| if cfg!(windows) { "python" } else { "python3" }.into())
}

/// From a file rather than `-c`, which would let modules in the working folder stand in for TensorRT.
fn script(interpreter: &Path, folder: &Path) -> Result<Command> {
    let (path, mut command) = (folder.join("build_engine.py"), Command::new(interpreter));
    fs::write(&path, SCRIPT)?;
    command.arg(path);
    Ok(command)
}

pub fn release(interpreter: &Path) -> Result<Release> {
    let folder = process::private_folder()?;
    let printed =
        process::run(&mut script(interpreter, folder.path())?).map_err(|error| match error.kind() {
            ErrorKind::Interrupted => error,
            _ => error.context(interpreter.display()).with_kind(ErrorKind::Unavailable),
        })?;
    let parse = |line: &str| {
        let (module, version) = line.split_once(' ')?;
        let mut numbers = version.split('.').map(str::parse);
        let (major, minor) = (numbers.next()?.ok()?, numbers.next()?.ok()?);
        match module {
            "tensorrt" => Some(Release::Classic { major, minor }),
            "tensorrt_rtx" => Some(Release::Rtx { major, minor }),
            _ => None,
        }
    };
    printed
        .lines()
        .find_map(parse)
        .ok_or_else(|| error!(Unavailable, "{} names no TensorRT version", interpreter.display()))
}

pub fn build(interpreter: &Path, job: &Job) -> Result<()> {
    let triples = |ranges: &BTreeMap<String, Bounds>| {
        Value::from_iter(
            ranges.iter().map(|(name, range)| (name.clone(), json!([range.min, range.opt, range.max]))),
        )
    };
    let ranges =
        |profile: &Profile| json!({ "shapes": triples(&profile.shapes), "values": triples(&profile.values) });
    let request = json!({
        "onnx": job.onnx.to_string_lossy(),
        "engine": job.engine.to_string_lossy(),
        "profiles": Vec::from_iter(job.options.profiles.iter().map(ranges)),
        "workspace": job.options.workspace,
        "compute_capabilities": job.options.compute_capabilities,
        "strongly_typed": job.release.is_strongly_typed(),
        "fp16": job.has_fp16,
        "int8": job.has_int8,
    });
    let path = job.folder.join("request.json");
    fs::write(&path, request.to_string())?;
    process::run(script(interpreter, job.folder)?.arg(path)).map(drop)
}
