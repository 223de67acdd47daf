//! Arithmetic on two tensors that broadcast.

use std::f64::consts::PI;

use umiak_ir::{Binary, Builder, DType, Result, Unary, Value, bail, error};

use super::unary::{as_float, truncate};
use crate::convert::{Operator, PaddleOp};

pub(super) const XY: &str = "x y -> out";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("add elementwise_add", XY, |b, op| arithmetic(b, op, Binary::Add)),
    Operator::new("subtract elementwise_sub minus", XY, |b, op| arithmetic(b, op, Binary::Sub)),
    Operator::new("multiply elementwise_mul", XY, |b, op| arithmetic(b, op, Binary::Mul)),
    Operator::new("divide elementwise_div", XY, divide),
    Operator::new("floor_divide elementwise_floordiv", XY, floor_divide),
    Operator::new("trunc_divide", XY, truncated_divide),
    Operator::new("remainder elementwise_mod", XY, |b, op| arithmetic(b, op, Binary::Mod)),
    Operator::new("elementwise_pow", XY, |b, op| arithmetic(b, op, Binary::Pow)),
    Operator::new("maximum elementwise_max", XY, |b, op| arithmetic(b, op, Binary::Max)),
    Operator::new("minimum elementwise_min", XY, |b, op| arithmetic(b, op, Binary::Min)),
    Operator::new("fmax elementwise_fmax", XY, |b, op| skipping_nan(b, op, Binary::Max)),
    Operator::new("fmin elementwise_fmin", XY, |b, op| skipping_nan(b, op, Binary::Min)),
    Operator::new("heaviside elementwise_heaviside", XY, heaviside),
    Operator::new("copysign", XY, copy_sign),
    Operator::new("atan2", "x|X1 y|X2 -> out", atan2),
    Operator::new("lerp", "x y weight -> out", lerp),
    Operator::new("add_n legacy:sum", "inputs|X -> out", add_n),
];

/// Both values in the wider of their types.
pub(super) fn promote(b: &mut Builder, x: Value, y: Value) -> Result<(Value, Value)> {
    let dtype = b.dtype(x).promote(b.dtype(y));
    Ok((b.cast(x, dtype)?, b.cast(y, dtype)?))
}

/// `x` and `y` in one type, ready to broadcast. The legacy `axis` says where in the operand of higher
/// rank the other one's axes start.
pub(super) fn operands(b: &mut Builder, op: &PaddleOp) -> Result<(Value, Value)> {
    let (x, y) = promote(b, op.input("x")?, op.input("y")?)?;
    let axis: i64 = op.attr_or("axis", -1)?;
    let ranks = [b.rank(x), b.rank(y)];
    let mut align = |short: Value, long: Value| {
        let slack = b.rank(long) - b.rank(short);
        let start = usize::try_from(if axis < 0 { axis + slack as i64 + 1 } else { axis });
        let start = start.map_err(|_| error!(Model, "axis {axis} is out of range"))?;
        // Paddle 1.x lets trailing axes of extent 1 hang over the end.
        let overhang = Vec::from_iter(b.rank(long).saturating_sub(start)..b.rank(short));
        let short = b.squeeze(short, &overhang)?;
        if b.rank(short) == 0 { Ok(short) } else { b.align_to_axis(short, long, start) }
    };
    match ranks {
        [long, short] if long > short => Ok((x, align(y, x)?)),
        [short, long] if long > short => Ok((align(x, y)?, y)),
        _ => Ok((x, y)),
    }
}

fn arithmetic(b: &mut Builder, op: &PaddleOp, kind: Binary) -> Result<Value> {
    let (x, y) = operands(b, op)?;
    let kind = match (b.dtype(x), kind) {
        (DType::Bool, Binary::Add | Binary::Max) => Binary::Or,
        (DType::Bool, Binary::Mul | Binary::Min) => Binary::And,
        _ => kind,
    };
    b.binary(kind, x, y)
}

/// Integers give a truncated quotient, or in later releases a float, which the result's type tells.
fn divide(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (mut x, mut y) = operands(b, op)?;
    if !op.is_legacy() && op.declared_dtype("out").is_some_and(DType::is_float) {
        (x, y) = (as_float(b, x)?, as_float(b, y)?);
    }
    b.div(x, y)
}

/// Despite its name, it rounded the quotient of integers toward zero up to Paddle 2.4.
fn floor_divide(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, y) = operands(b, op)?;
    if op.is_before(2, 5) && b.dtype(x).is_integer() { b.div(x, y) } else { b.floor_div(x, y) }
}

fn truncated_divide(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, y) = operands(b, op)?;
    let quotient = b.div(x, y)?;
    if b.dtype(quotient).is_float() { truncate(b, quotient) } else { Ok(quotient) }
}

fn skipping_nan(b: &mut Builder, op: &PaddleOp, kind: Binary) -> Result<Value> {
    let (x, y) = operands(b, op)?;
    let mut or_else = |first, second| {
        let real = as_float(b, first)?;
        let is_nan = b.unary(Unary::IsNan, real)?;
        b.select(is_nan, second, first)
    };
    let (x, y) = (or_else(x, y)?, or_else(y, x)?);
    b.binary(kind, x, y)
}

/// 0 below zero, 1 above, and `y` at zero.
fn heaviside(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, y) = operands(b, op)?;
    let (is_zero, is_positive) = (b.equal(x, 0)?, b.greater(x, 0)?);
    let step = b.cast(is_positive, b.dtype(x))?;
    b.select(is_zero, y, step)
}

fn atan2(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (rise, run) = operands(b, op)?;
    let dtype = if b.dtype(rise).is_float() { b.dtype(rise) } else { DType::F64 };
    let (rise, run) = (b.cast(rise, dtype)?, b.cast(run, dtype)?);
    let (is_down, is_left) = (sign_bit(b, rise)?, sign_bit(b, run)?);
    direction(b, [rise, run], [is_down, is_left])
}

/// The angle of the point `(run, rise)`, from the magnitudes of those two and from their signs.
pub(super) fn direction(
    b: &mut Builder,
    [rise, run]: [Value; 2],
    [is_down, is_left]: [Value; 2],
) -> Result<Value> {
    let (height, width) = (b.abs(rise)?, b.abs(run)?);
    // Two zeros or two infinities have no quotient.
    let (slope, is_diagonal, diagonal) = (b.div(height, width)?, b.equal(height, width)?, b.sign(height)?);
    let slope = b.select(is_diagonal, diagonal, slope)?;
    let acute = b.unary(Unary::Atan, slope)?;
    let obtuse = b.sub(PI, acute)?;
    let upper = b.select(is_left, obtuse, acute)?;
    let lower = b.neg(upper)?;
    b.select(is_down, lower, upper)
}

fn lerp(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, y) = operands(b, op)?;
    let distance = b.sub(y, x)?;
    let step = b.mul(distance, op.input("weight")?)?;
    b.add(x, step)
}

fn add_n(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    sum_of(b, &op.inputs("inputs"))
}

pub(super) fn sum_of(b: &mut Builder, terms: &[Value]) -> Result<Value> {
    let Some((&first, rest)) = terms.split_first() else { bail!(Model, "it has nothing to add") };
    rest.iter().try_fold(first, |sum, &term| b.add(sum, term))
}

fn copy_sign(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, y) = operands(b, op)?;
    let (magnitude, is_negative) = (b.abs(x)?, sign_bit(b, y)?);
    let one = b.scalar(b.dtype(x), 1);
    let sign = b.select(is_negative, -1, one)?;
    b.mul(magnitude, sign)
}

/// Whether a number is negative, or a negative zero, which only its reciprocal shows.
fn sign_bit(b: &mut Builder, x: Value) -> Result<Value> {
    let is_negative = b.less(x, 0)?;
    if !b.dtype(x).is_float() {
        return Ok(is_negative);
    }
    let reciprocal = b.reciprocal(x)?;
    let has_negative_reciprocal = b.less(reciprocal, 0)?;
    b.or(is_negative, has_negative_reciprocal)
}
