//! Plain, transposed and deformable convolution.

use umiak_ir::{Builder, Op, PadMode, Padding, Result, Value, Window, bail, ensure};

use super::axes::channels_first;
use super::fused::epilogue;
use super::window::{pads, per_axis, window};
use crate::convert::{Layout, Operator, PaddleOp};

/// A model that was optimised for oneDNN has the last two operands on any convolution.
const FUSED: &str = "input filter bias residual_data -> out|Output";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("conv2d depthwise_conv2d conv3d depthwise_conv3d", FUSED, convolution),
    Operator::new("fused_conv2d fused_conv3d", FUSED, convolution),
    Operator::new("depthwise_conv2d_bias depthwise_conv3d_bias", FUSED, convolution),
    Operator::new("conv2d_transpose_bias", "x|Input filter bias output_size -> out|Output", transposed),
    Operator::new(
        "conv2d_transpose depthwise_conv2d_transpose conv3d_transpose",
        "x|Input filter output_size bias -> out|Output",
        transposed,
    ),
    Operator::new(
        "deformable_conv deformable_conv_v1",
        "x|Input offset filter mask -> out|Output",
        deformable,
    )
    .ignoring("im2col_step"),
];

fn filter_window(b: &Builder, op: &PaddleOp, filter: Value) -> Result<Window> {
    ensure!(b.rank(filter) > 2, Model, "the filter {} has no spatial axes", b.ty(filter));
    let Some(kernel) = b.shape(filter)[2..].iter().map(|dim| dim.extent()).collect() else {
        bail!(Unsupported, "the kernel's size is known only at run time");
    };
    window(op, kernel)
}

/// Old models save 0 for one group.
fn groups(op: &PaddleOp) -> Result<usize> {
    Ok(op.attr_or::<usize>("groups", 1)?.max(1))
}

fn convolution(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let filter = op.input("filter")?;
    let conv = Op::Conv { window: filter_window(b, op, filter)?, groups: groups(op)? };
    let layout = op.attr_or("data_format", Layout::ChannelsFirst)?;
    let bias = op.optional_input("bias")?.map(|bias| b.flatten(bias)).transpose()?;
    let convolve = |b: &mut Builder, x| b.op(conv, &Vec::from_iter([x, filter].into_iter().chain(bias)));
    let y = channels_first(b, op.input("input")?, layout, convolve)?;
    epilogue(b, op, y)
}

fn transposed(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let mut y = transposed_without_bias(b, op)?;
    if let Some(bias) = op.optional_input("bias")? {
        let (bias, layout) = (b.flatten(bias)?, op.attr_or("data_format", Layout::ChannelsFirst)?);
        let bias = b.align_to_axis(bias, y, layout.channel_axis(b.rank(y)))?;
        y = b.add(y, bias)?;
    }
    epilogue(b, op, y)
}

fn transposed_without_bias(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let filter = op.input("filter")?;
    let (window, groups) = (filter_window(b, op, filter)?, groups(op)?);
    let layout = op.attr_or("data_format", Layout::ChannelsFirst)?;
    channels_first(b, op.input("x")?, layout, |b, x| {
        let margins = margins(b, op, x, &window)?;
        let known = |value| b.uniform_value(value).map(|margin| margin as i64);
        let fixed: Option<Vec<_>> =
            margins.iter().map(|&(before, after)| known(before).zip(known(after))).collect();
        if let Some(fixed) = fixed {
            let crop = |margin: i64| margin.max(0) as usize;
            let padding =
                Padding::Explicit(fixed.iter().map(|&(before, after)| (crop(before), crop(after))).collect());
            let output_padding = fixed.iter().map(|&(_, after)| crop(after.saturating_neg())).collect();
            return b.op(
                Op::ConvTranspose { window: Window { padding, ..window }, groups, output_padding },
                &[x, filter],
            );
        }
        let whole = Window { padding: Window::plain(&window.kernel).padding, ..window };
        let output_padding = vec![0; whole.rank()];
        let uncropped = b.op(Op::ConvTranspose { window: whole, groups, output_padding }, &[x, filter])?;
        let (before, after): (Vec<_>, Vec<_>) = margins.into_iter().unzip();
        let (leading, zero) = (b.ints(&[0, 0]), b.scalar(b.dtype(x), 0));
        let crops = b.vector(&[&[leading], &before[..], &[leading], &after[..]].concat())?;
        let pads = b.neg(crops)?;
        b.op(Op::Pad(PadMode::Constant), &[uncropped, pads, zero])
    })
}

/// How much to cut from each end of each axis of a full transposed convolution. A negative margin
/// extends the end.
fn margins(b: &mut Builder, op: &PaddleOp, x: Value, window: &Window) -> Result<Vec<(Value, Value)>> {
    let extra = per_axis(op, "output_padding", window.rank(), 0)?;
    let has_size =
        !op.is_constant("output_size") || !op.attr_or("output_size", Vec::<i64>::new())?.is_empty();
    let sizes = if has_size { op.int_list(b, "output_size")? } else { Vec::new() };
    let mut margins = Vec::new();
    for (axis, extra) in extra.into_iter().enumerate() {
        let (extent, stride) = (b.extent(x, 2 + axis)?, window.strides[axis]);
        // For `SAME`, Paddle uses the pads that a forward convolution would have on this input.
        let (before, after) = pads(b, window, axis, extent)?;
        let after = match sizes.get(axis).or(sizes.first()) {
            None => b.sub(after, extra)?,
            Some(&size) => {
                let spread = b.mul(extent, stride)?;
                let whole = b.add(spread, window.span(axis) as i64 - stride as i64)?;
                let end = b.add(before, size)?;
                b.sub(whole, end)?
            }
        };
        margins.push((before, after));
    }
    Ok(margins)
}

fn deformable(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let mut operands = vec![op.input("x")?, op.input("filter")?, op.input("offset")?];
    operands.extend(op.optional_input("mask")?);
    let (window, groups) = (filter_window(b, op, operands[1])?, groups(op)?);
    b.op(Op::DeformConv { window, groups, offset_groups: op.attr_or("deformable_groups", 1)? }, &operands)
}
