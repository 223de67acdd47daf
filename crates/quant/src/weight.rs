//! Constant weights in 8 bits.

use umiak_ir::{Builder, DType, Graph, Op, Result, Tensor, Value, evaluate_op};

use crate::HIGHEST_LEVEL;

/// Symmetric int8 levels, with one step, or one for each position on `axis`.
#[derive(Clone)]
pub(crate) struct Weight {
    pub levels: Tensor,
    pub steps: Vec<f32>,
    pub axis: Option<usize>,
}

impl Weight {
    /// The weight that `value` dequantizes.
    pub fn of(graph: &Graph, value: Value) -> Option<Self> {
        let node = graph.producer(value)?;
        let (&Op::Dequantize { axis }, &[levels, steps]) = (&node.op, &node.inputs[..]) else { return None };
        let (levels, steps) = (graph.constant(levels)?, graph.constant(steps)?);
        let is_plain = levels.dtype() == DType::I8 && steps.dtype() == DType::F32 && !levels.is_empty();
        is_plain.then(|| Self { levels: levels.clone(), steps: steps.to_f32s(), axis })
    }

    /// Rounds a float32 weight, so that the largest magnitude of each channel is the highest level.
    pub fn rounded(real: &Tensor, axis: usize) -> Result<Self> {
        let mut ranges = vec![0.0f32; real.shape()[axis]];
        for (channel, run) in runs(&real.values::<f32>(), real.shape(), Some(axis)) {
            ranges[channel] = run.iter().fold(ranges[channel], |range, x| range.max(x.abs()));
        }
        let steps: Vec<_> = ranges.into_iter().map(|range| step_for(range).unwrap_or(1.0)).collect();
        let levels =
            evaluate_op(&Op::Quantize { axis: Some(axis) }, &[real, &Tensor::vector(&steps)])?.remove(0);
        Ok(Self { levels, steps, axis: Some(axis) })
    }

    pub fn step_tensor(&self) -> Tensor {
        if self.axis.is_some() { Tensor::vector(&self.steps) } else { Tensor::scalar(self.steps[0]) }
    }

    pub fn real(&self) -> Result<Tensor> {
        Ok(evaluate_op(&Op::Dequantize { axis: self.axis }, &[&self.levels, &self.step_tensor()])?.remove(0))
    }

    /// The `Dequantize` node's result.
    pub fn build(&self, b: &mut Builder) -> Result<Value> {
        let operands = [b.tensor(self.levels.clone()), b.tensor(self.step_tensor())];
        b.op(Op::Dequantize { axis: self.axis }, &operands)
    }

    /// As [`Self::build`], from uint8 levels with a zero point of 128.
    pub fn build_unsigned(&self, b: &mut Builder) -> Result<Value> {
        let shifted = self.levels.bytes().iter().map(|level| level ^ 0x80).collect();
        let steps = self.step_tensor();
        let zero = Tensor::new(steps.shape(), vec![128u8; steps.len()]);
        let operands =
            [Tensor::new(self.levels.shape(), shifted), steps, zero].map(|tensor| b.tensor(tensor));
        b.op(Op::Dequantize { axis: self.axis }, &operands)
    }

    /// The same weight with a step for each position on `axis`, unless its steps follow another axis.
    pub fn by_channel(self, axis: usize) -> Option<Self> {
        match self.axis {
            None => {
                Some(Self { steps: vec![self.steps[0]; self.levels.shape()[axis]], axis: Some(axis), ..self })
            }
            Some(own) => (own == axis).then_some(self),
        }
    }

    /// The weight times one factor for each step, with no new rounding. Steps stay positive, so this
    /// fails if a level of -128 would have to change its sign.
    pub fn scaled(&self, factors: &[f32]) -> Option<Self> {
        let (mut steps, mut signs) = (self.steps.clone(), vec![0.0; factors.len()]);
        for ((step, sign), factor) in steps.iter_mut().zip(&mut signs).zip(factors) {
            let scaled = *step * factor;
            if !scaled.is_finite() {
                return None;
            }
            if scaled.is_normal() {
                (*step, *sign) = (scaled.abs(), scaled.signum());
            }
        }
        Some(Self { levels: self.levels_times(&signs)?, steps, axis: self.axis })
    }

    /// The same numbers on steps that are no smaller, rounded again where a step has changed.
    pub fn with_steps(&self, steps: Vec<f32>) -> Option<Self> {
        let ratios: Vec<_> = self.steps.iter().zip(&steps).map(|(old, new)| old / new).collect();
        Some(Self { levels: self.levels_times(&ratios)?, steps, axis: self.axis })
    }

    /// For each step, whether all its levels are zero.
    pub fn zero_channels(&self) -> Vec<bool> {
        let mut are_zero = vec![true; self.steps.len()];
        for (channel, run) in runs(self.levels.bytes(), self.levels.shape(), self.axis) {
            are_zero[channel] &= run.iter().all(|&level| level == 0);
        }
        are_zero
    }

    fn levels_times(&self, factors: &[f32]) -> Option<Tensor> {
        if factors.iter().all(|&factor| factor == 1.0) {
            return Some(self.levels.clone());
        }
        let mut levels = Vec::with_capacity(self.levels.len());
        for (channel, run) in runs(&self.levels.values::<i8>(), self.levels.shape(), self.axis) {
            let factor = factors[channel];
            if factor < 0.0 && run.contains(&i8::MIN) {
                return None;
            }
            levels.extend(run.iter().map(|&level| (f32::from(level) * factor).round() as i8));
        }
        Some(Tensor::new(self.levels.shape(), levels))
    }
}

/// The step that makes `range` the highest level, if that is a usable number.
pub(crate) fn step_for(range: f32) -> Option<f32> {
    Some(range / HIGHEST_LEVEL).filter(|step| step.is_normal() && *step > 0.0)
}

/// The runs of a nonempty tensor's elements that share a position on `axis`, with that position.
fn runs<'a, T>(
    elements: &'a [T],
    shape: &[usize],
    axis: Option<usize>,
) -> impl Iterator<Item = (usize, &'a [T])> {
    let (channels, length) =
        axis.map_or((1, elements.len()), |axis| (shape[axis], shape[axis + 1..].iter().product()));
    (0..channels).cycle().zip(elements.chunks(length))
}
