//! Each layer's documented meaning and limits.

use umiak_ir::{
    Activation, Binary, Border, Builder, Coordinates, DType, Distribution, GridSample, Interpolation, Op,
    Padding, PoolKind, Reduction, Result, Unary, Value, Window, bail, ensure, error,
};

use super::slices;
use crate::legalize::TOP_K_LIMIT;
use crate::plan::{
    ActivationType, Convolution, CoordinateTransformation, ElementWiseOperation, FillOperation,
    InterpolationMode, Kind, PoolingType, ReduceOperation, Resize, RoundMode, SampleMode, Selector, Sliding,
};

pub fn apply(b: &mut Builder, kind: &Kind, inputs: &[Value]) -> Result<Vec<Value>> {
    check_limits(b, kind, inputs)?;
    let result = match (kind, inputs) {
        (Kind::Constant(tensor), []) => Ok(b.tensor(tensor.clone())),
        (Kind::Identity, &[x]) => Ok(x),
        (Kind::Convolution(settings) | Kind::Deconvolution(settings), _) => {
            convolution(b, settings, inputs, matches!(kind, Kind::Deconvolution(_)))
        }
        (&Kind::Cumulative { exclusive, reverse }, &[x, axis]) => {
            let axis = constant_axes(b, axis)?[0];
            b.op(Op::CumSum { axis, exclusive, reverse }, &[x])
        }
        (&Kind::Fill { operation, to }, _) => fill(b, operation, to, inputs),
        (&Kind::Gather(mode), &[x, indices]) => slices::gather(b, mode, x, indices),
        (Kind::Normalization { axes, groups, epsilon }, &[x, scale, bias]) => {
            let normal = normalize(b, x, axes, *groups, *epsilon)?;
            let scaled = b.mul(normal, scale)?;
            b.add(scaled, bias)
        }
        (Kind::OneHot, &[indices, values, depth]) => slices::one_hot(b, indices, values, depth),
        (&Kind::Resize(settings), &[x, shape]) => resize(b, settings, x, shape),
        (Kind::Scale { axis, scale, shift }, &[x]) => {
            let operands = [x, b.tensor(scale.clone()), b.tensor(shift.clone())];
            b.op(Op::ChannelAffine { axis: *axis }, &operands)
        }
        (&Kind::Scatter(mode), &[x, indices, updates]) => slices::scatter(b, mode, [x, indices, updates]),
        (&Kind::Slice(mode), &[x, start, size, stride, ref fill @ ..]) => {
            slices::slice(b, mode, x, [start, size, stride], fill.first().copied())
        }
        (&Kind::TopK { largest, axis }, &[x, k]) => return top_k(b, x, k, axis, largest),
        (Kind::Squeeze, &[x, axes]) => b.squeeze(x, &constant_axes(b, axes)?),
        (Kind::Unsqueeze, &[x, axes]) => b.unsqueeze(x, &constant_axes(b, axes)?),
        _ => return b.apply(operator(kind)?, inputs),
    };
    Ok(vec![result?])
}

/// The layers that are one operator on the same operands.
fn operator(kind: &Kind) -> Result<Op> {
    Ok(match *kind {
        Kind::Activation { kind, alpha, beta } => Op::Activation(activation(kind, alpha, beta)),
        Kind::Attention => Op::Attention { scale: 1.0 },
        Kind::Cast(to) => Op::Cast(to),
        Kind::Concatenation { axis } => Op::Concat { axis },
        Kind::Dequantize { axis, .. } => Op::Dequantize { axis },
        Kind::ElementWise(operation) => Op::Binary(element_wise(operation)),
        Kind::GridSample { interpolation, mode, align_corners } => {
            let border = match mode {
                SampleMode::Fill => Border::Zeros,
                SampleMode::Clamp => Border::Edge,
                SampleMode::Reflect => Border::Reflect,
                _ => bail!(Runtime, "the grid sample layer has no mode {mode:?}"),
            };
            Op::GridSample(GridSample {
                nearest: interpolation == InterpolationMode::Nearest,
                border,
                align_corners,
            })
        }
        Kind::MatrixMultiply => Op::MatMul,
        Kind::ParametricReLU => Op::Binary(Binary::PRelu),
        Kind::Pooling { kind, window: ref sliding, exclude_padding } => {
            let average = PoolKind::Average { count_padding: !exclude_padding };
            Op::Pool {
                kind: if kind == PoolingType::Max { PoolKind::Max } else { average },
                window: window(sliding),
                ceil: false,
            }
        }
        Kind::Quantize { axis } => Op::Quantize { axis },
        Kind::Reduce { operation, ref axes, keep } => {
            Op::Reduce { kind: reduction(operation), axes: axes.clone(), keep_axes: keep }
        }
        Kind::Select => Op::Where,
        Kind::Shape => Op::Shape,
        Kind::Shuffle { transpose: Some(ref perm), .. } => Op::Transpose { perm: perm.clone() },
        Kind::Shuffle { zero_is_placeholder, .. } => Op::Reshape { zero_copies: zero_is_placeholder },
        Kind::SoftMax { axis } => Op::Softmax { axis },
        Kind::Unary(kind) => Op::Unary(kind),
        _ => bail!(Runtime, "a layer has the wrong number of inputs"),
    })
}

/// What the IR's operators allow and TensorRT's layers do not.
fn check_limits(b: &Builder, kind: &Kind, inputs: &[Value]) -> Result<()> {
    let Some(&x) = inputs.first() else { return Ok(()) };
    let (dtype, rank) = (b.dtype(x), b.rank(x));
    let has_one_rank = inputs.iter().all(|&input| b.rank(input) == rank);
    let holds = match kind {
        Kind::ElementWise(
            ElementWiseOperation::And | ElementWiseOperation::Or | ElementWiseOperation::Xor,
        ) => has_one_rank && dtype == DType::Bool,
        Kind::ElementWise(_) => has_one_rank && dtype != DType::Bool,
        Kind::Select | Kind::ParametricReLU => has_one_rank,
        Kind::Attention => has_one_rank && b.shape(x)[3] == b.shape(inputs[2])[3],
        Kind::MatrixMultiply => has_one_rank && dtype.is_float(),
        // Nothing promises that these add 16-bit numbers in a wider type.
        Kind::Normalization { .. } => has_one_rank && dtype == DType::F32,
        Kind::SoftMax { .. } => rank >= 2 && dtype == DType::F32,
        Kind::Reduce { operation: ReduceOperation::Sum | ReduceOperation::Avg, .. } if dtype.is_half() => {
            false
        }
        Kind::Cast(DType::U8) => dtype.is_float(),
        Kind::Cast(to) => dtype != DType::U8 || to.is_float(),
        Kind::Fill { operation: FillOperation::Linspace, to } => {
            matches!(to, DType::I32 | DType::I64 | DType::F32)
        }
        Kind::OneHot => dtype == DType::I32,
        Kind::GridSample { .. } => dtype == b.dtype(inputs[1]),
        Kind::Unary(Unary::Not) => dtype == DType::Bool,
        Kind::Unary(Unary::Expm1 | Unary::Log1p) => false,
        Kind::Unary(Unary::Abs | Unary::Sign) => dtype != DType::Bool,
        Kind::Unary(_) => dtype.is_float(),
        Kind::Reduce { .. } => dtype != DType::Bool,
        Kind::Convolution(_) | Kind::Deconvolution(_) | Kind::Pooling { .. } | Kind::Scale { .. } => {
            (4..=5).contains(&rank) && dtype.is_float()
        }
        Kind::TopK { axis, .. } => {
            rank >= 2 && axis + 4 >= rank && b.uniform_value(inputs[1]) <= Some(TOP_K_LIMIT as f64)
        }
        Kind::Dequantize { .. } => dtype == DType::I8,
        _ => true,
    };
    let types = || inputs.iter().map(|&input| b.ty(input).to_string()).collect::<Vec<_>>().join(", ");
    ensure!(holds, Unsupported, "TensorRT's layer does not take {}", types());
    Ok(())
}

/// The order of ties is unspecified, so they come last first.
fn top_k(b: &mut Builder, x: Value, k: Value, axis: usize, largest: bool) -> Result<Vec<Value>> {
    let (reversed, extent) = (b.reverse(x, &[axis])?, b.extent(x, axis)?);
    let ((values, from_end), last) = (b.top_k(reversed, k, axis, largest)?, b.sub(extent, 1)?);
    Ok(vec![values, b.sub(last, from_end)?])
}

fn constant_axes(b: &Builder, axes: Value) -> Result<Vec<usize>> {
    let axes = b
        .constant_ints(axes)
        .ok_or_else(|| error!(Runtime, "axes must be known when the engine is built"))?;
    Ok(axes.into_iter().map(|axis| axis as usize).collect())
}

fn activation(kind: ActivationType, alpha: f32, beta: f32) -> Activation {
    match kind {
        ActivationType::Relu => Activation::Relu,
        ActivationType::Sigmoid => Activation::Sigmoid,
        ActivationType::Tanh => Activation::Tanh,
        ActivationType::LeakyRelu => Activation::LeakyRelu { slope: alpha },
        ActivationType::Elu => Activation::Elu { alpha },
        ActivationType::Softsign => Activation::Softsign,
        ActivationType::Clip => Activation::Clip { min: alpha, max: beta },
        ActivationType::HardSigmoid => Activation::HardSigmoid { slope: alpha, offset: beta },
        ActivationType::GeluErf => Activation::Gelu,
        ActivationType::GeluTanh => Activation::GeluTanh,
    }
}

fn element_wise(operation: ElementWiseOperation) -> Binary {
    match operation {
        ElementWiseOperation::Sum => Binary::Add,
        ElementWiseOperation::Prod => Binary::Mul,
        ElementWiseOperation::Max => Binary::Max,
        ElementWiseOperation::Min => Binary::Min,
        ElementWiseOperation::Sub => Binary::Sub,
        ElementWiseOperation::Div => Binary::Div,
        ElementWiseOperation::Pow => Binary::Pow,
        ElementWiseOperation::FloorDiv => Binary::FloorDiv,
        ElementWiseOperation::And => Binary::And,
        ElementWiseOperation::Or => Binary::Or,
        ElementWiseOperation::Xor => Binary::Xor,
        ElementWiseOperation::Equal => Binary::Equal,
        ElementWiseOperation::Less => Binary::Less,
    }
}

fn reduction(operation: ReduceOperation) -> Reduction {
    match operation {
        ReduceOperation::Sum => Reduction::Sum,
        ReduceOperation::Prod => Reduction::Prod,
        ReduceOperation::Max => Reduction::Max,
        ReduceOperation::Min => Reduction::Min,
        ReduceOperation::Avg => Reduction::Mean,
    }
}

fn window(sliding: &Sliding) -> Window {
    let pads = sliding.pre_padding.iter().copied().zip(sliding.post_padding.iter().copied()).collect();
    Window {
        strides: sliding.stride.clone(),
        padding: Padding::Explicit(pads),
        ..Window::plain(&sliding.size)
    }
}

fn convolution(
    b: &mut Builder,
    settings: &Convolution,
    inputs: &[Value],
    is_transposed: bool,
) -> Result<Value> {
    let mut operands = inputs.to_vec();
    operands.extend(
        [&settings.kernel, &settings.bias].into_iter().flatten().map(|weights| b.tensor(weights.clone())),
    );
    let (window, groups) =
        (Window { dilations: settings.dilation.clone(), ..window(&settings.window) }, settings.groups);
    let output_padding = vec![0; window.rank()];
    let op = if is_transposed {
        Op::ConvTranspose { window, groups, output_padding }
    } else {
        Op::Conv { window, groups }
    };
    let result = b.op(op, &operands)?;
    ensure!(
        b.known_extent(result, 1) == Some(settings.maps),
        Runtime,
        "the kernel does not give {} maps",
        settings.maps
    );
    Ok(result)
}

fn fill(b: &mut Builder, operation: FillOperation, to: DType, inputs: &[Value]) -> Result<Value> {
    let distribution = match operation {
        FillOperation::RandomUniform => Distribution::Uniform,
        FillOperation::RandomNormal => Distribution::Normal,
        FillOperation::Linspace => {
            let counts = b.iota(inputs[0])?;
            let counts = b.cast(counts, to)?;
            let offsets = b.mul(counts, inputs[2])?;
            return b.add(offsets, inputs[1]);
        }
    };
    b.op(Op::Random { distribution, dtype: to, seed: 0 }, inputs)
}

/// The axes are always the last ones.
fn normalize(b: &mut Builder, x: Value, axes: &[usize], groups: usize, epsilon: f32) -> Result<Value> {
    ensure!(axes.iter().copied().eq(axes[0]..b.rank(x)), Unsupported, "{axes:?} are not the last axes");
    let dtype = b.dtype(x);
    let (op, parameter_axes) = match groups {
        1 => (Op::LayerNorm { axis: axes[0], epsilon }, axes),
        _ => (Op::GroupNorm { groups, epsilon }, &[1][..]),
    };
    let shape = b.extents(x, parameter_axes.iter().copied())?;
    let operands = [x, b.full(dtype, &[shape], 1)?, b.full(dtype, &[shape], 0)?];
    b.op(op, &operands)
}

fn resize(b: &mut Builder, settings: Resize, x: Value, shape: Value) -> Result<Value> {
    let interpolation = match (settings.mode, settings.rounding) {
        (InterpolationMode::Nearest, RoundMode::Floor) => Interpolation::NearestFloor,
        (InterpolationMode::Nearest, RoundMode::HalfUp) => Interpolation::NearestHalfUp,
        (InterpolationMode::Linear, _) => Interpolation::Linear,
        (InterpolationMode::Cubic, _) => Interpolation::Cubic,
    };
    let coordinates = match (settings.coordinates, settings.single_pixel) {
        (CoordinateTransformation::Asymmetric, _) => Coordinates::Asymmetric,
        (CoordinateTransformation::HalfPixel, Selector::Formula) => Coordinates::HalfPixel,
        (CoordinateTransformation::HalfPixel, Selector::Upper) => Coordinates::HalfPixelOrZero,
        (CoordinateTransformation::AlignCorners, Selector::Upper) => Coordinates::AlignCorners,
        (CoordinateTransformation::AlignCorners, Selector::Formula) => {
            bail!(Runtime, "one pixel has no two corners")
        }
    };
    let sizes = b.slice(shape, 0, 2, i64::MAX)?;
    b.op(Op::Resize { interpolation, coordinates }, &[x, sizes])
}
