//! Everything that calls NVIDIA's libraries, through the C++ bridge in `native/`.

mod cache;
mod device;
mod executor;
mod ffi;
mod library;
mod network;
mod session;

use umiak_ir::Result;

pub use executor::engine_executor;

use crate::{BuildOptions, Engine, Plan, Progress};

/// The library's flavour and version, or how to install it.
pub fn availability() -> Result<String> {
    Ok(library::load()?.description.clone())
}

/// Defines the network, checks each layer's inferred type against the plan's, and builds the engine.
pub fn build(plan: &Plan, options: &BuildOptions, progress: &Progress) -> Result<Engine> {
    network::Network::define(plan)?.build(options, progress)
}
