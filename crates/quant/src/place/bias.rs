//! Biases in the int32 that a convolution accumulates in.

use umiak_ir::{DType, Graph, Node, Op, Result, Tensor, Uses, rebuild};

use super::sites::rectifier_bound;
use crate::layer::{dequantized_step, quantize_step};
use crate::weight::Weight;

/// Half of int32's range, which leaves the other half to the products.
const LARGEST_BIAS: f32 = (1 << 30) as f32;

/// Rounds the bias of each convolution whose operands and result are all quantized.
pub(super) fn round_biases(graph: &Graph) -> Result<Graph> {
    let uses = graph.uses();
    rebuild(graph, |r, node| {
        let Some((weight, levels, steps)) = rounded_bias(graph, &uses, node) else { return Ok(None) };
        let stored = [r.tensor(levels), r.tensor(steps)];
        let bias = r.op(Op::Dequantize { axis: weight.axis }, &stored)?;
        let operands = [r.mapped(node.inputs[0])?, weight.build(r)?, bias];
        r.apply(node.op.clone(), &operands).map(Some)
    })
}

/// The weight, and the levels and steps of the bias.
fn rounded_bias(graph: &Graph, uses: &Uses, node: &Node) -> Option<(Weight, Tensor, Tensor)> {
    let (Op::Conv { .. }, &[input, weight, bias]) = (&node.op, &node.inputs[..]) else { return None };
    let reader = |node: &Node| uses.sole_reader(node.output()).map(|reader| graph.node(reader));
    let next = reader(node)?;
    quantize_step(graph, if rectifier_bound(&next.op).is_some() { reader(next)? } else { next })?;

    let input_step = dequantized_step(graph, input)?;
    let bias = graph.constant(bias).filter(|bias| bias.dtype() == DType::F32)?.to_f32s();
    let weight = Weight::of(graph, weight).filter(|weight| weight.axis.is_none_or(|axis| axis == 0))?;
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
