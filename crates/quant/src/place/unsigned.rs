//! The element types with which ONNX Runtime is both fast and right on every processor.
//!
//! Without VNNI, its kernels for signed weights add pairs of products in 16 bits, which saturates
//! unless the activations stay below 128. Activations that are never negative do so as uint8 with a
//! zero point of 0. All others get a zero point of 128, and their layers get unsigned weights.

use rustc_hash::{FxHashMap, FxHashSet};
use umiak_ir::{Activation, DType, Graph, Node, Op, Rebuild, Result, Role, Uses, Value, rebuild};

use super::sites::{commutes_with_rounding, is_average, rectifier_bound};
use crate::HIGHEST_LEVEL;
use crate::layer::{dequantized_step, is_depthwise, is_quantized_layer, quantize_step};
use crate::weight::Weight;

const MIDDLE: u8 = 128;

/// Without `may_clip_levels`, every activation gets the zero point of 128.
pub(super) fn make_unsigned(graph: &Graph, may_clip_levels: bool) -> Result<Graph> {
    let zero_points = zero_points(graph, may_clip_levels);
    let zero_point_behind = |value: Value| zero_points.get(graph.producer(value)?.inputs.first()?).copied();
    rebuild(graph, |r, node| {
        let Some(&output) = node.outputs.first() else { return Ok(None) };
        let result = match node.op {
            Op::Quantize { .. } => zero_points.get(&output).map(|&zero| quantize(r, node, zero)),
            Op::Dequantize { .. } => {
                zero_point_behind(output).map(|zero| with_zero_point(r, node, node.inputs[0], zero))
            }
            _ if is_quantized_layer(graph, node)
                && can_saturate(graph, node, zero_point_behind(node.inputs[0])) =>
            {
                Weight::of(graph, node.inputs[1]).map(|weight| with_unsigned_weight(r, node, &weight))
            }
            _ => None,
        };
        result.map(|result| Ok(vec![result?])).transpose()
    })
}

/// The zero point for each `Quantize` result that is only ever dequantized.
fn zero_points(graph: &Graph, may_clip_levels: bool) -> FxHashMap<Value, u8> {
    let uses = graph.uses();
    let (mut zero_points, mut never_negative) = (FxHashMap::default(), FxHashSet::default());
    for node in graph.all_nodes() {
        let keeps_sign = commutes_with_rounding(&node.op)
            || is_average(&node.op)
            || quantize_step(graph, node).is_some()
            || node.outputs.first().is_some_and(|&output| dequantized_step(graph, output).is_some());
        let is_never_negative = rectifier_bound(&node.op).is_some()
            || matches!(
                node.op,
                Op::Softmax { .. } | Op::Activation(Activation::Sigmoid | Activation::HardSigmoid { .. })
            )
            || (keeps_sign && node.operands(Role::Data).all(|source| never_negative.contains(&source)));
        if is_never_negative {
            never_negative.insert(node.output());
        }
        if quantize_step(graph, node).is_some() && is_only_dequantized(graph, &uses, node.output()) {
            zero_points.insert(node.output(), if is_never_negative && may_clip_levels { 0 } else { MIDDLE });
        }
    }
    zero_points
}

fn is_only_dequantized(graph: &Graph, uses: &Uses, levels: Value) -> bool {
    let dequantizes =
        |reader: &Node| reader.outputs.len() == 1 && dequantized_step(graph, reader.output()).is_some();
    !uses.is_result(levels) && uses.readers(levels).iter().all(|&reader| dequantizes(graph.node(reader)))
}

/// The depthwise kernels widen to 32 bits before they add.
fn can_saturate(graph: &Graph, layer: &Node, input_zero_point: Option<u8>) -> bool {
    input_zero_point != Some(0) && !is_depthwise(graph, layer)
}

fn with_unsigned_weight(r: &mut Rebuild, layer: &Node, weight: &Weight) -> Result<Value> {
    let mut operands = r.mapped_all(&layer.inputs)?;
    operands[1] = weight.build_unsigned(r)?;
    r.op(layer.op.clone(), &operands)
}

fn with_zero_point(r: &mut Rebuild, node: &Node, input: Value, zero: u8) -> Result<Value> {
    let operands = [r.mapped(input)?, r.mapped(node.inputs[1])?, r.scalar(DType::U8, zero)];
    r.op(node.op.clone(), &operands)
}

/// With a zero point of 0, the levels do a rectifier's work below, but need clipping above.
fn quantize(r: &mut Rebuild, node: &Node, zero: u8) -> Result<Value> {
    let (graph, input) = (r.source, node.inputs[0]);
    let step = quantize_step(graph, node).unwrap_or(1.0);
    let producer = graph.producer(input);
    let moves_levels = producer
        .filter(|node| commutes_with_rounding(&node.op) || is_average(&node.op))
        .is_some_and(|node| {
            node.operands(Role::Data)
                .all(|source| dequantized_step(graph, source).is_some_and(|own| own <= step))
        });
    if zero == MIDDLE || moves_levels {
        return with_zero_point(r, node, input, zero);
    }
    let rectifier = producer.and_then(|node| Some((node.inputs[0], rectifier_bound(&node.op)?)));
    let (input, bound) = rectifier.unwrap_or((input, f32::INFINITY));
    let levels = with_zero_point(r, node, input, zero)?;
    r.min(levels, (bound / step).round_ties_even().min(HIGHEST_LEVEL))
}
