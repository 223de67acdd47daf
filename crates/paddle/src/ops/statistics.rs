//! Medians, modes, histograms and runs.

use umiak_ir::{Builder, Combine, DType, Op, Reduction, Result, Unary, Value, ensure, operands};

use super::axes::{extent_product, resolve_axes, resolve_axis};
use super::indices::from_start;
use super::rows::{Selection, count_true, largest_count, positions};
use super::unary::as_float;
use crate::convert::{Operator, Outputs, PaddleOp};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::multi("median", "x -> out medians", median),
    Operator::multi("nanmedian", "x -> out medians|MedianIndex", median),
    Operator::multi("mode", "x -> out indices", mode),
    Operator::new("histogram", "input|X weight -> out", histogram),
    Operator::new("bincount", "x weights minlength -> out", count_bins),
    Operator::multi("unique_consecutive", "x -> out index counts", runs)
        .ignoring("return_inverse return_counts"),
];

/// `x` with some axes merged into a last one.
fn rows_over(b: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    let others: Vec<usize> = (0..b.rank(x)).filter(|axis| !axes.contains(axis)).collect();
    let shape = [b.extents(x, others.iter().copied())?, extent_product(b, x, axes.iter().copied())?];
    let moved = b.transpose(x, &[&others[..], axes].concat())?;
    b.reshape(moved, &shape)
}

/// Undoes [`rows_over`] for results whose last axis has the extent 1.
fn with_axes(b: &mut Builder, op: &PaddleOp, axes: &[usize], mut results: Outputs) -> Result<Outputs> {
    for (_, result) in &mut results {
        *result = b.squeeze(*result, &[b.rank(*result) - 1])?;
        if op.attr_or("keepdim", false)? {
            *result = b.unsqueeze(*result, axes)?;
        }
    }
    Ok(results)
}

/// Of an even number of elements, it is the mean of the middle two, or the lower one and its position.
/// `median` is NaN where any element is, and `nanmedian` leaves those out.
fn median(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let (x, listed) = (op.input("x")?, op.attr_or("axis", Vec::new())?);
    let axes = if listed.is_empty() || b.rank(x) == 0 {
        (0..b.rank(x)).collect()
    } else {
        resolve_axes(&listed, b.rank(x))?
    };
    let rows = rows_over(b, x, &axes)?;
    let (last, reals, is_float) = (b.rank(rows) - 1, as_float(b, rows)?, b.dtype(x).is_float());
    let (length, is_nan) = (b.extent(rows, last)?, b.unary(Unary::IsNan, reals)?);
    let (numbers, nans) = (b.select(is_nan, f64::INFINITY, rows)?, count_true(b, is_nan, last)?);
    let ((sorted, order), nans) = (b.top_k(numbers, length, last, false)?, b.unsqueeze(nans, &[last])?);
    let count = b.sub(length, nans)?;
    let (is_undefined, undefined_position) = if op.kind() == "median" {
        let flags = b.cast(is_nan, DType::I32)?;
        (b.greater(nans, 0)?, b.op(Op::ArgExtreme { largest: true, axis: last, keep_axis: true }, &[flags])?)
    } else {
        (b.equal(count, 0)?, b.int(-1))
    };
    let (upper, before_last) = (b.div(count, 2)?, b.sub(count, 1)?);
    let lower = b.div(before_last, 2)?;
    let mut middle = b.gather_elements(sorted, lower, last)?;
    let mut results = Vec::new();
    if op.attr_or("mode", String::from("avg"))? == "avg" {
        let (next, dtype) =
            (b.gather_elements(sorted, upper, last)?, op.declared_dtype("out").unwrap_or(b.dtype(x)));
        let (first, next) = (b.cast(middle, dtype)?, b.cast(next, dtype)?);
        let sum = b.add(first, next)?;
        middle = b.div(sum, 2)?;
    } else {
        let position = b.gather_elements(order, lower, last)?;
        results.push(("medians", b.select(is_undefined, undefined_position, position)?));
    }
    results.push(("out", if is_float { b.select(is_undefined, f64::NAN, middle)? } else { middle }));
    with_axes(b, op, &axes, results)
}

/// Whether each slice along an axis differs from the one before it, element by element. The first always does.
fn changes(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    let places = positions(b, x, axis)?;
    let (before, is_first) = (b.sub(places, 1)?, b.equal(places, 0)?);
    let (previous, is_first) = (b.gather(x, before, axis)?, b.align_to_axis(is_first, x, axis)?);
    let differs = b.not_equal(x, previous)?;
    b.or(differs, is_first)
}

/// The number of the run that each element is in, given where runs start.
fn run_numbers(b: &mut Builder, starts_run: Value, axis: usize) -> Result<Value> {
    let starts = b.cast(starts_run, DType::I64)?;
    let begun = b.cumsum(starts, axis)?;
    b.sub(begun, 1)
}

/// Sums weights by their bin, along the last axis of `shape`.
fn sums_by_bin(b: &mut Builder, shape: Value, bins: Value, weights: Value) -> Result<Value> {
    let (zeros, weights) = (b.full(b.dtype(weights), &[shape], 0)?, b.expand_like(weights, bins)?);
    b.op(Op::ScatterElements { axis: b.rank(zeros) - 1, combine: Combine::Add }, &[zeros, bins, weights])
}

/// The smallest of the most frequent values, and its last position.
fn mode(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let x = op.input("x")?;
    let axes = Vec::from_iter((b.rank(x) > 0).then_some(resolve_axis(op.attr_or("axis", -1)?, b.rank(x))?));
    let rows = rows_over(b, x, &axes)?;
    let last = b.rank(rows) - 1;
    let (length, shape, one) = (b.extent(rows, last)?, b.shape_of(rows)?, b.int(1));
    let (sorted, order) = b.top_k(rows, length, last, false)?;
    let starts_run = changes(b, sorted, last)?;
    let runs = run_numbers(b, starts_run, last)?;
    let lengths = sums_by_bin(b, shape, runs, one)?;
    let (longest, ends) = (
        b.op(Op::ArgExtreme { largest: true, axis: last, keep_axis: true }, &[lengths])?,
        b.cumsum(lengths, last)?,
    );
    let end = b.gather_elements(ends, longest, last)?;
    let place = b.sub(end, 1)?;
    let results = vec![
        ("out", b.gather_elements(sorted, place, last)?),
        ("indices", b.gather_elements(order, place, last)?),
    ];
    with_axes(b, op, &axes, results)
}

/// Equal bounds stand for the range of the data. Elements outside the bounds are not counted.
fn histogram(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, count) = (b.flatten(op.input("input")?)?, op.attr_or::<usize>("bins", 100)?);
    let (x, stated) = (as_float(b, x)?, [op.attr_or("min", 0.0)?, op.attr_or("max", 0.0)?]);
    ensure!(
        count > 0 && stated[0] <= stated[1],
        Model,
        "it cannot have {count} bins from {} to {}",
        stated[0],
        stated[1]
    );
    let [mut low, mut high] = stated.map(|bound: f64| b.scalar(b.dtype(x), bound));
    if stated[0] == stated[1] {
        (low, high) = (b.reduce_all(Reduction::Min, x)?, b.reduce_all(Reduction::Max, x)?);
        let is_flat = b.equal(low, high)?;
        let margin = b.cast(is_flat, b.dtype(x))?;
        (low, high) = (b.sub(low, margin)?, b.add(high, margin)?);
    }
    let (offsets, span, not_below, not_above) =
        (b.sub(x, low)?, b.sub(high, low)?, b.less_equal(low, x)?, b.less_equal(x, high)?);
    let (scaled, is_inside) = (b.mul(offsets, count)?, b.and(not_below, not_above)?);
    let places = b.div(scaled, span)?;
    let places = b.select(is_inside, places, 0)?;
    let bins = b.cast(places, DType::I64)?;
    let (bins, shape) = (b.min(bins, count - 1)?, b.vector(&[count])?);
    let weights = match op.optional_input("weight")? {
        Some(weights) => b.flatten(weights).and_then(|weights| b.cast(weights, DType::F32))?,
        None => b.int(1),
    };
    let weights = b.select(is_inside, weights, 0)?;
    let sums = sums_by_bin(b, shape, bins, weights)?;
    if !op.attr_or("density", false)? {
        return Ok(sums);
    }
    let (sums, span) = (b.cast(sums, DType::F32)?, b.cast(span, DType::F32)?);
    let (total, width) = (b.reduce_all(Reduction::Sum, sums)?, b.div(span, count)?);
    let area = b.mul(total, width)?;
    b.div(sums, area)
}

/// Weights other than float32 add up in float64.
fn count_bins(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (bins, least) = (b.cast(op.input("x")?, DType::I64)?, op.scalar(b, "minlength", DType::I64)?);
    let weights = match op.optional_input("weights")? {
        Some(weights) if b.dtype(weights) == DType::F32 => weights,
        Some(weights) => b.cast(weights, DType::F64)?,
        None => b.int(1),
    };
    let (highest, bins) = (largest_count(b, bins, -1)?, from_start(b, bins)?);
    let needed = b.add(highest, 1)?;
    let length = b.max(needed, least)?;
    let shape = b.vector(&[length])?;
    sums_by_bin(b, shape, bins, weights)
}

/// The first slice of each run of equal ones, each slice's run, and the lengths of the runs.
fn runs(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let (x, dtype) = (op.input("x")?, op.attr_or("dtype", DType::I64)?);
    let (x, axis) = match op.attr_or("axis", Vec::new())?.first() {
        Some(&axis) => (x, resolve_axis(axis, b.rank(x))?),
        None => (b.flatten(x)?, 0),
    };
    let slices = b.move_axis(x, axis, 0)?;
    let differences = changes(b, slices, 0)?;
    let starts_run = b.reduce(Reduction::Max, differences, &Vec::from_iter(1..b.rank(x)), false)?;
    let (firsts, numbers, length) =
        (Selection::new(b, starts_run)?, run_numbers(b, starts_run, 0)?, b.extent(slices, 0)?);
    let (kept, shape, one) = (firsts.take(b, slices)?, b.vector(&operands![length])?, b.int(1));
    let lengths = sums_by_bin(b, shape, numbers, one)?;
    let lengths = b.cast(lengths, dtype)?;
    Ok(vec![
        ("out", b.move_axis(kept, 0, axis)?),
        ("index", b.cast(numbers, dtype)?),
        ("counts", b.trim(lengths, firsts.count)?),
    ])
}
