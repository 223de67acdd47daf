//! Rounding real numbers to levels.

use umiak_ir::{Activation, Binary, Builder, DType, Op, PoolKind, Reduction, Result, Value, bail, ensure};

use super::rescale::{TIE_BREAKER, are_plain_steps, rescale};
use crate::ops::rounding::round_half_away;

/// Paddle treats a scale up to this as zero, and then adds [`ZERO_SCALE_OFFSET`] before dividing by it.
const ZERO_SCALE: f64 = 1e-30;
const ZERO_SCALE_OFFSET: f64 = 1e-6;

/// How many operators back a value's lower bound is looked for.
const BOUND_DEPTH: usize = 6;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rounding {
    TiesToEven,
    /// It also never gives a level below `-highest`.
    TiesAway,
}

impl Rounding {
    pub fn from_type(round_type: i64) -> Result<Self> {
        match round_type {
            0 => Ok(Self::TiesToEven),
            1 => Ok(Self::TiesAway),
            _ => bail!(Model, "round_type is {round_type}, but must be 0 or 1"),
        }
    }
}

/// Evenly spaced levels from `-highest - 1` up, of which `highest` stands for the real number `scale`.
pub(super) struct Grid {
    /// A scalar, or a vector along `axis`.
    pub scale: Value,
    pub axis: Option<usize>,

    pub highest: i64,
    pub rounding: Rounding,
}

impl Grid {
    /// The levels of `x`, as floats. Where it `feeds_layer`, they come from the IR's `Quantize` under
    /// either rounding rule, since back ends need that to choose their INT8 kernels.
    pub fn quantize(&self, b: &mut Builder, x: Value, feeds_layer: bool) -> Result<Value> {
        ensure!(b.dtype(x).is_float(), Model, "it quantizes floats, not {}", b.ty(x));
        let step = b.div(self.scale, self.highest)?;
        let ties_to_even = self.rounding == Rounding::TiesToEven;
        let is_plain = self.highest == 127 && (ties_to_even || feeds_layer) && are_plain_steps(b, step);
        // The arithmetic on a weight folds away, so it may as well be exact.
        if is_plain && b.dtype(x) == DType::F32 && b.constant(x).is_none() {
            let operands = if ties_to_even {
                [x, step]
            } else {
                [self.not_below_range(b, x)?, b.mul(step, TIE_BREAKER)?]
            };
            let levels = b.op(Op::Quantize { axis: self.axis }, &operands)?;
            return b.cast(levels, DType::F32);
        }
        self.quantize_arithmetically(b, x)
    }

    pub fn dequantize(&self, b: &mut Builder, levels: Value) -> Result<Value> {
        let step = b.div(self.scale, self.highest)?;
        rescale(b, levels, step, self.axis)
    }

    /// Keeps `x` from reaching the level -128.
    fn not_below_range(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let least = b.neg(self.scale)?;
        match b.uniform_value(least) {
            Some(least) if lower_bound(b, x, BOUND_DEPTH) >= least => Ok(x),
            Some(least) => b.activation(Activation::Clip { min: least as f32, max: f32::INFINITY }, x),
            None => {
                let least = self.axis.map_or(Ok(least), |axis| b.align_to_axis(least, x, axis))?;
                b.max(x, least)
            }
        }
    }

    fn quantize_arithmetically(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let scale = b.cast(self.scale, b.dtype(x))?;
        let scale = self.axis.map_or(Ok(scale), |axis| b.align_to_axis(scale, x, axis))?;
        let (is_zero, offset_scale) = (b.less_equal(scale, ZERO_SCALE)?, b.add(scale, ZERO_SCALE_OFFSET)?);
        let divisor = b.select(is_zero, offset_scale, scale)?;
        let inverse = b.reciprocal(divisor)?;
        let levels_per_unit = b.mul(inverse, self.highest)?;
        let levels = match self.rounding {
            Rounding::TiesToEven => {
                let scaled = b.mul(x, levels_per_unit)?;
                b.round(scaled)?
            }
            Rounding::TiesAway => {
                let least = b.neg(scale)?;
                let clipped = b.clamp(x, least, scale)?;
                let scaled = b.mul(clipped, levels_per_unit)?;
                round_half_away(b, scaled)?
            }
        };
        b.clamp(levels, !self.highest, self.highest)
    }
}

/// A number that no element of `x` is below, as far as the last `depth` operators show.
fn lower_bound(b: &Builder, x: Value, depth: usize) -> f64 {
    let Some(node) = b.producer(x).filter(|_| depth > 0) else { return f64::NEG_INFINITY };
    let of = |&operand: &Value| lower_bound(b, operand, depth - 1);
    match node.op {
        Op::Activation(Activation::Relu | Activation::Sigmoid | Activation::HardSigmoid { .. })
        | Op::Softmax { .. } => 0.0,
        Op::Activation(Activation::Clip { min, max }) => min.min(max).into(),
        Op::Activation(Activation::HardSwish | Activation::Silu | Activation::Gelu | Activation::Mish) => {
            -0.375
        }
        Op::Pool { kind: PoolKind::Max | PoolKind::Average { .. }, .. }
        | Op::Reduce { kind: Reduction::Mean | Reduction::Max, .. }
        | Op::Transpose { .. } => of(&node.inputs[0]).min(0.0),
        Op::Concat { .. } if node.inputs.len() <= 4 => node.inputs.iter().map(of).fold(0.0, f64::min),
        Op::Binary(Binary::Add) => node.inputs.iter().map(of).sum(),
        Op::Binary(Binary::Mul) if node.inputs.iter().all(|factor| of(factor) >= 0.0) => 0.0,
        _ if node.op.is_view() => of(&node.inputs[0]),
        _ => f64::NEG_INFINITY,
    }
}
