//! Operands that a kernel can read in 8 bits, and scale afterwards.

use umiak_ir::{DType, Node, Op, Tensor, Value};

use super::state::State;
use crate::expression::Expression;
use crate::region::Region;

/// A dequantized value: `levels` times positive `steps`.
struct Quantized {
    levels: Value,
    /// One, or one for each index of an axis.
    steps: Vec<f32>,
}

impl Quantized {
    /// Steps may vary along `channel_axis` only.
    fn find(region: &Region, value: Value, channel_axis: Option<usize>) -> Option<Self> {
        let (graph, node) = (region.graph, region.producer(value)?);
        let (Op::Dequantize { axis }, &[levels, step]) = (&node.op, &node.inputs[..]) else { return None };
        let steps = graph.constant(step)?.to_f32s();
        let is_plain = graph.dtype(levels) == DType::I8 && graph.dtype(step) != DType::F64;
        let is_separable = (axis.is_none() || *axis == channel_axis) && steps.iter().all(|&step| step > 0.0);
        (is_plain && is_separable).then_some(Self { levels, steps })
    }
}

/// For operators with which scaling commutes: what to read for the first operand, and how to turn a result into a
/// real number.
pub fn levels_or_value(region: &Region, node: &Node) -> (Value, Expression) {
    let head = Expression::head(region.graph.dtype(node.output()));
    match Quantized::find(region, node.inputs[0], None) {
        Some(x) => (x.levels, head.times(Expression::scalar(&Tensor::scalar(x.steps[0])))),
        None => (node.inputs[0], head),
    }
}

/// The two operands of a convolution or matrix product.
pub struct Factors {
    pub input: Value,
    pub weight: Value,
    /// Turns a sum into an element of the result.
    pub head: Expression,
}

impl Factors {
    /// The weight's `filter_axis`, if it has one, becomes the result's `channel_axis`.
    pub fn new(state: &mut State, node: &Node, filter_axis: Option<usize>, channel_axis: usize) -> Self {
        let (input, weight) = (node.inputs[0], node.inputs[1]);
        let head = Expression::head(state.graph.dtype(node.output()));
        let (Some(x), Some(w)) =
            (Quantized::find(state.region, input, None), Quantized::find(state.region, weight, filter_axis))
        else {
            return Self { input, weight, head };
        };
        let scales = Tensor::vector(&Vec::from_iter(w.steps.iter().map(|step| step * x.steps[0])));
        let scales = if scales.len() == 1 {
            Expression::scalar(&scales)
        } else {
            Expression::load(
                state.storage.constant(scales).aligned(channel_axis, &state.shape(node.output())),
            )
        };
        Self { input: x.levels, weight: w.levels, head: head.times(scales) }
    }
}
