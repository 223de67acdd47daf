//! Shaping a quantized graph so that its runtime really computes in integers.

mod bias;
mod sites;
#[cfg(test)]
mod tests;
mod unsigned;

use umiak_ir::{DType, Graph, Op, Result, Verbatim, rebuild};

use self::sites::Sites;
use crate::fold::fold;
use crate::layer::{dequantized_step, quantize_step, round_trip};

/// What will run the graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// Nothing is quantized that the model does not quantize itself.
    Exact,
    /// Its kernels add a float bias and a residual before they quantize. Umiak's CUDA back end and
    /// OpenVINO take the same form.
    TensorRt,
    /// Each integer kernel needs an int32 bias and a quantized result. Activations are unsigned.
    OnnxRuntime,
    /// As for ONNX Runtime, but signed.
    Rknn,
}

#[derive(Clone, Copy, Debug)]
pub struct PlaceOptions {
    pub target: Target,
    /// Adds nothing that ONNX lacks before opset 13: steps for each channel, and clipping in 8 bits.
    pub before_opset_13: bool,
}

impl From<Target> for PlaceOptions {
    fn from(target: Target) -> Self {
        Self { target, before_opset_13: false }
    }
}

/// Folds affines into quantized weights, and adds the quantization that the target needs, as far as
/// that changes no result or the tensor has a calibrated [`Graph::range`].
pub fn place(graph: Graph, options: PlaceOptions) -> Result<Graph> {
    if !graph.all_nodes().iter().any(|node| matches!(node.op, Op::Dequantize { .. })) {
        return Ok(graph);
    }
    let mut graph = fold(&graph, !options.before_opset_13)?;
    if options.target != Target::Exact {
        graph = quantize_at(&graph, &Sites::find(&graph, options.target))?;
    }
    if matches!(options.target, Target::OnnxRuntime | Target::Rknn) {
        graph = bias::round_biases(&graph)?;
    }
    if options.target == Target::OnnxRuntime {
        graph = unsigned::make_unsigned(&graph, !options.before_opset_13)?;
    }
    Ok(graph)
}

/// Quantizes each of the `sites` where it is made, so that all its readers get the rounded value.
fn quantize_at(graph: &Graph, sites: &Sites) -> Result<Graph> {
    rebuild(graph, |r, node| {
        if let Some(step) = quantize_step(graph, node) {
            // What was just dequantized with this step need not be rounded again.
            let input = r.mapped(node.inputs[0])?;
            let dequantize = r.producer(input).filter(|_| dequantized_step(r, input) == Some(step));
            let levels = dequantize.map(|node| node.inputs[0]).filter(|&levels| r.dtype(levels) == DType::I8);
            return Ok(levels.map(|levels| vec![levels]));
        }
        let Some(step) = node.outputs.first().and_then(|&output| sites.step(output)) else { return Ok(None) };
        let inputs = r.mapped_all(&node.inputs)?;
        let mut results = r.copy_node(node, &inputs, &mut Verbatim)?;
        if let Some(name) = graph.name(node.output()) {
            r.set_name(results[0], name);
        }
        results[0] = round_trip(r, results[0], step)?;
        Ok(Some(results))
    })
}
