//! Operands that a kernel can read in 8 bits, and scale afterwards.

use umiak_ir::{DType, Graph, Op, Result, Tensor, Value};

use crate::plan::Planner;
use crate::plan::expression::Expression;

/// A dequantized value: `levels` times positive `steps`.
pub struct Quantized {
    pub levels: Value,
    /// One, or one for each index of an axis.
    pub steps: Vec<f32>,
}

impl Quantized {
    /// Steps may vary along `channel_axis` only.
    pub fn find(graph: &Graph, value: Value, channel_axis: Option<usize>) -> Option<Self> {
        let node = graph.producer(value)?;
        let (Op::Dequantize { axis }, &[levels, step]) = (&node.op, &node.inputs[..]) else { return None };
        let steps = graph.constant(step)?.to_f32s();
        let is_plain = graph.dtype(levels) == DType::I8 && graph.dtype(step) != DType::F64;
        let is_separable = (axis.is_none() || *axis == channel_axis) && steps.iter().all(|&step| step > 0.0);
        (is_plain && is_separable).then_some(Self { levels, steps })
    }
}

/// For kernels with which scaling commutes: what to read for `value`, and how to turn a result into a real number.
pub fn levels_or_value(graph: &Graph, value: Value, result: DType) -> (Value, Expression) {
    let head = Expression::head(result);
    match Quantized::find(graph, value, None) {
        Some(x) => (x.levels, head.times(Expression::scalar(Tensor::scalar(x.steps[0])))),
        None => (value, head),
    }
}

/// The two operands of a convolution or matrix product.
pub struct Factors {
    pub input: Value,
    pub weight: Value,
    /// With INT8 operands, what each sum must be multiplied by.
    scales: Option<Vec<f32>>,
}

impl Factors {
    /// `filter_axis` is the axis of `weight` that becomes the result's channels.
    pub fn new(graph: &Graph, input: Value, weight: Value, filter_axis: usize) -> Self {
        match (Quantized::find(graph, input, None), Quantized::find(graph, weight, Some(filter_axis))) {
            (Some(x), Some(w)) => {
                let scales = w.steps.iter().map(|step| step * x.steps[0]).collect();
                Self { input: x.levels, weight: w.levels, scales: Some(scales) }
            }
            _ => Self { input, weight, scales: None },
        }
    }

    /// Turns a sum into an element of the result, whose channels are on `axis` of `shape`.
    pub fn head(
        &self,
        planner: &mut Planner,
        dtype: DType,
        axis: usize,
        shape: &[usize],
    ) -> Result<Expression> {
        let head = Expression::head(dtype);
        Ok(match self.scales.as_deref() {
            None => head,
            Some(&[scale]) => head.times(Expression::scalar(Tensor::scalar(scale))),
            Some(scales) => {
                head.times(Expression::load(planner.constant(Tensor::vector(scales))?.aligned(axis, shape)))
            }
        })
    }
}
