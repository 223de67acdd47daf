//! Lowerings of operators that work element by element. GELU takes the shapes that ONNX Runtime
//! recognises and fuses again.

use std::f64::consts::{FRAC_2_PI, SQRT_2};

use umiak_ir::{Binary, Builder, CustomAttribute, DType, Result, Unary, Value};

use super::standard;

/// `x / 2 * (sign + 1)`, where `sign` is a smooth sign of `x`. Halving first cannot overflow in FP16.
pub fn gelu(b: &mut Builder, x: Value, approximate: bool) -> Result<Value> {
    let sign = if approximate {
        let cube = b.pow(x, 3.0)?;
        let correction = b.mul(cube, 0.044715)?;
        let corrected = b.add(x, correction)?;
        let scaled = b.mul(corrected, FRAC_2_PI.sqrt())?;
        b.tanh(scaled)?
    } else {
        let scaled = b.div(x, SQRT_2)?;
        b.unary(Unary::Erf, scaled)?
    };
    let (half, gate) = (b.mul(x, 0.5)?, b.add(sign, 1.0)?);
    b.mul(half, gate)
}

pub fn binary(b: &mut Builder, kind: Binary, x: Value, y: Value) -> Result<Option<Value>> {
    Ok(Some(match kind {
        Binary::FloorDiv if b.dtype(x).is_float() => {
            let quotient = b.div(x, y)?;
            b.floor(quotient)?
        }
        Binary::FloorDiv => integer_floor_div(b, x, y)?,
        Binary::Mod => float_modulo(b, x, y)?,
        Binary::Min | Binary::Max => {
            let takes_first = if kind == Binary::Min { b.less(x, y)? } else { b.less(y, x)? };
            b.select(takes_first, x, y)?
        }
        Binary::PRelu => {
            let (is_positive, scaled) = (b.greater(x, 0)?, b.mul(x, y)?);
            b.select(is_positive, x, scaled)?
        }
        _ => return Ok(None),
    }))
}

/// ONNX's division truncates, which is the same for operands that are known not to be negative.
fn integer_floor_div(b: &mut Builder, x: Value, y: Value) -> Result<Value> {
    let is_natural = |value| {
        let elements = b.contents(value).unwrap_or_else(|| vec![None]);
        b.dtype(value) == DType::U8 || elements.iter().all(|x| x.as_ref().is_some_and(|x| x.is_nonnegative()))
    };
    if is_natural(x) && is_natural(y) {
        return b.div(x, y);
    }
    let dtype = b.dtype(x);
    // The multiple may lie just outside the range of a byte.
    let working = if dtype.size() == 1 { DType::I32 } else { dtype };
    let (x, y) = (b.cast(x, working)?, b.cast(y, working)?);
    let remainder = b.modulo(x, y)?;
    let multiple = b.sub(x, remainder)?;
    let quotient = b.div(multiple, y)?;
    b.cast(quotient, dtype)
}

/// On floats ONNX has only C's `fmod`, whose result has the dividend's sign.
fn float_modulo(b: &mut Builder, x: Value, y: Value) -> Result<Value> {
    let like = b.add(x, y)?;
    let ty = b.ty(like).clone();
    let remainder = standard(b, "Mod", &[x, y], vec![("fmod", CustomAttribute::Int(1))], vec![ty])?[0];
    let sign = b.sign(y)?;
    let agreement = b.mul(remainder, sign)?;
    let (differs, moved) = (b.less(agreement, 0)?, b.add(remainder, y)?);
    b.select(differs, moved, remainder)
}
