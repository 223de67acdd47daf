//! Reductions and vector norms.

use umiak_ir::{Builder, DType, Reduction, Result, Unary, Value, ensure};

use super::axes::{extent_product, resolve_axes, resolve_axis};
use crate::convert::{Operator, PaddleOp};

const REDUCTION: &str = "x axis|AxisTensor|AxisTensorList|dim -> out ; dtype|out_dtype";

const fn reduction(names: &'static str, convert: fn(&mut Builder, &PaddleOp) -> Result<Value>) -> Operator {
    Operator::new(names, REDUCTION, convert).ignoring("in_dtype").restricted("The axes must be constant.")
}

pub(super) const OPERATORS: &[Operator] = &[
    reduction("sum reduce_sum", sum),
    reduction("nansum", sum_without_nans),
    reduction("mean reduce_mean", |b, op| reduce(b, op, Reduction::Mean, None)),
    reduction("max reduce_max amax reduce_amax", |b, op| reduce(b, op, Reduction::Max, None)),
    reduction("min reduce_min amin reduce_amin", |b, op| reduce(b, op, Reduction::Min, None)),
    reduction("prod reduce_prod", |b, op| reduce(b, op, Reduction::Prod, None)),
    reduction("all reduce_all", |b, op| reduce(b, op, Reduction::Min, Some(DType::Bool))),
    reduction("any reduce_any", |b, op| reduce(b, op, Reduction::Max, Some(DType::Bool))),
    reduction("logsumexp", log_sum_exp),
    reduction("frobenius_norm", frobenius_norm),
    Operator::new("var", REDUCTION, variance),
    Operator::new("std", REDUCTION, |b, op| variance(b, op).and_then(|variance| b.sqrt(variance))),
    Operator::new("mean_all legacy:mean", "x -> out", |b, op| b.reduce_all(Reduction::Mean, op.input("x")?)),
    Operator::new("p_norm", "x -> out", p_norm).ignoring("epsilon"),
    Operator::new("dist", "x y -> out", distance),
    Operator::new("l1_norm", "x -> out", |b, op| {
        b.abs(op.input("x")?).and_then(|x| b.reduce_all(Reduction::Sum, x))
    }),
    Operator::new("squared_l2_norm", "x -> out", squared_norm),
    Operator::new("clip_by_norm", "x -> out", |b, op| limit_norm(b, op, 2.0, None)),
    Operator::new("renorm", "x -> out", |b, op| limit_norm(b, op, op.attr("p")?, Some(op.attr("axis")?))),
    Operator::new("reduce_as", "x target -> out", sum_to_shape),
];

/// `x` in the type to reduce in, the axes, and whether to keep them. No axes means all.
fn setting(b: &mut Builder, op: &PaddleOp, default: Option<DType>) -> Result<(Value, Vec<usize>, bool)> {
    let x = op.input("x")?;
    let (rank, axes) = (b.rank(x), op.attr_or("axis", Vec::new())?);
    let is_all = op.attr_or("reduce_all", false)? || axes.is_empty() || rank == 0;
    let axes = if is_all { (0..rank).collect() } else { resolve_axes(&axes, rank)? };
    let dtype = op.attr_or("dtype", None)?.or(default).unwrap_or(b.dtype(x));
    Ok((b.cast(x, dtype)?, axes, op.attr_or("keepdim", false)?))
}

fn reduce(b: &mut Builder, op: &PaddleOp, kind: Reduction, dtype: Option<DType>) -> Result<Value> {
    let (x, axes, keep) = setting(b, op, dtype)?;
    b.reduce(kind, x, &axes, keep)
}

/// Narrow integers add up in int64, which older releases did only for bool.
fn sum(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let dtype = b.dtype(op.input("x")?);
    let widens = dtype == DType::Bool || (dtype.is_integer() && !op.is_before(2, 5));
    reduce(b, op, Reduction::Sum, widens.then_some(DType::I64))
}

fn log_sum_exp(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, axes, keep) = setting(b, op, None)?;
    let largest = b.reduce(Reduction::Max, x, &axes, true)?;
    let shifted = b.sub(x, largest)?;
    let powers = b.exp(shifted)?;
    let total = b.reduce(Reduction::Sum, powers, &axes, true)?;
    let log = b.log(total)?;
    let result = b.add(log, largest)?;
    if keep { Ok(result) } else { b.squeeze(result, &axes) }
}

fn vector_norm(b: &mut Builder, x: Value, order: f64, axes: &[usize], keep: bool) -> Result<Value> {
    let magnitudes = b.abs(x)?;
    let terms = match order {
        f64::INFINITY => return b.reduce(Reduction::Max, magnitudes, axes, keep),
        f64::NEG_INFINITY => return b.reduce(Reduction::Min, magnitudes, axes, keep),
        0.0 => b.sign(magnitudes)?,
        2.0 => b.mul(x, x)?,
        _ => b.pow(magnitudes, order)?,
    };
    let total = b.reduce(Reduction::Sum, terms, axes, keep)?;
    match order {
        0.0 => Ok(total),
        2.0 => b.sqrt(total),
        _ => b.pow(total, order.recip()),
    }
}

fn frobenius_norm(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, axes, keep) = setting(b, op, None)?;
    vector_norm(b, x, 2.0, &axes, keep)
}

fn p_norm(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, axis) = (op.input("x")?, op.attr_or("axis", -1)?);
    let is_all = op.attr_or("asvector", false)? || b.rank(x) == 0;
    let axes = if is_all { (0..b.rank(x)).collect() } else { vec![resolve_axis(axis, b.rank(x))?] };
    vector_norm(b, x, op.attr_or("porder", 2.0)?, &axes, op.attr_or("keepdim", false)?)
}

fn distance(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let difference = b.sub(op.input("x")?, op.input("y")?)?;
    vector_norm(b, difference, op.attr_or("p", 2.0)?, &Vec::from_iter(0..b.rank(difference)), false)
}

/// Paddle's Python layer has already turned `unbiased` into `correction`.
fn variance(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, axes, keep) = setting(b, op, None)?;
    let correction = op.attr_or("correction", f64::from(op.attr_or("unbiased", true)?))?;
    let (mean, count) = (b.reduce(Reduction::Mean, x, &axes, true)?, extent_product(b, x, axes.clone())?);
    let (deviations, count) = (b.sub(x, mean)?, b.cast(count, b.dtype(x))?);
    let (squares, freedom) = (b.mul(deviations, deviations)?, b.sub(count, correction)?);
    let total = b.reduce(Reduction::Sum, squares, &axes, keep)?;
    let (variance, is_overcorrected) = (b.div(total, freedom)?, b.less(freedom, 0)?);
    b.select(is_overcorrected, 0, variance)
}

fn sum_without_nans(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    if !b.dtype(op.input("x")?).is_float() {
        return sum(b, op);
    }
    let x = op.input("x")?;
    let ((converted, axes, keep), is_nan) = (setting(b, op, None)?, b.unary(Unary::IsNan, x)?);
    let terms = b.select(is_nan, 0, converted)?;
    b.reduce(Reduction::Sum, terms, &axes, keep)
}

fn squared_norm(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = b.flatten(op.input("x")?)?;
    let squares = b.mul(x, x)?;
    b.reduce(
        Reduction::Sum,
        squares,
        &[0],
        op.declared_output("out").is_some_and(|declared| declared.dims == [1]),
    )
}

/// Shrinks each slice along an axis, or else the whole tensor, to a norm of at most `max_norm`.
fn limit_norm(b: &mut Builder, op: &PaddleOp, order: f64, axis: Option<i64>) -> Result<Value> {
    let (x, most) = (op.input("x")?, op.attr::<f64>("max_norm")?);
    let axis = axis.map(|axis| resolve_axis(axis, b.rank(x))).transpose()?;
    let others: Vec<usize> = (0..b.rank(x)).filter(|&other| Some(other) != axis).collect();
    let norm = vector_norm(b, x, order, &others, true)?;
    let (is_long, ratio) = (b.greater(norm, most)?, b.div(most, norm)?);
    let factor = b.select(is_long, ratio, 1)?;
    b.mul(x, factor)
}

/// Sums over the axes along which `target` would be broadcast.
fn sum_to_shape(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, target) = (op.input("x")?, op.input("target")?);
    ensure!(b.rank(x) >= b.rank(target), Model, "{} cannot be summed to {}", b.ty(x), b.ty(target));
    let x =
        if b.dtype(x).is_float() { x } else { b.cast(x, op.declared_dtype("out").unwrap_or(DType::I64))? };
    let mut sums = b.reduce(Reduction::Sum, x, &Vec::from_iter(0..b.rank(x) - b.rank(target)), false)?;
    for axis in 0..b.rank(target) {
        if b.shape(sums)[axis] == b.shape(target)[axis] {
            continue;
        }
        let (extent, total) = (b.extent(target, axis)?, b.reduce(Reduction::Sum, sums, &[axis], true)?);
        let (is_broadcast, unchanged) = (b.equal(extent, 1)?, b.slice(sums, axis, 0, extent)?);
        sums = b.select(is_broadcast, total, unchanged)?;
    }
    Ok(sums)
}
