//! Softmax, the norms, and reductions along contiguous elements.

use std::ops::Range;

use umiak_simd::{Format, RowFunction, Rows};

use super::kernel::{Extent, Kernel};
use super::source::RowSource;
use crate::bound::Expression;
use crate::pointwise::Epilogue;
use crate::space::{Space, Worker, pieces};

/// The floats that are worked on together, to be in the first cache for the epilogue.
const BLOCK: usize = 2048;

pub struct RowWise {
    function: RowFunction,
    source: RowSource,
    extents: [usize; 2],
    epilogue: Epilogue,
}

impl RowWise {
    pub fn new(function: RowFunction, input: &Expression, space: &Space, epilogue: Epilogue) -> Option<Self> {
        let source = RowSource::new(input, space, Format::F32, true)?;
        Some(Self { function, source, extents: [space.row_count(), space.column_count()], epilogue })
    }

    fn is_reduction(&self) -> bool {
        matches!(self.function, RowFunction::Sum | RowFunction::Max)
    }
}

impl Kernel for RowWise {
    fn name(&self) -> &'static str {
        match self.function {
            RowFunction::Softmax | RowFunction::LogSoftmax => "softmax",
            RowFunction::Standardize { .. } => "norm",
            RowFunction::Sum | RowFunction::Max => "reduce rows",
        }
    }

    fn extent(&self) -> Extent {
        let [rows, columns] = self.extents;
        Extent::of_rows(rows, rows * (30 + if self.is_reduction() { columns / 4 } else { columns }))
    }

    unsafe fn run(&self, worker: &mut Worker, rows: Range<usize>, _: Range<usize>) {
        let columns = self.extents[1];
        let results = 0..if self.is_reduction() { 1 } else { columns };
        for rows in pieces(rows, BLOCK / columns, 1) {
            let (mut out, out_stride) = self.epilogue.place(worker, &rows, &results);
            // SAFETY: the caller's promise is the same.
            unsafe {
                self.source.list(worker, rows.clone());
                let mut listed = &worker.scratch.rows[..];
                while let [first, rest @ ..] = listed {
                    let gap = |pair: &[*const u8]| pair[1].addr().wrapping_sub(pair[0].addr()) as isize;
                    let stride = if rest.is_empty() { 0 } else { gap(listed) };
                    let count = 1 + listed.windows(2).take_while(|pair| gap(pair) == stride).count();
                    let (function, input, input_stride) = (self.function, first.cast(), stride / 4);
                    (worker.simd.rows)(&Rows {
                        function,
                        input,
                        input_stride,
                        out,
                        out_stride,
                        rows: count,
                        columns,
                    });
                    (listed, out) = (&listed[count..], out.wrapping_offset(count as isize * out_stride));
                }
                self.epilogue.complete(worker, rows, results.clone());
            }
        }
    }
}
