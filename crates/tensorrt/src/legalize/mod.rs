//! Brings a graph into the subset of the IR that maps directly onto layers.

mod refusals;
mod rewrites;
mod sorting;

use umiak_ir::{
    Activation, Binary, Combine, DType, Graph, Interpolation, Node, Op, Padding, PoolKind, Reduction, Result,
    Unary, Value,
};

pub use refusals::{refusals, refuse};
pub use rewrites::TOP_K_LIMIT;
pub use sorting::{bound_sorts, is_open_sort};

/// Only the shared decompositions, which leave fewer operators to pad.
pub fn decompose(graph: &Graph) -> Result<Graph> {
    umiak_passes::decompose(graph, &has_layer)
}

pub fn legalize(graph: &Graph) -> Result<Graph> {
    let graph = to_layers(graph)?;
    let has_sorts = graph.all_nodes().iter().any(|node| matches!(node.op, Op::TopK { .. }));
    if has_sorts { to_layers(&sorting::order_ties(&graph)?) } else { Ok(graph) }
}

/// Shared decompositions come first, then TensorRT's own rewrites. Each makes work for the other.
fn to_layers(graph: &Graph) -> Result<Graph> {
    let is_legal =
        |graph: &Graph, node: &Node| has_layer(graph, node) && rewrites::find(graph, node).is_none();
    let legal = umiak_passes::legalize(graph, is_legal, |r, node| {
        if !has_layer(r.source, node)
            && let Some(results) = umiak_passes::decomposition(r, node)?
        {
            return Ok(Some(results));
        }
        let Some(rewrite) = rewrites::find(r.source, node) else { return Ok(None) };
        let inputs = r.mapped_all(&node.inputs)?;
        rewrite(r, &node.op, &inputs).map(Some)
    })?;
    Ok(legal.into_owned())
}

/// False for what is better, or only, expressed by a shared decomposition.
fn has_layer(graph: &Graph, node: &Node) -> bool {
    let Some(&x) = node.inputs.first() else { return true };
    let (dtype, rank) = (graph.dtype(x), graph.rank(x));
    let are_constant = |values: &[Value]| values.iter().all(|&value| graph.constant(value).is_some());
    match &node.op {
        Op::Unary(Unary::Expm1 | Unary::Log1p) | Op::Binary(Binary::Mod | Binary::LessEqual) => false,
        Op::Unary(Unary::Not) | Op::Binary(Binary::And | Binary::Or | Binary::Xor) => dtype == DType::Bool,
        // TensorRT's softplus is specified as `log(exp(x) + 1)`, which overflows.
        Op::Activation(
            Activation::HardSwish | Activation::Silu | Activation::Mish | Activation::Softplus,
        ) => false,
        Op::ChannelAffine { axis } => {
            (4..=5).contains(&rank)
                && graph.known_extent(x, *axis).is_some()
                && are_constant(&node.inputs[1..])
        }
        Op::Reduce { kind, .. } => dtype != DType::Bool && (dtype.is_float() || *kind != Reduction::Mean),
        // TopK does not specify which of several equal elements it takes.
        Op::ArgExtreme { .. } => false,
        Op::LogSoftmax { .. } | Op::RmsNorm { .. } | Op::Split { .. } | Op::NonZero | Op::Unique { .. } => {
            false
        }
        Op::GroupNorm { .. } => rank > 2 && graph.known_extent(x, 1).is_some(),
        Op::ScatterElements { combine, .. } | Op::ScatterNd { combine } => *combine == Combine::Assign,
        Op::OneHot(to) => {
            to.size() > 1 && graph.uniform_value(node.inputs[1]).is_some_and(|depth| depth > 0.0)
        }
        Op::MatMul => dtype.is_float(),
        // The layer's result has the shape of the query, and the builder fails on one in or before a loop.
        Op::Attention { .. } => {
            graph.shape(x)[3] == graph.shape(node.inputs[2])[3]
                && !graph.all_nodes().iter().any(|node| node.op == Op::Loop)
        }
        Op::Conv { window, .. } => window.padding != Padding::Same,
        Op::Pool { kind, window, ceil } => {
            let Padding::Explicit(pads) = &window.padding else { return false };
            let meets_input = pads.iter().zip(&window.kernel).all(|(pad, &size)| pad.0.max(pad.1) < size);
            let is_dense = window.dilations.iter().all(|&dilation| dilation == 1);
            meets_input && is_dense && !ceil && dtype.is_float() && *kind != PoolKind::MaxIndex
        }
        Op::Resize { interpolation, .. } => {
            let fits = if *interpolation == Interpolation::Cubic { rank == 4 } else { rank <= 5 };
            fits && dtype.is_float() && step_follows_sizes(graph, node)
        }
        Op::AdaptivePool { .. } | Op::DeformConv { .. } | Op::RoiAlign(_) | Op::Nms(_) | Op::Rnn { .. } => {
            false
        }
        Op::Quantize { axis } | Op::Dequantize { axis } => is_plain_int8(graph, node, *axis),
        _ => true,
    }
}

/// The resize layer steps by `input / output`, which is `1 / scale` only when no size was rounded.
fn step_follows_sizes(graph: &Graph, node: &Node) -> bool {
    let (x, target) = (node.inputs[0], node.inputs[1]);
    let is_exact = |(axis, scale): (usize, f64)| {
        let extent = graph.known_extent(x, axis).unwrap_or(1);
        (extent as f64 * scale).fract() == 0.0
    };
    !graph.dtype(target).is_float()
        || graph.constant(target).is_some_and(|scales| (2..).zip(scales.to_f64s()).all(is_exact))
}

/// TensorRT's quantization is symmetric int8 with constant positive steps, per channel only for weights.
fn is_plain_int8(graph: &Graph, node: &Node, axis: Option<usize>) -> bool {
    let (data, step) = (node.inputs[0], node.inputs[1]);
    let stored = if matches!(node.op, Op::Quantize { .. }) { node.output() } else { data };
    let is_positive = |step: &f32| step.is_finite() && *step > 0.0;
    graph.dtype(stored) == DType::I8
        && graph.rank(data) > 0
        && graph.constant(step).is_some_and(|steps| steps.to_f32s().iter().all(is_positive))
        && node.inputs.get(2).is_none_or(|&zero| graph.uniform_value(zero) == Some(0.0))
        && (axis.is_none() || graph.constant(data).is_some())
}
