//! Recurrent layers: one product for the inputs of many steps, then a small one for each step.

use std::ops::Range;
use std::sync::Arc;

use umiak_ir::{Cell, DType, Direction, Result, ensure};
use umiak_simd::{CellStep, Format, Function, MOST_LANES, Map, Operand};

use super::kernel::{Extent, Kernel};
use super::panels::{Panels, even_offsets, plain_product};
use super::source::{RowSource, list_evenly};
use crate::bound::{Expression, View};
use crate::space::{Address, Space, Worker};
use crate::strided::copy_strided;

/// About this many rows of the input are multiplied together.
const ROWS_AT_ONCE: usize = 96;

pub struct Recurrent {
    pub cell: Cell,
    pub direction: Direction,
    /// For the input and for the hidden state, each with a matrix for each direction.
    pub weights: [Arc<Panels>; 2],
    /// `[direction, 2, gates * units]`, with room for a vector more.
    pub biases: Vec<f32>,
    pub initial: Vec<View>,
    pub lengths: Option<View>,
    /// The sequence, whose units are contiguous, then the final states, which are row-major.
    pub results: Vec<View>,
}

struct Running {
    layer: Recurrent,
    source: RowSource,
    offsets: [Vec<isize>; 2],
}

impl Recurrent {
    pub fn reading(self, input: &Expression, shape: &[usize]) -> Option<impl Kernel + use<>> {
        let source = RowSource::new(input, &Space::with_columns(shape, &[2]), Format::F32, false)?;
        let offsets = [even_offsets(shape[2], source.column_stride()), even_offsets(self.extents()[3], 4)];
        Some(Running { layer: self, source, offsets })
    }

    /// `[steps, directions, batch, units]`
    fn extents(&self) -> [usize; 4] {
        std::array::from_fn(|axis| self.results[0].shape[axis])
    }

    unsafe fn length(&self, worker: &Worker, sequence: usize) -> i64 {
        let Some(view) = &self.lengths else { return self.extents()[0] as i64 };
        let (address, offset) = (Address::of(view), sequence as isize * view.strides[0]);
        // SAFETY: the caller vouches for the operands.
        unsafe {
            match view.dtype {
                DType::I32 => (*address.locate::<i32>(worker).offset(offset)).into(),
                _ => *address.locate::<i64>(worker).offset(offset),
            }
        }
    }

    /// `terms` are those of the input and of the hidden state.
    unsafe fn advance(
        &self,
        worker: &Worker,
        terms: [*const f32; 2],
        hidden: *mut f32,
        cell: Option<*mut f32>,
    ) {
        let units = self.extents()[3];
        let vector = |start: *const f32| Operand { start, row_stride: 0, step: 1 };
        let map = |function, operands| Map {
            function,
            operands,
            out: hidden,
            out_stride: 0,
            rows: 1,
            columns: units,
        };
        let zeros = [0.0; MOST_LANES];
        let zero = Operand { start: zeros.as_ptr(), row_stride: 0, step: 0 };
        // SAFETY: the caller vouches for the terms and the states.
        unsafe {
            if matches!(self.cell, Cell::Gru | Cell::Lstm) {
                return (worker.simd.cell_step)(&CellStep { terms, units, hidden, cell });
            }
            (worker.simd.map)(&map(Function::Add, [vector(terms[0]), vector(terms[1]), zero]));
            let function = if self.cell == Cell::Tanh { Function::Tanh } else { Function::Max };
            (worker.simd.map)(&map(function, [vector(hidden), zero, zero]));
        }
    }
}

impl Running {
    /// The states are kept where the final ones belong.
    unsafe fn run_direction(&self, worker: &mut Worker, pass: usize) {
        let (layer, [steps, _, batch, units]) = (&self.layer, self.layer.extents());
        let (gates, steps_at_once) = (layer.cell.gates() * units, (ROWS_AT_ONCE / batch).max(1));
        let result = |index: usize| Address::of(&layer.results[index]).locate::<f32>(worker);
        let state = |index: usize| result(index).wrapping_add(pass * batch * units);
        let (sequence, hidden, cell) = (result(0), state(1), (layer.cell == Cell::Lstm).then(|| state(2)));
        let recurrent = worker.scratch.inner.reserve::<f32>((1 + steps_at_once) * batch * gates);
        let projected = recurrent.wrapping_add(batch * gates);
        let multiply = |worker: &Worker, side: usize, out: *mut f32| {
            let (weights, biases) =
                (&layer.weights[side], layer.biases[(2 * pass + side) * gates..].as_ptr());
            let out = (out, gates as isize);
            let job =
                plain_product(&worker.scratch.rows, &self.offsets[side], weights.matrix(pass), biases, out);
            // SAFETY: the rows have just been listed, and the scratch has room for their results.
            unsafe { weights.layout.multiply(worker.simd, &job, 0..weights.layout.count(), 0) }
        };
        let is_reversed = pass == 1 || layer.direction == Direction::Reverse;
        // SAFETY: the caller vouches for the operands and the results.
        unsafe {
            for (view, to) in layer.initial.iter().zip([Some(hidden), cell].into_iter().flatten()) {
                for row in 0..batch {
                    let offset = pass as isize * view.strides[0] + row as isize * view.strides[1];
                    let from = Address::of(view).locate::<f32>(worker).offset(offset);
                    copy_strided(
                        (from.cast(), 4 * view.strides[2]),
                        (to.add(row * units).cast(), 4),
                        4,
                        units,
                    );
                }
            }
            for done in (0..steps).step_by(steps_at_once) {
                let count = steps_at_once.min(steps - done);
                let first = if is_reversed { steps - done - count } else { done };
                self.source.list(worker, first * batch..(first + count) * batch);
                multiply(worker, 0, projected);
                worker.scratch.rows.clear();
                list_evenly(&mut worker.scratch.rows, hidden.cast(), 4 * units as isize, batch);
                for index in (0..count).map(|index| if is_reversed { count - 1 - index } else { index }) {
                    multiply(worker, 1, recurrent);
                    for row in 0..batch {
                        let position = [first + index, pass, row].into_iter().zip(&layer.results[0].strides);
                        let out =
                            sequence.offset(position.map(|(index, stride)| index as isize * stride).sum());
                        if (first + index) as i64 >= layer.length(worker, row) {
                            out.write_bytes(0, units);
                            continue;
                        }
                        let terms =
                            [projected.add((index * batch + row) * gates), recurrent.add(row * gates)];
                        let (hidden, cell) =
                            (hidden.add(row * units), cell.map(|cell| cell.add(row * units)));
                        layer.advance(worker, terms.map(<*mut f32>::cast_const), hidden, cell);
                        out.copy_from_nonoverlapping(hidden, units);
                    }
                }
            }
        }
    }
}

impl Kernel for Running {
    fn name(&self) -> &'static str {
        "recurrent"
    }

    /// A row is a direction.
    fn extent(&self) -> Extent {
        let ([steps, directions, batch, units], [input, hidden]) =
            (self.layer.extents(), &self.layer.weights);
        let cycles =
            input.layout.cycles(steps * batch) + steps * (hidden.layout.cycles(batch) + 8 * batch * units);
        let multiply_adds =
            steps * directions * batch * self.layer.cell.gates() * units * (input.layout.steps + units);
        Extent { multiply_adds, ..Extent::of_rows(directions, directions * cycles) }
    }

    unsafe fn check(&self, worker: &Worker) -> Result<()> {
        let [steps, _, batch, _] = self.layer.extents();
        for sequence in 0..batch {
            // SAFETY: the caller's promise is the same.
            let length = unsafe { self.layer.length(worker, sequence) };
            ensure!(
                (0..=steps as i64).contains(&length),
                Input,
                "a sequence has length {length}, but there are {steps} steps"
            );
        }
        Ok(())
    }

    unsafe fn run(&self, worker: &mut Worker, directions: Range<usize>, _: Range<usize>) {
        // SAFETY: the caller's promise is the same.
        directions.for_each(|pass| unsafe { self.run_direction(worker, pass) })
    }
}
