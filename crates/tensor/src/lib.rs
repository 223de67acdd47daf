//! Dense tensors and their CPU kernels. Nothing here knows of graphs.

mod attributes;
mod dtype;
mod error;
pub mod kernels;
mod pages;
mod tensor;

pub use attributes::*;
pub use bytes::Bytes;
pub use dtype::{DType, Element};
pub use error::{Context, Error, ErrorKind, Result};
pub use half::f16;
pub use tensor::{Tensor, element_count};
