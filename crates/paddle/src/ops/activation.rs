//! Activation functions, softmax and dropout.

use umiak_ir::{
    Activation, Binary, Builder, Distribution, Op, Reduction, Result, Unary, Value, bail, ensure,
};

use super::axes::{extent_list, resolve_axis};
use super::unary::as_float;
use crate::convert::{Layout, Operator, PaddleOp};

const X: &str = "x -> out";
/// From here on, `softplus(x)` equals `x` in float32.
const LINEAR_FROM: f64 = 20.0;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("relu", X, relu),
    Operator::new("relu6", X, relu6),
    Operator::new("leaky_relu", "x -> out ; negative_slope|alpha", leaky_relu),
    Operator::new("prelu", "x alpha -> out", prelu),
    Operator::new("rrelu", "x -> out noise", rrelu),
    Operator::new("thresholded_relu", X, thresholded_relu),
    Operator::new("elu", X, |b, op| apply(b, op, Activation::Elu { alpha: op.attr_or("alpha", 1.0)? })),
    Operator::new("celu", X, celu),
    Operator::new("selu", X, selu),
    Operator::new("gelu", X, gelu),
    Operator::new("sigmoid", X, |b, op| apply(b, op, Activation::Sigmoid)),
    Operator::new("logsigmoid", X, log_sigmoid),
    Operator::new("hardsigmoid hard_sigmoid", X, hard_sigmoid),
    Operator::new("silu", X, |b, op| apply(b, op, Activation::Silu)),
    Operator::new("swish", X, swish),
    Operator::new("swiglu", "x y -> out", swiglu),
    Operator::new("hardswish hard_swish", X, hard_swish),
    Operator::new("mish", "x -> out ; lambda|threshold", mish),
    Operator::new("tanh", X, |b, op| apply(b, op, Activation::Tanh)),
    Operator::new("stanh", X, scaled_tanh),
    Operator::new("hardtanh brelu", X, hard_tanh),
    Operator::new("tanh_shrink", X, tanh_shrink),
    Operator::new("hardshrink hard_shrink", X, hard_shrink),
    Operator::new("softshrink", "x -> out ; threshold|lambda", soft_shrink),
    Operator::new("softplus", X, softplus),
    Operator::new("soft_relu", X, soft_relu),
    Operator::new("softsign", X, |b, op| apply(b, op, Activation::Softsign)),
    Operator::new("maxout", X, maxout),
    Operator::new("softmax", X, |b, op| along_axis(b, op, |axis| Op::Softmax { axis }))
        .ignoring("data_format"),
    Operator::new("log_softmax", X, |b, op| along_axis(b, op, |axis| Op::LogSoftmax { axis })),
    Operator::new(
        "dropout",
        "x seed_tensor|Seed p|dropout_prob -> out mask ; mode|dropout_implementation",
        dropout,
    )
    .ignoring("seed_tensor seed fix_seed"),
];

fn apply(b: &mut Builder, op: &PaddleOp, activation: Activation) -> Result<Value> {
    let x = as_float(b, op.input("x")?)?;
    b.activation(activation, x)
}

/// An attribute that Paddle 2.5 and later still save, but replace by its default.
fn retired(op: &PaddleOp, name: &str, default: f32) -> Result<f32> {
    let saved = op.attr_or(name, default)?;
    Ok(if op.is_before(2, 5) { saved } else { default })
}

fn relu(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    if b.dtype(x).is_float() { b.relu(x) } else { b.max(x, 0) }
}

fn relu6(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    apply(b, op, Activation::Clip { min: 0.0, max: retired(op, "threshold", 6.0)? })
}

fn leaky_relu(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    apply(b, op, Activation::LeakyRelu { slope: op.attr_or("negative_slope", 0.02)? })
}

fn rrelu(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    apply(b, op, Activation::LeakyRelu { slope: (op.attr::<f32>("lower")? + op.attr::<f32>("upper")?) / 2.0 })
}

fn prelu(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, layout) = (op.input("x")?, op.attr_or("data_format", Layout::ChannelsFirst)?);
    let slopes = b.flatten(op.input("alpha")?)?;
    let slopes = match op.attr_or("mode", "all".to_owned())?.as_str() {
        "all" => b.gather(slopes, 0, 0)?,
        "channel" => b.align_to_axis(slopes, x, layout.channel_axis(b.rank(x)))?,
        "element" => {
            let sample = b.extents(x, 1..b.rank(x))?;
            b.reshape(slopes, &[sample])?
        }
        other => bail!(Unsupported, "the mode `{other}` is not supported"),
    };
    let slopes = b.cast(slopes, b.dtype(x))?;
    b.binary(Binary::PRelu, x, slopes)
}

fn thresholded_relu(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    let passes = b.greater(x, op.attr_or("threshold", 1.0)?)?;
    b.select(passes, x, op.attr_or("value", 0.0)?)
}

/// `x` if positive, else `alpha * (exp(x / alpha) - 1)`.
fn celu(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, alpha) = (op.input("x")?, op.attr_or("alpha", 1.0)?);
    let (ratio, is_negative) = (b.div(x, alpha)?, b.less(x, 0)?);
    let unit = if alpha > 0.0 {
        b.activation(Activation::Elu { alpha: 1.0 }, ratio)
    } else {
        b.unary(Unary::Expm1, ratio)
    };
    let curved = b.mul(unit?, alpha)?;
    if alpha > 0.0 { Ok(curved) } else { b.select(is_negative, curved, x) }
}

fn selu(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let elu = apply(b, op, Activation::Elu { alpha: op.attr_or("alpha", 1.673_263_2)? })?;
    b.mul(elu, op.attr_or("scale", 1.050_701)?)
}

fn gelu(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    apply(b, op, if op.attr_or("approximate", false)? { Activation::GeluTanh } else { Activation::Gelu })
}

fn log_sigmoid(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let negated = b.neg(op.input("x")?)?;
    let loss = b.activation(Activation::Softplus, negated)?;
    b.neg(loss)
}

fn hard_sigmoid(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    apply(
        b,
        op,
        Activation::HardSigmoid { slope: op.attr_or("slope", 0.2)?, offset: op.attr_or("offset", 0.5)? },
    )
}

/// `x * sigmoid(beta * x)`.
fn swish(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let beta = retired(op, "beta", 1.0)?;
    let (x, is_silu) = (op.input("x")?, beta == 1.0);
    let scaled = b.mul(x, beta)?;
    let gate = b.activation(if is_silu { Activation::Silu } else { Activation::Sigmoid }, scaled)?;
    if is_silu { Ok(gate) } else { b.mul(x, gate) }
}

/// `silu(x) * y`. Without `y`, the two are the halves of the last axis.
fn swiglu(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    let pair = match op.optional_input("y")? {
        Some(y) => vec![x, y],
        None => super::join::split_evenly(b, x, resolve_axis(-1, b.rank(x))?, 2)?,
    };
    let gate = b.activation(Activation::Silu, pair[0])?;
    b.mul(gate, pair[1])
}

/// `x * clip(x + offset, 0, threshold) / scale`.
fn hard_swish(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (threshold, scale, offset) =
        (retired(op, "threshold", 6.0)?, retired(op, "scale", 6.0)?, retired(op, "offset", 3.0)?);
    if (threshold, scale, offset) == (6.0, 6.0, 3.0) {
        return apply(b, op, Activation::HardSwish);
    }
    let gate = apply(b, op, Activation::HardSigmoid { slope: 1.0 / threshold, offset: offset / threshold })?;
    let gated = b.mul(op.input("x")?, gate)?;
    b.mul(gated, threshold / scale)
}

/// `softplus(x)`, but `x` itself above the threshold.
fn softplus_up_to(b: &mut Builder, x: Value, threshold: f64) -> Result<Value> {
    let smooth = b.activation(Activation::Softplus, x)?;
    if threshold >= LINEAR_FROM {
        return Ok(smooth);
    }
    let is_linear = b.greater(x, threshold)?;
    b.select(is_linear, x, smooth)
}

fn softplus(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let beta = op.attr_or("beta", 1.0)?;
    let scaled = b.mul(op.input("x")?, beta)?;
    let smooth = softplus_up_to(b, scaled, op.attr_or("threshold", LINEAR_FROM)?)?;
    b.div(smooth, beta)
}

fn soft_relu(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let threshold: f32 = op.attr_or("threshold", 40.0)?;
    let clipped = apply(b, op, Activation::Clip { min: -threshold, max: threshold })?;
    b.activation(Activation::Softplus, clipped)
}

fn mish(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, threshold) = (op.input("x")?, op.attr_or("lambda", LINEAR_FROM)?);
    if threshold >= LINEAR_FROM {
        return b.activation(Activation::Mish, x);
    }
    let smooth = softplus_up_to(b, x, threshold)?;
    let gate = b.tanh(smooth)?;
    b.mul(x, gate)
}

fn scaled_tanh(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let scaled = b.mul(op.input("x")?, op.attr_or("scale_a", 0.67)?)?;
    let squashed = b.tanh(scaled)?;
    b.mul(squashed, op.attr_or("scale_b", 1.7159)?)
}

fn hard_tanh(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    apply(b, op, Activation::Clip { min: op.attr_or("t_min", 0.0)?, max: op.attr_or("t_max", 24.0)? })
}

fn tanh_shrink(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let squashed = apply(b, op, Activation::Tanh)?;
    b.sub(op.input("x")?, squashed)
}

fn hard_shrink(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    let magnitude = b.abs(x)?;
    let passes = b.greater(magnitude, op.attr_or("threshold", 0.5)?)?;
    b.select(passes, x, 0)
}

fn soft_shrink(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let threshold = op.attr_or("threshold", 0.5)?;
    let clipped = apply(b, op, Activation::Clip { min: -threshold, max: threshold })?;
    b.sub(op.input("x")?, clipped)
}

/// The largest of each run of `groups` channels.
fn maxout(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, groups) = (op.input("x")?, op.attr::<usize>("groups")?);
    ensure!(groups > 0 && b.rank(x) > 0, Model, "{} cannot be split into groups of {groups}", b.ty(x));
    let (axis, mut shape) = (resolve_axis(op.attr_or("axis", 1)?, b.rank(x))?, extent_list(b, x)?);
    shape[axis] = b.floor_div(shape[axis], groups)?;
    shape.insert(axis + 1, b.index_scalar(groups)?);
    let grouped = b.reshape(x, &shape)?;
    b.reduce(Reduction::Max, grouped, &[axis + 1], false)
}

fn along_axis(b: &mut Builder, op: &PaddleOp, normalize: fn(usize) -> Op) -> Result<Value> {
    let x = op.input("x")?;
    let axis = resolve_axis(op.attr_or("axis", -1)?, b.rank(x))?;
    let vectors = b.with_rank(x, 1)?;
    let y = b.op(normalize(axis), &[vectors])?;
    if b.rank(x) == 0 { b.squeeze(y, &[0]) } else { Ok(y) }
}

fn dropout(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    let dtype = b.dtype(x);
    let dropped = op.scalar(b, "p", dtype)?;
    let kept = b.sub(1, dropped)?;
    let scales_in_training = op.attr_or("mode", String::new())? == "upscale_in_train";
    if op.is_inference()? {
        return if scales_in_training { Ok(x) } else { b.mul(x, kept) };
    }
    let shape = b.shape_of(x)?;
    let draws = b.op(Op::Random { distribution: Distribution::Uniform, dtype, seed: 0 }, &[shape])?;
    let (survives, scaled) = (b.less(draws, kept)?, if scales_in_training { b.div(x, kept)? } else { x });
    b.select(survives, scaled, 0)
}
