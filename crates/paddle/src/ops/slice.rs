//! Reading and writing slices.

use umiak_ir::{Builder, Combine, Op, Result, Value, ensure};

use super::axes::{extent_list, resolve_axes};
use super::create::{VALUE_LISTS, listed_values};
use crate::convert::{Operator, PaddleOp};

const SLICE: &str = "x|Input starts|StartsTensor|StartsTensorList ends|EndsTensor|EndsTensorList \
                     steps|StridesTensor|StridesTensorList|strides -> out ; decrease_axes|decrease_axis";
const SET_VALUE: &str = "x|Input starts|StartsTensorList ends|EndsTensorList steps|StepsTensorList \
                         value|ValueTensor -> out";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("slice strided_slice", SLICE, slice).ignoring("infer_flags"),
    Operator::new("crop crop_tensor", "x shape|ShapeTensor|Shape offsets|OffsetsTensor|Offsets -> out", crop),
    Operator::new("set_value", SET_VALUE, set_value).ignoring("dtype"),
    Operator::new("set_value_with_tensor", "x value starts ends steps -> out", set_value),
];

/// What a slice takes from one axis, as int64 scalars.
struct Range {
    axis: usize,
    start: Value,
    end: Value,
    step: Value,
    /// Whether it is the one index `start`, and so drops the axis.
    is_index: bool,
}

impl Range {
    fn take(ranges: &[&Self], b: &mut Builder, x: Value, axes: Vec<usize>) -> Result<Value> {
        let mut list = |field: fn(&Self) -> Value| {
            b.vector(&ranges.iter().map(|range| field(range)).collect::<Vec<_>>())
        };
        let operands = [x, list(|range| range.start)?, list(|range| range.end)?, list(|range| range.step)?];
        b.op(Op::Slice { axes }, &operands)
    }

    /// The indices that it takes from `x`.
    fn indices(&self, b: &mut Builder, x: Value) -> Result<Value> {
        if self.is_index {
            return b.vector(&[self.start]);
        }
        let extent = b.extent(x, self.axis)?;
        let all = b.iota(extent)?;
        Self::take(&[self], b, all, vec![0])
    }
}

/// In ascending order of axis.
fn ranges(b: &mut Builder, op: &PaddleOp, x: Value) -> Result<Vec<Range>> {
    let axes = resolve_axes(&op.attr::<Vec<i64>>("axes")?, b.rank(x))?;
    let dropped = resolve_axes(&op.attr_or("decrease_axes", Vec::new())?, b.rank(x))?;
    let (starts, ends) = (op.int_list(b, "starts")?, op.int_list(b, "ends")?);
    let steps = if op.kind() == "slice" { vec![b.int(1); axes.len()] } else { op.int_list(b, "steps")? };
    let is_matched = [&starts, &ends, &steps].iter().all(|list| list.len() == axes.len());
    ensure!(is_matched, Model, "its axes and its bounds differ in number");
    let mut ranges = Vec::new();
    for (position, &axis) in axes.iter().enumerate() {
        ensure!(!axes[..position].contains(&axis), Model, "axis {axis} is sliced twice");
        let (start, mut end, step) = (starts[position], ends[position], steps[position]);
        if op.is_before(3, 0) && b.uniform_value(step).is_none_or(|step| step < 0.0) {
            end = legacy_end(b, op, x, axis, end, step)?;
        }
        ranges.push(Range { axis, start, end, step, is_index: dropped.contains(&axis) });
    }
    ranges.sort_by_key(|range| range.axis);
    Ok(ranges)
}

/// Going backwards, Paddle 2 reads an end of -1 as "through index 0", and when it reads a slice, it
/// stops before index 0 for any lower end.
fn legacy_end(
    b: &mut Builder,
    op: &PaddleOp,
    x: Value,
    axis: usize,
    end: Value,
    step: Value,
) -> Result<Value> {
    let (extent, is_backward, is_minus_one) = (b.extent(x, axis)?, b.less(step, 0)?, b.equal(end, -1)?);
    let lowest = b.neg(extent)?;
    let is_bounded = op.kind() == "strided_slice" && b.uniform_value(end).is_none_or(|end| end < -1.0);
    let bounded = if is_bounded { b.max(end, lowest)? } else { end };
    let backward_end = b.select(is_minus_one, i64::MIN, bounded)?;
    b.select(is_backward, backward_end, end)
}

fn slice(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    let ranges = ranges(b, op, x)?;
    let (indices, spans): (Vec<&Range>, Vec<&Range>) = ranges.iter().partition(|range| range.is_index);
    let sliced = Range::take(&spans, b, x, spans.iter().map(|range| range.axis).collect())?;
    indices.into_iter().rev().try_fold(sliced, |x, index| b.gather(x, index.start, index.axis))
}

/// A -1 in `shape` takes all that follows the offset.
fn crop(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, sizes, mut starts) = (op.input("x")?, op.int_vector(b, "shape")?, op.int_vector(b, "offsets")?);
    let rank = b.rank(x);
    if b.known_extent(starts, 0) == Some(0) {
        starts = b.ints(&vec![0; rank]);
    }
    let (is_open, bounded) = (b.less(sizes, 0)?, b.add(starts, sizes)?);
    let (ends, steps) = (b.select(is_open, i64::MAX, bounded)?, b.ints(&vec![1; rank]));
    b.op(Op::Slice { axes: (0..rank).collect() }, &[x, starts, ends, steps])
}

/// `x[ranges] = value`.
fn set_value(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    let value = match op.optional_input("value")? {
        Some(value) => {
            op.ignore(&["shape"]);
            op.ignore(&VALUE_LISTS);
            b.cast(value, b.dtype(x))?
        }
        None => b.tensor(listed_values(op, b.dtype(x))?),
    };
    let ranges = ranges(b, op, x)?;
    let value = align_value(b, value, b.rank(x), &ranges, &op.attr_or("none_axes", Vec::new())?)?;
    write(b, x, &ranges, value)
}

/// The value broadcasts against the slice as Python sees it: without indexed axes, and with a new axis
/// before each of `new_axes`. This gives it the axes of the whole tensor instead.
fn align_value(
    b: &mut Builder,
    value: Value,
    rank: usize,
    ranges: &[Range],
    new_axes: &[usize],
) -> Result<Value> {
    crate::limits::check(new_axes.len(), crate::limits::RANK, "axes")?;
    let indexed: Vec<usize> = ranges.iter().filter(|range| range.is_index).map(|range| range.axis).collect();
    let mut is_real = Vec::new();
    for axis in 0..=rank {
        is_real.extend(new_axes.iter().filter(|&&new| new.min(rank) == axis).map(|_| false));
        is_real.extend((axis < rank && !indexed.contains(&axis)).then_some(true));
    }
    let value = b.with_rank(value, is_real.len())?;
    let surplus = b.rank(value) - is_real.len();
    let unreal: Vec<usize> =
        (0..b.rank(value)).filter(|&axis| axis < surplus || !is_real[axis - surplus]).collect();
    let value = b.squeeze(value, &unreal)?;
    b.unsqueeze(value, &indexed)
}

/// Takes the rows of the first range, writes the remaining ranges into them, and scatters them back.
fn write(b: &mut Builder, x: Value, ranges: &[Range], value: Value) -> Result<Value> {
    let Some((range, inner)) = ranges.split_first() else { return b.expand_like(value, x) };
    let (axis, indices, mut shape) = (range.axis, range.indices(b, x)?, extent_list(b, x)?);
    shape[axis] = b.extent(indices, 0)?;
    let rows = if inner.is_empty() {
        b.expand(value, &shape)?
    } else {
        let rows = b.gather(x, indices, axis)?;
        write(b, rows, inner, value)?
    };
    let indices = b.align_to_axis(indices, x, axis)?;
    let indices = b.expand(indices, &shape)?;
    b.op(Op::ScatterElements { axis, combine: Combine::Assign }, &[x, indices, rows])
}
