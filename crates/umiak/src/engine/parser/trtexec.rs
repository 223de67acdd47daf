//! TensorRT's command-line program.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use umiak_ir::{Result, bail, ensure, interrupt};

use super::{Job, Release, process};
use crate::engine::ranges::shape_lists;

/// NVIDIA's Debian packages and JetPack do not put it on the search path.
const PROGRAMS: [&str; 2] = ["trtexec", "/usr/src/tensorrt/bin/trtexec"];

pub fn find() -> Result<(PathBuf, Release)> {
    for program in PROGRAMS {
        if let Some(release) =
            process::run(Command::new(program).arg("--help")).ok().as_deref().and_then(release)
        {
            return Ok((program.into(), release));
        }
        interrupt::check()?;
    }
    bail!(Unavailable, "there is no working trtexec on the search path or at {}", PROGRAMS[1])
}

/// It starts with `[TensorRT v8601]` for 8.6.1, or `[TensorRT v100300]` for 10.3.0.
fn release(help: &str) -> Option<Release> {
    let number: u32 = help.split_once("[TensorRT v")?.1.split_once(']')?.0.parse().ok()?;
    let unit = if number < 100_000 { 1000 } else { 10_000 };
    Some(Release::Classic { major: number / unit, minor: number % unit / 100 })
}

pub fn build(program: &Path, job: &Job) -> Result<()> {
    let with_path = |flag: &str, path: &Path| OsString::from_iter([flag.as_ref(), path.as_os_str()]);
    let paths = [with_path("--onnx=", &job.onnx), with_path("--saveEngine=", &job.engine)];
    process::run(Command::new(program).args(paths).args(flags(job)?)).map(drop)
}

fn flags(job: &Job) -> Result<Vec<String>> {
    let mut flags = vec!["--skipInference".into(), "--noTF32".into()];
    let profiles = &job.options.profiles;
    if job.release.is_strongly_typed() {
        flags.push("--stronglyTyped".into());
    } else {
        let remedy = "install its Python module, and use --builder python";
        ensure!(
            !job.has_fp16,
            Unsupported,
            "this trtexec would also compute the sensitive layers in FP16; {remedy}"
        );
        ensure!(profiles.len() < 2, Unsupported, "this trtexec takes only one profile; {remedy}");
        flags.extend(job.has_int8.then(|| "--int8".into()));
    }
    flags.extend(
        job.options.workspace.map(|bytes| format!("--memPoolSize=workspace:{}", bytes.div_ceil(1 << 20))),
    );
    for (index, profile) in profiles.iter().enumerate() {
        flags.extend((profiles.len() > 1).then(|| format!("--profile={index}")));
        let lists = shape_lists(profile, |name| format!("'{name}'"))?;
        flags.extend(lists.into_iter().map(|(bound, list)| format!("--{bound}Shapes={list}")));
    }
    Ok(flags)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_version_number_are_read() {
        let read = |number: &str| {
            release(&format!("&&&& RUNNING TensorRT.trtexec [TensorRT v{number}] [b26] # trtexec"))
        };
        let names = ["8601", "100300", "101302"].map(|number| read(number).unwrap().to_string());
        assert_eq!(names, ["TensorRT 8.6", "TensorRT 10.3", "TensorRT 10.13"]);
        assert!(read("").is_none());
    }
}
