//! Pooling.

use super::number::{Real, product, stored};
use super::walk::volume;
use crate::{PoolKind, Tensor, Window};

/// What one output position covers on one axis.
#[derive(Clone)]
struct Bin {
    pixels: Vec<usize>,
    /// How many taps lie inside the image or its declared padding.
    padded_count: usize,
}

pub fn pool(kind: PoolKind, x: &Tensor, window: &Window, shape: &[usize]) -> Tensor {
    pool_bins(kind, x, shape, |axis, extent, position| {
        let (before, after) = window.pads(axis, extent);
        let taps = (0..window.kernel[axis])
            .map(|tap| position * window.strides[axis] + tap * window.dilations[axis]);
        Bin {
            pixels: taps
                .clone()
                .filter_map(|padded| padded.checked_sub(before))
                .filter(|&i| i < extent)
                .collect(),
            padded_count: taps.filter(|&padded| padded < before + extent + after).count(),
        }
    })
}

pub fn adaptive_pool(kind: PoolKind, x: &Tensor, shape: &[usize]) -> Tensor {
    pool_bins(kind, x, shape, |axis, extent, position| {
        let bins = shape[2 + axis];
        let pixels = position * extent / bins..((position + 1) * extent).div_ceil(bins);
        Bin { padded_count: pixels.len(), pixels: pixels.collect() }
    })
}

fn pool_bins(
    kind: PoolKind,
    x: &Tensor,
    shape: &[usize],
    bin: impl Fn(usize, usize, usize) -> Bin,
) -> Tensor {
    let mut bins = vec![vec![Bin { pixels: vec![0], padded_count: 1 }]; 5 - x.rank()];
    for (axis, &extent) in x.shape()[2..].iter().enumerate() {
        bins.push((0..shape[2 + axis]).map(|position| bin(axis, extent, position)).collect());
    }
    on_real!(x.dtype(), pool_real(kind, x, &bins, shape))
}

fn pool_real<T: Real>(kind: PoolKind, x: &Tensor, bins: &[Vec<Bin>], shape: &[usize]) -> Tensor {
    let lowest = T::of(x.dtype().range().0);
    match kind {
        PoolKind::Max => {
            let peaks =
                fold_windows(x, bins, lowest, |peak, _, value: T| peak.greater(value), |peak, _| peak);
            stored(x.dtype(), shape, peaks)
        }
        PoolKind::MaxIndex => {
            let keep_first = |best: (T, i64), pixel: usize, value: T| {
                if best.1 < 0 || value > best.0 { (value, pixel as i64) } else { best }
            };
            Tensor::new(shape, fold_windows(x, bins, (lowest, -1), keep_first, |best, _| best.1))
        }
        PoolKind::Average { count_padding } => {
            let count = |bin: &Bin| if count_padding { bin.padded_count } else { bin.pixels.len() };
            let mean = |sum: T, window: [&Bin; 3]| sum / T::from_i64(product(&window.map(count)) as i64);
            stored(x.dtype(), shape, fold_windows(x, bins, T::zero(), |sum, _, value: T| sum + value, mean))
        }
    }
}

fn fold_windows<T: Real, State: Copy, U>(
    x: &Tensor,
    bins: &[Vec<Bin>],
    initial: State,
    step: impl Fn(State, usize, T) -> State,
    finish: impl Fn(State, [&Bin; 3]) -> U,
) -> Vec<U> {
    let (values, image) = (x.values::<T>(), volume(&x.shape()[2..], 1));
    let mut results = Vec::new();
    for channel in 0..product(&x.shape()[..2]) {
        let plane = &values[channel * product(&image)..];
        for (depths, heights) in
            bins[0].iter().flat_map(|depths| bins[1].iter().map(move |heights| (depths, heights)))
        {
            let row_starts = |z: usize| heights.pixels.iter().map(move |y| (z * image[1] + y) * image[2]);
            let rows: Vec<_> = depths.pixels.iter().copied().flat_map(row_starts).collect();
            results.extend(bins[2].iter().map(|widths| {
                let pixels = rows.iter().flat_map(|row| widths.pixels.iter().map(move |x| row + x));
                finish(
                    pixels.fold(initial, |state, pixel| step(state, pixel, plane[pixel])),
                    [depths, heights, widths],
                )
            }));
        }
    }
    results
}
