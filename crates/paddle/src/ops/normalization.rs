//! Per-channel affine maps, and normalisation over batches, layers, groups and neighbouring channels.

use umiak_ir::{Builder, Op, PadMode, Reduction, Result, Value, bail, ensure, operands};

use super::axes::{channels_first, resolve_axis};
use crate::convert::{Layout, Operator, Outputs, PaddleOp};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("affine_channel", "x scale bias -> out", affine_channel),
    Operator::new(
        "batch_norm sync_batch_norm",
        "x mean variance scale bias -> out|Y ; data_format|data_layout",
        batch_norm,
    )
    .ignoring("momentum MomentumTensor"),
    Operator::multi("layer_norm", "x scale bias -> out|Y mean variance", layer_norm),
    Operator::new("rms_norm", "x scale -> y", rms_norm)
        .restricted("The fused form with a residual is refused."),
    Operator::new("group_norm", "x scale bias -> y ; data_format|data_layout", group_norm),
    Operator::new("instance_norm", "x scale bias -> y", instance_norm),
    Operator::new("data_norm", "x batch_size batch_sum batch_square_sum scale_w bias -> y", data_norm)
        .ignoring("epsilon summary_decay_rate sync_stats")
        .restricted("A positive `slot_dim` is refused."),
    Operator::new("lrn", "x -> out mid_out", local_response),
    Operator::new("spectral_norm", "weight u v -> out", spectral_norm),
    Operator::multi("norm", "x -> out norm", l2_normalize),
];

/// `x * scale + bias`, with one scale and one bias for each channel.
fn affine_channel(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    // Unlike other operators, this one has its channels last for `AnyLayout`.
    let is_first = op.attr_or("data_layout", String::new())?.eq_ignore_ascii_case("NCHW");
    let layout = if is_first { Layout::ChannelsFirst } else { Layout::ChannelsLast };
    channel_affine(b, x, op.input("scale")?, op.input("bias")?, layout)
}

fn channel_affine(b: &mut Builder, x: Value, scale: Value, bias: Value, layout: Layout) -> Result<Value> {
    let (scale, bias) = (b.cast(scale, b.dtype(x))?, b.cast(bias, b.dtype(x))?);
    b.op(Op::ChannelAffine { axis: layout.channel_axis(b.rank(x)) }, &[x, scale, bias])
}

/// The mean and the variance over some axes.
fn moments(b: &mut Builder, x: Value, axes: &[usize]) -> Result<(Value, Value)> {
    let mean = b.reduce(Reduction::Mean, x, axes, true)?;
    let deviations = b.sub(x, mean)?;
    let squares = b.mul(deviations, deviations)?;
    let variance = b.reduce(Reduction::Mean, squares, axes, true)?;
    Ok((mean, variance))
}

fn standard_deviation(b: &mut Builder, op: &PaddleOp, variance: Value) -> Result<Value> {
    let padded = b.add(variance, op.attr_or("epsilon", 1e-5)?)?;
    b.sqrt(padded)
}

fn batch_norm(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, layout) = (op.input("x")?, op.attr_or("data_format", Layout::ChannelsFirst)?);
    let (mut mean, mut variance) = (op.input("mean")?, op.input("variance")?);
    let is_frozen = op.is_inference()? & !op.attr_or("trainable_statistics", false)?;
    if !(op.attr_or("use_global_stats", false)? || is_frozen) {
        let others: Vec<usize> =
            (0..b.rank(x)).filter(|&axis| axis != layout.channel_axis(b.rank(x))).collect();
        let precise = b.cast(x, b.dtype(mean))?;
        let batch = moments(b, precise, &others)?;
        (mean, variance) = (b.flatten(batch.0)?, b.flatten(batch.1)?);
    }
    let deviation = standard_deviation(b, op, variance)?;
    let (gain, shift) = scale_and_bias(b, op, mean, &[0])?;
    let scale = b.div(gain, deviation)?;
    let scaled_mean = b.mul(mean, scale)?;
    let bias = b.sub(shift, scaled_mean)?;
    channel_affine(b, x, scale, bias, layout)
}

/// The optional `scale` and `bias`, with the type of `x` and the shape of some of its axes.
fn scale_and_bias(b: &mut Builder, op: &PaddleOp, x: Value, axes: &[usize]) -> Result<(Value, Value)> {
    let (dtype, shape) = (b.dtype(x), b.extents(x, axes.iter().copied())?);
    let mut parameter = |name, default: i64| match op.optional_input(name)? {
        Some(given) => {
            let given = b.cast(given, dtype)?;
            if axes.len() == 1 { b.flatten(given) } else { b.reshape(given, &[shape]) }
        }
        None => b.full(dtype, &[shape], default),
    };
    Ok((parameter("scale", 1)?, parameter("bias", 0)?))
}

fn layer_norm(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let x = op.input("x")?;
    let axis = resolve_axis(op.attr_or("begin_norm_axis", 1)?, b.rank(x))?;
    let axes = Vec::from_iter(axis..b.rank(x));
    let (scale, bias) = scale_and_bias(b, op, x, &axes)?;
    let layer_norm = Op::LayerNorm { axis, epsilon: op.attr_or("epsilon", 1e-5)? };
    let mut outputs = vec![("out", b.op(layer_norm, &[x, scale, bias])?)];
    if op.wants("mean") || op.wants("variance") {
        let (mean, variance) = moments(b, x, &axes)?;
        for (name, moment) in [("mean", mean), ("variance", variance)] {
            let is_flat = op.declared_output(name).is_some_and(|declared| declared.dims.len() == 1);
            outputs.push((name, if is_flat { b.flatten(moment)? } else { b.squeeze(moment, &axes)? }));
        }
    }
    Ok(outputs)
}

fn normalize_groups(b: &mut Builder, op: &PaddleOp, x: Value, groups: usize) -> Result<Value> {
    let (scale, bias) = scale_and_bias(b, op, x, &[1])?;
    let image = if b.rank(x) == 2 { b.unsqueeze(x, &[2])? } else { x };
    let y = b.op(Op::GroupNorm { groups, epsilon: op.attr_or("epsilon", 1e-5)? }, &[image, scale, bias])?;
    if b.rank(x) == 2 { b.squeeze(y, &[2]) } else { Ok(y) }
}

fn group_norm(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (groups, layout) = (op.attr("groups")?, op.attr_or("data_format", Layout::ChannelsFirst)?);
    channels_first(b, op.input("x")?, layout, |b, x| normalize_groups(b, op, x, groups))
}

fn instance_norm(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    let (scale, bias) = scale_and_bias(b, op, x, &[1])?;
    if let Some(channels) = b.known_extent(scale, 0) {
        return normalize_groups(b, op, x, channels);
    }
    let (mean, variance) = moments(b, x, &Vec::from_iter(2..b.rank(x)))?;
    let (centred, deviation) = (b.sub(x, mean)?, standard_deviation(b, op, variance)?);
    let normalized = b.div(centred, deviation)?;
    channel_affine(b, normalized, scale, bias, Layout::ChannelsFirst)
}

/// Normalises each column by its running sums.
fn data_norm(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    ensure!(op.attr_or("slot_dim", -1i64)? <= 0, Unsupported, "a positive `slot_dim` is not supported");
    let count = op.input("batch_size")?;
    let (mean, precision) =
        (b.div(op.input("batch_sum")?, count)?, b.div(count, op.input("batch_square_sum")?)?);
    let (mut scale, mut shift) = (b.sqrt(precision)?, b.scalar(b.dtype(mean), 0));
    if op.attr_or("enable_scale_and_shift", false)? {
        (scale, shift) = (b.mul(scale, op.input("scale_w")?)?, op.input("bias")?);
    }
    let scaled_mean = b.mul(mean, scale)?;
    let bias = b.sub(shift, scaled_mean)?;
    channel_affine(b, op.input("x")?, scale, bias, op.attr_or("data_layout", Layout::ChannelsFirst)?)
}

/// `x * (k + alpha * sum of the squares of n neighbouring channels) ^ -beta`.
fn local_response(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, size) = (op.input("x")?, op.attr_or::<usize>("n", 5)?);
    ensure!((1..=1024).contains(&size) && b.rank(x) > 1, Model, "{} has no runs of {size} channels", b.ty(x));
    let (rank, layout) = (b.rank(x), op.attr_or("data_format", Layout::ChannelsFirst)?);
    let (axis, mut pads) = (layout.channel_axis(rank), vec![0; 2 * rank]);
    (pads[axis], pads[rank + axis]) = ((size as i64 - 1) / 2, size as i64 / 2);
    let operands = [b.mul(x, x)?, b.ints(&pads), b.scalar(b.dtype(x), 0)];
    let (squares, channels) = (b.op(Op::Pad(PadMode::Constant), &operands)?, b.extent(x, axis)?);
    let mut sum = operands[2];
    for start in 0..size {
        let end = b.add(channels, start)?;
        let neighbours = b.slice(squares, axis, start, end)?;
        sum = b.add(sum, neighbours)?;
    }
    let scaled = b.mul(sum, op.attr_or("alpha", 1e-4)?)?;
    let base = b.add(scaled, op.attr_or("k", 2.0)?)?;
    let factor = b.pow(base, -op.attr_or("beta", 0.75)?)?;
    b.mul(x, factor)
}

fn l2_normalize(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let x = op.input("x")?;
    let (axis, squares) = (resolve_axis(op.attr("axis")?, b.rank(x))?, b.mul(x, x)?);
    let sum = b.reduce(Reduction::Sum, squares, &[axis], true)?;
    let padded = b.add(sum, op.attr_or("epsilon", 1e-10)?)?;
    let norm = b.sqrt(padded)?;
    Ok(vec![("out", b.div(x, norm)?), ("norm", norm)])
}

fn rms_norm(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    let Some(shape) = op.optional_attr::<Vec<i64>>("normalized_shape")? else {
        bail!(Unsupported, "its fused form is not supported");
    };
    let axis = resolve_axis(-(shape.len().max(1) as i64), b.rank(x))?;
    let (scale, _) = scale_and_bias(b, op, x, &Vec::from_iter(axis..b.rank(x)))?;
    b.op(Op::RmsNorm { axis, epsilon: op.attr_or("epsilon", 1e-5)? }, &[x, scale])
}

/// Divides a weight by its largest singular value, which power iteration estimates from `u` and `v`.
fn spectral_norm(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (weight, rounds) = (op.input("weight")?, op.attr_or::<usize>("power_iters", 1)?);
    ensure!(rounds <= 1000, Unsupported, "more than 1000 iterations are not supported");
    let (axis, epsilon) = (resolve_axis(op.attr_or("dim", 0)?, b.rank(weight))?, op.attr_or("eps", 1e-12)?);
    let (moved, rows) = (b.move_axis(weight, axis, 0)?, b.extent(weight, axis)?);
    let matrix = b.reshape(moved, &operands![rows, -1])?;
    let (mut u, mut v) = (b.reshape(op.input("u")?, &[1, -1])?, b.reshape(op.input("v")?, &[-1, 1])?);
    let unit_product = |b: &mut Builder, left, right| {
        let product = b.matmul(left, right)?;
        let squares = b.mul(product, product)?;
        let sum = b.reduce_all(Reduction::Sum, squares)?;
        let length = b.sqrt(sum)?;
        let padded = b.add(length, epsilon)?;
        let unit = b.div(product, padded)?;
        b.transpose_matrix(unit)
    };
    for _ in 0..rounds {
        v = unit_product(b, u, matrix)?;
        u = unit_product(b, matrix, v)?;
    }
    let image = b.matmul(matrix, v)?;
    let singular_value = b.matmul(u, image)?;
    b.div(weight, singular_value)
}
