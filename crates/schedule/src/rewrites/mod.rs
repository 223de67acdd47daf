//! Rewrites for back ends with kernels of its own. They come before the graph is cut.

mod channels;
mod movement;
mod projections;
mod rows;
mod siblings;
#[cfg(test)]
mod testing;
mod transposed;
mod upsampled;
mod weighted_sums;
mod weights;

pub use channels::arrange_channels;
pub use projections::merge_projections;
pub use rows::merge_row_moves;
pub use siblings::merge_sibling_convolutions;
pub use transposed::untranspose_convolutions;
pub use upsampled::convolve_before_upsampling;
pub use weighted_sums::sum_short_products;
