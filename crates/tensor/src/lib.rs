//! Dense tensors and their CPU kernels. Nothing here knows of graphs.

mod attributes;
mod dtype;
mod error;
pub mod kernels;
mod pages;
mod process;
mod room;
mod tensor;
pub mod threads;

pub use attributes::*;
pub use bytes::Bytes;
pub use dtype::{DType, Element};
pub use error::{Context, Error, ErrorKind, Result};
pub use half::{bf16, f16};
pub use process::{PerProcess, ProcessBound};
pub use room::{copy_bytes, ensure_room};
pub use tensor::{Tensor, element_count};
