//! Rewrites that suit every back end with kernels of its own. They come before the graph is cut.

mod projections;
mod transposed;

pub use projections::merge_projections;
pub use transposed::untranspose_convolutions;
