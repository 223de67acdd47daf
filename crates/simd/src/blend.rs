//! Weighted sums and maxima of channels-last pixels, of which pooling, resizing and sampling are made.

use crate::vector::Vector;

/// A step along one axis, in floats, and its weight.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tap {
    pub offset: isize,
    pub weight: f32,
}

/// One row of results. Each combines every tap of `rows` with every one of its own `columns`.
pub struct Blend<'a> {
    pub input: *const f32,
    pub rows: &'a [Tap],
    pub columns: &'a [Tap],
    /// Result `x` has the columns from `bounds[x]` to `bounds[x + 1]`.
    pub bounds: &'a [usize],
    pub channels: usize,
    /// Takes the maximum of this and the pixels, instead of their weighted sum.
    pub floor: Option<f32>,
    pub out: *mut f32,
    pub out_stride: isize,
}

pub(crate) unsafe fn blend<V: Vector>(job: &Blend) {
    // SAFETY: the caller vouches for the job.
    unsafe {
        V::enter(
            #[inline(always)]
            || if job.floor.is_some() { row::<V, true>(job) } else { row::<V, false>(job) },
        )
    }
}

#[inline(always)]
unsafe fn row<V: Vector, const IS_MAX: bool>(job: &Blend) {
    for (x, bounds) in job.bounds.windows(2).enumerate() {
        let columns = &job.columns[bounds[0]..bounds[1]];
        // SAFETY: the caller vouches for the job.
        unsafe {
            let out = job.out.offset(x as isize * job.out_stride);
            let mut channel = 0;
            while channel < job.channels {
                channel += match (job.channels - channel).div_ceil(V::LANES) {
                    1 => pixel::<V, IS_MAX, 1>(job, columns, channel, out),
                    2 => pixel::<V, IS_MAX, 2>(job, columns, channel, out),
                    3 => pixel::<V, IS_MAX, 3>(job, columns, channel, out),
                    _ => pixel::<V, IS_MAX, 4>(job, columns, channel, out),
                };
            }
        }
    }
}

/// Computes `N` vectors of channels, of which the last may be partial, and gives the number of their lanes.
#[inline(always)]
unsafe fn pixel<V: Vector, const IS_MAX: bool, const N: usize>(
    job: &Blend,
    columns: &[Tap],
    channel: usize,
    out: *mut f32,
) -> usize {
    let mask = V::mask(V::LANES.min(job.channels - channel - (N - 1) * V::LANES));
    // Adding to a negative zero changes no value, so a single tap makes an exact copy.
    let mut results = [V::splat(job.floor.unwrap_or(-0.0)); N];
    // SAFETY: the caller vouches for the job, and the last vector is masked.
    unsafe {
        for row in job.rows {
            for column in columns {
                let from = job.input.wrapping_offset(row.offset + column.offset).add(channel);
                let weight = V::splat(row.weight * column.weight);
                for (index, result) in results.iter_mut().enumerate() {
                    let from = from.add(index * V::LANES);
                    let value = if index + 1 < N { V::load(from) } else { V::load_masked(from, mask) };
                    *result = if IS_MAX { result.greater(value) } else { value.mul_add(weight, *result) };
                }
            }
        }
        for (index, result) in results[..N - 1].iter().enumerate() {
            result.store(out.add(channel + index * V::LANES));
        }
        results[N - 1].store_masked(out.add(channel + (N - 1) * V::LANES), mask);
    }
    N * V::LANES
}
