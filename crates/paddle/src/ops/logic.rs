//! Comparisons, and logical and bitwise operators.

use umiak_ir::{Binary, Builder, DType, Reduction, Result, Tensor, Unary, Value, ensure, error};

use super::arithmetic::{XY, operands, promote};
use crate::convert::{Operator, PaddleOp};

/// Floats closer than this are equal up to Paddle 3.0.
const LEGACY_TOLERANCE: f64 = 1e-8;

const TOLERANCES: &str = "x|Input y|Other rtol atol -> out";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("equal", XY, equal),
    Operator::new("not_equal", XY, |b, op| equal(b, op).and_then(|same| b.not(same))),
    Operator::new("less_than", XY, |b, op| ordered(b, op).and_then(|(x, y)| b.less(x, y))),
    Operator::new("less_equal", XY, |b, op| ordered(b, op).and_then(|(x, y)| b.less_equal(x, y))),
    Operator::new("greater_than", XY, |b, op| ordered(b, op).and_then(|(x, y)| b.greater(x, y))),
    Operator::new("greater_equal", XY, |b, op| ordered(b, op).and_then(|(x, y)| b.greater_equal(x, y))),
    Operator::new("equal_all", XY, equal_all),
    Operator::new("isclose", TOLERANCES, is_close),
    Operator::new("allclose", TOLERANCES, |b, op| {
        is_close(b, op).and_then(|x| b.reduce_all(Reduction::Min, x))
    }),
    Operator::new("logical_and", XY, |b, op| logical(b, op, Binary::And)),
    Operator::new("logical_or", XY, |b, op| logical(b, op, Binary::Or)),
    Operator::new("logical_xor", XY, |b, op| logical(b, op, Binary::Xor)),
    Operator::new("logical_not", "x -> out", |b, op| {
        b.cast(op.input("x")?, DType::Bool).and_then(|x| b.not(x))
    }),
    Operator::new("bitwise_and", XY, |b, op| operands(b, op).and_then(|(x, y)| b.and(x, y))),
    Operator::new("bitwise_or", XY, |b, op| operands(b, op).and_then(|(x, y)| b.or(x, y))),
    Operator::new("bitwise_xor", XY, |b, op| operands(b, op).and_then(|(x, y)| b.xor(x, y))),
    Operator::new("bitwise_not", "x -> out", |b, op| b.not(op.input("x")?)),
    Operator::new("bitwise_left_shift", XY, shift_left).ignoring("is_arithmetic"),
    Operator::new("bitwise_right_shift", XY, shift_right),
    Operator::new("where", "condition x y -> out", select),
    Operator::new("masked_fill", "x mask value -> out", masked_fill),
    Operator::new("is_empty", "x -> out", is_empty),
];

fn equal(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, y) = operands(b, op)?;
    let same = b.equal(x, y)?;
    if !op.is_before(3, 1) || !matches!(b.dtype(x), DType::F32 | DType::F64) {
        return Ok(same);
    }
    let difference = b.sub(x, y)?;
    let distance = b.abs(difference)?;
    let is_close = b.less(distance, LEGACY_TOLERANCE)?;
    b.or(same, is_close) // equal infinities have no distance
}

/// The operands as numbers, since false is less than true.
fn ordered(b: &mut Builder, op: &PaddleOp) -> Result<(Value, Value)> {
    let (x, y) = operands(b, op)?;
    if b.dtype(x) == DType::Bool { Ok((b.cast(x, DType::I32)?, b.cast(y, DType::I32)?)) } else { Ok((x, y)) }
}

fn logical(b: &mut Builder, op: &PaddleOp, kind: Binary) -> Result<Value> {
    let (x, y) = (b.cast(op.input("x")?, DType::Bool)?, b.cast(op.input("y")?, DType::Bool)?);
    b.binary(kind, x, y)
}

fn select(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let condition = b.cast(op.input("condition")?, DType::Bool)?;
    let (x, y) = promote(b, op.input("x")?, op.input("y")?)?;
    b.select(condition, x, y)
}

fn masked_fill(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, mask) = (op.input("x")?, b.cast(op.input("mask")?, DType::Bool)?);
    let value = b.cast(op.input("value")?, b.dtype(x))?;
    let value = if b.ty(value).count().is(1) { op.scalar(b, "value", b.dtype(x))? } else { value };
    b.select(mask, value, x)
}

fn is_empty(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let count = super::shape::element_count(b, op.input("x")?)?;
    b.equal(count, 0)
}

fn equal_all(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, y) = promote(b, op.input("x")?, op.input("y")?)?;
    if b.rank(x) != b.rank(y) {
        return Ok(b.scalar(DType::Bool, 0));
    }
    let all_equal = |b: &mut Builder, x, y| b.equal(x, y).and_then(|same| b.reduce_all(Reduction::Min, same));
    let (x_shape, y_shape) = (b.shape_of(x)?, b.shape_of(y)?);
    let shapes_agree = all_equal(b, x_shape, y_shape)?;
    let results = b.branch(shapes_agree, |b, agree| {
        Ok(vec![if agree { all_equal(b, x, y)? } else { b.scalar(DType::Bool, 0) }])
    })?;
    Ok(results[0])
}

/// `|x - y| <= atol + rtol * |y|`.
fn is_close(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, y) = operands(b, op)?;
    let mut tolerance = |name| match op.optional_input(name)? {
        Some(_) => op.scalar(b, name, b.dtype(x)),
        None => {
            let number = op.attr::<String>(name)?.parse::<f64>();
            Ok(b.scalar(b.dtype(x), number.map_err(|_| error!(Model, "`{name}` is not a number"))?))
        }
    };
    let (relative, absolute) = (tolerance("rtol")?, tolerance("atol")?);
    let (difference, magnitude) = (b.sub(x, y)?, b.abs(y)?);
    let (distance, scaled) = (b.abs(difference)?, b.mul(magnitude, relative)?);
    let bound = b.add(scaled, absolute)?;
    let (is_near, is_same) = (b.less_equal(distance, bound)?, b.equal(x, y)?);
    let is_close = b.or(is_near, is_same)?;
    if !op.attr_or("equal_nan", false)? {
        return Ok(is_close);
    }
    let (x_is_nan, y_is_nan) = (b.unary(Unary::IsNan, x)?, b.unary(Unary::IsNan, y)?);
    let both_nan = b.and(x_is_nan, y_is_nan)?;
    b.or(is_close, both_nan)
}

/// For each distance, `entry(distance, bits)` in the distances' type. One that is negative counts as `bits`,
/// and so does any larger one.
fn by_distance(b: &mut Builder, distances: Value, entry: fn(u32, u32) -> i64) -> Result<Value> {
    let dtype = b.dtype(distances);
    ensure!(dtype.is_integer(), Model, "only integers can be shifted, not {}", b.ty(distances));
    let bits = 8 * dtype.size() as u32;
    let table = b.tensor(
        Tensor::vector(&Vec::from_iter((0..=bits).map(|distance| entry(distance, bits)))).cast(dtype),
    );
    let distances = b.cast(distances, DType::I64)?;
    let positions = b.clamp(distances, -1, bits as usize)?;
    b.gather(table, positions, 0)
}

fn power_of_two(exponent: u32, bits: u32) -> i64 {
    if exponent < bits { 1 << exponent } else { 0 }
}

fn shift_left(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, y) = operands(b, op)?;
    let factors = by_distance(b, y, power_of_two)?;
    b.mul(x, factors)
}

/// Two divisions, since the largest powers of two do not fit the type.
fn shift_right(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, y) = operands(b, op)?;
    let (first, second) =
        (by_distance(b, y, |by, _| 1 << (by / 2))?, by_distance(b, y, |by, _| 1 << by.div_ceil(2))?);
    let halfway = b.floor_div(x, first)?;
    let shifted = b.floor_div(halfway, second)?;
    if op.attr_or("is_arithmetic", true)? {
        return Ok(shifted);
    }
    // Adding the lowest of the copied sign bits clears them all.
    let (carry, is_negative) = (by_distance(b, y, |by, bits| power_of_two(bits - by, bits))?, b.less(x, 0)?);
    let cleared = b.add(shifted, carry)?;
    b.select(is_negative, cleared, shifted)
}
