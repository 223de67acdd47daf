//! Operators that change which rows each sequence has.

use umiak_ir::{Builder, Combine, DType, Op, Reduction, Result, Value, ensure, operands};

use crate::convert::PaddleOp;
use crate::ops::arithmetic::sum_of;
use crate::ops::indices::from_start;
use crate::ops::rows::{Selection, Sequences};

/// Joins the first sequences of all operands, then the second ones, and so on.
pub(super) fn concat(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (parts, divisions) = (op.inputs("x"), Sequences::of_each(op, "x")?);
    let offsets = sum_of(b, &Vec::from_iter(divisions.iter().map(|sequences| sequences.offsets)))?;
    op.set_offsets("out", Some(offsets));
    let owners = divisions
        .iter()
        .zip(&parts)
        .map(|(sequences, &part)| sequences.owners(b, part))
        .collect::<Result<Vec<_>>>()?;
    let (rows, owners) = (b.concat(&parts, 0)?, b.concat(&owners, 0)?);
    let count = b.extent(rows, 0)?;
    let (_, order) = b.top_k(owners, count, 0, false)?;
    b.gather(rows, order, 0)
}

pub(super) fn erase(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, sequences) = (op.input("x")?, Sequences::of(op, "x")?);
    let (column, tokens) = (b.reshape(x, &[-1, 1])?, op.attr_or("tokens", Vec::new())?);
    if tokens.is_empty() {
        return Ok(x);
    }
    let (column, tokens) = (b.cast(column, DType::I64)?, b.ints(&tokens));
    let differs = b.not_equal(column, tokens)?;
    let is_kept = b.reduce(Reduction::Min, differs, &[1], false)?;
    let kept_before = Sequences::with_lengths(b, is_kept)?.offsets;
    op.set_offsets("out", Some(b.gather(kept_before, sequences.offsets, 0)?));
    Selection::new(b, is_kept)?.take(b, x)
}

/// Gives the rows another width, and each sequence as many of them as its elements fill.
pub(super) fn reshape(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, width) = (op.input("x")?, op.attr::<usize>("new_dim")?);
    ensure!(width > 0, Model, "`new_dim` must be positive");
    let old_width = b.extent(x, 1)?;
    let elements = b.mul(Sequences::of(op, "x")?.offsets, old_width)?;
    op.set_offsets("out", Some(b.div(elements, width)?));
    b.reshape(x, &operands![-1, width])
}

/// A run of each sequence.
pub(super) fn slice(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (starts, skipped) = (Sequences::of(op, "x")?.starts(b)?, b.flatten(op.input("offset")?)?);
    let (runs, skipped) = (Sequences::with_lengths(b, op.input("length")?)?, b.cast(skipped, DType::I64)?);
    op.set_offsets("out", Some(runs.offsets));
    let (sources, destinations, total) =
        (b.add(starts, skipped)?, runs.starts(b)?, b.gather(runs.offsets, -1, 0)?);
    let (shifts, rows) = (b.sub(sources, destinations)?, b.iota(total)?);
    let owners = runs.containing(b, rows)?;
    let shifts = b.gather(shifts, owners, 0)?;
    let rows = b.add(rows, shifts)?;
    b.gather(op.input("x")?, rows, 0)
}

/// Adds each sequence of updates to one row of `x`, at the columns that `ids` names.
pub(super) fn scatter(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (columns, updates) = (b.flatten(op.input("ids")?)?, b.flatten(op.input("updates")?)?);
    let (rows, columns) = (Sequences::of(op, "ids")?.owners(b, columns)?, b.cast(columns, DType::I64)?);
    let columns = from_start(b, columns)?;
    let places = b.stack(&[rows, columns], 1)?;
    op.set_offsets("out", None);
    b.op(Op::ScatterNd { combine: Combine::Add }, &[op.input("x")?, places, updates])
}
