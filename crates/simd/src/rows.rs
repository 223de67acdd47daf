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
    /// One result for each row: the sum times `scale`.
    Sum {
        scale: f32,
    },
    /// One result for each row.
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

pub(crate) unsafe fn rows<V: Vector>(job: &Rows) {
    // SAFETY: the caller vouches for the job.
    unsafe {
        V::enter(
            #[inline(always)]
            || {
                for index in 0..job.rows as isize {
                    let row = Row { start: job.input.offset(index * job.input_stride), length: job.columns };
                    apply::<V>(job.function, row, job.out.offset(index * job.out_stride));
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
unsafe fn apply<V: Vector>(function: RowFunction, row: Row, out: *mut f32) {
    let length = row.length as f32;
    // SAFETY: the caller vouches for the row and the result.
    unsafe {
        match function {
            RowFunction::Softmax => {
                let peak = V::splat(row.max::<V>());
                row.map(out, inlined!(|x: V| decay(x - peak)));
                let row = Row { start: out, ..row };
                let share = V::splat(row.sum(inlined!(|x: V| x)).recip());
                row.map(out, inlined!(|x: V| x * share));
            }
            RowFunction::LogSoftmax => {
                let peak = V::splat(row.max::<V>());
                let log_total = V::splat(row.sum(inlined!(|x: V| decay(x - peak))).ln());
                row.map(out, inlined!(|x: V| x - peak - log_total));
            }
            RowFunction::Standardize { epsilon, is_centred } => {
                // Summing the differences from one element keeps a large common offset from costing precision.
                let (first, mut mean) = (*row.start, V::zero());
                if is_centred {
                    mean = V::splat(first + row.sum(inlined!(|x: V| x - V::splat(first))) / length);
                }
                let variance = row.sum(inlined!(|x: V| (x - mean) * (x - mean))) / length;
                let gain = V::splat((variance + epsilon).sqrt().recip());
                row.map(out, inlined!(|x: V| (x - mean) * gain));
            }
            RowFunction::Sum { scale } => *out = row.sum(inlined!(|x: V| x)) * scale,
            RowFunction::Max => *out = row.max::<V>(),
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
        peaks.fold(|a, b| if b > a || b.is_nan() { b } else { a })
    }
}
