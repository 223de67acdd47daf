//! A pointwise expression on its own.

use std::ops::Range;

use umiak_schedule::channels_last;

use super::kernel::{Extent, Kernel, Lines};
use crate::bound::{Expression, View};
use crate::pointwise::Program;
use crate::space::{Space, Worker};

/// The columns that make a part, so that threads can share a few long rows.
const PART: usize = 4096;

pub struct Map {
    program: Program,
    space: Space,
}

impl Map {
    pub fn new(expression: &Expression, destination: &View) -> Option<Self> {
        let shape = &destination.shape;
        let mut rows = destination.order();
        let columns = Vec::from_iter(rows.pop());
        // In a transposition, neighbouring rows then read the same cache lines.
        if let Some(&read) = expression.order(shape.len()).last()
            && let Some(position) = rows.iter().position(|&axis| axis == read && shape[axis] > 1)
        {
            rows[position..].rotate_left(1);
        }
        let space = Space { shape: shape.clone(), rows, columns };
        Some(Self { program: Program::storing(expression, None, destination, &space)?, space })
    }
}

impl Kernel for Map {
    fn name(&self) -> &'static str {
        "pointwise"
    }

    fn extent(&self) -> Extent {
        let (rows, columns) = (self.space.row_count(), self.space.column_count());
        let extent = Extent::of_rows(rows, rows * columns * (1 + self.program.passes()) / 4);
        Extent { parts: columns.div_ceil(PART), prefers_parts: rows < 16, ..extent }
    }

    fn lines(&self) -> Option<Lines> {
        let Space { shape, rows, columns } = &self.space;
        let moving = |axes: Vec<usize>| axes.into_iter().filter(|&axis| shape[axis] > 1);
        let is_by_pixel = shape.len() == 4
            && columns[..] == [1]
            && moving([&rows[..], columns].concat()).eq(moving(channels_last(4)));
        is_by_pixel.then(|| Lines::of_pixels([shape[2], shape[3]], 64))
    }

    unsafe fn run(&self, worker: &mut Worker, rows: Range<usize>, parts: Range<usize>) {
        let columns = parts.start * PART..self.space.column_count().min(parts.end * PART);
        // SAFETY: the caller's promise is the same.
        unsafe { self.program.run(worker, rows, columns, None, None) }
    }
}
