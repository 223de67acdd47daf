//! Operators that move elements about, mask triangles and pad.

use umiak_ir::{Builder, DType, Op, PadMode, Reduction, Result, Value, bail, ensure, operands};

use super::axes::{channels_first, extent_list, resolve_axes, resolve_axis};
use super::window::per_axis;
use crate::convert::{Layout, Operator, PaddleOp};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("flip reverse", "x axis -> out", flip),
    Operator::new("roll", "x shifts|ShiftsTensor -> out", roll),
    Operator::new(
        "repeat_interleave repeat_interleave_with_tensor_index",
        "x repeats|RepeatsTensor -> out ; axis|dim",
        repeat_interleave,
    )
    .ignoring("output_size"),
    Operator::new("tril triu tril_triu", "x -> out", keep_triangle),
    Operator::new("diag diag_v2", "x -> out", diag),
    Operator::new("diagonal", "x|Input -> out", diagonal),
    Operator::new("trace", "x|Input -> out", trace),
    Operator::new("pixel_shuffle", "x -> out", |b, op| on_image(b, op, pixel_shuffle)),
    Operator::new("pixel_unshuffle", "x -> out", |b, op| on_image(b, op, pixel_unshuffle)),
    Operator::new("channel_shuffle shuffle_channel", "x -> out ; groups|group", |b, op| {
        on_image(b, op, shuffle)
    }),
    Operator::new("temporal_shift", "x -> out", |b, op| on_image(b, op, temporal_shift)),
    Operator::new("unfold", "x -> out|Y", |b, op| on_image(b, op, unfold)),
    Operator::new("pad", "x pad_value -> out", pad),
    Operator::new("pad3d", "x paddings -> out ; pad_value|value", |b, op| pad_image(b, op, true)),
    Operator::new("pad2d", "x paddings -> out", |b, op| pad_image(b, op, false)),
];

fn flip(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    let listed = resolve_axes(&op.attr::<Vec<i64>>("axis")?, b.rank(x))?;
    let axes: Vec<usize> = (0..b.rank(x)).filter(|axis| listed.contains(axis)).collect();
    b.reverse(x, &axes)
}

/// With no axes, it rolls the flattened tensor.
fn roll(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, shifts) = (op.input("x")?, op.int_list(b, "shifts")?);
    let axes = resolve_axes(&op.attr_or("axis", Vec::new())?, b.rank(x))?;
    ensure!(
        shifts.len() == axes.len().max(1),
        Model,
        "it has {} shifts for {} axes",
        shifts.len(),
        axes.len()
    );
    let mut rolled = if axes.is_empty() { b.flatten(x)? } else { x };
    for (position, shift) in shifts.into_iter().enumerate() {
        let axis = axes.get(position).copied().unwrap_or(0);
        let (extent, backward) = (b.extent(rolled, axis)?, b.neg(shift)?);
        let period = b.max(extent, 1)?;
        let cut = b.modulo(backward, period)?;
        let parts = [b.slice(rolled, axis, cut, i64::MAX)?, b.slice(rolled, axis, 0, cut)?];
        rolled = b.concat(&parts, axis)?;
    }
    b.reshape_like(rolled, x)
}

fn repeat_interleave(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, repeats) = (op.input("x")?, op.int_vector(b, "repeats")?);
    let axis = resolve_axis(op.attr_or("axis", 0)?, b.rank(x))?;
    let extent = b.extent(x, axis)?;
    if b.known_extent(repeats, 0) == Some(1) {
        let (mut shape, mut copies) = (extent_list(b, x)?, vec![b.int(1); b.rank(x) + 1]);
        copies[axis + 1] = b.index_scalar(repeats)?;
        shape[axis] = b.mul(extent, copies[axis + 1])?;
        let spread = b.unsqueeze(x, &[axis + 1])?;
        let repeated = b.expand(spread, &copies)?;
        return b.reshape(repeated, &shape);
    }
    // Each output takes the slice whose number is how many runs have ended before it.
    let (ends, total) = (b.cumsum(repeats, 0)?, b.reduce_all(Reduction::Sum, repeats)?);
    let positions = b.iota(total)?;
    let positions = b.unsqueeze(positions, &[1])?;
    let has_ended = b.less_equal(ends, positions)?;
    let ended = b.cast(has_ended, DType::I64)?;
    let sources = b.reduce(Reduction::Sum, ended, &[1], false)?;
    b.gather(x, sources, axis)
}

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
    let (x, filler) = (b.flatten(x)?, b.scalar(b.dtype(x), filler));
    let pads = b.ints(&[offset.max(0), offset.saturating_neg().max(0)]);
    let by_column = b.op(Op::Pad(PadMode::Constant), &[x, pads, filler])?;
    let size = b.extent(by_column, 0)?;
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

/// A channels-first image, with its batch, channels, height and width.
type Image = (Value, [Value; 4]);

fn on_image(
    b: &mut Builder,
    op: &PaddleOp,
    f: fn(&mut Builder, &PaddleOp, Image) -> Result<Value>,
) -> Result<Value> {
    channels_first(b, op.input("x")?, op.attr_or("data_format", Layout::ChannelsFirst)?, |b, x| {
        let Ok(extents) = extent_list(b, x)?.try_into() else { bail!(Model, "{} is not an image", b.ty(x)) };
        f(b, op, (x, extents))
    })
}

fn positive(b: &mut Builder, op: &PaddleOp, name: &str) -> Result<Value> {
    let number: usize = op.attr(name)?;
    ensure!(number > 0, Model, "`{name}` must be positive");
    b.index_scalar(number)
}

fn regroup(b: &mut Builder, x: Value, split: &[Value], perm: &[usize], merged: &[Value]) -> Result<Value> {
    let parts = b.reshape(x, split)?;
    let moved = b.transpose(parts, perm)?;
    b.reshape(moved, merged)
}

fn pixel_shuffle(b: &mut Builder, op: &PaddleOp, (x, [n, c, h, w]): Image) -> Result<Value> {
    let factor = positive(b, op, "upscale_factor")?;
    let area = b.mul(factor, factor)?;
    let channels = b.floor_div(c, area)?;
    let merged = [n, channels, b.mul(h, factor)?, b.mul(w, factor)?];
    regroup(b, x, &[n, channels, factor, factor, h, w], &[0, 1, 4, 2, 5, 3], &merged)
}

fn pixel_unshuffle(b: &mut Builder, op: &PaddleOp, (x, [n, c, h, w]): Image) -> Result<Value> {
    let factor = positive(b, op, "downscale_factor")?;
    let (area, height, width) = (b.mul(factor, factor)?, b.floor_div(h, factor)?, b.floor_div(w, factor)?);
    let merged = [n, b.mul(c, area)?, height, width];
    regroup(b, x, &[n, c, height, factor, width, factor], &[0, 1, 3, 5, 2, 4], &merged)
}

fn shuffle(b: &mut Builder, op: &PaddleOp, (x, [n, c, h, w]): Image) -> Result<Value> {
    let groups = positive(b, op, "groups")?;
    let per_group = b.floor_div(c, groups)?;
    regroup(b, x, &[n, groups, per_group, h, w], &[0, 2, 1, 3, 4], &[n, c, h, w])
}

/// One share of the channels comes from the previous frame, and the next share from the following one.
fn temporal_shift(b: &mut Builder, op: &PaddleOp, (x, [n, c, h, w]): Image) -> Result<Value> {
    let (frames, ratio) = (positive(b, op, "seg_num")?, op.attr_or("shift_ratio", 0.25f32)?);
    let Some(channels) = b.known_extent(x, 1) else {
        bail!(Unsupported, "the number of channels must be fixed")
    };
    let clips = b.floor_div(n, frames)?;
    let video = b.reshape(x, &[clips, frames, c, h, w])?;
    let [first, second] = [channels, 2 * channels].map(|count| (count as f32 * ratio) as i64);
    let mut parts = Vec::new();
    for (start, end, delay) in [(0, first, 1), (first, second, -1), (second, i64::MAX, 0)] {
        let pads = b.ints(&[0, delay, 0, 0, 0, 0, -delay, 0, 0, 0]);
        let operands = [b.slice(video, 2, start, end)?, pads, b.scalar(b.dtype(x), 0)];
        parts.push(b.op(Op::Pad(PadMode::Constant), &operands)?);
    }
    let shifted = b.concat(&parts, 2)?;
    b.reshape_like(shifted, x)
}

/// Gives `[batch, channels * kernel area, windows]`. The pads are top, left, bottom, right.
fn unfold(b: &mut Builder, op: &PaddleOp, (x, [n, c, ..]): Image) -> Result<Value> {
    let (kernel, strides) = (per_axis(op, "kernel_sizes", 2, 1)?, per_axis(op, "strides", 2, 1)?);
    let (dilations, pads) = (per_axis(op, "dilations", 2, 1)?, per_axis(op, "paddings", 4, 0)?);
    ensure!(
        ![&kernel, &strides].iter().any(|list| list.contains(&0)),
        Model,
        "its kernel and strides must be positive"
    );
    let (pads, zero) =
        (b.vector(&[0, 0, pads[0], pads[1], 0, 0, pads[2], pads[3]])?, b.scalar(b.dtype(x), 0));
    let mut patches = b.op(Op::Pad(PadMode::Constant), &[x, pads, zero])?;
    // Each spatial axis becomes two: the tap, and the window.
    for axis in [1, 0] {
        let extent = b.extent(patches, 2 + axis)?;
        let bounds =
            [b.int(0), b.sub(extent, (kernel[axis] - 1) * dilations[axis])?, b.index_scalar(strides[axis])?];
        let (starts, taps) = (b.op(Op::Range, &bounds)?, b.iota(kernel[axis])?);
        let taps = b.mul(taps, dilations[axis])?;
        let taps = b.unsqueeze(taps, &[1])?;
        let positions = b.add(taps, starts)?;
        patches = b.gather(patches, positions, 2 + axis)?;
    }
    let patches = b.transpose(patches, &[0, 1, 2, 4, 3, 5])?;
    let (rows, windows) = (b.mul(c, kernel[0] * kernel[1])?, super::axes::extent_product(b, patches, 4..6)?);
    b.reshape(patches, &operands![n, rows, windows])
}

/// Pads with `(before, after)` pairs, one for each axis.
fn pad_pairs(b: &mut Builder, op: &PaddleOp, x: Value, pairs: &[Value], mode: PadMode) -> Result<Value> {
    ensure!(pairs.len() == 2 * b.rank(x), Model, "its pads do not fit {}", b.ty(x));
    let (before, after) = (pairs.iter().step_by(2), pairs.iter().skip(1).step_by(2));
    let pads = b.vector(&before.chain(after).copied().collect::<Vec<_>>())?;
    let value = op.optional_scalar(b, "pad_value", b.dtype(x))?.unwrap_or(b.scalar(b.dtype(x), 0));
    b.op(Op::Pad(mode), &[x, pads, value])
}

fn pad(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let pairs = op.int_list(b, "paddings")?;
    pad_pairs(b, op, op.input("x")?, &pairs, PadMode::Constant)
}

/// `pad3d` lists its spatial axes last first, and `pad2d` first first.
fn pad_image(b: &mut Builder, op: &PaddleOp, last_first: bool) -> Result<Value> {
    let mode = match op.attr_or("mode", "constant".to_owned())?.as_str() {
        "constant" => PadMode::Constant,
        "reflect" => PadMode::Reflect,
        "replicate" | "edge" => PadMode::Edge,
        "circular" => PadMode::Wrap,
        other => bail!(Unsupported, "the mode `{other}` is not supported"),
    };
    let listed = op.int_list(b, "paddings")?;
    let spatial = if last_first { listed.rchunks(2).flatten().copied().collect() } else { listed };
    let none = vec![b.int(0); 2];
    let pairs = match op.attr_or("data_format", Layout::ChannelsFirst)? {
        Layout::ChannelsFirst => [none.clone(), none, spatial],
        Layout::ChannelsLast => [none.clone(), spatial, none],
    };
    pad_pairs(b, op, op.input("x")?, &pairs.concat(), mode)
}
