//! Stands in for the native half in builds without the feature `tensorrt`.

use umiak_ir::{Error, Executor, Graph, Result, error};

use crate::{BuildOptions, Engine, Plan, Progress};

fn absent() -> Error {
    error!(Unavailable, "this build of Umiak has no TensorRT; rebuild it with `--features tensorrt`")
}

pub fn availability() -> Result<String> {
    Err(absent())
}

pub fn build(_: &Plan, _: &BuildOptions, _: &Progress) -> Result<Engine> {
    Err(absent())
}

pub fn engine_executor(_: &Graph) -> Result<Box<dyn Executor>> {
    Err(absent())
}
