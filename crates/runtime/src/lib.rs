//! What every back end implements, and how callers share one.
//!
//! A [`Backend`] prepares an [`Executable`], which is immutable and shared. A [`Context`] is one caller's stream,
//! arena and state. A [`Runner`] lends a bounded number of contexts to the threads that call it.
//!
//! Any graph can be compiled for any back end, and its results left on the device for the next one:
//!
//! ```
//! use umiak_ir::{Builder, DType, Tensor};
//! use umiak_runtime::{Backend, Place, Reference, Runner, Settings};
//!
//! let mut b = Builder::new();
//! let x = b.input("x", DType::F32, &[None])?;
//! let y = b.add(x, x)?;
//! b.output("y", y);
//!
//! let graph = Reference.wants().apply(b.finish())?;
//! let runner = Runner::new(&Reference, graph, &Settings::default())?;
//! let doubled = runner.run_to(&[Tensor::vector(&[1f32, 2.0]).into()], Place::Device)?;
//! let again = runner.run_to(&doubled, Place::Device)?;
//! assert_eq!(runner.download(&again[0])?.to_f32s(), [4.0, 8.0]);
//! # Ok::<(), umiak_ir::Error>(())
//! ```

mod backend;
mod datum;
mod host;
mod pool;
mod reference;
mod runner;
mod wants;

pub use backend::{Backend, Context, Executable, MemoryUse, ProfiledStep, Remarks, Settings};
pub use datum::{Buffer, Datum, DeviceBuffer, DeviceMemory, DeviceTensor, Place};
pub use host::{host_executable, host_tensors};
pub use reference::Reference;
pub use runner::Runner;
pub use umiak_ir::interpreter;
pub use wants::Wants;
