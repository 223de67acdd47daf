//! Operators that move an image's elements between its channels, positions, frames and patches.

use umiak_ir::{Builder, Combine, Op, PadMode, Result, Value, Window, bail, ensure};

use super::axes::{channels_first, extent_list, extent_product};
use super::window::{checked, per_axis};
use crate::convert::{Layout, Operator, PaddleOp};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("pixel_shuffle", "x -> out", |b, op| on_image(b, op, pixel_shuffle)),
    Operator::new("pixel_unshuffle", "x -> out", |b, op| on_image(b, op, pixel_unshuffle)),
    Operator::new("channel_shuffle shuffle_channel", "x -> out ; groups|group", |b, op| {
        on_image(b, op, shuffle)
    }),
    Operator::new("temporal_shift", "x -> out", |b, op| on_image(b, op, temporal_shift)),
    Operator::new("unfold", "x -> out|Y", |b, op| on_image(b, op, unfold)),
    Operator::new("fold", "x -> out|Y", fold),
];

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

/// The window of `unfold` and `fold`. Their pads are top, left, bottom, right.
fn patch_window(op: &PaddleOp) -> Result<(Window, Vec<usize>)> {
    let (kernel, strides) = (per_axis(op, "kernel_sizes", 2, 1)?, per_axis(op, "strides", 2, 1)?);
    let (dilations, pads) = (per_axis(op, "dilations", 2, 1)?, per_axis(op, "paddings", 4, 0)?);
    Ok((checked(Window { strides, dilations, ..Window::plain(&kernel) })?, pads))
}

/// The positions `[taps, windows]` that a window reads on an axis of the given padded extent.
fn tap_positions(b: &mut Builder, window: &Window, axis: usize, extent: Value) -> Result<Value> {
    let bounds = [b.int(0), b.sub(extent, window.span(axis) - 1)?, b.index_scalar(window.strides[axis])?];
    let (starts, taps) = (b.op(Op::Range, &bounds)?, b.iota(window.kernel[axis])?);
    let taps = b.mul(taps, window.dilations[axis])?;
    let taps = b.unsqueeze(taps, &[1])?;
    b.add(taps, starts)
}

/// Gives `[batch, channels * kernel area, windows]`.
fn unfold(b: &mut Builder, op: &PaddleOp, (x, [n, c, ..]): Image) -> Result<Value> {
    let ((window, pads), zero) = (patch_window(op)?, b.scalar(b.dtype(x), 0));
    let pads = b.vector(&[0, 0, pads[0], pads[1], 0, 0, pads[2], pads[3]])?;
    let mut patches = b.op(Op::Pad(PadMode::Constant), &[x, pads, zero])?;
    for axis in [1, 0] {
        let extent = b.extent(patches, 2 + axis)?;
        let positions = tap_positions(b, &window, axis, extent)?;
        patches = b.gather(patches, positions, 2 + axis)?;
    }
    let patches = b.transpose(patches, &[0, 1, 2, 4, 3, 5])?;
    let (rows, windows) = (b.mul(c, window.kernel[0] * window.kernel[1])?, extent_product(b, patches, 4..6)?);
    b.reshape(patches, &[n, rows, windows])
}

/// Adds each column of an unfolded image back into the patch that it came from.
fn fold(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, (window, pads), size) = (op.input("x")?, patch_window(op)?, per_axis(op, "output_sizes", 2, 0)?);
    let [height, width] = [0, 1].map(|axis| b.int((pads[axis] + size[axis] + pads[2 + axis]) as i64));
    let (rows, columns) = (tap_positions(b, &window, 0, height)?, tap_positions(b, &window, 1, width)?);
    let (rows, columns) = (b.unsqueeze(rows, &[1, 3])?, b.unsqueeze(columns, &[0, 2])?);
    let row_starts = b.mul(rows, width)?;
    let positions = b.add(row_starts, columns)?;

    let (batch, depth, area) = (b.extent(x, 0)?, b.extent(x, 1)?, b.mul(height, width)?);
    let (channels, count) =
        (b.floor_div(depth, window.kernel[0] * window.kernel[1])?, extent_product(b, positions, 0..4)?);
    let (patches, positions) = (b.reshape(x, &[batch, channels, count])?, b.flatten(positions)?);
    let (blank, positions) =
        (b.full(b.dtype(x), &[batch, channels, area], 0)?, b.expand_like(positions, patches)?);
    let sums = b.op(Op::ScatterElements { axis: 2, combine: Combine::Add }, &[blank, positions, patches])?;
    let padded = b.reshape(sums, &[batch, channels, height, width])?;
    (0..2).try_fold(padded, |image, axis| b.slice(image, 2 + axis, pads[axis], pads[axis] + size[axis]))
}
