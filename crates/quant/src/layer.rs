//! Recognising quantized layers and activations.

use umiak_ir::{Builder, DType, Graph, Node, Op, Result, Tensor, Value};

/// Where a layer's output channels are.
#[derive(Clone, Copy)]
pub(crate) struct ChannelAxes {
    pub weight: usize,
    pub output: usize,
}

/// `None` unless `node` is a layer that can take a step for each output channel.
pub(crate) fn channel_axes(graph: &Graph, node: &Node) -> Option<ChannelAxes> {
    match node.op {
        Op::Conv { .. } => Some(ChannelAxes { weight: 0, output: 1 }),
        Op::ConvTranspose { groups: 1, .. } => Some(ChannelAxes { weight: 1, output: 1 }),
        Op::MatMul if graph.rank(node.inputs[1]) == 2 => {
            Some(ChannelAxes { weight: 1, output: graph.rank(node.output()) - 1 })
        }
        _ => None,
    }
}

/// Whether `node` is a convolution in which each channel has one filter of its own.
pub(crate) fn is_depthwise(graph: &Graph, node: &Node) -> bool {
    let Op::Conv { groups: groups @ 2.., .. } = node.op else { return false };
    [0, 1].map(|axis| graph.known_extent(node.inputs[1], axis)) == [Some(groups), Some(1)]
}

fn is_dequantized(graph: &Graph, value: Value) -> bool {
    graph.producer(value).is_some_and(|node| matches!(node.op, Op::Dequantize { .. }))
}

/// Whether a runtime can compute `node` in integers.
pub(crate) fn is_quantized_layer(graph: &Graph, node: &Node) -> bool {
    matches!(node.op, Op::Conv { .. } | Op::ConvTranspose { .. } | Op::MatMul)
        && dequantized_step(graph, node.inputs[0]).is_some()
        && is_dequantized(graph, node.inputs[1])
}

/// The step of a `Quantize` that has just one, and no zero point.
pub(crate) fn quantize_step(graph: &Graph, node: &Node) -> Option<f32> {
    only_step(graph, node).filter(|_| node.op == Op::Quantize { axis: None })
}

/// The step of the `Dequantize` that makes `value`, if it has just one, and no zero point.
pub(crate) fn dequantized_step(graph: &Graph, value: Value) -> Option<f32> {
    only_step(graph, graph.producer(value).filter(|node| node.op == Op::Dequantize { axis: None })?)
}

fn only_step(graph: &Graph, node: &Node) -> Option<f32> {
    let &[_, step] = &node.inputs[..] else { return None };
    graph.uniform_value(step).filter(|_| graph.dtype(step) == DType::F32).map(|step| step as f32)
}

/// `x` rounded to the nearest of the int8 levels.
pub(crate) fn round_trip(b: &mut Builder, x: Value, step: f32) -> Result<Value> {
    let step = b.tensor(Tensor::scalar(step));
    let levels = b.op(Op::Quantize { axis: None }, &[x, step])?;
    b.op(Op::Dequantize { axis: None }, &[levels, step])
}
