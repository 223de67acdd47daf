//! Runs compiled instructions over a part of a space.

use std::ops::Range;

use umiak_ir::DType;
use umiak_simd::{Block, Convert, Format, MOST_LANES, Map, Operand};

use super::compile::{Instruction, Operation, Place, Target, compile, format_of};
use crate::bound::{Expression, View};
use crate::space::{Address, Space, Walk, Worker};

/// The floats in a register.
const CHUNK: usize = 1024;

pub struct Program {
    instructions: Vec<Instruction>,
    scalars: Vec<[f32; MOST_LANES]>,
    registers: usize,
    /// The loads, then the destination if it is a view. Each has its columns' stride in bytes.
    views: Vec<(Address, Format, isize)>,
    walk: Walk,
}

/// Floats in contiguous rows. The stride counts floats.
pub fn floats(start: *mut f32, row_stride: isize) -> Block {
    Block { start: start.cast(), format: Format::F32, row_stride: 4 * row_stride, column_stride: 4 }
}

impl Program {
    /// Stores the expression in a view. `head` is the term that a kernel supplies. Declines if the space's columns
    /// span axes that a view cannot merge.
    pub fn storing(expression: &Expression, head: Option<usize>, to: &View, space: &Space) -> Option<Self> {
        Self::new(expression, head, Some(to), format_of(to.dtype)?, space)
    }

    /// Writes the expression to contiguous rows that each call names.
    pub fn staging(expression: &Expression, format: Format, space: &Space) -> Option<Self> {
        Self::new(expression, None, None, format, space)
    }

    fn new(
        expression: &Expression,
        head: Option<usize>,
        to: Option<&View>,
        format: Format,
        space: &Space,
    ) -> Option<Self> {
        let has_vectors = |view: &View| space.column_stride(view) == Some(1);
        let is_readable = |view: &View| view.dtype == DType::F32 && has_vectors(view);
        let target =
            Target { head, is_readable: &is_readable, format, is_contiguous: to.is_none_or(has_vectors) };
        let mut code = compile(expression, &target);
        code.views.extend(to);
        let describe = |view: &&View| {
            let stride = space.column_stride(view)? * view.dtype.size() as isize;
            Some((Address::of(view), format_of(view.dtype)?, stride))
        };
        Some(Self {
            instructions: code.instructions,
            scalars: code.scalars.iter().map(|&scalar| [scalar; MOST_LANES]).collect(),
            registers: code.registers,
            views: code.views.iter().map(describe).collect::<Option<_>>()?,
            walk: Walk::new(space, &code.views),
        })
    }

    /// The passes that it makes over its elements.
    pub fn passes(&self) -> usize {
        self.instructions.len()
    }

    /// `head` and `out` start at the first of these rows and columns. `out` is given if the program is for staging.
    ///
    /// # Safety
    /// The blocks and the worker's buffers must hold those rows and columns.
    pub unsafe fn run(
        &self,
        worker: &mut Worker,
        rows: Range<usize>,
        columns: Range<usize>,
        head: Option<Block>,
        out: Option<Block>,
    ) {
        let registers = worker.scratch.registers.reserve::<f32>(self.registers * CHUNK);
        let mut blocks = std::mem::take(&mut worker.scratch.operands);
        for run in self.walk.runs(rows.clone()) {
            blocks.clear();
            for (index, &(address, format, column_stride)) in self.views.iter().enumerate() {
                let (offset, row_stride) = self.walk.locate(&run, index);
                let start = address
                    .locate::<u8>(worker)
                    .wrapping_offset(offset + columns.start as isize * column_stride);
                blocks.push(Block { start, format, row_stride, column_stride });
            }
            blocks.extend(out.map(|out| moved(out, run.rows.start - rows.start, 0)));
            let out = blocks.len() - 1;
            blocks.extend(head.map(|head| moved(head, run.rows.start - rows.start, 0)));

            let (mut height, mut width) = (run.rows.len(), columns.len());
            if blocks.iter().all(|block| block.row_stride == width as isize * block.column_stride) {
                (height, width) = (1, height * width);
            }
            let chunk = if self.registers == 0 { [height, width] } else { [(CHUNK / width).max(1), CHUNK] };
            for row in (0..height).step_by(chunk[0]) {
                for column in (0..width).step_by(chunk[1]) {
                    let (rows, columns) = (chunk[0].min(height - row), chunk[1].min(width - column));
                    let find = |place: Place| match place {
                        Place::View(index) => moved(blocks[index], row, column),
                        Place::Out => moved(blocks[out], row, column),
                        Place::Head => moved(blocks[out + 1], row, column),
                        Place::Register(index) => {
                            floats(registers.wrapping_add(index * CHUNK), columns as isize)
                        }
                        Place::Scalar(index) => {
                            Block { column_stride: 0, ..floats(self.scalars[index].as_ptr().cast_mut(), 0) }
                        }
                    };
                    for instruction in &self.instructions {
                        // SAFETY: the chunk is within what the caller vouches for, and fits a register.
                        unsafe { execute(worker, instruction, &find, rows, columns) };
                    }
                }
            }
        }
        worker.scratch.operands = blocks;
    }
}

fn moved(block: Block, rows: usize, columns: usize) -> Block {
    let bytes = rows as isize * block.row_stride + columns as isize * block.column_stride;
    Block { start: block.start.wrapping_offset(bytes), ..block }
}

unsafe fn execute(
    worker: &Worker,
    instruction: &Instruction,
    find: &impl Fn(Place) -> Block,
    rows: usize,
    columns: usize,
) {
    let to = find(instruction.result);
    let operand = |place| {
        let Block { start, row_stride, column_stride, .. } = find(place);
        Operand { start: start.cast(), row_stride: row_stride / 4, step: usize::from(column_stride != 0) }
    };
    // SAFETY: the caller vouches for the places, and the compiler gave a map only contiguous floats and scalars.
    unsafe {
        match instruction.operation {
            Operation::Convert(scale) => (worker.simd.convert)(&Convert {
                from: find(instruction.operands[0]),
                to,
                scale,
                rows,
                columns,
            }),
            Operation::Map(function) => {
                let (operands, out_stride) = (instruction.operands.map(operand), to.row_stride / 4);
                (worker.simd.map)(&Map {
                    function,
                    operands,
                    out: to.start.cast(),
                    out_stride,
                    rows,
                    columns,
                })
            }
        }
    }
}
