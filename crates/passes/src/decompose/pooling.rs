//! Sliding windows whose placement depends on dynamic extents.

use umiak_ir::{Builder, DType, Op, PadMode, Padding, PoolKind, Reduction, Result, Value, Window};

use super::{positions, precise};

/// Stands for the position of padding, which loses to every real one.
const NOWHERE: f64 = i32::MAX as f64;

/// The total that `Padding::Same` adds to a spatial axis.
fn same_padding(b: &mut Builder, extent: Value, window: &Window, axis: usize) -> Result<Value> {
    let last = b.sub(extent, 1)?;
    let past_last_start = b.modulo(last, window.strides[axis])?;
    let missing = b.sub(window.span(axis) - 1, past_last_start)?;
    b.max(missing, 0)
}

/// `Padding::Same` becomes a `Pad` in front.
pub fn conv(b: &mut Builder, inputs: &[Value], window: &Window, groups: usize) -> Result<Option<Value>> {
    if window.padding != Padding::Same {
        return Ok(None);
    }
    let x = inputs[0];
    let (mut before, mut after) = (vec![b.int(0); 2], vec![b.int(0); 2]);
    for axis in 0..window.rank() {
        let extent = b.extent(x, 2 + axis)?;
        let total = same_padding(b, extent, window, axis)?;
        let half = b.floor_div(total, 2)?;
        before.push(half);
        after.push(b.sub(total, half)?);
    }
    let dtype = b.dtype(x);
    let (pads, zero) = (b.vector(&[before, after].concat())?, b.scalar(dtype, 0));
    let padded = b.op(Op::Pad(PadMode::Constant), &[x, pads, zero])?;
    let window = Window { padding: Padding::Explicit(vec![(0, 0); window.rank()]), ..window.clone() };
    b.op(Op::Conv { window, groups }, &[&[padded], &inputs[1..]].concat()).map(Some)
}

/// What each output of one spatial axis reads. All are `[outputs, taps]`.
struct Taps {
    /// Positions in the input, which may lie outside it.
    positions: Value,
    /// Which of them are read.
    is_read: Value,
    /// Which of them count towards an average's divisor.
    is_counted: Value,
}

pub fn pool(b: &mut Builder, x: Value, kind: PoolKind, window: &Window, ceil: bool) -> Result<Value> {
    if let Some((kind, window)) = ceil.then(|| without_ceil(kind, window)).flatten() {
        return b.op(Op::Pool { kind, window, ceil: false }, &[x]);
    }
    let count_padding = kind == PoolKind::Average { count_padding: true };
    let taps = (0..window.rank()).map(|axis| window_taps(b, x, window, axis, ceil, count_padding));
    let taps = taps.collect::<Result<Vec<_>>>()?;
    pool_taps(b, x, kind, &taps)
}

/// Rounding up is rounding down with `stride - 1` more trailing padding, if padding counts for
/// nothing and every window still meets the input.
fn without_ceil(kind: PoolKind, window: &Window) -> Option<(PoolKind, Window)> {
    let Padding::Explicit(pads) = &window.padding else { return None };
    let kind = match kind {
        PoolKind::Average { count_padding: true } if !window.is_unpadded() => return None,
        PoolKind::Average { .. } => PoolKind::Average { count_padding: false },
        _ => kind,
    };
    let extended = |(axis, &(before, after)): (usize, &(usize, usize))| {
        Some((before, after + window.strides[axis] - 1)).filter(|&(_, after)| after < window.kernel[axis])
    };
    let pads = pads.iter().enumerate().map(extended).collect::<Option<_>>()?;
    Some((kind, Window { padding: Padding::Explicit(pads), ..window.clone() }))
}

fn window_taps(
    b: &mut Builder,
    x: Value,
    window: &Window,
    axis: usize,
    ceil: bool,
    count_padding: bool,
) -> Result<Taps> {
    let (extent, stride) = (b.extent(x, 2 + axis)?, window.strides[axis]);
    let (before, total) = match &window.padding {
        Padding::Explicit(pads) => (b.int(pads[axis].0 as i64), b.int((pads[axis].0 + pads[axis].1) as i64)),
        Padding::Same => {
            let total = same_padding(b, extent, window, axis)?;
            (b.floor_div(total, 2)?, total)
        }
    };
    let padded = b.add(extent, total)?;
    let overhang = if ceil && window.padding != Padding::Same { stride - 1 } else { 0 };
    let room = b.add(padded, (stride + overhang) as i64 - window.span(axis) as i64)?;
    let count = b.floor_div(room, stride)?;

    let (outputs, taps) = (column(b, count)?, b.iota(window.kernel[axis])?);
    let (starts, offsets) = (b.mul(outputs, stride)?, b.mul(taps, window.dilations[axis])?);
    let in_padded = b.add(starts, offsets)?;
    let positions = b.sub(in_padded, before)?;
    let (is_past_start, is_before_end) = (b.less(-1, positions)?, b.less(positions, extent)?);
    let is_read = b.and(is_past_start, is_before_end)?;
    let is_counted = if count_padding { b.less(in_padded, padded)? } else { is_read };
    Ok(Taps { positions, is_read, is_counted })
}

/// `0..count` as `[count, 1]`.
fn column(b: &mut Builder, count: Value) -> Result<Value> {
    let numbers = b.iota(count)?;
    b.unsqueeze(numbers, &[1])
}

pub fn adaptive_pool(b: &mut Builder, x: Value, kind: PoolKind, size: &[usize]) -> Result<Value> {
    let bins = |(axis, &count): (usize, &usize)| {
        let (extent, count) = (b.extent(x, 2 + axis)?, b.int(count as i64));
        let outputs = column(b, count)?;
        let scaled_starts = b.mul(outputs, extent)?;
        let starts = b.floor_div(scaled_starts, count)?;
        // A bin is at most two longer than `floor(extent / count)`.
        let shortest = b.floor_div(extent, count)?;
        let longest = b.add(shortest, 2)?;
        let offsets = b.iota(longest)?;
        let positions = b.add(starts, offsets)?;
        let (scaled_positions, scaled_ends) = (b.mul(positions, count)?, b.add(scaled_starts, extent)?);
        let is_read = b.less(scaled_positions, scaled_ends)?;
        Ok(Taps { positions, is_read, is_counted: is_read })
    };
    let taps = size.iter().enumerate().map(bins).collect::<Result<Vec<_>>>()?;
    pool_taps(b, x, kind, &taps)
}

/// Pools one axis at a time, which gives the same as whole windows for every kind.
fn pool_taps(b: &mut Builder, x: Value, kind: PoolKind, taps: &[Taps]) -> Result<Value> {
    let dtype = b.dtype(x);
    let mut values = if matches!(kind, PoolKind::Average { .. }) { b.cast(x, precise(dtype))? } else { x };
    let mut places = flat_positions(b, x)?;
    for (axis, taps) in (2..).zip(taps) {
        if matches!(kind, PoolKind::Average { .. }) {
            values = average(b, values, taps, axis)?;
            continue;
        }
        let windows = gather_windows(b, values, taps, axis, dtype.range().0)?;
        let largest = b.reduce(Reduction::Max, windows, &[axis + 1], true)?;
        values = b.squeeze(largest, &[axis + 1])?;
        if kind == PoolKind::MaxIndex {
            let (candidates, is_beaten) =
                (gather_windows(b, places, taps, axis, NOWHERE)?, b.less(windows, largest)?);
            let candidates = b.select(is_beaten, NOWHERE, candidates)?;
            places = b.reduce(Reduction::Min, candidates, &[axis + 1], false)?;
        }
    }
    if kind != PoolKind::MaxIndex {
        return b.cast(values, dtype);
    }
    let is_empty = b.equal(places, NOWHERE)?;
    b.select(is_empty, -1, places)
}

/// Each element's position within its channel, as `[1, 1, spatial...]`.
fn flat_positions(b: &mut Builder, x: Value) -> Result<Value> {
    let mut flat = positions(b, x, 2)?;
    for axis in 3..b.rank(x) {
        let (extent, along) = (b.extent(x, axis)?, positions(b, x, axis)?);
        let row_starts = b.mul(flat, extent)?;
        flat = b.add(row_starts, along)?;
    }
    b.unsqueeze(flat, &[0, 1])
}

/// Replaces `axis` by `[outputs, taps]`, with `filler` where nothing is read.
fn gather_windows(b: &mut Builder, x: Value, taps: &Taps, axis: usize, filler: f64) -> Result<Value> {
    let inside = b.select(taps.is_read, taps.positions, 0)?;
    let windows = b.gather(x, inside, axis)?;
    let is_read = b.align_to_axis(taps.is_read, windows, axis)?;
    b.select(is_read, windows, filler)
}

fn average(b: &mut Builder, x: Value, taps: &Taps, axis: usize) -> Result<Value> {
    let dtype = b.dtype(x);
    let windows = gather_windows(b, x, taps, axis, 0.0)?;
    let sums = b.reduce(Reduction::Sum, windows, &[axis + 1], false)?;
    let ones = b.cast(taps.is_counted, DType::I32)?;
    let counts = b.reduce(Reduction::Sum, ones, &[1], false)?;
    let counts = b.cast(counts, dtype)?;
    let counts = b.align_to_axis(counts, sums, axis)?;
    b.div(sums, counts)
}
