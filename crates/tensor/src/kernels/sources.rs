//! Kernels that make new values.

use std::f64::consts::TAU;

use super::number::{Number, product, stored};
use crate::{DType, Distribution, Tensor};

pub fn range(start: &Tensor, step: &Tensor, length: usize) -> Tensor {
    on_number!(start.dtype(), progression(start, step, length))
}

fn progression<T: Number>(start: &Tensor, step: &Tensor, length: usize) -> Tensor {
    let (first, step) = (start.values::<T>()[0], step.values::<T>()[0]);
    stored(
        start.dtype(),
        &[length],
        (0..length as i64).map(|i| first.plus(step.times(T::from_i64(i)))).collect(),
    )
}

pub fn one_hot(indices: &Tensor, dtype: DType, shape: &[usize]) -> Tensor {
    let depth = shape[shape.len() - 1] as i64;
    let indices = indices.values::<i64>();
    Tensor::from_bools(shape, indices.iter().flat_map(|&index| (0..depth).map(move |slot| slot == index)))
        .cast(dtype)
}

/// A seed of 0 gives new numbers at each call.
pub fn random(distribution: Distribution, seed: u64, dtype: DType, shape: &[usize]) -> Tensor {
    let mut rng = if seed == 0 { fastrand::Rng::new() } else { fastrand::Rng::with_seed(seed) };
    let draw = |_| match distribution {
        Distribution::Uniform => rng.f32(),
        // The Box-Muller transform.
        Distribution::Normal => ((-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos()) as f32,
    };
    stored(dtype, shape, (0..product(shape)).map(draw).collect())
}
