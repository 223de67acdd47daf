//! The transforms of Winograd's F(2x2, 3x3), F(4x4, 3x3) and F(2x2, 5x5).
//!
//! The last two interpolate at 0, ±5/8, ±3/2 and infinity, which rounds less than the textbook's 0, ±1, ±2 and
//! infinity for the same work.

use crate::Finish;
use crate::vector::Vector;

const A: f32 = 0.625;
const B: f32 = 1.5;

/// Transforms one window of `side` by `side` pixels, where `side` is 4 or 6.
pub struct WinogradInput<'a> {
    pub side: usize,
    /// Row by row. Those in the padding point to zeros.
    pub pixels: &'a [*const f32; 36],
    /// The floats from a pixel to its place in a later window, which is prefetched.
    pub ahead: isize,
    pub channels: usize,
    /// Receives whole vectors for each point.
    pub out: *mut f32,
    pub point_stride: usize,
}

/// Turns the products at each point into a square of results.
pub struct WinogradOutput<'a> {
    pub side: usize,
    /// The side of the results: 2, or 4 if that of the window is 6.
    pub tile: usize,
    /// Whole vectors for each point.
    pub sums: *const f32,
    pub point_stride: usize,
    pub columns: usize,
    /// In whole vectors.
    pub biases: *const f32,
    /// Row by row. Those past the image's edge are null.
    pub pixels: &'a [*mut f32; 16],
    pub finish: Finish,
}

/// What each of a filter's taps along one axis contributes to each point.
pub fn winograd_filter_transform(side: usize, taps: usize) -> Vec<Vec<f32>> {
    if side == 4 {
        return [[1.0, 0.0, 0.0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0.0, 0.0, 1.0]].map(Vec::from).into();
    }
    let points = [0.0, A, -A, B, -B].map(f64::from);
    let row = |point: f64| {
        let divisor: f64 =
            points.iter().filter(|&&other| other != point).map(|other| point - other).product();
        (0..taps as i32).map(|power| (point.powi(power) / divisor) as f32).collect()
    };
    let at_infinity = (0..taps).map(|tap| f32::from(tap + 1 == taps)).collect();
    points.into_iter().map(row).chain([at_infinity]).collect()
}

#[inline(always)]
fn to_points<V: Vector, const SIDE: usize>(d: [V; 6]) -> [V; 6] {
    if SIDE == 4 {
        return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1], d[0], d[0]];
    }
    let (product, sum) = (V::splat(A * A * B * B), V::splat(-(A * A + B * B)));
    let (a_squared, b_squared) = (V::splat(-A * A), V::splat(-B * B));
    let (even_a, odd_a) = (d[2].mul_add(b_squared, d[4]), d[1].mul_add(b_squared, d[3]) * V::splat(A));
    let (even_b, odd_b) = (d[2].mul_add(a_squared, d[4]), d[1].mul_add(a_squared, d[3]) * V::splat(B));
    [
        d[0].mul_add(product, d[2].mul_add(sum, d[4])),
        even_a + odd_a,
        even_a - odd_a,
        even_b + odd_b,
        even_b - odd_b,
        d[1].mul_add(product, d[3].mul_add(sum, d[5])),
    ]
}

#[inline(always)]
fn from_points<V: Vector, const SIDE: usize, const TILE: usize>(m: [V; 6]) -> [V; 4] {
    let (even_a, odd_a) = (m[1] + m[2], m[1] - m[2]);
    if SIDE == 4 {
        return [m[0] + even_a, odd_a + m[3], m[0], m[0]];
    }
    let (even_b, odd_b) = (m[3] + m[4], m[3] - m[4]);
    if TILE == 2 {
        return [
            m[0] + even_a + even_b,
            odd_a.mul_add(V::splat(A), odd_b.mul_add(V::splat(B), m[5])),
            m[0],
            m[0],
        ];
    }
    [
        m[0] + even_a + even_b,
        odd_a.mul_add(V::splat(A), odd_b * V::splat(B)),
        even_a.mul_add(V::splat(A * A), even_b * V::splat(B * B)),
        odd_a.mul_add(V::splat(A * A * A), odd_b.mul_add(V::splat(B * B * B), m[5])),
    ]
}

pub(crate) unsafe fn input<V: Vector>(job: &WinogradInput) {
    // SAFETY: the caller vouches for the job.
    unsafe {
        V::enter(
            #[inline(always)]
            || if job.side == 4 { input_of::<V, 4>(job) } else { input_of::<V, 6>(job) },
        )
    }
}

#[inline(always)]
unsafe fn input_of<V: Vector, const SIDE: usize>(job: &WinogradInput) {
    let &WinogradInput { pixels, ahead, channels, out, point_stride, .. } = job;
    let mut columns = [[V::zero(); 6]; SIDE];
    for channel in (0..channels).step_by(V::LANES) {
        let mask = V::mask(V::LANES.min(channels - channel));
        // SAFETY: the caller vouches for the job, and loads are masked.
        unsafe {
            for (x, column) in columns.iter_mut().enumerate() {
                let mut values = [V::zero(); 6];
                for y in 0..SIDE {
                    let from = pixels[y * SIDE + x].add(channel);
                    values[y] = V::load_masked(from, mask);
                    if x >= 2 {
                        V::prefetch(from.wrapping_offset(ahead).cast());
                    }
                }
                *column = to_points::<V, SIDE>(values);
            }
            let mut to = out.add(channel);
            for y in 0..SIDE {
                let mut values = [V::zero(); 6];
                for x in 0..SIDE {
                    values[x] = columns[x][y];
                }
                for point in &to_points::<V, SIDE>(values)[..SIDE] {
                    point.store(to);
                    to = to.wrapping_add(point_stride);
                }
            }
        }
    }
}

pub(crate) unsafe fn output<V: Vector>(job: &WinogradOutput) {
    // SAFETY: the caller vouches for the job.
    unsafe {
        V::enter(
            #[inline(always)]
            || match (job.side, job.tile) {
                (4, _) => output_of::<V, 4, 2>(job),
                (_, 2) => output_of::<V, 6, 2>(job),
                _ => output_of::<V, 6, 4>(job),
            },
        )
    }
}

#[inline(always)]
unsafe fn output_of<V: Vector, const SIDE: usize, const TILE: usize>(job: &WinogradOutput) {
    let &WinogradOutput { sums, point_stride, columns, biases, pixels, finish, .. } = job;
    let mut halves = [[V::zero(); 4]; SIDE];
    for column in (0..columns).step_by(V::LANES) {
        let mask = V::mask(V::LANES.min(columns - column));
        // SAFETY: the caller vouches for the job, and stores are masked.
        unsafe {
            for (x, half) in halves.iter_mut().enumerate() {
                let mut values = [V::zero(); 6];
                for (y, value) in values[..SIDE].iter_mut().enumerate() {
                    *value = V::load(sums.add((y * SIDE + x) * point_stride + column));
                }
                *half = from_points::<V, SIDE, TILE>(values);
            }
            let bias = V::load(biases.add(column));
            for y in 0..TILE {
                let mut values = [V::zero(); 6];
                for x in 0..SIDE {
                    values[x] = halves[x][y];
                }
                let mut results = from_points::<V, SIDE, TILE>(values);
                for result in &mut results {
                    *result = *result + bias;
                }
                finish.apply(&mut results[..TILE]);
                for x in 0..TILE {
                    let pixel = pixels[y * TILE + x];
                    if !pixel.is_null() {
                        results[x].store_masked(pixel.add(column), mask);
                    }
                }
            }
        }
    }
}
