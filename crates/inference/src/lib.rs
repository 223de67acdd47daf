//! Paddle Inference's predictor, on top of a [`Session`](umiak::Session).
//!
//! The Python package and the C library each add their own spelling, and keep the switches that change nothing.

mod config;
mod gpus;
mod handle;
mod predictor;
mod shape_ranges;

pub use config::{Config, Gpu, Precision, Source};
pub use gpus::{GpuFacts, usable_gpus};
pub use handle::Handle;
pub use predictor::Predictor;

/// The release of Paddle that callers are told they have. They choose their calls by it.
pub const PADDLE_VERSION: &str = "3.3.1";

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
