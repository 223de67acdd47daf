//! Functions of each element of one tensor.

use std::f64::consts::{LOG2_E, LOG10_E};

use umiak_ir::{Activation, Builder, DType, Op, Reduction, Result, Unary, Value, ensure};

use super::indices::below;
use super::rounding::round_half_away;
use crate::convert::{Operator, PaddleOp};

const X: &str = "x|Input -> out";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("abs", X, abs).complex(),
    Operator::new("sign", X, |b, op| b.sign(op.input("x")?)),
    Operator::new("square", X, |b, op| b.mul(op.input("x")?, op.input("x")?)),
    Operator::new("sqrt", X, |b, op| real(b, op, Unary::Sqrt)),
    Operator::new("rsqrt", X, |b, op| real(b, op, Unary::Sqrt).and_then(|root| b.reciprocal(root))),
    Operator::new("reciprocal", X, |b, op| real(b, op, Unary::Reciprocal)),
    Operator::new("exp", X, |b, op| real(b, op, Unary::Exp)),
    Operator::new("expm1", X, |b, op| real(b, op, Unary::Expm1)),
    Operator::new("log", X, |b, op| real(b, op, Unary::Log)),
    Operator::new("log1p", X, |b, op| real(b, op, Unary::Log1p)),
    Operator::new("log2", X, |b, op| real(b, op, Unary::Log).and_then(|log| b.mul(log, LOG2_E))),
    Operator::new("log10", X, |b, op| real(b, op, Unary::Log).and_then(|log| b.mul(log, LOG10_E))),
    Operator::new("logit", X, logit),
    Operator::new("erf", X, |b, op| real(b, op, Unary::Erf)),
    Operator::new("sin", X, |b, op| real(b, op, Unary::Sin)),
    Operator::new("cos", X, |b, op| real(b, op, Unary::Cos)),
    Operator::new("tan", X, |b, op| real(b, op, Unary::Tan)),
    Operator::new("asin", X, |b, op| real(b, op, Unary::Asin)),
    Operator::new("acos", X, |b, op| real(b, op, Unary::Acos)),
    Operator::new("atan", X, |b, op| real(b, op, Unary::Atan)),
    Operator::new("sinh", X, |b, op| real(b, op, Unary::Sinh)),
    Operator::new("cosh", X, |b, op| real(b, op, Unary::Cosh)),
    Operator::new("asinh", X, |b, op| real(b, op, Unary::Asinh)),
    Operator::new("acosh", X, |b, op| real(b, op, Unary::Acosh)),
    Operator::new("atanh", X, |b, op| real(b, op, Unary::Atanh)),
    Operator::new("floor", X, |b, op| whole(b, op, Builder::floor)),
    Operator::new("ceil", X, |b, op| whole(b, op, Builder::ceil)),
    Operator::new("trunc", X, |b, op| whole(b, op, truncate)),
    Operator::new("round", X, round),
    Operator::new("rint", X, |b, op| whole(b, op, Builder::round)),
    Operator::new("isnan isnan_v2", X, |b, op| real(b, op, Unary::IsNan)),
    Operator::new("isinf isinf_v2", X, |b, op| real(b, op, Unary::IsInf)),
    Operator::new("isfinite isfinite_v2", X, is_finite),
    Operator::new("legacy:isnan legacy:isinf legacy:isfinite", X, test_whole_tensor)
        .restricted("In a `.pdmodel`, these names without `_v2` give one answer for the whole tensor."),
    Operator::new("cast", "x -> out ; dtype|out_dtype", cast).ignoring("in_dtype"),
    Operator::new("scale", "x scale|ScaleTensor -> out", scale),
    Operator::new("increment", "x -> out ; value|step", increment),
    Operator::new("shard_index", "x -> out", shard_index),
    Operator::new("pow", "x y|FactorTensor|factor -> out", pow),
    Operator::new("clip", "x min max -> out", clip),
];

/// Functions of real numbers take integers as float32.
pub(super) fn as_float(b: &mut Builder, x: Value) -> Result<Value> {
    if b.dtype(x).is_float() { Ok(x) } else { b.cast(x, DType::F32) }
}

fn real(b: &mut Builder, op: &PaddleOp, function: Unary) -> Result<Value> {
    let x = as_float(b, op.input("x")?)?;
    b.unary(function, x)
}

/// Rounding leaves integers as they are.
fn whole(b: &mut Builder, op: &PaddleOp, round: fn(&mut Builder, Value) -> Result<Value>) -> Result<Value> {
    let x = op.input("x")?;
    if b.dtype(x).is_float() { round(b, x) } else { Ok(x) }
}

fn abs(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    if !op.is_complex("x") {
        return b.abs(x);
    }
    let squares = b.mul(x, x)?;
    let sum = b.reduce(Reduction::Sum, squares, &[b.rank(x).saturating_sub(1)], false)?;
    b.sqrt(sum)
}

pub(super) fn truncate(b: &mut Builder, x: Value) -> Result<Value> {
    let (is_negative, up, down) = (b.less(x, 0)?, b.ceil(x)?, b.floor(x)?);
    b.select(is_negative, up, down)
}

/// Ties go away from zero up to Paddle 3.0, and to the even neighbour since.
fn round(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, decimals) = (op.input("x")?, op.attr_or("decimals", 0.0)?);
    if decimals >= 0.0 && !b.dtype(x).is_float() {
        return Ok(x);
    }
    let (shift, real) = (10f64.powf(decimals), as_float(b, x)?);
    let shifted = b.mul(real, shift)?;
    let rounded = if op.is_before(3, 1) { round_half_away(b, shifted)? } else { b.round(shifted)? };
    let restored = b.div(rounded, shift)?;
    b.cast(restored, b.dtype(x))
}

fn is_finite(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (is_nan, is_infinite) = (real(b, op, Unary::IsNan)?, real(b, op, Unary::IsInf)?);
    let either = b.or(is_nan, is_infinite)?;
    b.not(either)
}

/// Whether any element is NaN, whether any is infinite, or whether all are finite.
fn test_whole_tensor(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (answers, reduction) = match op.kind() {
        "isnan" => (real(b, op, Unary::IsNan)?, Reduction::Max),
        "isinf" => (real(b, op, Unary::IsInf)?, Reduction::Max),
        _ => (is_finite(b, op)?, Reduction::Min),
    };
    let answers = b.flatten(answers)?;
    b.reduce(reduction, answers, &[0], true)
}

/// `log(p / (1 - p))`, with `p` kept at least `eps` from 0 and 1.
fn logit(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, margin) = (op.input("x")?, op.attr_or("eps", 1e-6)?);
    let p = if margin == 0.0 { x } else { b.clamp(x, margin, 1.0 - margin)? };
    let complement = b.sub(1, p)?;
    let odds = b.div(p, complement)?;
    b.log(odds)
}

fn cast(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    b.cast(op.input("x")?, op.attr("dtype")?)
}

/// Scale and bias take the type of `x` first, so they are truncated for integers.
fn scale(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    let dtype = if b.dtype(x) == DType::Bool { DType::I32 } else { b.dtype(x) };
    let (scale, bias) = (op.scalar(b, "scale", dtype)?, op.optional_scalar(b, "bias", dtype)?);
    let (number, bias) = (b.cast(x, dtype)?, bias.unwrap_or(b.scalar(dtype, 0)));
    let result = if op.attr_or("bias_after_scale", true)? {
        let scaled = b.mul(number, scale)?;
        b.add(scaled, bias)?
    } else {
        let shifted = b.add(number, bias)?;
        b.mul(shifted, scale)?
    };
    b.cast(result, b.dtype(x))
}

fn increment(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    b.add(op.input("x")?, op.attr_or("value", 1.0)?)
}

fn pow(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    let exponent = op.scalar(b, "y", b.dtype(x))?;
    b.pow(x, exponent)
}

fn clip(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    let dtype = b.dtype(x);
    let (min, max) = (op.scalar(b, "min", dtype)?, op.scalar(b, "max", dtype)?);
    match (dtype, b.uniform_value(min), b.uniform_value(max)) {
        (DType::F16 | DType::F32, Some(min), Some(max)) => {
            b.op(Op::Activation(Activation::Clip { min: min as f32, max: max as f32 }), &[x])
        }
        _ => b.clamp(x, min, max),
    }
}

/// An index's position within one of several equal shards, or a mark if it is in another.
fn shard_index(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (total, shards) = (op.attr::<usize>("index_num")?, op.attr::<usize>("nshards")?);
    ensure!(total > 0 && shards > 0, Model, "it cannot split {total} indices into {shards} shards");
    let bound = b.index_scalar(total)?;
    let (x, size) = (below(b, op.input("x")?, bound)?, total.div_ceil(shards));
    let (shard, position) = (b.div(x, size)?, b.modulo(x, size)?);
    let is_here = b.equal(shard, op.attr::<i64>("shard_id")?)?;
    b.select(is_here, position, op.attr_or("ignore_value", -1i64)?)
}
