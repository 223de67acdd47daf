//! Operators that write elements by index or by mask.

use umiak_ir::{Builder, Combine, DType, Op, Result, Value, bail, ensure};

use super::axes::{common_shape, resolve_axis};
use super::indices::by_release;
use crate::convert::{Operator, PaddleOp};

const REPEATS_NOTE: &str = "Where an index repeats, only the CPU back end is sure to keep the last update.";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("scatter", "x index|Ids updates -> out", scatter).restricted(REPEATS_NOTE),
    Operator::new("scatter_nd_add", "x index updates -> out", scatter_nd_add),
    Operator::new("index_add", "x index add_value -> out", index_add),
    Operator::new("index_put", "x indices value -> out", index_put),
    Operator::new("put_along_axis", "arr|Input indices|Index values|Value -> out|Result", put_along_axis),
];

fn scatter_nd(b: &mut Builder, x: Value, index: Value, updates: Value, combine: Combine) -> Result<Value> {
    b.op(Op::ScatterNd { combine }, &[x, index, updates])
}

/// Replaces rows. Without `overwrite`, a row becomes the sum of its updates.
fn scatter(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, index) = (op.input("x")?, by_release(b, op, "index")?);
    let count = super::shape::element_count(b, index)?;
    let one = b.int(1);
    let (index, updates) = (b.reshape(index, &[count, one])?, b.with_rank(op.input("updates")?, b.rank(x))?);
    // Paddle ignores the updates that have no index.
    let has_surplus = b.shape(updates).first().is_some_and(|rows| rows.contradicts(&b.shape(index)[0]));
    let updates = if has_surplus { b.slice(updates, 0, 0, count)? } else { updates };
    if op.attr_or("overwrite", true)? {
        return scatter_nd(b, x, index, updates, Combine::Assign);
    }
    let zero = b.scalar(b.dtype(x), 0);
    let zeros = b.expand_like(zero, updates)?;
    let cleared = scatter_nd(b, x, index, zeros, Combine::Assign)?;
    scatter_nd(b, cleared, index, updates, Combine::Add)
}

fn scatter_nd_add(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let index = by_release(b, op, "index")?;
    scatter_nd(b, op.input("x")?, index, op.input("updates")?, Combine::Add)
}

fn index_add(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, updates) = (op.input("x")?, op.input("add_value")?);
    let axis = resolve_axis(op.attr_or("axis", 0)?, b.rank(x))?;
    let index = by_release(b, op, "index")?;
    let index = b.align_to_axis(index, x, axis)?;
    let index = b.expand_like(index, updates)?;
    b.op(Op::ScatterElements { axis, combine: Combine::Add }, &[x, index, updates])
}

/// `x[indices] = value`, as in NumPy: the indices broadcast, and a mask stands for its true positions.
fn index_put(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, indices, accumulates) = (op.input("x")?, op.inputs("indices"), op.attr_or("accumulate", false)?);
    let value = b.cast(op.input("value")?, b.dtype(x))?;
    if let [mask] = indices[..]
        && b.dtype(mask) == DType::Bool
        && b.ty(value).count().is(1)
    {
        let (mask, value) = (b.align_to_axis(mask, x, 0)?, op.scalar(b, "value", b.dtype(x))?);
        let written = if accumulates { b.add(x, value)? } else { value };
        return b.select(mask, written, x);
    }
    let mut coordinates = Vec::new();
    for index in indices {
        if b.dtype(index) == DType::Bool {
            let positions = b.op(Op::NonZero, &[index])?;
            for axis in 0..b.rank(index) {
                coordinates.push(b.gather(positions, axis, 1)?);
            }
        } else {
            coordinates.push(b.cast(index, DType::I64)?);
        }
    }
    ensure!((1..=b.rank(x)).contains(&coordinates.len()), Model, "its indices do not fit {}", b.ty(x));
    let (shape, rest) = (common_shape(b, &coordinates)?, b.extents(x, coordinates.len()..b.rank(x))?);
    let coordinates: Vec<Value> =
        coordinates.into_iter().map(|x| b.expand(x, &[shape])).collect::<Result<_>>()?;
    let index = b.stack(&coordinates, b.rank(coordinates[0]))?;
    let rank = b.rank(index) - 1 + b.rank(x) - coordinates.len();
    let value = b.squeeze(value, &Vec::from_iter(0..b.rank(value).saturating_sub(rank)))?;
    let updates = b.expand(value, &[shape, rest])?;
    scatter_nd(b, x, index, updates, if accumulates { Combine::Add } else { Combine::Assign })
}

fn put_along_axis(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, indices) = (op.input("arr")?, op.input("indices")?);
    let (axis, dtype) = (resolve_axis(op.attr("axis")?, b.rank(x))?, b.dtype(x));
    let (reduction, includes_self) =
        (op.attr_or("reduce", "assign".to_owned())?, op.attr_or("include_self", true)?);
    let (combine, neutral) = match reduction.as_str() {
        "assign" => (Combine::Assign, 0.0),
        "add" | "mean" => (Combine::Add, 0.0),
        "mul" | "multiply" => (Combine::Mul, 1.0),
        "amax" => (Combine::Max, dtype.range().0),
        "amin" => (Combine::Min, dtype.range().1),
        other => bail!(Unsupported, "the reduction `{other}` is not supported"),
    };
    let values = fitted_values(b, op.input("values")?, indices)?;
    let (values, neutral) = (b.cast(values, dtype)?, b.scalar(dtype, neutral));
    let put = |b: &mut Builder, base: Value, values: Value, combine: Combine| {
        let base = if includes_self || combine == Combine::Assign {
            base
        } else {
            let neutrals = b.expand_like(neutral, indices)?;
            b.op(Op::ScatterElements { axis, combine: Combine::Assign }, &[base, indices, neutrals])?
        };
        b.op(Op::ScatterElements { axis, combine }, &[base, indices, values])
    };
    let combined = put(b, x, values, combine)?;
    if reduction != "mean" {
        return Ok(combined);
    }
    let one = b.scalar(dtype, 1);
    let (own, each) = (b.expand_like(one, x)?, b.expand_like(one, indices)?);
    let counts = put(b, own, each, Combine::Add)?;
    b.div(combined, counts)
}

/// The values may broadcast to the indices, or be larger than them.
fn fitted_values(b: &mut Builder, values: Value, indices: Value) -> Result<Value> {
    let mut values = b.with_rank(values, b.rank(indices))?;
    for axis in 0..b.rank(indices) {
        if b.shape(values)[axis].contradicts(&b.shape(indices)[axis]) {
            let extent = b.extent(indices, axis)?;
            values = b.slice(values, axis, 0, extent)?;
        }
    }
    b.expand_like(values, indices)
}
