//! Rounding real numbers to levels.

use umiak_ir::{Builder, DType, Op, Result, Value, bail, ensure};

use super::{are_plain_steps, rescale};
use crate::ops::rounding::round_half_away;

/// Paddle treats a scale up to this as zero, and then adds [`ZERO_SCALE_OFFSET`] before dividing by it.
const ZERO_SCALE: f64 = 1e-30;
const ZERO_SCALE_OFFSET: f64 = 1e-6;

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

/// Evenly spaced levels, of which `highest` stands for the real number `scale`.
pub(super) struct Grid {
    /// A scalar, or a vector along `axis`.
    pub scale: Value,
    pub axis: Option<usize>,
    pub lowest: i64,
    pub highest: i64,
    pub rounding: Rounding,
}

impl Grid {
    /// The levels of `x`, as floats. The result is exactly Paddle's, unless it `feeds_layer`: INT8
    /// kernels round ties to even and reach -128, whatever the model asks for.
    pub fn quantize(&self, b: &mut Builder, x: Value, feeds_layer: bool) -> Result<Value> {
        ensure!(b.dtype(x).is_float(), Model, "it quantizes floats, not {}", b.ty(x));
        let step = b.div(self.scale, self.highest)?;
        let is_same = self.lowest == -128 && self.rounding == Rounding::TiesToEven;
        let is_near = self.lowest <= -127 && self.lowest >= -128 && feeds_layer;
        let is_plain = self.highest == 127 && (is_same || is_near) && are_plain_steps(b, step);
        // The arithmetic on a weight folds away, so it may as well be exact.
        if is_plain && b.dtype(x) == DType::F32 && b.constant(x).is_none() {
            let levels = b.op(Op::Quantize { axis: self.axis }, &[x, step])?;
            return b.cast(levels, DType::F32);
        }
        self.quantize_arithmetically(b, x)
    }

    pub fn dequantize(&self, b: &mut Builder, levels: Value) -> Result<Value> {
        let step = b.div(self.scale, self.highest)?;
        rescale(b, levels, step, self.axis)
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
        b.clamp(levels, self.lowest, self.highest)
    }
}
