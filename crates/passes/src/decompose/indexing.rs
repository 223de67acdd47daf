//! Operators on indices, for back ends that have only gathers and plain scatters.

use umiak_ir::{Binary, Builder, Combine, DType, Op, Reduction, Result, Value, operands};

use super::positions;

pub fn split(b: &mut Builder, x: Value, sizes: Value, axis: usize) -> Result<Vec<Value>> {
    let count = b.known_extent(sizes, 0).unwrap_or_default();
    let mut start = b.int(0);
    let piece = |position: usize| {
        let size = b.gather(sizes, position, 0)?;
        let end = b.add(start, size)?;
        b.slice(x, axis, std::mem::replace(&mut start, end), end)
    };
    (0..count).map(piece).collect()
}

pub fn one_hot(b: &mut Builder, indices: Value, depth: Value, dtype: DType) -> Result<Value> {
    let rank = b.rank(indices);
    let indices = b.cast(indices, DType::I64)?;
    let (indices, classes) = (b.unsqueeze(indices, &[rank])?, b.iota(depth)?);
    let is_hot = b.equal(indices, classes)?;
    b.cast(is_hot, dtype)
}

fn count_true(b: &mut Builder, mask: Value, axis: usize) -> Result<Value> {
    let ones = b.cast(mask, DType::I64)?;
    b.reduce(Reduction::Sum, ones, &[axis], false)
}

/// The positions of a bool vector with the true ones first, each part in order, and how many are true.
fn true_positions_first(b: &mut Builder, mask: Value) -> Result<(Value, Value)> {
    let (ones, positions) = (b.cast(mask, DType::I64)?, positions(b, mask, 0)?);
    let count = count_true(b, mask, 0)?;
    let true_before = b.op(Op::CumSum { axis: 0, exclusive: true, reverse: false }, &[ones])?;
    let false_before = b.sub(positions, true_before)?;
    let behind = b.add(count, false_before)?;
    let destinations = b.select(mask, true_before, behind)?;
    let order = b.op(
        Op::ScatterElements { axis: 0, combine: Combine::Assign },
        &[positions, destinations, positions],
    )?;
    Ok((order, count))
}

pub fn non_zero(b: &mut Builder, x: Value) -> Result<Value> {
    let mask = b.cast(x, DType::Bool)?;
    let mask = b.flatten(mask)?;
    let (mut flat, count) = true_positions_first(b, mask)?;
    let mut columns = Vec::new();
    for axis in (0..b.rank(x)).rev() {
        let extent = b.extent(x, axis)?;
        columns.insert(0, b.modulo(flat, extent)?);
        flat = b.floor_div(flat, extent)?;
    }
    let rows = if columns.is_empty() { b.full(DType::I64, &[1, 0], 0)? } else { b.stack(&columns, 1)? };
    b.trim(rows, count)
}

/// Compares every slice with every other, so its cost is quadratic.
pub fn unique(b: &mut Builder, x: Value, axis: usize) -> Result<Vec<Value>> {
    let slices = b.move_axis(x, axis, 0)?;
    let (is_same, is_above) = compare_rows(b, slices)?;
    let occurrences = count_true(b, is_same, 1)?;
    let positions = positions(b, occurrences, 0)?;
    let first_equal = b.op(Op::ArgExtreme { largest: true, axis: 1, keep_axis: false }, &[is_same])?;
    let is_first = b.equal(first_equal, positions)?;
    let distinct_below = b.and(is_above, is_first)?;
    let (ranks, count) = (count_true(b, distinct_below, 1)?, count_true(b, is_first, 0)?);

    // Equal slices write the same position to the same place.
    let firsts =
        b.op(Op::ScatterElements { axis: 0, combine: Combine::Assign }, &[positions, ranks, first_equal])?;
    let (values, occurrences) = (b.gather(slices, firsts, 0)?, b.gather(occurrences, firsts, 0)?);
    let values = b.trim(values, count)?;
    Ok(vec![b.move_axis(values, 0, axis)?, b.trim(firsts, count)?, ranks, b.trim(occurrences, count)?])
}

/// Whether row `i` equals row `j`, and whether it comes after it in lexicographic order.
fn compare_rows(b: &mut Builder, rows: Value) -> Result<(Value, Value)> {
    let rank = b.rank(rows);
    let (count, inner) = (b.extent(rows, 0)?, b.extents(rows, 1..rank)?);
    let width = b.reduce_all(Reduction::Prod, inner)?;
    let rows = if b.dtype(rows) == DType::Bool { b.cast(rows, DType::I32)? } else { rows };
    let (left, right) =
        (b.reshape(rows, &operands![count, 1, width])?, b.reshape(rows, &operands![1, count, width])?);
    let columns = b.iota(width)?;
    let mut first_column_where_less = |x: Value, y: Value| {
        let is_less = b.less(x, y)?;
        let candidates = b.select(is_less, columns, width)?;
        b.reduce(Reduction::Min, candidates, &[2], false)
    };
    let (below, above) = (first_column_where_less(left, right)?, first_column_where_less(right, left)?);
    Ok((b.equal(below, above)?, b.less(above, below)?))
}

fn from_start(b: &mut Builder, indices: Value, extents: Value) -> Result<Value> {
    let indices = b.cast(indices, DType::I64)?;
    b.modulo(indices, extents)
}

/// Folds `updates` along `axis`, over the places where `applies` holds, into `current`.
fn combined(
    b: &mut Builder,
    current: Value,
    updates: Value,
    applies: Value,
    axis: usize,
    how: Combine,
) -> Result<Value> {
    let dtype = b.dtype(updates);
    let (lowest, highest) = if dtype.is_float() { (f64::NEG_INFINITY, f64::INFINITY) } else { dtype.range() };
    let (reduction, binary, neutral) = match how {
        Combine::Add | Combine::Assign => (Reduction::Sum, Binary::Add, 0.0),
        Combine::Mul => (Reduction::Prod, Binary::Mul, 1.0),
        Combine::Max => (Reduction::Max, Binary::Max, lowest),
        Combine::Min => (Reduction::Min, Binary::Min, highest),
    };
    let terms = b.select(applies, updates, neutral)?;
    let total = b.reduce(reduction, terms, &[axis], false)?;
    b.binary(binary, current, total)
}

/// Each update first takes in all those with its index, so that assigning them in any order is right.
/// The cost is quadratic in the number of updates along the axis.
pub fn scatter_elements(
    b: &mut Builder,
    [x, indices, updates]: [Value; 3],
    axis: usize,
    how: Combine,
) -> Result<Option<Value>> {
    if how == Combine::Assign {
        return Ok(None);
    }
    let extent = b.extent(x, axis)?;
    let indices = from_start(b, indices, extent)?;
    let (own, others) = (b.unsqueeze(indices, &[axis + 1])?, b.unsqueeze(indices, &[axis])?);
    let (is_shared, updates) = (b.equal(own, others)?, b.unsqueeze(updates, &[axis])?);
    let current = b.gather_elements(x, indices, axis)?;
    let totals = combined(b, current, updates, is_shared, axis + 1, how)?;
    b.op(Op::ScatterElements { axis, combine: Combine::Assign }, &[x, indices, totals]).map(Some)
}

/// As [`scatter_elements`], over all index tuples.
pub fn scatter_nd(b: &mut Builder, [x, indices, updates]: [Value; 3], how: Combine) -> Result<Option<Value>> {
    let (rank, last) = (b.rank(x), b.rank(indices) - 1);
    let Some(depth) = b.known_extent(indices, last).filter(|_| how != Combine::Assign) else {
        return Ok(None);
    };
    let (batch, indexed, inner) =
        (b.extents(indices, 0..last)?, b.extents(x, 0..depth)?, b.extents(x, depth..rank)?);
    let count = b.reduce_all(Reduction::Prod, batch)?;
    let tuples = b.reshape(indices, &operands![count, depth])?;
    let tuples = from_start(b, tuples, indexed)?;
    let own = b.unsqueeze(tuples, &[1])?;
    let agrees = b.equal(own, tuples)?;
    let is_shared = b.reduce(Reduction::Min, agrees, &[2], false)?;

    let updates = b.reshape(updates, &operands![1, count, inner])?;
    let is_shared = b.align_to_axis(is_shared, updates, 0)?;
    let current = b.op(Op::GatherNd, &[x, tuples])?;
    let totals = combined(b, current, updates, is_shared, 1, how)?;
    b.op(Op::ScatterNd { combine: Combine::Assign }, &[x, tuples, totals]).map(Some)
}
