//! Compiles, loads and launches plans. Each module uses only those above it in this list.
//!
//! | Module | Holds |
//! |---|---|
//! | `workspace` | A stream, with its arena, host copies and fault reports |
//! | `growing` | Tensors that a loop appends to in place |
//! | `arguments` | A launch at one size and in one place in memory |
//! | `kernels`, `background` | Compiled kernels, and the threads that compile while stand-ins run |
//! | `constants`, `choices` | Weights on the GPU, and the variants that timing has chosen |
//! | `loaded_step`, `loaded_plan` | A plan whose kernels and weights are on the GPU |
//! | `instance`, `instances` | A plan bound to one size, with its CUDA graph; a cache of those |
//! | `timing`, `tuning` | The times of steps, and choosing variants by them |
//! | `engine` | All that contexts share |
//! | `ports` | The memory of one launch |
//! | `run`, `context` | One caller's runs |

mod arguments;
mod background;
mod choices;
mod constants;
mod context;
mod engine;
mod growing;
mod instance;
mod instances;
mod kernels;
mod loaded_plan;
mod loaded_step;
mod locks;
mod ports;
mod run;
mod timing;
mod tuning;
mod workspace;

pub use choices::Tuning;
pub use context::CudaContext;
pub use engine::{Engine, Options};
