//! Linear quantization.

use super::number::{Real, product, stored};
use crate::{DType, Tensor};

/// Maps each element with the step and zero point of its channel.
fn by_channel<T: Real>(
    x: &Tensor,
    step: &Tensor,
    zero: Option<&Tensor>,
    axis: Option<usize>,
    function: impl Fn(T, T, T) -> T,
) -> Vec<T> {
    let steps = step.values::<T>();
    let zeros = zero.map_or_else(|| vec![T::zero(); steps.len()].into(), Tensor::values::<T>);
    let inner = product(&x.shape()[axis.map_or(0, |axis| axis + 1)..]);
    let mut values = x.values::<T>().into_owned();
    for (run, (&step, &zero)) in values.chunks_mut(inner).zip(steps.iter().zip(zeros.iter()).cycle()) {
        run.iter_mut().for_each(|value| *value = function(*value, step, zero));
    }
    values
}

pub fn quantize(
    x: &Tensor,
    step: &Tensor,
    zero: Option<&Tensor>,
    axis: Option<usize>,
    dtype: DType,
) -> Tensor {
    on_real!(x.dtype(), quantize_real(x, step, zero, axis, dtype))
}

fn quantize_real<T: Real>(
    x: &Tensor,
    step: &Tensor,
    zero: Option<&Tensor>,
    axis: Option<usize>,
    dtype: DType,
) -> Tensor {
    let (lowest, highest) = (T::of(dtype.range().0), T::of(dtype.range().1));
    let level =
        |value: T, step: T, zero: T| ((value / step).round_even() + zero).greater(lowest).lesser(highest);
    stored(dtype, x.shape(), by_channel(x, step, zero, axis, level))
}

pub fn dequantize(q: &Tensor, step: &Tensor, zero: Option<&Tensor>, axis: Option<usize>) -> Tensor {
    on_real!(step.dtype(), dequantize_real(q, step, zero, axis))
}

fn dequantize_real<T: Real>(q: &Tensor, step: &Tensor, zero: Option<&Tensor>, axis: Option<usize>) -> Tensor {
    stored(
        step.dtype(),
        q.shape(),
        by_channel(q, step, zero, axis, |level: T, step, zero| (level - zero) * step),
    )
}
