//! Biases in the int32 that a layer accumulates in.

use umiak_ir::{Binary, DType, Graph, Node, Op, Result, Tensor, Uses, Value, rebuild};

use super::sites::rectifier_bound;
use crate::layer::{channel_axes, dequantized_step, quantize_step};
use crate::weight::Weight;

/// Half of int32's range, which leaves the other half to the products.
const LARGEST_BIAS: f32 = (1 << 30) as f32;

/// Rounds the bias of each layer that its runtime would otherwise compute in floats.
pub(super) fn round_biases(graph: &Graph) -> Result<Graph> {
    let uses = graph.uses();
    rebuild(graph, |r, node| {
        let Some((layer, bias)) = biased_layer(graph, &uses, node) else { return Ok(None) };
        let Some((weight, levels, steps)) = rounded_bias(graph, layer, bias) else { return Ok(None) };
        let stored = [r.tensor(levels), r.tensor(steps)];
        let bias = r.op(Op::Dequantize { axis: weight.axis.map(|_| 0) }, &stored)?;
        let (input, weight) = (r.mapped(layer.inputs[0])?, weight.build(r)?);
        if layer.op == Op::MatMul {
            let product = r.matmul(input, weight)?;
            return Ok(Some(vec![r.add(product, bias)?]));
        }
        r.apply(layer.op.clone(), &[input, weight, bias]).map(Some)
    })
}

/// The layer that `node` is or ends, and its bias. A convolution's kernel must give levels. That of a
/// product of two matrices may give floats, which then stay exact unless the model is calibrated there.
fn biased_layer<'a>(graph: &'a Graph, uses: &Uses, node: &'a Node) -> Option<(&'a Node, Value)> {
    let reader = |node: &Node| uses.sole_reader(node.output()).map(|reader| graph.node(reader));
    let next = reader(node)
        .and_then(|next| if rectifier_bound(&next.op).is_some() { reader(next) } else { Some(next) });
    let is_quantized = next.is_some_and(|next| quantize_step(graph, next).is_some());
    match (&node.op, &node.inputs[..]) {
        (Op::Conv { .. }, &[_, _, bias]) if is_quantized => Some((node, bias)),
        (Op::Binary(Binary::Add), &[product, bias])
            if is_quantized || graph.range(node.output()).is_some() =>
        {
            let is_row = graph.rank(product) == 2 && graph.shape(bias) == &graph.shape(product)[1..];
            let layer = graph.producer(product).filter(|layer| layer.op == Op::MatMul)?;
            (is_row && uses.count(product) == 1).then_some((layer, bias))
        }
        _ => None,
    }
}

/// The weight, and the levels and steps of the bias.
fn rounded_bias(graph: &Graph, layer: &Node, bias: Value) -> Option<(Weight, Tensor, Tensor)> {
    let (input_step, channel_axis) =
        (dequantized_step(graph, layer.inputs[0])?, channel_axes(graph, layer)?.weight);
    let bias = graph.constant(bias).filter(|bias| bias.dtype() == DType::F32)?.to_f32s();
    let weight = Weight::of(graph, layer.inputs[1])
        .filter(|weight| weight.axis.is_none_or(|axis| axis == channel_axis))?;
    let weight = with_room_for(&weight, &bias, input_step)?;
    let steps: Vec<_> = weight.steps.iter().map(|step| step * input_step).collect();
    if !steps.iter().all(|step| step.is_normal()) {
        return None;
    }
    let levels = bias
        .iter()
        .zip(steps.iter().cycle())
        .map(|(&bias, &step)| (f64::from(bias) / f64::from(step)).round() as i32);
    let (levels, steps) =
        (Tensor::vector(&Vec::from_iter(levels)), Tensor::new(weight.step_tensor().shape(), steps));
    Some((weight, levels, steps))
}

/// Changes the steps of the channels that are all bias. Where batch norm has all but switched a channel
/// off, its step is too small for the bias to fit; where all its weights are zero, the step is free.
fn with_room_for(weight: &Weight, bias: &[f32], input_step: f32) -> Option<Weight> {
    let biases_by_step = bias.chunks(bias.len() / weight.steps.len());
    let step_of = |((&step, is_free), biases): ((&f32, bool), &[f32])| {
        let least =
            biases.iter().fold(0.0f32, |largest, bias| largest.max(bias.abs())) / LARGEST_BIAS / input_step;
        if least > step || (is_free && (least * input_step).is_normal()) { least } else { step }
    };
    weight.with_steps(
        weight.steps.iter().zip(weight.zero_channels()).zip(biases_by_step).map(step_of).collect(),
    )
}
