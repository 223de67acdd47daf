//! Diagonals and triangles of matrices.

use umiak_ir::{Builder, DType, Op, PadMode, Reduction, Result, Value, bail, ensure};

use super::axes::{extent_list, resolve_axes};
use crate::convert::{Operator, PaddleOp};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("tril triu tril_triu", "x -> out", keep_triangle),
    Operator::new("diag diag_v2", "x -> out", diag),
    Operator::new("diagonal", "x|Input -> out", diagonal),
    Operator::new("trace", "x|Input -> out", trace),
    Operator::new("diag_embed", "x|Input -> out", diag_embed),
    Operator::new("fill_diagonal", "x -> out", fill_diagonal).restricted("Only matrices are supported."),
    Operator::new("fill_diagonal_tensor", "x y -> out", set_diagonal),
    Operator::new("tril_indices triu_indices", "-> out ; rows|row cols|col", triangle_indices),
];

/// `column - row` for each element of a matrix.
fn diagonal_numbers(b: &mut Builder, rows: Value, columns: Value) -> Result<Value> {
    let (rows, columns) = (b.iota(rows)?, b.iota(columns)?);
    let rows = b.unsqueeze(rows, &[1])?;
    b.sub(columns, rows)
}

/// The mask of a diagonal and of what is below it, or above it.
pub(super) fn triangle(
    b: &mut Builder,
    rows: Value,
    columns: Value,
    diagonal: Value,
    lower: bool,
) -> Result<Value> {
    let numbers = diagonal_numbers(b, rows, columns)?;
    if lower { b.less_equal(numbers, diagonal) } else { b.greater_equal(numbers, diagonal) }
}

fn keep_triangle(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    let [.., rows, columns] = extent_list(b, x)?[..] else { bail!(Model, "{} is not a matrix", b.ty(x)) };
    let diagonal = b.int(op.attr_or("diagonal", 0)?);
    let is_kept = triangle(b, rows, columns, diagonal, op.attr_or("lower", op.kind() != "triu")?)?;
    b.select(is_kept, x, 0)
}

/// One diagonal of the planes of two axes, as a new last axis.
fn take_diagonal(b: &mut Builder, x: Value, offset: i64, axes: [usize; 2]) -> Result<Value> {
    let others = (0..b.rank(x)).filter(|axis| !axes.contains(axis));
    let planes = b.transpose(x, &others.chain(axes).collect::<Vec<_>>())?;
    let (row_axis, column_axis) = (b.rank(x) - 2, b.rank(x) - 1);
    let planes =
        b.slice(planes, if offset < 0 { row_axis } else { column_axis }, offset.saturating_abs(), i64::MAX)?;
    let (rows, columns) = (b.extent(planes, row_axis)?, b.extent(planes, column_axis)?);
    let shape = [b.extents(planes, 0..row_axis)?, b.mul(rows, columns)?];
    let (length, stride) = (b.min(rows, columns)?, b.add(columns, 1)?);
    let (flat, steps) = (b.reshape(planes, &shape)?, b.iota(length)?);
    let positions = b.mul(steps, stride)?;
    b.gather(flat, positions, row_axis)
}

/// Takes a diagonal of a matrix, or makes a matrix with a vector as that diagonal.
fn diag(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, offset, filler) =
        (op.input("x")?, op.attr_or("offset", 0i64)?, op.attr_or("padding_value", 0.0)?);
    if b.rank(x) == 2 {
        return take_diagonal(b, x, offset, [0, 1]);
    }
    let x = b.flatten(x)?;
    embed(b, x, offset, filler)
}

fn diag_embed(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = b.with_rank(op.input("x")?, 1)?;
    let (matrices, rank) = (embed(b, x, op.attr_or("offset", 0)?, 0.0)?, b.rank(x) + 1);
    let axes = resolve_axes(&[op.attr_or("dim1", -2)?, op.attr_or("dim2", -1)?], rank)?;
    let mut batch_axes = 0..rank;
    let source =
        |axis| axes.iter().position(|&x| x == axis).map(|x| rank - 2 + x).or_else(|| batch_axes.next());
    b.transpose(matrices, &(0..rank).filter_map(source).collect::<Vec<_>>())
}

/// Matrices that have the vectors of the last axis as one diagonal.
fn embed(b: &mut Builder, x: Value, offset: i64, filler: f64) -> Result<Value> {
    let (last, filler) = (b.rank(x) - 1, b.scalar(b.dtype(x), filler));
    let mut pads = vec![0; 2 * b.rank(x)];
    (pads[last], pads[2 * last + 1]) = (offset.max(0), offset.saturating_neg().max(0));
    let pads = b.ints(&pads);
    let by_column = b.op(Op::Pad(PadMode::Constant), &[x, pads, filler])?;
    let (size, by_column) = (b.extent(by_column, last)?, b.unsqueeze(by_column, &[last])?);
    let numbers = diagonal_numbers(b, size, size)?;
    let is_diagonal = b.equal(numbers, offset)?;
    b.select(is_diagonal, by_column, filler)
}

fn diagonal(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    let axes = resolve_axes(&[op.attr_or("axis1", 0)?, op.attr_or("axis2", 1)?], b.rank(x))?;
    take_diagonal(b, x, op.attr_or("offset", 0)?, [axes[0], axes[1]])
}

fn trace(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let elements = diagonal(b, op)?;
    b.reduce(Reduction::Sum, elements, &[b.rank(elements) - 1], false)
}

/// With `wrap`, the diagonal of a tall matrix starts again after a gap of one row.
fn fill_diagonal(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    let [rows, columns] = extent_list(b, x)?[..] else { bail!(Unsupported, "only matrices are supported") };
    let (rows, period, columns) = (b.iota(rows)?, b.add(columns, 1)?, b.iota(columns)?);
    let rows = b.unsqueeze(rows, &[1])?;
    let rows = if op.attr_or("wrap", false)? { b.modulo(rows, period)? } else { rows };
    let (numbers, width) = (b.sub(columns, rows)?, b.extent(x, 1)?);
    let (is_diagonal, has_corner) = (b.equal(numbers, op.attr_or("offset", 0i64)?)?, b.less(rows, width)?);
    let is_filled = b.and(is_diagonal, has_corner)?;
    b.select(is_filled, op.attr_or("value", 0.0)?, x)
}

/// `y` has the shape that `diagonal` would give.
fn set_diagonal(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, offset) = (op.input("x")?, op.attr_or("offset", 0i64)?);
    let axes = resolve_axes(&[op.attr_or("dim1", 0)?, op.attr_or("dim2", 1)?], b.rank(x))?;
    ensure!(axes[0] != axes[1], Model, "a diagonal needs two different axes");
    let order: Vec<usize> =
        (0..b.rank(x)).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()).collect();
    let (planes, rows, columns) = (b.transpose(x, &order)?, b.extent(x, axes[0])?, b.extent(x, axes[1])?);
    let (numbers, row_numbers) = (diagonal_numbers(b, rows, columns)?, b.iota(rows)?);
    let (is_diagonal, steps) = (b.equal(numbers, offset)?, b.add(row_numbers, offset.min(0))?);
    let steps = b.unsqueeze(steps, &[1])?;
    let steps = b.select(is_diagonal, steps, 0)?;
    let values = b.gather(op.input("y")?, steps, b.rank(x) - 2)?;
    let filled = b.select(is_diagonal, values, planes)?;
    let restored: Vec<usize> =
        (0..order.len()).filter_map(|axis| order.iter().position(|&other| other == axis)).collect();
    b.transpose(filled, &restored)
}

/// The rows and the columns, `[2, count]`.
fn triangle_indices(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (rows, columns) = (op.scalar(b, "rows", DType::I64)?, op.scalar(b, "cols", DType::I64)?);
    let diagonal = b.int(op.attr_or("offset", 0)?);
    let is_inside = triangle(b, rows, columns, diagonal, op.kind() == "tril_indices")?;
    let places = b.op(Op::NonZero, &[is_inside])?;
    let places = b.transpose_matrix(places)?;
    b.cast(places, op.attr_or("dtype", DType::I64)?)
}
