//! CPU kernels. The IR's type inference validates the operands and gives each kernel the `shape` of
//! its result, which is not empty unless noted. Only what depends on values, such as an index, can
//! fail here.
//!
//! Arithmetic is compiled for three types: 16-bit floats compute as float32, and all integers as int64.

#[macro_use]
mod number;

mod boxes;
mod convolution;
mod indexing;
mod layout;
mod matrix;
mod normalization;
mod ordering;
mod pointwise;
mod pooling;
mod quantization;
mod recurrent;
mod reduction;
mod sampling;
mod sources;
mod walk;

pub use boxes::{nms, roi_align};
pub use convolution::{conv, conv_transpose, deform_conv};
pub use indexing::{gather, gather_elements, gather_nd, nonzero, scatter_elements, scatter_nd};
pub use layout::{Stride, concat, expand, pad, slice, split, tile, transpose};
pub use matrix::{attention, matmul};
pub use normalization::{channel_affine, group_norm, layer_norm, softmax};
pub use ordering::{arg_extreme, top_k, unique};
pub use pointwise::{activation, binary, select, unary};
pub use pooling::{adaptive_pool, pool};
pub use quantization::{dequantize, quantize};
pub use recurrent::rnn;
pub use reduction::{cumsum, reduce};
pub use sampling::{grid_sample, resize, resize_taps};
pub use sources::{one_hot, random, range};
