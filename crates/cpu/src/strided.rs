//! Moves elements of any type between strides.

use std::ops::Range;

use crate::bound::View;
use crate::space::{Space, Walk};

/// A copy between two views of one shape, row by row in the order of the second.
pub struct Transfer {
    column_strides: [isize; 2],
    size: usize,
    pub rows: usize,
    pub columns: usize,
    walk: Walk,
}

impl Transfer {
    pub fn new(from: &View, to: &View) -> Self {
        let (size, mut rows) = (to.dtype.size(), to.order());
        let columns = Vec::from_iter(rows.pop());
        let stride = |view: &View| columns.first().map_or(0, |&axis| view.strides[axis] * size as isize);
        let column_strides = [stride(from), stride(to)];
        let space = Space { shape: to.shape.clone(), rows, columns };
        let walk = Walk::new(&space, &[from, to]);
        Self { column_strides, size, rows: space.row_count(), columns: space.column_count(), walk }
    }

    /// # Safety
    /// The views must start at these addresses, and must not overlap.
    pub unsafe fn some(&self, starts: [*mut u8; 2], rows: Range<usize>) {
        for run in self.walk.runs(rows) {
            let places = [0, 1].map(|view| self.walk.locate(&run, view));
            for row in 0..run.rows.len() as isize {
                let [from, to] = [0, 1].map(|view| {
                    (
                        starts[view].wrapping_offset(places[view].0 + row * places[view].1),
                        self.column_strides[view],
                    )
                });
                // SAFETY: the caller vouches for the rows.
                unsafe { copy_strided(from, to, self.size, self.columns) }
            }
        }
    }

    /// # Safety
    /// As for [`Self::some`].
    pub unsafe fn all(&self, starts: [*mut u8; 2]) {
        // SAFETY: the caller's promise is the same.
        unsafe { self.some(starts, 0..self.rows) }
    }
}

/// Copies `count` elements of `size` bytes. Each side is an address and a stride in bytes.
///
/// # Safety
/// Both sides must hold the elements, and must not overlap.
pub unsafe fn copy_strided(from: (*mut u8, isize), to: (*mut u8, isize), size: usize, count: usize) {
    unsafe fn each<T>(from: (*mut u8, isize), to: (*mut u8, isize), count: usize) {
        for index in 0..count as isize {
            // SAFETY: the caller vouches for the elements.
            unsafe {
                let element = from.0.offset(index * from.1).cast::<T>().read_unaligned();
                to.0.offset(index * to.1).cast::<T>().write_unaligned(element);
            }
        }
    }
    // SAFETY: the caller's promise is the same.
    unsafe {
        match size {
            _ if from.1 == size as isize && to.1 == from.1 => {
                to.0.copy_from_nonoverlapping(from.0, count * size)
            }
            1 => each::<u8>(from, to, count),
            2 => each::<u16>(from, to, count),
            4 => each::<u32>(from, to, count),
            _ => each::<u64>(from, to, count),
        }
    }
}
