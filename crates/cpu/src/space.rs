//! Tensors seen as matrices, whose rows and columns may each span several axes.

use std::ops::Range;

use umiak_ir::DType;
use umiak_schedule::Buffer;
use umiak_simd::Kernels;

use crate::bound::View;
use crate::memory::{Frame, Scratch};

/// What a job works with.
pub struct Worker<'a> {
    pub simd: &'static Kernels,
    pub frame: &'a Frame,
    pub scratch: &'a mut Scratch,
}

/// The first element of a view.
#[derive(Clone, Copy, Debug)]
pub struct Address {
    buffer: Buffer,
    bytes: isize,
}

impl Address {
    pub fn of(view: &View) -> Self {
        Self { buffer: view.buffer, bytes: view.offset * view.dtype.size() as isize }
    }

    pub fn locate<T>(self, worker: &Worker) -> *mut T {
        let window = worker.scratch.windows.iter().find(|window| window.buffer == self.buffer);
        let base = window.map_or_else(|| worker.frame.base(self.buffer), |window| window.base);
        base.wrapping_offset(self.bytes).cast()
    }
}

/// The axes of a shape that count its rows, and those that count its columns, outermost first.
#[derive(Clone, Debug)]
pub struct Space {
    pub shape: Vec<usize>,
    pub rows: Vec<usize>,
    pub columns: Vec<usize>,
}

/// Floats whose rows are contiguous and evenly spaced.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub address: Address,
    pub row_stride: isize,
}

impl Matrix {
    pub fn locate(&self, worker: &Worker, row: usize, column: usize) -> *mut f32 {
        self.address.locate::<f32>(worker).wrapping_offset(row as isize * self.row_stride + column as isize)
    }
}

impl Space {
    /// The other axes count the rows, in order.
    pub fn with_columns(shape: &[usize], columns: &[usize]) -> Self {
        let rows = (0..shape.len()).filter(|axis| !columns.contains(axis)).collect();
        Self { shape: shape.to_vec(), rows, columns: columns.to_vec() }
    }

    /// A row for each pixel, and a column for each channel.
    pub fn of_pixels(shape: &[usize]) -> Self {
        Self::with_columns(shape, &[1])
    }

    pub fn row_count(&self) -> usize {
        self.rows.iter().map(|&axis| self.shape[axis]).product()
    }

    pub fn column_count(&self) -> usize {
        self.columns.iter().map(|&axis| self.shape[axis]).product()
    }

    /// In elements, if the view's columns are evenly spaced.
    pub fn column_stride(&self, view: &View) -> Option<isize> {
        self.merged_stride(view, &self.columns, 1)
    }

    pub fn row_stride(&self, view: &View) -> Option<isize> {
        self.merged_stride(view, &self.rows, self.column_count() as isize)
    }

    fn merged_stride(&self, view: &View, axes: &[usize], if_single: isize) -> Option<isize> {
        let mut moving = axes.iter().filter(|&&axis| self.shape[axis] != 1);
        let Some(&outermost) = moving.next() else { return Some(if_single) };
        moving.try_fold(view.strides[outermost], |outer, &axis| {
            (outer == view.strides[axis] * self.shape[axis] as isize).then_some(view.strides[axis])
        })
    }

    pub fn matrix(&self, view: &View) -> Option<Matrix> {
        let row_stride = self.row_stride(view)?;
        (view.dtype == DType::F32 && self.column_stride(view) == Some(1))
            .then(|| Matrix { address: Address::of(view), row_stride })
    }
}

/// Finds rows in several views at once. Axes that are evenly spaced in all of them are merged.
pub struct Walk {
    /// Outermost first. There is at least one.
    extents: Vec<usize>,
    /// In bytes: those of the first view, then those of the next.
    strides: Vec<isize>,
}

/// Rows that are evenly spaced in every view.
pub struct Run {
    pub rows: Range<usize>,
    /// The first row's position on all the outer axes together, and on the innermost.
    position: [usize; 2],
}

impl Walk {
    pub fn new(space: &Space, views: &[&View]) -> Self {
        // Each merged axis, as its extent and the innermost axis in it.
        let mut merged: Vec<(usize, usize)> = Vec::new();
        for &axis in space.rows.iter().filter(|&&axis| space.shape[axis] != 1) {
            let extent = space.shape[axis];
            let follows = |outer: usize| {
                views.iter().all(|view| view.strides[outer] == view.strides[axis] * extent as isize)
            };
            match merged.last_mut() {
                Some(last) if follows(last.1) => *last = (last.0 * extent, axis),
                _ => merged.push((extent, axis)),
            }
        }
        if merged.is_empty() {
            return Self { extents: vec![1], strides: vec![0; views.len()] };
        }
        let strides = views
            .iter()
            .flat_map(|view| merged.iter().map(|&(_, axis)| view.strides[axis] * view.dtype.size() as isize));
        Self { strides: strides.collect(), extents: merged.iter().map(|&(extent, _)| extent).collect() }
    }

    pub fn runs(&self, mut rows: Range<usize>) -> impl Iterator<Item = Run> {
        std::iter::from_fn(move || {
            if rows.is_empty() {
                return None;
            }
            let (first, length) = (rows.start, self.extents[self.extents.len() - 1]);
            let position = if first < length { [0, first] } else { [first / length, first % length] };
            rows.start = rows.end.min(first + length - position[1]);
            Some(Run { rows: first..rows.start, position })
        })
    }

    /// The bytes from a view's start to the run's first row, and from there to the next.
    pub fn locate(&self, run: &Run, view: usize) -> (isize, isize) {
        let strides = &self.strides[view * self.extents.len()..][..self.extents.len()];
        let ([mut outer, inner], last) = (run.position, strides.len() - 1);
        let mut offset = inner as isize * strides[last];
        for axis in (1..last).rev() {
            offset += (outer % self.extents[axis]) as isize * strides[axis];
            outer /= self.extents[axis];
        }
        (offset + outer as isize * strides[0], strides[last])
    }

    /// The bytes from a view's start to one row.
    pub fn offset(&self, row: usize, view: usize) -> isize {
        self.runs(row..row + 1).map(|run| self.locate(&run, view).0).sum()
    }
}

/// Cuts a range into pieces of at most `most`, as evenly as multiples of `granule` allow.
pub fn pieces(range: Range<usize>, most: usize, granule: usize) -> impl Iterator<Item = Range<usize>> {
    let count = range.len().div_ceil(most.max(1)).max(1);
    let size = range.len().div_ceil(count).next_multiple_of(granule).max(1);
    range.clone().step_by(size).map(move |first| first..range.end.min(first + size))
}

/// Cuts a range where it crosses a multiple of `period`. Gives which period each piece is in, and its place there.
pub fn by_period(range: Range<usize>, period: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    (range.start / period..range.end.div_ceil(period)).map(move |index| {
        let origin = index * period;
        (index, range.start.saturating_sub(origin)..period.min(range.end - origin))
    })
}
