//! The input of a kernel that reads whole rows.

use std::ops::Range;

use umiak_ir::DType;
use umiak_simd::{Block, Format};

use crate::bound::Expression;
use crate::pointwise::Program;
use crate::space::{Address, Space, Walk, Worker};

pub enum RowSource {
    /// Read where it lies. The columns' stride is in bytes.
    Stored { address: Address, walk: Walk, column_stride: isize },
    /// Computed or converted into the thread's scratch.
    Staged { program: Program, format: Format, columns: usize },
}

impl RowSource {
    /// With `is_contiguous`, so are the columns of the rows that it gives.
    pub fn new(input: &Expression, space: &Space, format: Format, is_contiguous: bool) -> Option<Self> {
        if let Some(view) = input.as_view()
            && let Some(stride) = space.column_stride(view)
            && match (view.dtype, format) {
                (DType::F32, Format::F32) => stride == 1 || !is_contiguous,
                (DType::I8, Format::I8) => stride == 1,
                _ => false,
            }
        {
            let column_stride = stride * format.size() as isize;
            return Some(Self::Stored {
                address: Address::of(view),
                walk: Walk::new(space, &[view]),
                column_stride,
            });
        }
        Some(Self::Staged {
            program: Program::staging(input, format, space)?,
            format,
            columns: space.column_count(),
        })
    }

    /// In bytes.
    pub fn column_stride(&self) -> isize {
        match self {
            Self::Stored { column_stride, .. } => *column_stride,
            Self::Staged { format, .. } => format.size() as isize,
        }
    }

    /// Lists the rows' addresses in the worker's scratch.
    ///
    /// # Safety
    /// The worker's buffers must hold the rows.
    pub unsafe fn list(&self, worker: &mut Worker, rows: Range<usize>) {
        worker.scratch.rows.clear();
        match self {
            Self::Stored { address, walk, .. } => {
                let start = address.locate::<u8>(worker);
                for run in walk.runs(rows) {
                    let (offset, stride) = walk.locate(&run, 0);
                    list_evenly(
                        &mut worker.scratch.rows,
                        start.wrapping_offset(offset),
                        stride,
                        run.rows.len(),
                    );
                }
            }
            &Self::Staged { ref program, format, columns } => {
                let (size, count) = (format.size(), rows.len());
                let start = worker.scratch.staged.reserve::<u8>(count * columns * size);
                let (row_stride, column_stride) = ((columns * size) as isize, size as isize);
                let out = Block { start, format, row_stride, column_stride };
                // SAFETY: the caller vouches for the rows, and the scratch has room for them.
                unsafe { program.run(worker, rows, 0..columns, None, Some(out)) };
                list_evenly(&mut worker.scratch.rows, start, row_stride, count);
            }
        }
    }
}

/// Appends `count` addresses that are `stride` bytes apart.
pub fn list_evenly(list: &mut Vec<*const u8>, start: *const u8, stride: isize, count: usize) {
    list.extend((0..count as isize).map(|index| start.wrapping_offset(index * stride)));
}
