//! Functions of whole rows: softmax, the norms and reductions.

use crate::math::decay;
use crate::vector::{MOST_LANES, Vector};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowFunction {
    Softmax,
    LogSoftmax,
    /// Gives variance 1: about the mean if `is_centred`, else about zero.
    Standardize {
        epsilon: f32,
        is_centred: bool,
    },
    /// One result for each row, as with `Max`.
    Sum,
    Max,
}

/// The result may take the place of the input.
pub struct Rows {
    pub function: RowFunction,
    pub input: *const f32,
    pub input_stride: isize,
    pub out: *mut f32,
    pub out_stride: isize,
    pub rows: usize,
    pub columns: usize,
}

/// Each pass over a short row is one long chain of latencies, so a pass goes through several rows before the next.
const GROUP: usize = 8;

pub(crate) unsafe fn rows<V: Vector>(job: &Rows) {
    // SAFETY: the caller vouches for the job.
    unsafe {
        V::enter(
            #[inline(always)]
            || {
                for first in (0..job.rows).step_by(GROUP) {
                    apply::<V>(job, first, GROUP.min(job.rows - first));
                }
            },
        )
    }
}

/// Writes an inlined closure.
macro_rules! inlined {
    ($closure:expr) => {
        std::convert::identity(
            #[inline(always)]
            $closure,
        )
    };
}

#[inline(always)]
unsafe fn apply<V: Vector>(job: &Rows, first: usize, count: usize) {
    let &Rows { input, input_stride, out, out_stride, columns: length, .. } = job;
    let row =
        |index: usize| Row { start: input.wrapping_offset((first + index) as isize * input_stride), length };
    let out = |index: usize| out.wrapping_offset((first + index) as isize * out_stride);
    // For each row: what is subtracted from it, and a total.
    let (mut centres, mut totals) = ([0.0; GROUP], [0.0; GROUP]);
    // SAFETY: the caller vouches for the rows and their results.
    unsafe {
        for index in 0..count {
            let row = row(index);
            centres[index] = match job.function {
                RowFunction::Softmax | RowFunction::LogSoftmax | RowFunction::Max => row.max::<V>(),
                RowFunction::Sum => row.sum(inlined!(|x: V| x)),
                // Summing the differences from one element keeps a large common offset from costing precision.
                RowFunction::Standardize { is_centred: true, .. } => {
                    let first = *row.start;
                    first + row.sum(inlined!(|x: V| x - V::splat(first))) / length as f32
                }
                RowFunction::Standardize { .. } => 0.0,
            };
        }
        for index in 0..count {
            let (row, centre) = (row(index), V::splat(centres[index]));
            match job.function {
                RowFunction::Sum | RowFunction::Max => *out(index) = centres[index],
                RowFunction::Softmax => row.map(out(index), inlined!(|x: V| decay(x - centre))),
                RowFunction::LogSoftmax => totals[index] = row.sum(inlined!(|x: V| decay(x - centre))).ln(),
                RowFunction::Standardize { epsilon, .. } => {
                    let variance = row.sum(inlined!(|x: V| (x - centre) * (x - centre))) / length as f32;
                    totals[index] = (variance + epsilon).sqrt().recip();
                }
            }
        }
        if job.function == RowFunction::Softmax {
            for index in 0..count {
                totals[index] = Row { start: out(index), length }.sum(inlined!(|x: V| x)).recip();
            }
        }
        for index in 0..count {
            let (row, out, centre, total) =
                (row(index), out(index), V::splat(centres[index]), V::splat(totals[index]));
            match job.function {
                RowFunction::Sum | RowFunction::Max => {}
                RowFunction::Softmax => Row { start: out, length }.map(out, inlined!(|x: V| x * total)),
                RowFunction::LogSoftmax => row.map(out, inlined!(|x: V| x - centre - total)),
                RowFunction::Standardize { .. } => row.map(out, inlined!(|x: V| (x - centre) * total)),
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Row {
    start: *const f32,
    length: usize,
}

static LANE_NUMBERS: [f32; MOST_LANES] =
    [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0];

impl Row {
    /// The elements that are summed in FP32 before their total joins one in FP64.
    const PIECE: usize = 1024;

    #[inline(always)]
    unsafe fn map<V: Vector>(self, out: *mut f32, function: impl Fn(V) -> V) {
        let (whole, rest) = (self.length / V::LANES * V::LANES, self.length % V::LANES);
        // SAFETY: the caller vouches for both rows, and the last vector is masked.
        unsafe {
            for at in (0..whole).step_by(V::LANES) {
                function(V::load(self.start.add(at))).store(out.add(at));
            }
            if rest > 0 {
                let mask = V::mask(rest);
                function(V::load_masked(self.start.add(whole), mask)).store_masked(out.add(whole), mask);
            }
        }
    }

    #[inline(always)]
    unsafe fn fold<V: Vector>(self, identity: f32, term: &impl Fn(V) -> V, combine: impl Fn(V, V) -> V) -> V {
        let (mut even, mut odd, mut at) = (V::splat(identity), V::splat(identity), 0);
        // SAFETY: the caller vouches for the row, and the last vectors are masked.
        unsafe {
            while at + 2 * V::LANES <= self.length {
                even = combine(even, term(V::load(self.start.add(at))));
                odd = combine(odd, term(V::load(self.start.add(at + V::LANES))));
                at += 2 * V::LANES;
            }
            while at < self.length {
                let count = V::LANES.min(self.length - at);
                let terms = term(V::load_masked(self.start.add(at), V::mask(count)));
                let numbers = V::load(LANE_NUMBERS.as_ptr());
                even = combine(even, numbers.if_less(V::splat(count as f32), terms, V::splat(identity)));
                at += count;
            }
        }
        combine(even, odd)
    }

    #[inline(always)]
    unsafe fn sum<V: Vector>(self, term: impl Fn(V) -> V) -> f32 {
        let mut total = 0.0;
        for first in (0..self.length).step_by(Self::PIECE) {
            // SAFETY: the piece is part of the row.
            let sums = unsafe {
                let piece =
                    Self { start: self.start.add(first), length: Self::PIECE.min(self.length - first) };
                piece.fold(0.0, &term, inlined!(|a: V, b: V| a + b))
            };
            total += f64::from(sums.fold(|a, b| a + b));
        }
        total as f32
    }

    #[inline(always)]
    unsafe fn max<V: Vector>(self) -> f32 {
        // SAFETY: the caller vouches for the row.
        let peaks =
            unsafe { self.fold(f32::NEG_INFINITY, &inlined!(|x: V| x), inlined!(|a: V, b: V| a.greater(b))) };
        // Looking for NaN apart leaves a fold without branches.
        let marks = peaks.if_equal(peaks, V::zero(), peaks).fold(|a, b| a + b);
        if marks.is_nan() { marks } else { peaks.fold(|a, b| if b > a { b } else { a }) }
    }
}
