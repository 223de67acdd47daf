//! What every back end implements, and how callers share one.
//!
//! A [`Backend`] prepares an [`Executable`], which is immutable and shared. A [`Context`] is one caller's stream,
//! arena and state. A [`Runner`] lends a bounded number of contexts to the threads that call it, and
//! [`Compiled`] adds FP16, with a way back to FP32 when that overflows.
//!
//! Any graph can be compiled for any back end, and its results left on the device for the next one:
//!
//! ```
//! use umiak_ir::{Builder, DType, Tensor};
//! use umiak_runtime::{Backend, Compiled, Place, Reference, Settings};
//!
//! let mut b = Builder::new();
//! let x = b.input("x", DType::F32, &[None])?;
//! let y = b.add(x, x)?;
//! b.output("y", y);
//!
//! let graph = Reference.wants().apply(b.finish())?;
//! let compiled = Compiled::new(&Reference, graph, None, &Settings::default())?;
//! let doubled = compiled.run_to(&[Tensor::vector(&[1f32, 2.0]).into()], Place::Device)?;
//! let again = compiled.run_to(&doubled, Place::Device)?;
//! assert_eq!(compiled.runner().download(&again[0])?.to_f32s(), [4.0, 8.0]);
//! # Ok::<(), umiak_ir::Error>(())
//! ```

mod backend;
mod compiled;
mod datum;
mod host;
mod pool;
mod probes;
mod reference;
mod runner;
mod wants;

pub use backend::{
    Backend, Context, Executable, MemoryUse, ProfiledStep, Remarks, Settings, check_capacities,
};
pub use compiled::Compiled;
pub use datum::{Buffer, Datum, DeviceBuffer, DeviceMemory, DeviceTensor, Place};
pub use host::{host_executable, host_tensors};
pub use reference::Reference;
pub use runner::Runner;
pub use umiak_ir::interpreter;
pub use wants::Wants;
