//! Stands in for the native half in builds without the feature `tensorrt`.

use std::sync::Arc;

use umiak_ir::{Error, Result, error};
use umiak_runtime::{Executable, Settings};

use crate::{BuildOptions, Engine, Network, Plan, Progress};

fn absent() -> Error {
    error!(Unavailable, "this build of Umiak has no TensorRT; rebuild it with `--features tensorrt`")
}

pub fn availability() -> Result<String> {
    Err(absent())
}

pub fn usability() -> Result<String> {
    Err(absent())
}

pub fn build(_: &Plan, _: &BuildOptions, _: &Progress) -> Result<Engine> {
    Err(absent())
}

pub fn prepare(_: Network, _: &Settings) -> Result<Arc<dyn Executable>> {
    Err(absent())
}
