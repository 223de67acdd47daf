//! Kernels that sort or select.

use std::cmp::Ordering;

use super::indexing::{gather, gather_elements};
use super::layout::transpose;
use super::number::{Number, product};
use super::walk::Lanes;
use crate::{Result, Tensor};

/// A total order, in which NaN is the largest.
fn order<T: Number>(a: T, b: T) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| a.is_unordered().cmp(&b.is_unordered()))
}

fn best_first<T: Number>(a: T, b: T, largest: bool) -> Ordering {
    if largest { order(b, a) } else { order(a, b) }
}

pub fn arg_extreme(x: &Tensor, axis: usize, largest: bool, shape: &[usize]) -> Tensor {
    Tensor::new(shape, on_number!(x.dtype(), first_extremes(x, axis, largest)))
}

fn first_extremes<T: Number>(x: &Tensor, axis: usize, largest: bool) -> Vec<i64> {
    let values = x.values::<T>();
    let lanes = Lanes::new(x.shape(), axis).iter();
    let best =
        lanes.map(|lane| lane.enumerate().min_by(|a, b| best_first(values[a.1], values[b.1], largest)));
    best.map(|best| best.map_or(0, |(position, _)| position as i64)).collect()
}

/// The results may be empty.
pub fn top_k(x: &Tensor, axis: usize, largest: bool, shape: &[usize]) -> Result<Vec<Tensor>> {
    let positions = Tensor::new(shape, on_number!(x.dtype(), top_positions(x, axis, largest, shape)));
    Ok(vec![gather_elements(x, &positions, axis)?, positions])
}

fn top_positions<T: Number>(x: &Tensor, axis: usize, largest: bool, shape: &[usize]) -> Vec<i64> {
    let mut positions = vec![0; product(shape)];
    if positions.is_empty() {
        return positions;
    }
    let (values, k) = (x.values::<T>(), shape[axis]);
    let compare = |a: &(usize, T), b: &(usize, T)| best_first(a.1, b.1, largest).then(a.0.cmp(&b.0));
    for (lane, result) in Lanes::new(x.shape(), axis).iter().zip(Lanes::new(shape, axis).iter()) {
        let mut ranked: Vec<_> = lane.map(|offset| values[offset]).enumerate().collect();
        ranked.select_nth_unstable_by(k - 1, compare);
        ranked[..k].sort_unstable_by(compare);
        result.zip(ranked).for_each(|(offset, (position, _))| positions[offset] = position as i64);
    }
    positions
}

/// `x` and the results may be empty.
pub fn unique(x: &Tensor, axis: usize) -> Result<Vec<Tensor>> {
    let perm: Vec<_> = std::iter::once(axis).chain((0..x.rank()).filter(|&other| other != axis)).collect();
    let groups = on_number!(x.dtype(), equal_rows(&transpose(x, &perm)));
    let mut inverse = vec![0; x.shape()[axis]];
    for (rank, group) in groups.iter().enumerate() {
        group.iter().for_each(|&row| inverse[row] = rank as i64);
    }
    let per_group = |measure: fn(&Vec<usize>) -> usize| {
        Tensor::new(&[groups.len()], groups.iter().map(|group| measure(group) as i64).collect())
    };
    let (firsts, counts) = (per_group(|group| group[0]), per_group(Vec::len));
    let mut shape = x.shape().to_vec();
    shape[axis] = groups.len();
    Ok(vec![gather(x, &firsts, axis, &shape)?, firsts, Tensor::vector(&inverse), counts])
}

/// The positions of each distinct row, with the rows in ascending order.
fn equal_rows<T: Number>(x: &Tensor) -> Vec<Vec<usize>> {
    let (values, length) = (x.values::<T>(), product(&x.shape()[1..]));
    let compare = |&a: &usize, &b: &usize| {
        let mut orders = (0..length).map(|i| order(values[a * length + i], values[b * length + i]));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    };
    let mut rows: Vec<_> = (0..x.shape()[0]).collect();
    rows.sort_by(compare);
    rows.chunk_by(|a, b| compare(a, b).is_eq()).map(<[usize]>::to_vec).collect()
}
