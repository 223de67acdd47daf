//! Chooses the kernels for each group of nodes.

mod attention;
mod conv;
mod depthwise;
mod gemm;
mod indexing;
mod layout;
mod map;
mod matmul;
pub mod pointwise;
mod quantized;
mod recurrent;
mod reduce;
mod rows;
mod sampling;
mod selection;
mod tiles;

use umiak_ir::{Node, Op, Result, Value, bail};

use crate::plan::Planner;
use crate::plan::fusion::Group;
pub use attention::has_fused_attention;

/// Threads in a block, for kernels whose threads work alone.
const BLOCK: usize = 256;

pub fn group(planner: &mut Planner, group: &Group) -> Result<()> {
    let Some(node) = group.anchor else { return pointwise::lower(planner, group) };
    match &node.op {
        Op::Reshape { .. } | Op::Squeeze { .. } | Op::Unsqueeze { .. } => layout::reshape(planner, node),
        Op::Transpose { perm } => layout::transpose(planner, node, perm),
        Op::Expand => layout::expand(planner, node),
        Op::Tile => layout::tile(planner, node),
        Op::Concat { axis } => layout::concat(planner, node, *axis),
        Op::Split { axis } => layout::split(planner, node, *axis),
        Op::Slice { axes } => layout::slice(planner, node, axes),
        Op::Trim => layout::trim(planner, node),
        Op::Pad(mode) => layout::pad(planner, group, node, *mode),

        Op::Gather { .. } | Op::GatherElements { .. } | Op::GatherNd => {
            indexing::gather(planner, group, node)
        }
        Op::ScatterElements { combine, .. } | Op::ScatterNd { combine } => {
            indexing::scatter(planner, node, *combine)
        }
        Op::OneHot(_) => indexing::one_hot(planner, group, node),
        Op::Range => indexing::range(planner, group, node),
        Op::TopK { axis, largest } => selection::top_k(planner, node, *axis, *largest),
        Op::Nms(settings) => selection::nms(planner, node, *settings),

        Op::Reduce { kind, axes, .. } => reduce::reduce(planner, group, node, *kind, axes),
        Op::ArgExtreme { largest, axis, .. } => reduce::arg_extreme(planner, group, node, *axis, *largest),
        Op::CumSum { axis, exclusive, reverse } => {
            reduce::cumsum(planner, group, node, *axis, *exclusive, *reverse)
        }
        Op::Softmax { axis } | Op::LogSoftmax { axis } => rows::softmax(planner, group, node, *axis),
        Op::LayerNorm { axis, epsilon } | Op::RmsNorm { axis, epsilon } => {
            rows::layer_norm(planner, group, node, *axis, *epsilon)
        }
        Op::GroupNorm { groups, epsilon } => rows::group_norm(planner, group, node, *groups, *epsilon),

        Op::MatMul => matmul::lower(planner, group, node),
        Op::Conv { window, groups } => conv::conv(planner, group, node, window, *groups),
        Op::ConvTranspose { window, groups, .. } => {
            conv::conv_transpose(planner, group, node, window, *groups)
        }
        Op::DeformConv { window, groups, offset_groups } => {
            conv::deform_conv(planner, group, node, window, *groups, *offset_groups)
        }
        Op::Attention { scale } => attention::lower(planner, group, node, *scale),
        Op::Rnn { cell, direction } => recurrent::lower(planner, node, *cell, *direction),
        Op::Pool { kind, window, .. } => sampling::pool(planner, group, node, *kind, Some(window)),
        Op::AdaptivePool { kind, .. } => sampling::pool(planner, group, node, *kind, None),
        Op::Resize { interpolation, coordinates } => {
            sampling::resize(planner, group, node, *interpolation, *coordinates)
        }
        Op::GridSample(settings) => sampling::grid_sample(planner, group, node, *settings),
        Op::RoiAlign(settings) => sampling::roi_align(planner, group, node, *settings),
        op => bail!(Unsupported, "{} has no GPU kernel", op.name()),
    }
}

/// Whether the operator runs on the host: the size of its result depends on the data, or it draws random numbers.
pub fn runs_on_host(op: &Op) -> bool {
    matches!(op, Op::NonZero | Op::Unique { .. } | Op::Random { .. })
}

/// The operands whose elements must be known when a plan is made, because they decide a shape.
pub fn shape_operands(node: &Node) -> &[Value] {
    match node.op {
        Op::Range => &node.inputs,
        Op::Slice { .. } => &node.inputs[1..],
        Op::Reshape { .. } | Op::Expand | Op::Tile | Op::Split { .. } | Op::Pad(_) | Op::Trim => {
            &node.inputs[1..2]
        }
        Op::TopK { .. } | Op::OneHot(_) | Op::Resize { .. } => &node.inputs[1..2],
        _ => &[],
    }
}
