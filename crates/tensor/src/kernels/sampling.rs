//! Resizing and grid sampling.

use super::indexing::gather;
use super::number::{Real, product, stored};
use super::walk::Lanes;
use crate::{Border, Coordinates, GridSample, Interpolation, Result, Tensor};

pub fn resize(
    x: &Tensor,
    scales: Option<&Tensor>,
    interpolation: Interpolation,
    coordinates: Coordinates,
    shape: &[usize],
) -> Result<Tensor> {
    let is_nearest = matches!(interpolation, Interpolation::NearestFloor | Interpolation::NearestHalfUp);
    let mut resized = if is_nearest { x.clone() } else { x.cast(x.dtype().promote(crate::DType::F32)) };
    for axis in (2..x.rank()).rev() {
        let (extent, scale) = (x.shape()[axis], scales.map(|scales| scales.to_f32s()[axis - 2]));
        let taps: Vec<_> = resize_taps(extent, shape[axis], scale, interpolation, coordinates).collect();
        let next_shape = [&x.shape()[..axis], &shape[axis..]].concat();
        resized = if is_nearest {
            let indices: Vec<_> = taps.iter().map(|taps| taps[0].0 as i64).collect();
            gather(&resized, &Tensor::vector(&indices), axis, &next_shape)?
        } else {
            on_real!(x.dtype(), blend(&resized, axis, &taps, &next_shape))
        };
    }
    Ok(resized.cast(x.dtype()))
}

/// For each output on one axis, the inputs that it blends, with their weights.
pub fn resize_taps(
    input: usize,
    output: usize,
    scale: Option<f32>,
    interpolation: Interpolation,
    coordinates: Coordinates,
) -> impl Iterator<Item = Vec<(usize, f64)>> {
    let nearest = move |centre: f32| vec![((centre as i64).clamp(0, input as i64 - 1) as usize, 1.0)];
    centres(input, output, scale, coordinates).map(move |centre| match interpolation {
        Interpolation::NearestFloor => nearest(centre),
        Interpolation::NearestHalfUp => nearest(centre + 0.5),
        Interpolation::Linear | Interpolation::Cubic => taps(centre, input, interpolation),
    })
}

/// Where each output lies in the input. The arithmetic is float32, as Paddle's is, because its
/// rounding decides which neighbour is the nearest.
fn centres(
    input: usize,
    output: usize,
    scale: Option<f32>,
    coordinates: Coordinates,
) -> impl Iterator<Item = f32> {
    let step = scale.map_or(input as f32 / output as f32, f32::recip);
    (0..output).map(move |i| match coordinates {
        Coordinates::Asymmetric => i as f32 * step,
        Coordinates::HalfPixelOrZero | Coordinates::AlignCorners if output == 1 => 0.0,
        Coordinates::HalfPixel | Coordinates::HalfPixelOrZero => (i as f32 + 0.5) * step - 0.5,
        Coordinates::AlignCorners => i as f32 * ((input - 1) as f32 / (output - 1) as f32),
    })
}

/// The inputs that one output blends, with their weights.
fn taps(centre: f32, extent: usize, interpolation: Interpolation) -> Vec<(usize, f64)> {
    const A: f64 = -0.75;
    let (floor, t) = (centre.floor() as i64, f64::from(centre - centre.floor()));
    let near = |d: f64| ((A + 2.0) * d - (A + 3.0)) * d * d + 1.0;
    let far = |d: f64| ((A * d - 5.0 * A) * d + 8.0 * A) * d - 4.0 * A;
    let weights = match interpolation {
        Interpolation::Cubic => vec![(-1, far(t + 1.0)), (0, near(t)), (1, near(1.0 - t)), (2, far(2.0 - t))],
        _ => vec![(0, 1.0 - t), (1, t)],
    };
    let index = |shift: i64| floor.saturating_add(shift).clamp(0, extent as i64 - 1) as usize;
    weights
        .into_iter()
        .filter(|&(_, weight)| weight != 0.0)
        .map(|(shift, weight)| (index(shift), weight))
        .collect()
}

fn blend<T: Real>(x: &Tensor, axis: usize, taps: &[Vec<(usize, f64)>], shape: &[usize]) -> Tensor {
    let (values, Lanes { extent, inner, .. }) = (x.values::<T>(), Lanes::new(x.shape(), axis));
    let mut results = vec![T::zero(); product(shape)];
    for (block, source) in results.chunks_mut(taps.len() * inner).zip(values.chunks(extent * inner)) {
        for (row, taps) in block.chunks_mut(inner).zip(taps) {
            for &(index, weight) in taps {
                row.iter_mut()
                    .zip(&source[index * inner..])
                    .for_each(|(sum, &value)| *sum += T::of(weight) * value);
            }
        }
    }
    Tensor::new(shape, results)
}

/// The two elements around a coordinate and their weights, without those outside the axis.
fn neighbours<T: Real>(coordinate: T, extent: usize) -> impl Iterator<Item = (usize, T)> + Clone {
    let floor = coordinate.floor();
    let pair = [(floor, T::one() - (coordinate - floor)), (floor + T::one(), coordinate - floor)];
    let inside = move |&(index, _): &(T, T)| index >= T::zero() && index < T::from_i64(extent as i64);
    pair.into_iter().filter(inside).map(|(index, weight)| (index.widened() as usize, weight))
}

/// Interpolates an image that is zero beyond its edges.
pub fn bilinear<T: Real>(image: &[T], [height, width]: [usize; 2], y: T, x: T) -> T {
    let mut sum = T::zero();
    for (row, row_weight) in neighbours(y, height) {
        neighbours(x, width)
            .for_each(|(column, weight)| sum += row_weight * weight * image[row * width + column]);
    }
    sum
}

pub fn grid_sample(x: &Tensor, grid: &Tensor, settings: GridSample, shape: &[usize]) -> Tensor {
    on_real!(x.dtype(), sample_grid(x, grid, settings, shape))
}

fn sample_grid<T: Real>(x: &Tensor, grid: &Tensor, settings: GridSample, shape: &[usize]) -> Tensor {
    let (values, extents) = (x.values::<T>(), &x.shape()[2..]);
    let (channels, image, plane) = (shape[1], product(extents), product(&shape[2..]));
    let mut results = vec![T::zero(); product(shape)];
    let (mut corners, mut next) = (Vec::new(), Vec::new());
    for (index, point) in grid.values::<T>().chunks(extents.len()).enumerate() {
        corners.clear();
        corners.push((0, T::one()));
        for (&extent, &normalized) in extents.iter().zip(point.iter().rev()) {
            let around = neighbours(grid_coordinate(normalized, extent, settings), extent);
            for (offset, weight) in corners.drain(..) {
                next.extend(around.clone().map(|(pixel, share)| (offset * extent + pixel, weight * share)));
            }
            std::mem::swap(&mut corners, &mut next);
        }
        corners.retain(|corner| !corner.1.is_zero());
        for channel in (index / plane * channels..).take(channels) {
            let terms = corners.iter().map(|&(offset, weight)| weight * values[channel * image + offset]);
            results[channel * plane + index % plane] = terms.fold(T::zero(), T::plus);
        }
    }
    stored(x.dtype(), shape, results)
}

fn grid_coordinate<T: Real>(normalized: T, extent: usize, settings: GridSample) -> T {
    let (half, last) = (T::of(0.5), T::from_i64(extent as i64 - 1));
    // Where -1 lies, and the distance from there to 1.
    let (origin, span) = if settings.align_corners { (T::zero(), last) } else { (-half, last + T::one()) };
    let distance = (normalized + T::one()) * half * span;
    let clamp = |coordinate: T| coordinate.max(T::zero()).min(last);
    let coordinate = match settings.border {
        Border::Zeros => origin + distance,
        Border::Edge => clamp(origin + distance),
        Border::Reflect if span.is_zero() => T::zero(),
        Border::Reflect => {
            let phase = distance.abs() % (span + span);
            clamp(origin + phase.min(span + span - phase))
        }
    };
    if settings.nearest { coordinate.round_even() } else { coordinate }
}
