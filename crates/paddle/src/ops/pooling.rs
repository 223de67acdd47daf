//! Fixed, global and adaptive pooling.

use umiak_ir::{
    Builder, Combine, DType, Op, Padding, PoolKind, Reduction, Result, Value, Window, bail, ensure, operands,
};

use super::axes::{channels_first, extent_product};
use super::window::{pads, per_axis, window};
use crate::convert::{Layout, Operator, Outputs, PaddleOp};

/// What a global or adaptive pool saves without using it.
const UNUSED_BY_SOME: &str = "kernel_size ksize strides paddings padding_algorithm ceil_mode";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("pool2d pool3d", "x kernel_size|ksize -> out", pool)
        .ignoring(UNUSED_BY_SOME)
        .restricted("Only an adaptive pool may compute its size at run time."),
    Operator::multi(
        "max_pool2d_with_index max_pool3d_with_index",
        "x -> out mask ; kernel_size|ksize",
        max_with_index,
    )
    .ignoring(UNUSED_BY_SOME),
    Operator::new("lp_pool2d", "x kernel_size -> out", lp_pool).ignoring("pooling_type exclusive"),
    Operator::new(
        "unpool unpool3d",
        "x indices output_size -> out ; kernel_size|ksize paddings|padding",
        unpool,
    )
    .ignoring("unpooling_type"),
];

fn pool(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let count_padding = !op.attr_or("exclusive", true)?;
    let kind = match op.attr::<String>("pooling_type")?.as_str() {
        "max" => PoolKind::Max,
        "avg" => PoolKind::Average { count_padding },
        other => bail!(Unsupported, "the pooling type `{other}` is not supported"),
    };
    let layout = op.attr_or("data_format", Layout::ChannelsFirst)?;
    channels_first(b, op.input("x")?, layout, |b, x| apply(b, op, x, kind))
}

fn max_with_index(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let x = op.input("x")?;
    let mut outputs = vec![("out", apply(b, op, x, PoolKind::Max)?)];
    if op.wants("mask") {
        let positions = apply(b, op, x, PoolKind::MaxIndex)?;
        outputs.push(("mask", b.cast(positions, DType::I32)?));
    }
    Ok(outputs)
}

fn apply(b: &mut Builder, op: &PaddleOp, x: Value, kind: PoolKind) -> Result<Value> {
    ensure!(b.rank(x) > 2, Model, "{} has no spatial axes", b.ty(x));
    let rank = b.rank(x) - 2;
    match (op.attr_or("global_pooling", false)?, op.attr_or("adaptive", false)?) {
        (true, _) => b.op(Op::AdaptivePool { kind, size: vec![1; rank] }, &[x]),
        (_, true) if op.is_constant("kernel_size") => {
            b.op(Op::AdaptivePool { kind, size: per_axis(op, "kernel_size", rank, 1)? }, &[x])
        }
        (_, true) => {
            let mut sizes = op.int_list(b, "kernel_size")?.into_iter().enumerate();
            sizes.try_fold(x, |x, (axis, size)| adapt_axis(b, x, kind, 2 + axis, size))
        }
        _ => {
            let mut window = window(op, per_axis(op, "kernel_size", rank, 0)?)?;
            let counts_padding = kind == PoolKind::Average { count_padding: true } && !window.is_unpadded();
            if !counts_padding {
                fit_kernel(b, x, &mut window);
            }
            let ceil = op.attr_or("ceil_mode", false)?;
            let pooled = b.op(Op::Pool { kind, window: window.clone(), ceil }, &[x])?;
            let PoolKind::Average { count_padding } = kind else { return Ok(pooled) };
            let pooled = if counts_padding { recount_padding(b, x, pooled, &window)? } else { pooled };
            if can_miss_input(&window, ceil) {
                zero_far_windows(b, x, pooled, &window, count_padding)
            } else {
                Ok(pooled)
            }
        }
    }
}

/// Paddle's division rounds toward zero, so a kernel that overhangs by less than a stride still gives one output.
fn fit_kernel(b: &Builder, x: Value, window: &mut Window) {
    let Padding::Explicit(pads) = &window.padding else { return };
    for (axis, kernel) in window.kernel.iter_mut().enumerate() {
        let padded = b.known_extent(x, 2 + axis).map(|extent| extent + pads[axis].0 + pads[axis].1);
        if let Some(padded) = padded.filter(|&padded| padded > 0 && *kernel < padded + window.strides[axis]) {
            *kernel = padded.min(*kernel);
        }
    }
}

/// An inclusive average in Paddle counts padding as if the trailing pad were as long as the leading one.
fn recount_padding(b: &mut Builder, x: Value, mut averages: Value, window: &Window) -> Result<Value> {
    for axis in 0..window.rank() {
        let (extent, count) = (b.extent(x, 2 + axis)?, b.extent(averages, 2 + axis)?);
        let (before, after) = pads(b, window, axis, extent)?;
        if before == after {
            continue;
        }
        let (positions, end) = (b.iota(count)?, b.add(before, extent)?);
        let starts = b.mul(positions, window.strides[axis])?;
        let mut divisors = |trailing_pad| {
            let padded_end = b.add(end, trailing_pad)?;
            let room = b.sub(padded_end, starts)?;
            let taps = b.clamp(room, 1, window.kernel[axis])?;
            b.cast(taps, b.dtype(x))
        };
        let (ours, paddles) = (divisors(after)?, divisors(before)?);
        let corrections = b.div(ours, paddles)?;
        let corrections = b.align_to_axis(corrections, x, 2 + axis)?;
        averages = b.mul(averages, corrections)?;
    }
    Ok(averages)
}

/// Whether a window can lie outside the input without even touching it.
fn can_miss_input(window: &Window, ceil: bool) -> bool {
    let Padding::Explicit(pads) = &window.padding else { return false };
    let overhang = |axis: usize| if ceil { window.strides[axis] - 1 } else { 0 };
    pads.iter()
        .enumerate()
        .any(|(axis, &(before, after))| before.max(after + overhang(axis)) > window.kernel[axis])
}

/// Paddle divides by the product of `end - start` on each axis, with both cut to the input. That is
/// negative for a window far outside, which so gives 0, and zero only for one that touches the input.
fn zero_far_windows(
    b: &mut Builder,
    x: Value,
    averages: Value,
    window: &Window,
    counts_padding: bool,
) -> Result<Value> {
    let (mut is_far, mut has_divisor) = (b.scalar(DType::Bool, 0), b.scalar(DType::Bool, 1));
    for axis in 0..window.rank() {
        let (extent, count) = (b.extent(x, 2 + axis)?, b.extent(averages, 2 + axis)?);
        let ((before, _), positions) = (pads(b, window, axis, extent)?, b.iota(count)?);
        let starts = b.mul(positions, window.strides[axis])?;
        let starts = b.sub(starts, before)?;
        let ends = b.add(starts, window.kernel[axis])?;
        let (starts, limit) =
            if counts_padding { (starts, b.add(extent, before)?) } else { (b.max(starts, 0)?, extent) };
        let ends = b.min(ends, limit)?;
        let lengths = b.sub(ends, starts)?;
        let lengths = b.align_to_axis(lengths, x, 2 + axis)?;
        let (is_negative, is_nonzero) = (b.less(lengths, 0)?, b.not_equal(lengths, 0)?);
        (is_far, has_divisor) = (b.or(is_far, is_negative)?, b.and(has_divisor, is_nonzero)?);
    }
    let is_zero = b.and(is_far, has_divisor)?;
    b.select(is_zero, 0, averages)
}

/// Pools one axis to a size that is known only at run time, through a mask of each bin's elements.
fn adapt_axis(b: &mut Builder, x: Value, kind: PoolKind, axis: usize, size: Value) -> Result<Value> {
    ensure!(
        kind != PoolKind::MaxIndex,
        Unsupported,
        "the size is computed at run time, but must be a constant"
    );
    let (extent, last) = (b.extent(x, axis)?, b.rank(x) - 1);
    let (positions, bins) = (b.iota(extent)?, b.iota(size)?);
    // Element i is in bin j when their spans, i * size.. and j * extent.., overlap.
    let (element_starts, bin_starts) = (b.mul(positions, size)?, b.mul(bins, extent)?);
    let element_starts = b.unsqueeze(element_starts, &[1])?;
    let (element_ends, bin_ends) = (b.add(element_starts, size)?, b.add(bin_starts, extent)?);
    let (starts_in_time, ends_in_time) =
        (b.less(element_starts, bin_ends)?, b.less(bin_starts, element_ends)?);
    let is_member = b.and(starts_in_time, ends_in_time)?;

    let rows = b.move_axis(x, axis, last)?;
    let pooled = if kind == PoolKind::Max {
        let spread = b.unsqueeze(rows, &[last + 1])?;
        let members = b.select(is_member, spread, b.dtype(x).range().0)?;
        b.reduce(Reduction::Max, members, &[last], false)?
    } else {
        let weights = b.cast(is_member, b.dtype(x))?;
        let (sums, counts) = (b.matmul(rows, weights)?, b.reduce(Reduction::Sum, weights, &[0], false)?);
        b.div(sums, counts)?
    };
    b.move_axis(pooled, last, axis)
}

/// `sum(x ^ p) ^ (1 / p)` over each window.
fn lp_pool(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (order, layout) = (op.attr::<f64>("norm_type")?, op.attr_or("data_format", Layout::ChannelsFirst)?);
    let is_plain = !(op.attr_or("ceil_mode", false)?
        || op.attr_or("adaptive", false)?
        || op.attr_or("global_pooling", false)?);
    ensure!(
        is_plain && order.is_finite(),
        Unsupported,
        "only fixed windows, rounded down, and finite norms are supported"
    );
    let taps: usize = per_axis(op, "kernel_size", 2, 0)?.iter().product();
    channels_first(b, op.input("x")?, layout, |b, x| {
        let powers = b.pow(x, order)?;
        let means = apply(b, op, powers, PoolKind::Average { count_padding: true })?;
        let sums = b.mul(means, taps)?;
        b.pow(sums, order.recip())
    })
}

/// Puts each element back at the position that max pooling took it from.
fn unpool(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let layout = op.attr_or("data_format", Layout::ChannelsFirst)?;
    ensure!(layout == Layout::ChannelsFirst, Unsupported, "only channels-first images are supported");
    // Paddle's Python layer always works the size out from these.
    op.ignore(&["kernel_size", "strides", "paddings"]);
    let (x, size) = (op.input("x")?, op.int_vector(b, "output_size")?);
    let (leading, area) = (b.extents(x, 0..2)?, b.reduce_all(Reduction::Prod, size)?);
    let pooled_area = extent_product(b, x, 2..b.rank(x))?;
    let rows = [leading, pooled_area];
    let (values, positions) = (b.reshape(x, &rows)?, b.reshape(op.input("indices")?, &rows)?);
    let blank = b.full(b.dtype(x), &operands![leading, area], 0)?;
    let filled =
        b.op(Op::ScatterElements { axis: 2, combine: Combine::Assign }, &[blank, positions, values])?;
    b.reshape(filled, &[leading, size])
}
