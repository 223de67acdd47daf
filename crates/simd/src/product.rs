//! The register tile of matrix products and convolutions.

use crate::Finish;
use crate::vector::{Multiplier, Vector};

/// Some rows times one panel of packed weights.
///
/// Step `k` of a row reads the word at `row + offsets[k]`. One table thus serves any strides, windows and
/// dilations, and the input is never packed.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub rows: &'a [*const u8],
    /// Bytes to add to every row's address.
    pub shift: isize,
    pub offsets: &'a [isize],
    /// For each step, the weights of `columns` rounded up to whole vectors. What follows them is prefetched.
    pub weights: *const u8,
    /// A single row may have [`ROW_VECTORS`] of them, in whole panels that follow each other.
    pub columns: usize,
    /// The first value of each column's sums, in whole vectors. If null, the sums continue from `out`.
    pub start: *const f32,
    pub out: *mut f32,
    pub out_stride: isize,
    /// Without it, the sums are stored as they are, to be continued.
    pub ending: Option<Ending>,
}

/// What happens to complete sums, in this order.
#[derive(Clone, Copy)]
pub struct Ending {
    /// A scale and a bias for each column, in whole vectors. For float sums they may be null.
    pub scales: *const f32,
    pub biases: *const f32,
    /// If not null, a matrix to add.
    pub residual: *const f32,
    pub residual_stride: isize,
    pub finish: Finish,
}

impl Ending {
    /// Stores float sums as they are.
    pub const PLAIN: Self = Self {
        scales: std::ptr::null(),
        biases: std::ptr::null(),
        residual: std::ptr::null(),
        residual_stride: 0,
        finish: Finish::None,
    };
}

/// The most rows in a tile. Each needs a general register for its address.
pub const TILE_ROWS: usize = 6;

/// How many sums a single row needs to hide their latency.
pub const ROW_VECTORS: usize = 8;

/// The vectors in a whole panel.
pub(crate) const fn panel_vectors<V: Vector>() -> usize {
    if V::REGISTERS > 16 { 4 } else { 2 }
}

/// A tile's registers hold its sums, one step's weights, a word and, for integers, a product.
const fn tallest<M: Multiplier>(width: usize) -> usize {
    let rows = (M::Sums::REGISTERS - 1 - M::IS_INTEGER as usize) / width - 1;
    if rows < TILE_ROWS { rows } else { TILE_ROWS }
}

pub(crate) unsafe fn product<M: Multiplier>(job: &Product) {
    let vectors = job.columns.div_ceil(M::Sums::LANES);
    // SAFETY: the caller vouches for the job, and for a width that the registers hold.
    unsafe {
        match vectors {
            1 => panel::<M, 1>(job),
            2 => panel::<M, 2>(job),
            3 => panel::<M, 3>(job),
            ROW_VECTORS => tiles::<M, 1, ROW_VECTORS>(job, Span { first: 0, count: 1, tile: 0, ahead: 0 }),
            _ if const { M::Sums::REGISTERS > 16 } => panel::<M, 4>(job),
            _ => unreachable!("a panel is at most three vectors wide"),
        }
    }
}

#[inline(always)]
unsafe fn panel<M: Multiplier, const WIDTH: usize>(job: &Product) {
    let tallest = tallest::<M>(WIDTH);
    let ahead = (WIDTH * M::Sums::LANES * M::WEIGHT_BYTES).div_ceil(job.rows.len().div_ceil(tallest).max(1));
    let (mut first, mut tile) = (0, 0);
    while first < job.rows.len() {
        // The last two tiles share their rows evenly, as a very low tile cannot hide the latency of its sums.
        let (height, count) = match job.rows.len() - first {
            left if left <= tallest => (left, 1),
            left if left < 2 * tallest => (left.div_ceil(2), 1),
            left if left % tallest == 0 => (tallest, left / tallest),
            left => (tallest, left / tallest - 1),
        };
        let span = Span { first, count, tile, ahead };
        // SAFETY: the tiles lie within the job's rows.
        unsafe {
            match height {
                1 => tiles::<M, 1, WIDTH>(job, span),
                2 => tiles::<M, 2, WIDTH>(job, span),
                4 if const { self::tallest::<M>(WIDTH) >= 4 } => tiles::<M, 4, WIDTH>(job, span),
                5 if const { self::tallest::<M>(WIDTH) >= 5 } => tiles::<M, 5, WIDTH>(job, span),
                6 if const { self::tallest::<M>(WIDTH) >= 6 } => tiles::<M, 6, WIDTH>(job, span),
                _ => tiles::<M, 3, WIDTH>(job, span),
            }
        }
        (first, tile) = (first + height * count, tile + count);
    }
}

/// Tiles of one height.
#[derive(Clone, Copy)]
struct Span {
    /// The first row.
    first: usize,
    count: usize,
    /// How many tiles of the job came before.
    tile: usize,
    /// The bytes that each step prefetches. Together, a job's tiles fetch as many weights as the job reads.
    ahead: usize,
}

#[inline(always)]
unsafe fn tiles<M: Multiplier, const HEIGHT: usize, const WIDTH: usize>(job: &Product, span: Span) {
    // SAFETY: the caller vouches for the job.
    unsafe {
        M::enter(
            #[inline(always)]
            || {
                let depth = job.offsets.len();
                let next = job.weights.wrapping_add(depth * WIDTH * M::Sums::LANES * M::WEIGHT_BYTES);
                for index in 0..span.count {
                    let fetch = next.wrapping_add((span.tile + index) * span.ahead * depth);
                    tile::<M, HEIGHT, WIDTH>(job, span.first + index * HEIGHT, fetch, span.ahead);
                }
            },
        )
    }
}

#[inline(always)]
unsafe fn tile<M: Multiplier, const HEIGHT: usize, const WIDTH: usize>(
    job: &Product,
    first: usize,
    mut fetch: *const u8,
    ahead: usize,
) {
    let lanes = M::Sums::LANES;
    let last_lanes = job.columns - (WIDTH - 1) * lanes;
    let step_bytes = panel_width::<M, WIDTH>() * lanes * M::WEIGHT_BYTES;
    let panel_bytes = job.offsets.len() * step_bytes;
    // SAFETY: the caller vouches for the job; only the last vector of a row can be partial, and it is masked.
    unsafe {
        let out = job.out.offset(first as isize * job.out_stride);
        let mut sums = [[M::Sums::zero(); WIDTH]; HEIGHT];
        let mut rows = [std::ptr::null(); HEIGHT];
        for (index, row) in rows.iter_mut().enumerate() {
            *row = job.rows.get_unchecked(first + index).wrapping_offset(job.shift);
        }
        if job.start.is_null() {
            for (row, sums) in sums.iter_mut().enumerate() {
                *sums = load_row(out.offset(row as isize * job.out_stride), last_lanes);
            }
        } else {
            sums = [load_row(job.start, lanes); HEIGHT];
        }

        // Stores that miss the cache would hold up the next tile.
        for row in 0..HEIGHT {
            for column in (0..WIDTH * lanes).step_by(16) {
                M::Sums::prefetch_near(
                    out.wrapping_offset(row as isize * job.out_stride).wrapping_add(column).cast(),
                );
            }
        }

        let mut weights = job.weights;
        let (pairs, odd) = job.offsets.as_chunks::<2>();
        for pair in pairs {
            M::Sums::prefetch(fetch);
            step::<M, HEIGHT, WIDTH>(&mut sums, &rows, pair[0], weights, panel_bytes);
            step::<M, HEIGHT, WIDTH>(&mut sums, &rows, pair[1], weights.add(step_bytes), panel_bytes);
            (weights, fetch) = (weights.add(2 * step_bytes), fetch.wrapping_add(2 * ahead));
        }
        if let [offset] = *odd {
            step::<M, HEIGHT, WIDTH>(&mut sums, &rows, offset, weights, panel_bytes);
        }

        if let Some(ending) = &job.ending {
            if M::IS_INTEGER || !ending.scales.is_null() {
                for vector in 0..WIDTH {
                    let scale = M::Sums::load(ending.scales.add(vector * lanes));
                    let bias = M::Sums::load(ending.biases.add(vector * lanes));
                    for sums in &mut sums {
                        let sum =
                            if M::IS_INTEGER { sums[vector].integers_to_floats() } else { sums[vector] };
                        sums[vector] = sum.mul_add(scale, bias);
                    }
                }
            }
            if !ending.residual.is_null() {
                for (row, sums) in sums.iter_mut().enumerate() {
                    let from = ending.residual.offset((first + row) as isize * ending.residual_stride);
                    let terms = load_row::<M::Sums, WIDTH>(from, last_lanes);
                    for vector in 0..WIDTH {
                        sums[vector] = sums[vector] + terms[vector];
                    }
                }
            }
            ending.finish.apply(sums.as_flattened_mut());
        }

        let stride = job.out_stride;
        for (row, sums) in sums.iter().enumerate() {
            for (vector, sum) in sums[..WIDTH - 1].iter().enumerate() {
                sum.store(out.offset(row as isize * stride).add(vector * lanes));
            }
        }
        let last = out.add((WIDTH - 1) * lanes);
        if last_lanes == lanes {
            for (row, sums) in sums.iter().enumerate() {
                sums[WIDTH - 1].store(last.offset(row as isize * stride));
            }
        } else {
            for (row, sums) in sums.iter().enumerate() {
                sums[WIDTH - 1].store_masked(last.offset(row as isize * stride), M::Sums::mask(last_lanes));
            }
        }
    }
}

const fn panel_width<M: Multiplier, const WIDTH: usize>() -> usize {
    if WIDTH == ROW_VECTORS { panel_vectors::<M::Sums>() } else { WIDTH }
}

#[inline(always)]
unsafe fn load_row<V: Vector, const WIDTH: usize>(from: *const f32, last_lanes: usize) -> [V; WIDTH] {
    let mut row = [V::zero(); WIDTH];
    // SAFETY: the caller vouches for the row.
    unsafe {
        for (index, vector) in row[..WIDTH - 1].iter_mut().enumerate() {
            *vector = V::load(from.add(index * V::LANES));
        }
        row[WIDTH - 1] = V::load_masked(from.add((WIDTH - 1) * V::LANES), V::mask(last_lanes));
    }
    row
}

#[inline(always)]
unsafe fn step<M: Multiplier, const HEIGHT: usize, const WIDTH: usize>(
    sums: &mut [[M::Sums; WIDTH]; HEIGHT],
    rows: &[*const u8; HEIGHT],
    offset: isize,
    weights: *const u8,
    panel_bytes: usize,
) {
    // SAFETY: the caller vouches for the rows and the weights.
    unsafe {
        let mut vectors = [M::weights(weights); WIDTH];
        for (index, vector) in vectors.iter_mut().enumerate().skip(1) {
            let (panel, place) = (index / panel_width::<M, WIDTH>(), index % panel_width::<M, WIDTH>());
            *vector = M::weights(weights.add(panel * panel_bytes + place * M::Sums::LANES * M::WEIGHT_BYTES));
        }
        for row in 0..HEIGHT {
            let word = M::word(rows[row].wrapping_offset(offset));
            for vector in 0..WIDTH {
                sums[row][vector] = M::step(sums[row][vector], word, vectors[vector]);
            }
        }
    }
}
