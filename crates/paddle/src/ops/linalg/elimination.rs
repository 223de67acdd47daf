//! Gauss-Jordan elimination.

use umiak_ir::{Builder, DType, LoopStep, Op, Reduction, Result, Value, ensure, operands};

use crate::ops::rows::positions;

/// Systems up to this size are solved without a loop, so that constant ones fold.
const MAX_UNROLLED: usize = 32;

/// Gauss-Jordan elimination with partial pivoting, on matrices whose batch axes broadcast.
pub(super) fn solve_systems(b: &mut Builder, matrix: Value, right: Value) -> Result<Value> {
    let is_square = matches!(b.shape(matrix), [.., rows, columns] if !rows.contradicts(columns));
    ensure!(
        is_square && b.rank(right) >= 2,
        Model,
        "{} and {} are not linear systems",
        b.ty(matrix),
        b.ty(right)
    );
    let (own_batch, other_batch) =
        (b.extents(matrix, 0..b.rank(matrix) - 2)?, b.extents(right, 0..b.rank(right) - 2)?);
    let sides =
        [b.expand(matrix, &operands![other_batch, 1, 1])?, b.expand(right, &operands![own_batch, 1, 1])?];
    let last = b.rank(sides[0]) - 1;
    let (size, mut system) = (b.extent(sides[0], last)?, b.concat(&sides, last)?);

    if let Some(size) = b.known_extent(sides[0], last).filter(|&size| size <= MAX_UNROLLED) {
        for column in 0..size {
            let column = b.int(column as i64);
            system = eliminate(b, system, column)?.0;
        }
    } else {
        let always = b.scalar(DType::Bool, 1);
        system = b.repeat(Some(size), always, &[system], |b, column, carried| {
            Ok(LoopStep {
                condition: always,
                carried: vec![eliminate(b, carried[0], column)?.0],
                scanned: Vec::new(),
            })
        })?[0];
    }
    let solution = b.slice(system, last, size, i64::MAX)?;
    b.reshape_like(solution, sides[1])
}

/// Turns one column of the augmented matrices into a unit vector. Also gives what that divides their
/// determinants by, as `[..., 1, 1]`.
pub(super) fn eliminate(b: &mut Builder, system: Value, column: Value) -> Result<(Value, Value)> {
    let (row_axis, column_axis) = (b.rank(system) - 2, b.rank(system) - 1);
    let (rows, column) = (positions(b, system, row_axis)?, b.unsqueeze(column, &[0])?);
    let rows = b.unsqueeze(rows, &[1])?;

    let (entries, is_done) = (b.gather(system, column, column_axis)?, b.less(rows, column)?);
    let magnitudes = b.abs(entries)?;
    let magnitudes = b.select(is_done, -1, magnitudes)?;
    let pivot = b.op(Op::ArgExtreme { largest: true, axis: row_axis, keep_axis: true }, &[magnitudes])?;
    let is_pivot = b.equal(rows, pivot)?;
    let only_pivot = b.select(is_pivot, system, 0)?;
    let (pivot_row, displaced) =
        (b.reduce(Reduction::Sum, only_pivot, &[row_axis], true)?, b.gather(system, column, row_axis)?);
    let swapped = b.select(is_pivot, displaced, system)?;

    let (leading, factors) =
        (b.gather(pivot_row, column, column_axis)?, b.gather(swapped, column, column_axis)?);
    let unit_row = b.div(pivot_row, leading)?;
    let multiples = b.mul(factors, unit_row)?;
    let (cleared, is_current) = (b.sub(swapped, multiples)?, b.equal(rows, column)?);
    let (is_in_place, negated) = (b.equal(pivot, column)?, b.neg(leading)?);
    Ok((b.select(is_current, unit_row, cleared)?, b.select(is_in_place, leading, negated)?))
}
