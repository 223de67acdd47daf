//! Depthwise convolution of a channels-last image.

use crate::Finish;
use crate::vector::Vector;

/// Some rows of one image. Pairs are (vertical, horizontal), and strides count floats.
#[derive(Clone, Copy)]
pub struct Depthwise {
    /// Pixel (0, 0). Only the pixels that the windows cover need exist.
    pub input: *const f32,
    pub input_strides: [isize; 2],
    pub input_size: [usize; 2],
    /// Where the first window starts. It is negative in the padding.
    pub origin: [isize; 2],
    pub kernel: [usize; 2],
    pub strides: [usize; 2],
    pub dilations: [usize; 2],
    pub channels: usize,
    /// For each vector of channels, the weights of each tap.
    pub weights: *const f32,
    /// In whole vectors.
    pub biases: *const f32,
    pub out: *mut f32,
    pub out_stride: isize,
    pub out_size: [usize; 2],
    pub finish: Finish,
}

/// The neighbouring results that share their loads.
const TILE: usize = 8;

pub(crate) unsafe fn depthwise<V: Vector>(job: &Depthwise) {
    // SAFETY: the caller vouches for the job.
    unsafe {
        match (job.kernel[1], job.strides[1], job.dilations[1]) {
            (3, 1, 1) => image::<V, 3, 1>(job),
            (3, 2, 1) => image::<V, 3, 2>(job),
            (5, 1, 1) => image::<V, 5, 1>(job),
            (5, 2, 1) => image::<V, 5, 2>(job),
            _ => image::<V, 0, 0>(job),
        }
    }
}

/// A `KERNEL` of 0 stands for any window.
#[inline(always)]
unsafe fn image<V: Vector, const KERNEL: usize, const STRIDE: usize>(job: &Depthwise) {
    let span = (TILE - 1) * job.strides[1] + (job.kernel[1] - 1) * job.dilations[1] + 1;
    let whole = job.channels / V::LANES * V::LANES;
    for x in (0..job.out_size[1]).step_by(TILE) {
        let left = job.origin[1] + (x * job.strides[1]) as isize;
        let is_inside = left >= 0 && left as usize + span <= job.input_size[1] && x + TILE <= job.out_size[1];
        let inner = if is_inside { whole } else { 0 };
        // SAFETY: the caller vouches for the job, and only tiles that lie inside it go unchecked.
        unsafe {
            if inner > 0 {
                V::enter(
                    #[inline(always)]
                    || strip::<V, KERNEL, STRIDE, false>(job, x, 0, inner),
                );
            }
            if inner < job.channels {
                V::enter(
                    #[inline(always)]
                    || strip::<V, KERNEL, STRIDE, true>(job, x, inner, job.channels),
                );
            }
        }
    }
}

/// Runs `$body` for each `$index` below a constant `$count`. The compiler would not unroll so long a loop, and the
/// sums stay in registers only if it is unrolled.
macro_rules! unrolled {
    ($index:ident < $count:expr, $body:block) => {
        unrolled!(@ $index, $count, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18)
    };
    (@ $index:ident, $count:expr, $body:block, $($value:literal)*) => {$(
        if const { $value < $count } {
            let $index: usize = $value;
            $body
        }
    )*};
}

/// One tile's columns, in all rows. It walks down before it takes other channels, so that the rows which windows
/// share are still in the first cache.
#[inline(always)]
unsafe fn strip<V: Vector, const KERNEL: usize, const STRIDE: usize, const IS_EDGE: bool>(
    job: &Depthwise,
    x: usize,
    first_channel: usize,
    end_channel: usize,
) {
    let job = *job;
    let left = job.origin[1] + (x * job.strides[1]) as isize;
    let ([row_stride, pixel_stride], [height, width]) = (job.input_strides, job.input_size);
    let results = if IS_EDGE { TILE.min(job.out_size[1] - x) } else { TILE };
    // A bit for each column of the tile's input that is in the image.
    let below = |column: isize| (1u32 << column.clamp(0, 31)) - 1;
    let present = below(width as isize - left) & !below(-left);
    let mut channel = first_channel;
    while channel < end_channel {
        let mask = V::mask(V::LANES.min(end_channel - channel));
        // SAFETY: the caller vouches for the job. Rows are checked, and at an edge so are columns and channels.
        unsafe {
            let weights = job.weights.add(channel * job.kernel[0] * job.kernel[1]);
            let corner = job.input.wrapping_offset(left * pixel_stride).wrapping_add(channel);
            for y in 0..job.out_size[0] {
                let mut sums = [V::load(job.biases.add(channel)); TILE];
                for tap_row in 0..job.kernel[0] {
                    let row = job.origin[0] + (y * job.strides[0] + tap_row * job.dilations[0]) as isize;
                    if row as usize >= height {
                        continue;
                    }
                    let mut pixel = corner.wrapping_offset(row * row_stride);
                    let weights = weights.add(tap_row * job.kernel[1] * V::LANES);
                    if const { KERNEL == 0 } {
                        for tap in 0..job.kernel[1] {
                            let weight = V::load(weights.add(tap * V::LANES));
                            for (index, sum) in sums.iter_mut().enumerate() {
                                let column = (index * job.strides[1] + tap * job.dilations[1]) as isize;
                                let from = pixel.wrapping_offset(column * pixel_stride);
                                if !IS_EDGE {
                                    *sum = V::load(from).mul_add(weight, *sum);
                                } else if ((left + column) as usize) < width {
                                    *sum = V::load_masked(from, mask).mul_add(weight, *sum);
                                }
                            }
                        }
                        continue;
                    }
                    let mut taps = [V::zero(); KERNEL];
                    for (index, tap) in taps.iter_mut().enumerate() {
                        *tap = V::load(weights.add(index * V::LANES));
                    }
                    unrolled!(column < (TILE - 1) * STRIDE + KERNEL, {
                        if !IS_EDGE || present & (1 << column) != 0 {
                            let value = if IS_EDGE { V::load_masked(pixel, mask) } else { V::load(pixel) };
                            spread::<V, KERNEL, STRIDE>(&mut sums, &taps, column, value);
                        }
                        pixel = pixel.wrapping_offset(pixel_stride);
                    });
                    let _ = pixel;
                }
                job.finish.apply(&mut sums);
                let out = job.out.offset((y * job.out_size[1] + x) as isize * job.out_stride).add(channel);
                for (index, sum) in sums.iter().enumerate() {
                    if !IS_EDGE {
                        sum.store(out.offset(index as isize * job.out_stride));
                    } else if index < results {
                        sum.store_masked(out.offset(index as isize * job.out_stride), mask);
                    }
                }
            }
        }
        channel += V::LANES;
    }
}

/// Adds one input column to each result whose window covers it.
#[inline(always)]
fn spread<V: Vector, const KERNEL: usize, const STRIDE: usize>(
    sums: &mut [V; TILE],
    taps: &[V; KERNEL],
    column: usize,
    value: V,
) {
    for (index, sum) in sums.iter_mut().enumerate() {
        if let Some(&tap) = taps.get(column.wrapping_sub(index * STRIDE)) {
            *sum = value.mul_add(tap, *sum);
        }
    }
}
