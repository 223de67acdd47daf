//! Determinants and Cholesky factors, a column at a time.

use umiak_ir::{Builder, DType, LoopStep, Reduction, Result, Value, ensure};

use super::elimination::eliminate;
use crate::convert::PaddleOp;
use crate::ops::rows::positions;

/// Stacks what `step` gives for each column, on a new first axis. It also gives the next matrix.
fn by_column(
    b: &mut Builder,
    matrix: Value,
    step: impl Fn(&mut Builder, Value, Value) -> Result<(Value, Value)>,
) -> Result<Value> {
    let is_square = matches!(b.shape(matrix), [.., rows, columns] if !rows.contradicts(columns));
    ensure!(is_square, Model, "{} does not hold square matrices", b.ty(matrix));
    let (size, always) = (b.extent(matrix, b.rank(matrix) - 1)?, b.scalar(DType::Bool, 1));
    let results = b.repeat(Some(size), always, &[matrix], |b, column, carried| {
        let (next, found) = step(b, carried[0], column)?;
        Ok(LoopStep { condition: always, carried: vec![b.reshape_like(next, matrix)?], scanned: vec![found] })
    })?;
    Ok(results[1])
}

/// The numbers `[size, ...]` whose product is the determinant.
fn pivots(b: &mut Builder, matrix: Value) -> Result<Value> {
    let (pivots, rank) = (by_column(b, matrix, eliminate)?, b.rank(matrix));
    let pivots = b.squeeze(pivots, &[rank - 1, rank])?;
    // After a pivot of zero, the others are NaN.
    let is_zero = b.equal(pivots, 0)?;
    let is_singular = b.reduce(Reduction::Max, is_zero, &[0], true)?;
    b.select(is_singular, 0, pivots)
}

pub(super) fn determinant(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let pivots = pivots(b, op.input("x")?)?;
    b.reduce(Reduction::Prod, pivots, &[0], false)
}

/// The sign, and the logarithm of the magnitude.
pub(super) fn log_determinant(b: &mut Builder, op: &PaddleOp) -> Result<[Value; 2]> {
    let pivots = pivots(b, op.input("x")?)?;
    let (signs, magnitudes) = (b.sign(pivots)?, b.abs(pivots)?);
    let logs = b.log(magnitudes)?;
    Ok([b.reduce(Reduction::Prod, signs, &[0], false)?, b.reduce(Reduction::Sum, logs, &[0], false)?])
}

pub(super) fn cholesky(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (matrix, is_upper) = (op.input("x")?, op.attr_or("upper", false)?);
    let matrix = if is_upper { b.transpose_matrix(matrix)? } else { matrix };
    let last = b.rank(matrix).saturating_sub(1);
    let columns = by_column(b, matrix, |b, rest, column| {
        let (entries, place, rows) =
            (b.gather(rest, column, last)?, b.unsqueeze(column, &[0])?, positions(b, rest, last)?);
        let (corner, is_above) = (b.gather(entries, place, last - 1)?, b.less(rows, column)?);
        let root = b.sqrt(corner)?;
        let scaled = b.div(entries, root)?;
        let found = b.select(is_above, 0, scaled)?;
        let (down, across) = (b.unsqueeze(found, &[last])?, b.unsqueeze(found, &[last - 1])?);
        let explained = b.mul(down, across)?;
        Ok((b.sub(rest, explained)?, found))
    })?;
    b.move_axis(columns, 0, if is_upper { last - 1 } else { last })
}
