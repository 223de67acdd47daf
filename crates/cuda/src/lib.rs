//! Runs graphs on NVIDIA GPUs, with kernels that it generates and compiles at run time.
//!
//! `umiak-schedule` fuses and lays out each segment. `select` turns its tasks into steps, `variants` ranks each
//! step's tilings, and `emit` writes a tiling's source and arguments. All that needs no GPU, and keeps sizes
//! symbolic. `runtime` compiles, loads and launches the result.

mod backend;
mod describe;
mod emit;
mod launch;
mod loops;
mod overflow;
mod plan;
mod runtime;
mod select;
mod step;
mod sweep;
mod variants;

pub use backend::Cuda;
pub use describe::{PlannedKernel, planned_kernels, planned_loops, plans_needed};
pub use loops::PlannedLoop;
pub use runtime::Tuning;
