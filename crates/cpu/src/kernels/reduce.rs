//! Reductions across contiguous columns, such as the global pooling of a channels-last image.

use std::ops::Range;

use umiak_simd::{Blend, Tap};

use super::kernel::{Extent, Kernel};
use crate::bound::View;
use crate::pointwise::Epilogue;
use crate::space::{Address, Space, Walk, Worker};

/// Folds each group of rows in pieces, and gives a row for each piece.
pub struct ColumnFold {
    address: Address,
    /// Finds the groups.
    walk: Walk,
    groups: usize,
    /// The rows of a group, and the floats from one to the next.
    length: usize,
    stride: isize,
    columns: usize,
    /// One for each row of a whole piece.
    taps: Vec<Tap>,
    floor: Option<f32>,
    epilogue: Epilogue,
}

impl ColumnFold {
    /// Longer pieces would leave the cache between their passes, and their sums would lose precision.
    pub const PIECE: usize = 128;

    /// `groups` has a row for each group, and the input's contiguous columns. It takes sums times `weight`, or
    /// without one, maxima.
    pub fn new(
        input: &View,
        groups: &Space,
        (length, stride): (usize, isize),
        weight: Option<f32>,
        epilogue: Epilogue,
    ) -> Self {
        let tap = |row: usize| Tap { offset: row as isize * stride, weight: weight.unwrap_or(1.0) };
        Self {
            address: Address::of(input),
            walk: Walk::new(groups, &[input]),
            groups: groups.row_count(),
            length,
            stride,
            columns: groups.column_count(),
            taps: (0..length.min(Self::PIECE)).map(tap).collect(),
            floor: weight.is_none().then_some(f32::NEG_INFINITY),
            epilogue,
        }
    }
}

impl Kernel for ColumnFold {
    fn name(&self) -> &'static str {
        "reduce columns"
    }

    fn extent(&self) -> Extent {
        let rows = self.groups * self.length.div_ceil(Self::PIECE);
        Extent::of_rows(rows, self.groups * self.length * (4 + self.columns / 4))
    }

    unsafe fn run(&self, worker: &mut Worker, rows: Range<usize>, _: Range<usize>) {
        let pieces = self.length.div_ceil(Self::PIECE);
        for rows in crate::space::pieces(rows, 64, 1) {
            let (out, out_stride) = self.epilogue.place(worker, &rows, &(0..self.columns));
            for (index, row) in rows.clone().enumerate() {
                let first = row % pieces * Self::PIECE;
                let group = self
                    .address
                    .locate::<f32>(worker)
                    .wrapping_byte_offset(self.walk.offset(row / pieces, 0));
                let job = Blend {
                    input: group.wrapping_offset(first as isize * self.stride),
                    rows: &[Tap { offset: 0, weight: 1.0 }],
                    columns: &self.taps,
                    bounds: &[0, Self::PIECE.min(self.length - first)],
                    channels: self.columns,
                    floor: self.floor,
                    out: out.wrapping_offset(index as isize * out_stride),
                    out_stride,
                };
                // SAFETY: the caller vouches for the piece.
                unsafe { (worker.simd.blend)(&job) };
            }
            // SAFETY: the results are in their place.
            unsafe { self.epilogue.complete(worker, rows, 0..self.columns) };
        }
    }
}
