//! Rewrites for back ends with kernels of its own. They come before the graph is cut.

mod channels;
mod epilogues;
mod movement;
mod projections;
mod readers;
mod rows;
mod selected_rows;
mod siblings;
#[cfg(test)]
mod testing;
mod transposed;
mod upsampled;
mod upscaling_heads;
mod weights;

use umiak_ir::{Graph, Result};

pub use projections::merge_projections;
pub use transposed::untranspose_convolutions;

/// All the rewrites, for a device whose layers read vectors of `lanes` elements and that has every
/// [ability](crate::Abilities).
pub fn rearranged_for_vectors(graph: Graph, lanes: usize) -> Result<Graph> {
    let graph = upscaling_heads::upscale_once(untranspose_convolutions(graph)?)?;
    let graph = merge_projections(selected_rows::select_rows_first(graph)?)?;
    let graph = epilogues::join_layers(rows::merge_row_moves(graph)?)?;
    // Siblings merge first, so that they share their work before an upsampling too, and again once they are padded.
    let graph = upsampled::convolve_before_upsampling(siblings::merge_sibling_convolutions(graph)?)?;
    siblings::merge_sibling_convolutions(channels::arrange_channels(graph, lanes)?)
}
