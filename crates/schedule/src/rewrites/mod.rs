//! Rewrites for back ends with kernels of its own. They come before the graph is cut.

mod channels;
mod projections;
mod transposed;

pub use channels::pad_inner_channels;
pub use projections::merge_projections;
pub use transposed::untranspose_convolutions;
