//! Operators that find extremes, sort and search.

use umiak_ir::{Builder, DType, Op, Reduction, Result, Value, ensure};

use super::axes::resolve_axis;
use crate::convert::{Operator, Outputs, PaddleOp};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("argmax arg_max", "x axis -> out", |b, op| arg_extreme(b, op, true)),
    Operator::new("argmin arg_min", "x axis -> out", |b, op| arg_extreme(b, op, false)),
    Operator::multi("max_with_index min_with_index", "x -> values indices", extreme_with_index),
    Operator::multi("argsort", "x -> out indices", sort).ignoring("stable"),
    Operator::multi("topk top_k_v2 top_k topk_v1", "x k -> out indices", top_k).ignoring("sorted"),
    Operator::multi("kthvalue", "x -> out indices", kth_value),
    Operator::multi("unique", "x -> out indices inverse|Index counts", unique)
        .ignoring("return_index return_inverse return_counts")
        .restricted("The unsorted form of Paddle 1.x is refused."),
    Operator::new("searchsorted", "sorted_sequence values -> out", search_sorted),
];

fn index_dtype(op: &PaddleOp) -> Result<DType> {
    Ok(op.attr_or("dtype", None)?.unwrap_or(DType::I64))
}

fn arg_extreme(b: &mut Builder, op: &PaddleOp, largest: bool) -> Result<Value> {
    let (x, axis, keep_axis) = (op.input("x")?, op.attr_or("axis", 0)?, op.attr_or("keepdims", false)?);
    let positions = if op.attr_or("flatten", false)? || b.rank(x) == 0 {
        let all = b.flatten(x)?;
        let position = b.op(Op::ArgExtreme { largest, axis: 0, keep_axis: false }, &[all])?;
        b.with_rank(position, if keep_axis { b.rank(x) } else { 0 })?
    } else {
        b.op(Op::ArgExtreme { largest, axis: resolve_axis(axis, b.rank(x))?, keep_axis }, &[x])?
    };
    b.cast(positions, index_dtype(op)?)
}

/// The `k` best along the `axis` attribute, or all of them. A scalar is its own best.
fn best(b: &mut Builder, op: &PaddleOp, k: Option<Value>, largest: bool) -> Result<Outputs> {
    let x = op.input("x")?;
    let axis = resolve_axis(op.attr_or("axis", -1)?, b.rank(x))?;
    if b.rank(x) == 0 {
        return Ok(vec![("out", x), ("indices", b.int(0))]);
    }
    let k = k.map_or_else(|| b.extent(x, axis), Ok)?;
    let (values, positions) = b.top_k(x, k, axis, largest)?;
    Ok(vec![("out", values), ("indices", positions)])
}

fn sort(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    best(b, op, None, op.attr_or("descending", false)?)
}

fn top_k(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let k = op.scalar(b, "k", DType::I64)?;
    best(b, op, Some(k), op.attr_or("largest", true)?)
}

fn kth_value(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let (rank, keeps_axis) = (b.rank(op.input("x")?), op.attr_or("keepdim", false)?);
    let (k, axis) = (op.scalar(b, "k", DType::I64)?, resolve_axis(op.attr_or("axis", -1)?, rank)?);
    let last = if keeps_axis { b.ints(&[-1]) } else { b.int(-1) };
    let mut outputs = best(b, op, Some(k), false)?;
    for (_, value) in outputs.iter_mut().filter(|_| rank > 0) {
        *value = b.gather(*value, last, axis)?;
    }
    Ok(outputs)
}

fn unique(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    ensure!(op.attr_or("is_sorted", !op.is_legacy())?, Unsupported, "its unsorted form is not supported");
    let x = op.input("x")?;
    let (x, axis) = match op.attr_or("axis", Vec::new())?.first() {
        Some(&axis) => (x, resolve_axis(axis, b.rank(x))?),
        None => (b.flatten(x)?, 0),
    };
    let (results, dtype) = (b.apply(Op::Unique { axis }, &[x])?, index_dtype(op)?);
    let mut outputs = vec![("out", results[0])];
    for (name, &result) in ["indices", "inverse", "counts"].into_iter().zip(&results[1..]) {
        outputs.push((name, b.cast(result, dtype)?));
    }
    Ok(outputs)
}

/// Counts the boundaries below each value.
fn search_sorted(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (bounds, values) = super::arithmetic::promote(b, op.input("sorted_sequence")?, op.input("values")?)?;
    let bounds = if b.rank(bounds) > 1 { b.unsqueeze(bounds, &[b.rank(bounds) - 1])? } else { bounds };
    let last = b.rank(values);
    let values = b.unsqueeze(values, &[last])?;
    let is_below =
        if op.attr_or("right", false)? { b.less_equal(bounds, values)? } else { b.less(bounds, values)? };
    let ones = b.cast(is_below, if op.attr_or("out_int32", false)? { DType::I32 } else { DType::I64 })?;
    b.reduce(Reduction::Sum, ones, &[last], false)
}

fn extreme_with_index(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let (x, keep_axis, largest) =
        (op.input("x")?, op.attr_or("keepdim", false)?, op.kind() == "max_with_index");
    ensure!(!op.attr_or("flatten", false)? && b.rank(x) > 0, Unsupported, "it needs an axis");
    let axis = resolve_axis(op.attr("dim")?, b.rank(x))?;
    let values = b.reduce(if largest { Reduction::Max } else { Reduction::Min }, x, &[axis], keep_axis)?;
    Ok(vec![("values", values), ("indices", b.op(Op::ArgExtreme { largest, axis, keep_axis }, &[x])?)])
}
