//! Reductions and scans.

use super::number::{Number, product, stored};
use super::walk::{Lanes, Walk, broadcast_strides};
use crate::{Reduction, Tensor};

pub fn reduce(kind: Reduction, x: &Tensor, axes: &[usize], shape: &[usize]) -> Tensor {
    if x.dtype().is_float() {
        let results = fold::<f64>(kind, x, axes, (f64::NEG_INFINITY, f64::INFINITY));
        let count = if kind == Reduction::Mean { x.len() / product(shape) } else { 1 };
        stored(x.dtype(), shape, results.into_iter().map(|total| total / count as f64).collect())
    } else {
        let (lowest, highest) = x.dtype().range();
        let results = fold::<i64>(kind, x, axes, (lowest as i64, highest as i64));
        let count = if kind == Reduction::Mean { (x.len() / product(shape)).max(1) } else { 1 };
        stored(x.dtype(), shape, results.into_iter().map(|total| total / count as i64).collect())
    }
}

/// Floats accumulate in float64, so that long sums lose nothing.
fn fold<T: Number>(kind: Reduction, x: &Tensor, axes: &[usize], (lowest, highest): (T, T)) -> Vec<T> {
    match kind {
        Reduction::Sum | Reduction::Mean => accumulate(x, axes, T::from_i64(0), T::plus),
        Reduction::Prod => accumulate(x, axes, T::from_i64(1), T::times),
        Reduction::Max => accumulate(x, axes, lowest, T::greater),
        Reduction::Min => accumulate(x, axes, highest, T::lesser),
    }
}

fn accumulate<T: Number>(x: &Tensor, axes: &[usize], identity: T, combine: impl Fn(T, T) -> T) -> Vec<T> {
    let mut kept = x.shape().to_vec();
    axes.iter().for_each(|&axis| kept[axis] = 1);
    let mut results = vec![identity; product(&kept)];
    let walk = Walk::new(x.shape(), [broadcast_strides(&kept, x.shape())]);
    let values = x.values::<T>();
    let mut rows = values.chunks(walk.length.max(1));
    walk.rows([0], &mut |[first]| {
        let row = rows.next().unwrap_or_default();
        if walk.steps == [0] {
            results[first] = row.iter().fold(results[first], |total, &value| combine(total, value));
        } else {
            results[first..].iter_mut().zip(row).for_each(|(total, &value)| *total = combine(*total, value));
        }
    });
    results
}

pub fn cumsum(x: &Tensor, axis: usize, exclusive: bool, reverse: bool) -> Tensor {
    on_number!(x.dtype(), running_sums(x, axis, exclusive, reverse))
}

fn running_sums<T: Number>(x: &Tensor, axis: usize, exclusive: bool, reverse: bool) -> Tensor {
    let mut values = x.values::<T>().into_owned();
    for lane in Lanes::new(x.shape(), axis).iter() {
        let mut total = T::default();
        let add = |offset: usize| {
            let before = total;
            total = total.plus(values[offset]);
            values[offset] = if exclusive { before } else { total };
        };
        if reverse { lane.rev().for_each(add) } else { lane.for_each(add) }
    }
    stored(x.dtype(), x.shape(), values)
}
