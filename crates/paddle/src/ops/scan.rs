//! Running sums, products and extremes along an axis.

use umiak_ir::{Activation, Builder, DType, LoopStep, Op, Result, Unary, Value};

use super::axes::resolve_axis;
use crate::convert::{Operator, Outputs, PaddleOp};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("cumsum", "x axis -> out", |b, op| scan(b, op, sums)),
    Operator::new("cumprod", "x -> out ; axis|dim", |b, op| scan(b, op, products)),
    Operator::new("logcumsumexp", "x -> out", |b, op| scan(b, op, log_sums)),
    Operator::multi("cummax", "x -> out indices", |b, op| running_extreme(b, op, true)),
    Operator::multi("cummin", "x -> out indices", |b, op| running_extreme(b, op, false)),
];

#[derive(Clone, Copy)]
struct Scan {
    axis: usize,
    /// Whether each result leaves out the element at its own position.
    exclusive: bool,
    reverse: bool,
}

fn scan(
    b: &mut Builder,
    op: &PaddleOp,
    run: fn(&mut Builder, Value, Scan) -> Result<Value>,
) -> Result<Value> {
    let (x, flattens) = (op.input("x")?, op.attr_or("flatten", false)?);
    let rows = if flattens || b.rank(x) == 0 { b.flatten(x)? } else { x };
    let axis = resolve_axis(op.attr_or("axis", -1)?, b.rank(rows))?;
    let (exclusive, reverse) = (op.attr_or("exclusive", false)?, op.attr_or("reverse", false)?);
    let results = run(b, rows, Scan { axis, exclusive, reverse })?;
    if flattens { Ok(results) } else { b.reshape_like(results, x) }
}

fn sums(b: &mut Builder, x: Value, Scan { axis, exclusive, reverse }: Scan) -> Result<Value> {
    b.op(Op::CumSum { axis, exclusive, reverse }, &[x])
}

/// A loop, since going through logarithms would lose signs, zeros and integers.
fn products(b: &mut Builder, x: Value, scan: Scan) -> Result<Value> {
    fold(b, x, scan, 1.0, |b, so_far, next| b.mul(so_far, next))
}

/// A loop, since no one shift keeps all of the exponentials in range.
fn log_sums(b: &mut Builder, x: Value, scan: Scan) -> Result<Value> {
    fold(b, x, scan, b.dtype(x).range().0, |b, so_far, next| {
        let (larger, smaller) = (b.max(so_far, next)?, b.min(so_far, next)?);
        let gap = b.sub(smaller, larger)?;
        let gain = b.activation(Activation::Softplus, gap)?;
        b.add(larger, gain)
    })
}

fn fold(
    b: &mut Builder,
    x: Value,
    scan: Scan,
    start: f64,
    step: fn(&mut Builder, Value, Value) -> Result<Value>,
) -> Result<Value> {
    let Scan { axis, exclusive, reverse } = scan;
    let reversed_axes = Vec::from_iter(reverse.then_some(axis));
    let rows = b.reverse(x, &reversed_axes)?;
    let (count, others) = (b.extent(x, axis)?, b.extents(x, (0..b.rank(x)).filter(|&other| other != axis))?);
    let (initial, always) = (b.full(b.dtype(x), &[others], start)?, b.scalar(DType::Bool, 1));
    let results = b.repeat(Some(count), always, &[initial], |b, position, so_far| {
        let row = b.gather(rows, position, axis)?;
        let next = step(b, so_far[0], row)?;
        let scanned = vec![if exclusive { so_far[0] } else { next }];
        Ok(LoopStep { condition: always, carried: vec![next], scanned })
    })?;
    let in_place = b.move_axis(results[1], 0, axis)?;
    b.reverse(in_place, &reversed_axes)
}

/// The latest of equal elements wins, and so does the latest NaN.
fn running_extreme(b: &mut Builder, op: &PaddleOp, largest: bool) -> Result<Outputs> {
    let x = b.with_rank(op.input("x")?, 1)?;
    let axis = resolve_axis(op.attr_or("axis", -1)?, b.rank(x))?;
    let (count, first, always) = (b.extent(x, axis)?, b.gather(x, 0, axis)?, b.scalar(DType::Bool, 1));
    let shape = b.shape_of(first)?;
    let initial = [first, b.full(DType::I64, &[shape], 0)?];
    let results = b.repeat(Some(count), always, &initial, |b, position, best| {
        let row = b.gather(x, position, axis)?;
        let mut wins = if largest { b.greater_equal(row, best[0])? } else { b.less_equal(row, best[0])? };
        if b.dtype(row).is_float() {
            let is_nan = b.unary(Unary::IsNan, row)?;
            wins = b.or(wins, is_nan)?;
        }
        let best = vec![b.select(wins, row, best[0])?, b.select(wins, position, best[1])?];
        Ok(LoopStep { condition: always, carried: best.clone(), scanned: best })
    })?;
    let (values, positions) = (b.move_axis(results[2], 0, axis)?, b.move_axis(results[3], 0, axis)?);
    let (positions, like) = (b.cast(positions, op.attr_or("dtype", DType::I64)?)?, op.input("x")?);
    Ok(vec![("out", b.reshape_like(values, like)?), ("indices", b.reshape_like(positions, like)?)])
}
