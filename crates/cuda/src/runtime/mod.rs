//! Compiles, loads and runs plans.

mod constants;
mod kernels;
mod lane;
mod loaded;
mod loader;
mod measure;
mod plan_cache;
mod run;
mod session;
mod tensor;

use std::sync::{Mutex, MutexGuard, PoisonError};

use umiak_gpu::{Device, nvrtc};
use umiak_ir::Result;

pub use measure::{Profile, ProfiledStep};
pub use session::{Options, Session, Tuning};
pub use tensor::DeviceTensor;

/// Every locked table here stays valid between any two of its changes, so a panic elsewhere does not spoil it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn describe(device: &Device) -> Result<String> {
    Ok(format!("{}, NVRTC {}", device.describe()?, nvrtc::version()?))
}
