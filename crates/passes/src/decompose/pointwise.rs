//! Pointwise operators as plainer arithmetic.

use umiak_ir::{Activation, Binary, Builder, DType, Reduction, Result, Tensor, Unary, Value};

use super::precise;

pub fn unary(b: &mut Builder, kind: Unary, x: Value) -> Result<Option<Value>> {
    let result = match kind {
        Unary::Expm1 => expm1(b, x),
        Unary::Log1p => log1p(b, x),
        Unary::Not if b.dtype(x).is_integer() => b.sub(-1, x),
        _ => return Ok(None),
    };
    result.map(Some)
}

/// `tanh(x / 2) * (exp(x) + 1)`, which does not cancel near zero.
fn expm1(b: &mut Builder, x: Value) -> Result<Value> {
    let half = b.mul(x, 0.5)?;
    let (tanh, exp) = (b.tanh(half)?, b.exp(x)?);
    let sum = b.add(exp, 1)?;
    b.mul(tanh, sum)
}

/// `log(u) * x / (u - 1)` for the rounded `u = 1 + x`: the quotient undoes the rounding.
fn log1p(b: &mut Builder, x: Value) -> Result<Value> {
    let u = b.add(x, 1)?;
    let rounded = b.sub(u, 1)?;
    let (is_exact, is_tiny) = (b.equal(rounded, x)?, b.equal(u, 1)?);
    let quotient = b.div(x, rounded)?;
    let correction = b.select(is_exact, 1, quotient)?;
    let log = b.log(u)?;
    let corrected = b.mul(log, correction)?;
    b.select(is_tiny, x, corrected)
}

pub fn activation(b: &mut Builder, kind: Activation, x: Value) -> Result<Option<Value>> {
    let gate = match kind {
        Activation::Softplus => return softplus(b, x).map(Some),
        Activation::HardSwish => {
            b.activation(Activation::HardSigmoid { slope: 1.0 / 6.0, offset: 0.5 }, x)?
        }
        Activation::Silu => b.sigmoid(x)?,
        Activation::Mish => {
            let softplus = b.activation(Activation::Softplus, x)?;
            b.tanh(softplus)?
        }
        _ => return Ok(None),
    };
    b.mul(x, gate).map(Some)
}

/// `max(x, 0) + log(1 + exp(-|x|))`, which cannot overflow.
fn softplus(b: &mut Builder, x: Value) -> Result<Value> {
    let magnitude = b.abs(x)?;
    let negative = b.neg(magnitude)?;
    let small = b.exp(negative)?;
    let (tail, positive) = (b.unary(Unary::Log1p, small)?, b.relu(x)?);
    b.add(positive, tail)
}

pub fn binary(b: &mut Builder, kind: Binary, x: Value, y: Value) -> Result<Option<Value>> {
    let result = match kind {
        Binary::Mod => {
            let quotient = b.floor_div(x, y)?;
            let multiple = b.mul(quotient, y)?;
            b.sub(x, multiple)
        }
        // Not `!(y < x)`, which is true for NaN.
        Binary::LessEqual => {
            let (less, equal) = (b.less(x, y)?, b.equal(x, y)?);
            b.or(less, equal)
        }
        Binary::And | Binary::Or | Binary::Xor if b.dtype(x).is_integer() => bitwise(b, kind, x, y),
        _ => return Ok(None),
    };
    result.map(Some)
}

/// Spreads the bits over a new last axis, combines them as bools, and sums their place values.
fn bitwise(b: &mut Builder, kind: Binary, x: Value, y: Value) -> Result<Value> {
    let dtype = b.dtype(x);
    let places: Vec<_> = (0..8 * dtype.size() - 1).map(|bit| 1i64 << bit).collect();
    let places = b.tensor(Tensor::vector(&places).cast(dtype));
    let mut low_and_top_bits = |value: Value| -> Result<_> {
        let axis = b.rank(value);
        let value = b.unsqueeze(value, &[axis])?;
        let shifted = b.floor_div(value, places)?;
        let parity = b.modulo(shifted, 2)?;
        Ok((b.equal(parity, 1)?, if dtype == DType::U8 { b.less(127, value)? } else { b.less(value, 0)? }))
    };
    let ((x_low, x_top), (y_low, y_top)) = (low_and_top_bits(x)?, low_and_top_bits(y)?);
    let (low, top) = (b.binary(kind, x_low, y_low)?, b.binary(kind, x_top, y_top)?);
    // A negative result is summed as its complement. Some runtimes sum int64 as float64, in which the large
    // place values of a small negative number would not cancel.
    let differing = b.binary(Binary::Xor, low, top)?;
    let terms = b.select(differing, places, 0)?;
    let axis = b.rank(terms) - 1;
    let sum = b.reduce(Reduction::Sum, terms, &[axis], true)?;
    let complement = b.sub(-1, sum)?;
    let result = b.select(top, complement, sum)?;
    b.squeeze(result, &[axis])
}

pub fn channel_affine(b: &mut Builder, x: Value, scale: Value, bias: Value, axis: usize) -> Result<Value> {
    let (scale, bias) = (b.align_to_axis(scale, x, axis)?, b.align_to_axis(bias, x, axis)?);
    let scaled = b.mul(x, scale)?;
    b.add(scaled, bias)
}

/// A step or zero point in `dtype`, shaped to broadcast against `x`.
fn per_channel(
    b: &mut Builder,
    parameter: Value,
    x: Value,
    axis: Option<usize>,
    dtype: DType,
) -> Result<Value> {
    let parameter = b.cast(parameter, dtype)?;
    axis.map_or(Ok(parameter), |axis| b.align_to_axis(parameter, x, axis))
}

pub fn quantize(
    b: &mut Builder,
    x: Value,
    step: Value,
    zero: Option<Value>,
    axis: Option<usize>,
) -> Result<Value> {
    let (real, stored) = (precise(b.dtype(x)), zero.map_or(DType::I8, |zero| b.dtype(zero)));
    let (x, step) = (b.cast(x, real)?, per_channel(b, step, x, axis, real)?);
    let ratio = b.div(x, step)?;
    let mut level = b.round(ratio)?;
    if let Some(zero) = zero {
        let zero = per_channel(b, zero, x, axis, real)?;
        level = b.add(level, zero)?;
    }
    let (lowest, highest) = stored.range();
    let level = b.clamp(level, lowest, highest)?;
    b.cast(level, stored)
}

pub fn dequantize(
    b: &mut Builder,
    q: Value,
    step: Value,
    zero: Option<Value>,
    axis: Option<usize>,
) -> Result<Value> {
    let (result, real) = (b.dtype(step), precise(b.dtype(step)));
    let mut level = b.cast(q, real)?;
    if let Some(zero) = zero {
        let zero = per_channel(b, zero, q, axis, real)?;
        level = b.sub(level, zero)?;
    }
    let step = per_channel(b, step, q, axis, real)?;
    let value = b.mul(level, step)?;
    b.cast(value, result)
}
