//! Operators that join tensors and split them.

use umiak_ir::{Builder, DType, Result, Value, bail, ensure};

use super::arithmetic::sum_of;
use super::axes::resolve_axis;
use crate::convert::{Operator, Outputs, PaddleOp};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("concat", "x axis|AxisTensor -> out", concat),
    Operator::new("stack", "x -> out|Y", stack),
    Operator::multi("split", "x sections|SectionsTensorList axis|AxisTensor -> out", split),
    Operator::multi("split_with_num", "x axis -> out", split),
    Operator::multi("unbind unstack", "x -> out|Y", unbind).ignoring("num"),
    Operator::new("partial_concat", "x -> out", |b, op| {
        partial_columns(b, op).and_then(|parts| b.concat(&parts, 1))
    }),
    Operator::new("partial_sum", "x -> out", partial_sum),
];

/// The operands, in the widest of their types. There is at least one.
fn parts(b: &mut Builder, op: &PaddleOp) -> Result<Vec<Value>> {
    let parts = op.inputs("x");
    let Some(dtype) = parts.iter().map(|&part| b.dtype(part)).reduce(DType::promote) else {
        bail!(Model, "it has no operands")
    };
    parts.into_iter().map(|part| b.cast(part, dtype)).collect()
}

fn concat(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let mut parts = parts(b, op)?;
    let rank = parts.iter().map(|&part| b.rank(part)).max().unwrap_or(0);
    // Models start a growing tensor from an empty vector, whatever its later rank.
    parts.retain(|&part| b.rank(part) == rank || !b.ty(part).count().is(0));
    let parts: Vec<Value> = parts.into_iter().map(|part| b.with_rank(part, 1)).collect::<Result<_>>()?;
    b.concat(&parts, resolve_axis(op.attr_or("axis", 0)?, rank)?)
}

fn stack(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let parts = parts(b, op)?;
    b.stack(&parts, resolve_axis(op.attr_or("axis", 0)?, b.rank(parts[0]) + 1)?)
}

pub(super) fn split_evenly(b: &mut Builder, x: Value, axis: usize, count: usize) -> Result<Vec<Value>> {
    let extent = b.extent(x, axis)?;
    let size = b.floor_div(extent, count)?;
    b.split(x, axis, &vec![size; count])
}

/// Into `num` equal parts, or into `sections`, of which one may be -1.
fn split(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let (x, count) = (op.input("x")?, op.attr_or::<usize>("num", 0)?);
    let axis = resolve_axis(op.attr_or("axis", 0)?, b.rank(x))?;
    let pieces = if count > 0 {
        op.ignore(&["sections"]);
        ensure!(
            count == op.output_count("out"),
            Model,
            "it makes {count} parts for {}",
            op.output_count("out")
        );
        split_evenly(b, x, axis, count)?
    } else {
        let (mut sizes, mut rest) = (op.int_list(b, "sections")?, b.extent(x, axis)?);
        for &size in &sizes {
            let given = b.max(size, 0)?;
            rest = b.sub(rest, given)?;
        }
        for size in &mut sizes {
            let is_free = b.less(*size, 0)?;
            *size = b.select(is_free, rest, *size)?;
        }
        b.split(x, axis, &sizes)?
    };
    Ok(pieces.into_iter().map(|piece| ("out", piece)).collect())
}

fn unbind(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let x = op.input("x")?;
    let axis = resolve_axis(op.attr_or("axis", 0)?, b.rank(x))?;
    let pieces = b.split(x, axis, &vec![1; op.output_count("out")])?;
    pieces.into_iter().map(|piece| Ok(("out", b.squeeze(piece, &[axis])?))).collect()
}

/// `length` columns of each operand from `start_index` on, or all that follow if it is negative.
fn partial_columns(b: &mut Builder, op: &PaddleOp) -> Result<Vec<Value>> {
    let (start, length) = (op.attr_or("start_index", 0i64)?, op.attr_or("length", -1i64)?);
    let end = if length < 0 || (start < 0 && start + length >= 0) {
        i64::MAX
    } else {
        start.saturating_add(length)
    };
    parts(b, op)?.into_iter().map(|part| b.slice(part, 1, start, end)).collect()
}

fn partial_sum(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let terms = partial_columns(b, op)?;
    sum_of(b, &terms)
}
