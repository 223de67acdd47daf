//! The position of each row's first largest element.

use std::ops::Range;

use umiak_simd::{Format, RowFunction, Rows};

use super::kernel::{Extent, Kernel};
use super::source::RowSource;
use crate::bound::{Expression, View};
use crate::space::{Address, Space, Walk, Worker, pieces};

pub struct ArgMax {
    source: RowSource,
    extents: [usize; 2],
    result: Address,
    walk: Walk,
}

impl ArgMax {
    /// `result` is int64, and has the input's axes.
    pub fn new(input: &Expression, space: &Space, result: &View) -> Option<Self> {
        Some(Self {
            source: RowSource::new(input, space, Format::F32, true)?,
            extents: [space.row_count(), space.column_count()],
            result: Address::of(result),
            walk: Walk::new(space, &[result]),
        })
    }
}

/// `peak` is among the elements. Whole chunks are tested first, which the compiler vectorises.
fn position(row: &[f32], peak: f32) -> usize {
    const CHUNK: usize = 32;
    let is_peak = |&x: &f32| (x == peak) | x.is_nan();
    let lacks_peak = |chunk: &&[f32; CHUNK]| !chunk.iter().fold(false, |found, x| found | is_peak(x));
    let skipped = CHUNK * row.as_chunks().0.iter().take_while(lacks_peak).count();
    skipped + row[skipped..].iter().position(is_peak).unwrap_or(0)
}

impl Kernel for ArgMax {
    fn name(&self) -> &'static str {
        "argmax"
    }

    fn extent(&self) -> Extent {
        Extent::of_rows(self.extents[0], self.extents[0] * (30 + self.extents[1] / 2))
    }

    unsafe fn run(&self, worker: &mut Worker, rows: Range<usize>, _: Range<usize>) {
        let (columns, result) = (self.extents[1], self.result.locate::<i64>(worker));
        for rows in pieces(rows, 4096 / columns, 1) {
            // SAFETY: the caller vouches for the rows and their results.
            unsafe {
                self.source.list(worker, rows.clone());
                for (row, input) in rows.zip(&worker.scratch.rows) {
                    let (function, input, mut peak) = (RowFunction::Max, input.cast(), 0.0);
                    let out = &raw mut peak;
                    (worker.simd.rows)(&Rows {
                        function,
                        input,
                        input_stride: 0,
                        out,
                        out_stride: 0,
                        rows: 1,
                        columns,
                    });
                    let found = position(std::slice::from_raw_parts(input, columns), peak);
                    *result.byte_offset(self.walk.offset(row, 0)) = found as i64;
                }
            }
        }
    }
}
