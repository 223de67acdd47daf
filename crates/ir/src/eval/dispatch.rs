//! Maps each operator to its kernel.

use umiak_tensor::kernels::{self, Stride};
use umiak_tensor::{DType, Result, Tensor, ensure, error};

use super::room::ensure_room_for;
use crate::graph::Facts;
use crate::infer::{self, Symbols};
use crate::{Op, Type};

/// The most memory that one result may take.
const MAX_RESULT_BYTES: usize = 16 << 30;

/// Applies any operator but `If` and `Loop` to tensors. Type inference checks the operands first, so
/// the kernels rely on their shapes.
pub fn evaluate_op(op: &Op, operands: &[&Tensor]) -> Result<Vec<Tensor>> {
    let facts: Vec<_> = operands.iter().map(|&tensor| Facts::of(tensor.clone())).collect();
    let types = infer::result_types(op, &Vec::from_iter(&facts), &mut Symbols::default())?;
    ensure!(!matches!(op, Op::Custom(_)), Unsupported, "a custom operator cannot be evaluated");
    let x = operands[0];
    if matches!(op, Op::NonZero | Op::Unique { .. }) {
        ensure_room_for(op, operands, &[])?;
    }
    Ok(match op {
        Op::NonZero => vec![kernels::nonzero(x)],
        Op::Unique { axis } => {
            // Even an empty operand gives a position for each of its slices.
            allocatable_shape(&types[2])?;
            kernels::unique(x, *axis)?
        }
        _ => {
            let shapes: Vec<_> = types.iter().map(allocatable_shape).collect::<Result<_>>()?;
            let results: Vec<_> =
                types.iter().zip(&shapes).map(|(ty, shape)| (ty.dtype, &shape[..])).collect();
            ensure_room_for(op, operands, &results)?;
            match *op {
                Op::TopK { axis, largest } => kernels::top_k(x, axis, largest, &shapes[0])?,
                Op::Split { axis } => kernels::split(x, axis, &shapes),
                Op::Rnn { cell, direction } if !shapes[1].contains(&0) => {
                    kernels::rnn(operands, cell, direction)?
                }
                Op::Rnn { .. } => shapes.iter().map(|shape| Tensor::zeros(x.dtype(), shape)).collect(),
                _ if shapes[0].contains(&0) => vec![Tensor::zeros(types[0].dtype, &shapes[0])],
                _ => vec![single_result(op, operands, types[0].dtype, &shapes[0])?],
            }
        }
    })
}

fn allocatable_shape(ty: &Type) -> Result<Vec<usize>> {
    let shape = ty
        .fixed_shape()
        .filter(|shape| shape.iter().product::<usize>() <= MAX_RESULT_BYTES / ty.dtype.size());
    shape.ok_or_else(|| error!(Model, "a result of {ty} is past the limit of {} GiB", MAX_RESULT_BYTES >> 30))
}

/// The result is not empty.
fn single_result(op: &Op, operands: &[&Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
    let (x, second, third) = (operands[0], || operands[1], || operands[2]);
    let optional = |position: usize| operands.get(position).copied();
    Ok(match op {
        Op::Unary(kind) => kernels::unary(*kind, x),
        Op::Activation(kind) => kernels::activation(*kind, x),
        Op::Binary(kind) => kernels::binary(*kind, x, second(), shape)?,
        Op::Where => kernels::select(x, second(), third(), shape),
        Op::Cast(_) => x.cast(dtype),
        Op::ChannelAffine { axis } => kernels::channel_affine(x, second(), third(), *axis),

        Op::Reduce { kind, axes, .. } => kernels::reduce(*kind, x, axes, shape),
        Op::ArgExtreme { largest, axis, .. } => kernels::arg_extreme(x, *axis, *largest, shape),
        Op::CumSum { axis, exclusive, reverse } => kernels::cumsum(x, *axis, *exclusive, *reverse),
        Op::Softmax { axis } => kernels::softmax(x, *axis, false),
        Op::LogSoftmax { axis } => kernels::softmax(x, *axis, true),
        Op::LayerNorm { epsilon, .. } | Op::RmsNorm { epsilon, .. } => {
            kernels::layer_norm(x, second(), optional(2), *epsilon)
        }
        Op::GroupNorm { groups, epsilon } => kernels::group_norm(x, second(), third(), *groups, *epsilon),

        Op::Shape => Tensor::new(shape, x.shape().iter().map(|&extent| extent as i64).collect()),
        Op::Reshape { .. } | Op::Squeeze { .. } | Op::Unsqueeze { .. } => x.reshaped(shape)?,
        Op::Transpose { perm } => kernels::transpose(x, perm),
        Op::Expand => kernels::expand(x, shape),
        Op::Tile => kernels::tile(x, shape),
        Op::Concat { axis } => kernels::concat(operands, *axis, dtype, shape),
        Op::Slice { axes } => kernels::slice(x, &slice_strides(operands, axes)?, shape),
        Op::Pad(mode) => kernels::pad(x, &second().to_i64s()[..x.rank()], *mode, third(), shape),
        Op::Trim => kernels::slice(x, &[], shape),

        Op::Gather { axis } => kernels::gather(x, second(), *axis, shape)?,
        Op::GatherElements { axis } => kernels::gather_elements(x, second(), *axis)?,
        Op::GatherNd => kernels::gather_nd(x, second(), shape)?,
        Op::ScatterElements { axis, combine } => {
            kernels::scatter_elements(x, second(), third(), *axis, *combine)?
        }
        Op::ScatterNd { combine } => kernels::scatter_nd(x, second(), third(), *combine)?,
        Op::Range => kernels::range(x, third(), shape[0]),
        Op::OneHot(_) => kernels::one_hot(x, dtype, shape),
        Op::Random { distribution, seed, .. } => kernels::random(*distribution, *seed, dtype, shape),

        Op::MatMul => kernels::matmul(x, second(), shape),
        Op::Conv { window, groups } => kernels::conv(x, second(), optional(2), window, *groups, shape),
        Op::ConvTranspose { window, groups, .. } => {
            kernels::conv_transpose(x, second(), optional(2), window, *groups, shape)
        }
        Op::DeformConv { window, groups, .. } => {
            kernels::deform_conv(x, second(), (third(), optional(3)), window, *groups, shape)
        }
        Op::Pool { kind, window, .. } => kernels::pool(*kind, x, window, shape),
        Op::AdaptivePool { kind, .. } => kernels::adaptive_pool(*kind, x, shape),
        Op::Resize { interpolation, coordinates } => {
            let scales = Some(second()).filter(|target| target.dtype() == DType::F32);
            kernels::resize(x, scales, *interpolation, *coordinates, shape)?
        }
        Op::GridSample(settings) => kernels::grid_sample(x, second(), *settings, shape),
        Op::RoiAlign(settings) => kernels::roi_align(x, second(), third(), *settings, shape)?,
        Op::Nms(settings) => kernels::nms(x, second(), *settings),
        Op::Attention { scale } => kernels::attention(x, second(), third(), optional(3), *scale)?,
        Op::Quantize { axis } => kernels::quantize(x, second(), optional(2), *axis, dtype),
        Op::Dequantize { axis } => kernels::dequantize(x, second(), optional(2), *axis),

        Op::TopK { .. } | Op::Split { .. } | Op::Rnn { .. } | Op::NonZero | Op::Unique { .. } => {
            unreachable!("`evaluate_op` calls their kernels itself")
        }
        Op::If | Op::Loop | Op::Custom(_) => unreachable!("they have no kernel, and were refused"),
    })
}

fn slice_strides(operands: &[&Tensor], axes: &[usize]) -> Result<Vec<Stride>> {
    let [starts, ends, steps] = [1, 2, 3].map(|position| operands[position].to_i64s());
    let stride = |(position, &axis): (usize, &usize)| {
        let (extent, step) = (operands[0].shape()[axis].into(), steps[position]);
        let first =
            infer::slice_range(&extent, &starts[position].into(), &ends[position].into(), step).0.extent();
        Ok(Stride { axis, first: first.ok_or_else(|| error!(Model, "a slice's bounds overflow"))?, step })
    };
    axes.iter().enumerate().map(stride).collect()
}
