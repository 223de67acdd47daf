//! Everything that calls TensorRT, through the C++ bridge in `native/`.

mod building;
mod context;
mod engines;
mod executable;
mod execution;
mod ffi;
#[cfg_attr(not(unix), path = "in_process.rs")]
mod isolation;
mod library;
mod network;
mod reports;

pub use building::build;
pub use executable::prepare;
pub use library::{availability, usability};
