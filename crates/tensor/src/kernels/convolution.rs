//! Convolutions, as matrix products over unfolded windows.

use std::ops::Range;

use crate::threads::for_each_chunk;

use super::matrix::{Matrix, add_product};
use super::number::{Real, product, stored};
use super::sampling::bilinear;
use super::walk::volume;
use crate::{Tensor, Window};

/// Windows are unfolded in pieces of about this many values, which stay in cache.
const UNFOLDED_VALUES: usize = 1 << 19;

/// A window's positions over an image, with both seen as volumes.
struct Sliding {
    image: [usize; 3],
    positions: [usize; 3],
    kernel: [usize; 3],
    strides: [usize; 3],
    dilations: [usize; 3],
    pads: [usize; 3],
}

impl Sliding {
    fn new(window: &Window, image: &[usize], positions: &[usize]) -> Self {
        let pads: Vec<_> =
            image.iter().enumerate().map(|(axis, &extent)| window.pads(axis, extent).0).collect();
        Self {
            image: volume(image, 1),
            positions: volume(positions, 1),
            kernel: volume(&window.kernel, 1),
            strides: volume(&window.strides, 1),
            dilations: volume(&window.dilations, 1),
            pads: volume(&pads, 0),
        }
    }

    fn taps(&self) -> usize {
        product(&self.kernel)
    }

    fn rows(&self) -> usize {
        self.positions[0] * self.positions[1]
    }

    fn is_pointwise(&self) -> bool {
        self.taps() == 1 && self.strides == [1; 3] && self.pads == [0; 3] && self.image == self.positions
    }

    /// For one kernel tap and some rows of positions, calls `run(positions, first_pixel)` for each
    /// stretch that lies inside the image. Positions count from the first of `rows`, and their pixels
    /// are `strides[2]` apart.
    fn runs(&self, tap: usize, rows: Range<usize>, mut run: impl FnMut(Range<usize>, usize)) {
        let tap = [
            tap / (self.kernel[1] * self.kernel[2]),
            tap / self.kernel[2] % self.kernel[1],
            tap % self.kernel[2],
        ];
        let pixel = |axis: usize, position: usize| {
            let padded = position * self.strides[axis] + tap[axis] * self.dilations[axis];
            padded.checked_sub(self.pads[axis]).filter(|&pixel| pixel < self.image[axis])
        };
        let first_reaching =
            |padded: usize| padded.saturating_sub(tap[2] * self.dilations[2]).div_ceil(self.strides[2]);
        let (start, width) = (first_reaching(self.pads[2]), self.positions[2]);
        let end = first_reaching(self.pads[2] + self.image[2]).min(width);
        let Some(x) = pixel(2, start).filter(|_| start < end) else { return };
        for (index, row) in rows.enumerate() {
            if let (Some(z), Some(y)) = (pixel(0, row / self.positions[1]), pixel(1, row % self.positions[1]))
            {
                run(index * width + start..index * width + end, (z * self.image[1] + y) * self.image[2] + x);
            }
        }
    }
}

/// Calls `combine(position, pixel)` on consecutive positions and on pixels `stride` apart.
fn zip_strided<T: Copy>(positions: &mut [T], pixels: &[T], stride: usize, combine: impl Fn(&mut T, T)) {
    if stride == 1 {
        positions.iter_mut().zip(pixels).for_each(|(position, &pixel)| combine(position, pixel));
    } else {
        positions
            .iter_mut()
            .zip(pixels.iter().step_by(stride))
            .for_each(|(position, &pixel)| combine(position, pixel));
    }
}

fn filled_with_bias<T: Real>(bias: Option<&Tensor>, shape: &[usize]) -> Vec<T> {
    let mut results = vec![T::zero(); product(shape)];
    if let Some(bias) = bias {
        let planes = results.chunks_mut(product(&shape[2..]));
        planes.zip(bias.values().iter().cycle()).for_each(|(plane, &bias)| plane.fill(bias));
    }
    results
}

/// Calls `group(sliding, result, pixels, weights)` for each image and group, in parallel.
fn by_group<T: Real>(
    [x, weight]: [&Tensor; 2],
    bias: Option<&Tensor>,
    groups: usize,
    shape: &[usize],
    sliding: &Sliding,
    group: fn(&Sliding, &mut [T], &[T], &[T]),
) -> Tensor {
    let mut results = filled_with_bias::<T>(bias, shape);
    let (pixels, weights) = (x.values::<T>(), weight.values::<T>());
    let (pixel_count, weight_count) = (product(&x.shape()[1..]) / groups, weights.len() / groups);
    if !pixels.is_empty() {
        for_each_chunk(&mut results, product(&shape[1..]) / groups, |index, result| {
            let weights = &weights[index % groups * weight_count..][..weight_count];
            group(sliding, result, &pixels[index * pixel_count..][..pixel_count], weights);
        });
    }
    stored(x.dtype(), shape, results)
}

pub fn conv(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    window: &Window,
    groups: usize,
    shape: &[usize],
) -> Tensor {
    let sliding = Sliding::new(window, &x.shape()[2..], &shape[2..]);
    if weight.shape()[1] == 1 {
        on_real!(x.dtype(), by_group([x, weight], bias, groups, shape, &sliding, depthwise))
    } else {
        on_real!(x.dtype(), by_group([x, weight], bias, groups, shape, &sliding, dense))
    }
}

fn depthwise<T: Real>(sliding: &Sliding, result: &mut [T], pixels: &[T], weights: &[T]) {
    for (plane, filter) in result.chunks_mut(product(&sliding.positions)).zip(weights.chunks(sliding.taps()))
    {
        for (tap, &weight) in filter.iter().enumerate() {
            sliding.runs(tap, 0..sliding.rows(), |positions, first| {
                let add = |sum: &mut T, pixel: T| *sum += weight * pixel;
                zip_strided(&mut plane[positions], &pixels[first..], sliding.strides[2], add);
            });
        }
    }
}

fn dense<T: Real>(sliding: &Sliding, result: &mut [T], pixels: &[T], weights: &[T]) {
    let (plane, image, width) = (product(&sliding.positions), product(&sliding.image), sliding.positions[2]);
    let depth = pixels.len() / image * sliding.taps();
    let weights = Matrix::new(weights, result.len() / plane, depth);
    if sliding.is_pointwise() {
        return add_product(result, plane, weights, Matrix::new(pixels, depth, plane));
    }
    let rows_at_once = (UNFOLDED_VALUES / depth).max(256).div_ceil(width);
    let mut unfolded = Vec::new();
    for first_row in (0..sliding.rows()).step_by(rows_at_once) {
        let rows = first_row..sliding.rows().min(first_row + rows_at_once);
        let columns = rows.len() * width;
        unfolded.clear();
        unfolded.resize(depth * columns, T::zero());
        for (index, line) in unfolded.chunks_mut(columns).enumerate() {
            let channel = &pixels[index / sliding.taps() * image..];
            sliding.runs(index % sliding.taps(), rows.clone(), |positions, first| {
                zip_strided(&mut line[positions], &channel[first..], sliding.strides[2], |slot, pixel| {
                    *slot = pixel
                });
            });
        }
        add_product(&mut result[first_row * width..], plane, weights, Matrix::new(&unfolded, depth, columns));
    }
}

pub fn conv_transpose(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    window: &Window,
    groups: usize,
    shape: &[usize],
) -> Tensor {
    let sliding = Sliding::new(window, &shape[2..], &x.shape()[2..]);
    on_real!(x.dtype(), by_group([x, weight], bias, groups, shape, &sliding, transposed))
}

/// The input's pixels are the window's positions, and each adds a weighted kernel to the result.
fn transposed<T: Real>(sliding: &Sliding, result: &mut [T], pixels: &[T], weights: &[T]) {
    let (plane, image) = (product(&sliding.positions), product(&sliding.image));
    let (channels, depth) = (pixels.len() / plane, result.len() / image * sliding.taps());
    let mut unfolded = vec![T::zero(); depth * plane];
    let weights = Matrix::new(weights, channels, depth).transposed();
    add_product(&mut unfolded, plane, weights, Matrix::new(pixels, channels, plane));
    for (index, line) in unfolded.chunks(plane).enumerate() {
        let channel = &mut result[index / sliding.taps() * image..];
        sliding.runs(index % sliding.taps(), 0..sliding.rows(), |positions, first| {
            let sums = channel[first..].iter_mut().step_by(sliding.strides[2]);
            sums.zip(&line[positions]).for_each(|(sum, &term)| *sum += term);
        });
    }
}

pub fn deform_conv(
    x: &Tensor,
    weight: &Tensor,
    (offsets, mask): (&Tensor, Option<&Tensor>),
    window: &Window,
    groups: usize,
    shape: &[usize],
) -> Tensor {
    let sliding = Sliding::new(window, &x.shape()[2..], &shape[2..]);
    let unfolded = on_real!(x.dtype(), unfold_deformed(x, offsets, mask, &sliding));
    let pointwise = Sliding::new(&Window::plain(&[1, 1]), &shape[2..], &shape[2..]);
    on_real!(x.dtype(), by_group([&unfolded, weight], None, groups, shape, &pointwise, dense)).cast(x.dtype())
}

/// `[N, C * taps, h, w]`: each tap's bilinear samples, which are zero outside the image.
fn unfold_deformed<T: Real>(
    x: &Tensor,
    offsets: &Tensor,
    mask: Option<&Tensor>,
    sliding: &Sliding,
) -> Tensor {
    let ([_, height, width], [_, rows, columns]) = (sliding.image, sliding.positions);
    let (channels, taps, plane) = (x.shape()[1], sliding.taps(), rows * columns);
    let channels_per_offset = channels / (offsets.shape()[1] / (2 * taps));
    let (pixels, shifts, mask) = (x.values::<T>(), offsets.values::<T>(), mask.map(Tensor::values::<T>));
    let shape = [x.shape()[0], channels * taps, rows, columns];
    let mut unfolded = vec![T::zero(); product(&shape)];
    for_each_chunk(&mut unfolded, plane, |index, line| {
        let (channel, tap) = (index / taps, index % taps);
        let image = &pixels[channel * height * width..][..height * width];
        let field = channel / channels_per_offset * taps + tap;
        let start = |axis: usize, position: usize, tap: usize| {
            let padded = position * sliding.strides[axis] + tap * sliding.dilations[axis];
            T::from_i64(padded as i64 - sliding.pads[axis] as i64)
        };
        for (position, slot) in line.iter_mut().enumerate() {
            let y =
                start(1, position / columns, tap / sliding.kernel[2]) + shifts[2 * field * plane + position];
            let x = start(2, position % columns, tap % sliding.kernel[2])
                + shifts[(2 * field + 1) * plane + position];
            let weight = mask.as_ref().map_or(T::one(), |mask| mask[field * plane + position]);
            *slot = weight * bilinear(image, [height, width], y, x);
        }
    });
    Tensor::new(&shape, unfolded)
}
