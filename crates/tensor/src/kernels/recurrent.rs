//! Recurrent layers.

use super::matrix::{Matrix, add_product};
use super::number::{Real, stored};
use crate::{Cell, Direction, Result, Tensor, ensure};

/// The operands and results are those of the IR's `Rnn`. There may be no steps.
pub fn rnn(operands: &[&Tensor], cell: Cell, direction: Direction) -> Result<Vec<Tensor>> {
    let (steps, batch) = (operands[0].shape()[0], operands[0].shape()[1]);
    let lengths =
        operands.get(4 + cell.states()).map_or(vec![steps as i64; batch], |lengths| lengths.to_i64s());
    for length in &lengths {
        ensure!(
            (0..=steps as i64).contains(length),
            Input,
            "a sequence has length {length}, but there are {steps} steps"
        );
    }
    Ok(on_real!(operands[0].dtype(), run(operands, &lengths, cell, direction)))
}

fn run<T: Real>(operands: &[&Tensor], lengths: &[i64], cell: Cell, direction: Direction) -> Vec<Tensor> {
    let [x, w, r, bias] = [0, 1, 2, 3].map(|position| operands[position].values::<T>());
    let [steps, batch, features] = [0, 1, 2].map(|axis| operands[0].shape()[axis]);
    let (hidden, directions) = (operands[2].shape()[2], direction.count());
    let (gates, state_size) = (cell.gates() * hidden, batch * hidden);
    // Layers without a cell state carry an unused copy of the hidden one.
    let [mut hiddens, mut cells] =
        [4, 3 + cell.states()].map(|position| operands[position].values::<T>().into_owned());
    let mut sequence = vec![T::zero(); steps * directions * state_size];

    for pass in 0..directions {
        let (input_bias, recurrent_bias) = bias[pass * 2 * gates..][..2 * gates].split_at(gates);
        let w = Matrix::new(&w[pass * gates * features..], gates, features).transposed();
        let r = Matrix::new(&r[pass * gates * hidden..], gates, hidden).transposed();
        let mut projected = input_bias.repeat(steps * batch);
        add_product(&mut projected, gates, Matrix::new(&x, steps * batch, features), w);
        for count in 0..steps {
            let step = if pass == 1 || direction == Direction::Reverse { steps - 1 - count } else { count };
            let mut recurrent = recurrent_bias.repeat(batch);
            add_product(&mut recurrent, gates, Matrix::new(&hiddens[pass * state_size..], batch, hidden), r);
            for row in (0..batch).filter(|&row| (step as i64) < lengths[row]) {
                let state = (pass * batch + row) * hidden..(pass * batch + row + 1) * hidden;
                let terms = [&projected[(step * batch + row) * gates..], &recurrent[row * gates..]];
                advance(cell, terms, &mut hiddens[state.clone()], &mut cells[state.clone()]);
                sequence[step * directions * state_size..][state.clone()].copy_from_slice(&hiddens[state]);
            }
        }
    }

    let dtype = operands[0].dtype();
    let states = [hiddens, cells]
        .into_iter()
        .take(cell.states())
        .map(|state| stored(dtype, operands[4].shape(), state));
    std::iter::once(stored(dtype, &[steps, directions, batch, hidden], sequence)).chain(states).collect()
}

/// One step of one sequence, from its gates' input and recurrent terms.
fn advance<T: Real>(cell: Cell, [input, recurrent]: [&[T]; 2], hiddens: &mut [T], cells: &mut [T]) {
    let size = hiddens.len();
    for (unit, (h, c)) in hiddens.iter_mut().zip(cells).enumerate() {
        let gate = |index: usize| input[index * size + unit] + recurrent[index * size + unit];
        *h = match cell {
            Cell::Tanh => gate(0).tanh(),
            Cell::Relu => gate(0).greater(T::zero()),
            Cell::Gru => {
                let (update, reset) = (gate(0).sigmoid(), gate(1).sigmoid());
                let candidate = (input[2 * size + unit] + reset * recurrent[2 * size + unit]).tanh();
                (T::one() - update) * candidate + update * *h
            }
            Cell::Lstm => {
                *c = gate(2).sigmoid() * *c + gate(0).sigmoid() * gate(3).tanh();
                gate(1).sigmoid() * c.tanh()
            }
        };
    }
}
