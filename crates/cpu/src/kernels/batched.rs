//! Products of two computed matrices.

use std::ops::Range;

use umiak_simd::{Block, Format, Kernels};

use super::kernel::{Extent, Kernel};
use super::panels::{Layout, even_offsets, plain_product};
use super::source::RowSource;
use crate::bound::{Expression, View};
use crate::pointwise::Epilogue;
use crate::space::{Address, Space, Walk, Worker, by_period, pieces};

/// The matrices of a view of floats, one for each position on its other axes.
pub struct Matrices {
    address: Address,
    walk: Walk,
    strides: [isize; 2],
}

impl Matrices {
    pub fn new(view: &View) -> Self {
        let last = [view.rank() - 2, view.rank() - 1];
        let walk = Walk::new(&Space::with_columns(&view.shape, &last), &[view]);
        Self { address: Address::of(view), walk, strides: last.map(|axis| 4 * view.strides[axis]) }
    }

    /// One of them, from a row on.
    pub fn block(&self, worker: &Worker, index: usize, row: usize) -> Block {
        let [row_stride, column_stride] = self.strides;
        let offset = self.walk.offset(index, 0) + row as isize * row_stride;
        let start = self.address.locate::<u8>(worker).wrapping_offset(offset);
        Block { start, format: Format::F32, row_stride, column_stride }
    }
}

pub struct BatchedProduct {
    left: RowSource,
    offsets: Vec<isize>,
    right: Matrices,
    layout: Layout,
    /// The rows that share one right matrix.
    batch_rows: usize,
    rows: usize,
    epilogue: Epilogue,
}

impl BatchedProduct {
    /// Both operands have the result's batch axes.
    pub fn new(
        simd: &Kernels,
        left: &Expression,
        left_shape: &[usize],
        right: &View,
        epilogue: Epilogue,
    ) -> Option<Self> {
        let (batch, &[depth, columns]) = right.shape.split_last_chunk()?;
        let space = Space::with_columns(left_shape, &[batch.len() + 1]);
        let (left, rows) = (RowSource::new(left, &space, Format::F32, false)?, space.row_count());
        let is_shared = (0..batch.len()).all(|axis| batch[axis] == 1 || right.strides[axis] == 0);
        Some(Self {
            offsets: even_offsets(depth, left.column_stride()),
            left,
            right: Matrices::new(right),
            layout: Layout::of_floats(simd, depth, columns, 1),
            batch_rows: if is_shared { rows } else { left_shape[batch.len()] },
            rows,
            epilogue,
        })
    }
}

impl Kernel for BatchedProduct {
    fn name(&self) -> &'static str {
        "batched product"
    }

    fn extent(&self) -> Extent {
        let columns = self.layout.column_count();
        Extent {
            // Each job packs the right matrices of its rows.
            granule: self.batch_rows.min(48),
            multiply_adds: self.rows * self.layout.steps * columns,
            ..Extent::of_rows(self.rows, self.layout.cycles(self.rows + 8 * self.rows / self.batch_rows))
        }
    }

    unsafe fn run(&self, worker: &mut Worker, rows: Range<usize>, _: Range<usize>) {
        let (panels, packed) =
            (0..self.layout.count(), worker.scratch.inner.reserve::<u8>(self.layout.bytes()));
        let columns = self.layout.columns(&panels);
        for (batch, rows) in by_period(rows, self.batch_rows) {
            let first = batch * self.batch_rows;
            // SAFETY: the caller vouches for the operands, and the scratch has room for one packed matrix.
            unsafe {
                self.layout.pack(worker.simd, self.right.block(worker, batch, 0), 1.0, packed);
                for rows in pieces(first + rows.start..first + rows.end, 96, 6) {
                    self.left.list(worker, rows.clone());
                    let (out, ending) = (
                        self.epilogue.place(worker, &rows, &columns),
                        self.epilogue.ending(worker, rows.start),
                    );
                    let mut job =
                        plain_product(&worker.scratch.rows, &self.offsets, packed, ending.biases, out);
                    job.ending = Some(ending);
                    self.layout.multiply(worker.simd, &job, panels.clone(), 0);
                    self.epilogue.complete(worker, rows, columns.clone());
                }
            }
        }
    }
}
