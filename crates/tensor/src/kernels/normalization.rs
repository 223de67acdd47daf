//! Softmax, the norms and the per-channel affine.

use super::number::{Real, product, stored};
use super::walk::Lanes;
use crate::Tensor;

pub fn softmax(x: &Tensor, axis: usize, logarithm: bool) -> Tensor {
    on_real!(x.dtype(), real_softmax(x, axis, logarithm))
}

fn real_softmax<T: Real>(x: &Tensor, axis: usize, logarithm: bool) -> Tensor {
    let values = x.values::<T>();
    let mut results = vec![T::zero(); x.len()];
    for lane in Lanes::new(x.shape(), axis).iter() {
        let peak = lane.clone().fold(T::neg_infinity(), |peak, offset| peak.greater(values[offset]));
        let mut total = 0.0;
        for offset in lane.clone() {
            results[offset] = (values[offset] - peak).exp();
            total += results[offset].widened();
        }
        if logarithm {
            let log_total = T::of(total.ln());
            lane.for_each(|offset| results[offset] = values[offset] - peak - log_total);
        } else {
            lane.for_each(|offset| results[offset] = results[offset] / T::of(total));
        }
    }
    stored(x.dtype(), x.shape(), results)
}

/// Gives each run of `length` values variance 1, about their mean if `centred`, else about zero.
fn standardize<T: Real>(x: &Tensor, length: usize, epsilon: f32, centred: bool) -> Vec<T> {
    let mut values = x.values::<T>().into_owned();
    for run in values.chunks_mut(length) {
        let wide = || run.iter().map(|&value| value.widened());
        let mean = if centred { wide().sum::<f64>() / length as f64 } else { 0.0 };
        let variance = wide().map(|value| (value - mean).powi(2)).sum::<f64>() / length as f64;
        let (mean, gain) = (T::of(mean), T::of((variance + f64::from(epsilon)).sqrt().recip()));
        run.iter_mut().for_each(|value| *value = (*value - mean) * gain);
    }
    values
}

/// Applies one scale and bias to each run of `inner` values, cycling through them.
fn affine<T: Real>(
    x: &Tensor,
    mut values: Vec<T>,
    scale: &Tensor,
    bias: Option<&Tensor>,
    inner: usize,
) -> Tensor {
    let scale = scale.values::<T>();
    let bias = bias.map_or_else(|| vec![T::zero(); scale.len()].into(), Tensor::values::<T>);
    for (run, (&scale, &bias)) in values.chunks_mut(inner).zip(scale.iter().zip(bias.iter()).cycle()) {
        run.iter_mut().for_each(|value| *value = *value * scale + bias);
    }
    stored(x.dtype(), x.shape(), values)
}

pub fn channel_affine(x: &Tensor, scale: &Tensor, bias: &Tensor, axis: usize) -> Tensor {
    on_real!(
        x.dtype(),
        affine(x, x.values().into_owned(), scale, Some(bias), product(&x.shape()[axis + 1..]))
    )
}

/// Without a bias this is RMS norm.
pub fn layer_norm(x: &Tensor, scale: &Tensor, bias: Option<&Tensor>, epsilon: f32) -> Tensor {
    on_real!(x.dtype(), affine(x, standardize(x, scale.len(), epsilon, bias.is_some()), scale, bias, 1))
}

pub fn group_norm(x: &Tensor, scale: &Tensor, bias: &Tensor, groups: usize, epsilon: f32) -> Tensor {
    let (length, plane) = (product(&x.shape()[1..]) / groups, product(&x.shape()[2..]));
    on_real!(x.dtype(), affine(x, standardize(x, length, epsilon, true), scale, Some(bias), plane))
}
