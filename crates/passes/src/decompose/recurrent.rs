//! A recurrent layer as a counted loop.

use umiak_ir::{Builder, Cell, DType, Direction, LoopStep, Result, Value};

use super::positions;

/// Both directions share one loop, as a batch of two: the reverse one reads time backwards. The
/// input's share of the gates is computed for all steps before the loop.
pub fn rnn(b: &mut Builder, inputs: &[Value], cell: Cell, direction: Direction) -> Result<Vec<Value>> {
    let (x, w, r, bias) = (inputs[0], inputs[1], inputs[2], inputs[3]);
    let (initial, lengths) = inputs[4..].split_at(cell.states());
    let (steps, width) = (b.extent(x, 0)?, b.extent(w, 1)?);
    let bias = b.unsqueeze(bias, &[1])?;
    let (w_bias, r_bias) = (b.slice(bias, 2, 0, width)?, b.slice(bias, 2, width, i64::MAX)?);
    let (w, r) = (b.transpose_matrix(w)?, b.transpose_matrix(r)?);

    let x = in_step_order(b, x, direction)?;
    let projected = b.matmul(x, w)?;
    let projected = b.add(projected, w_bias)?;
    let is_within =
        lengths.first().map(|&lengths| within_lengths(b, inputs[0], lengths, direction)).transpose()?;

    let always = b.scalar(DType::Bool, 1);
    let mut results = b.repeat(Some(steps), always, initial, |b, step, states| {
        let from_input = b.gather(projected, step, 0)?;
        let from_state = b.matmul(states[0], r)?;
        let from_state = b.add(from_state, r_bias)?;
        let mut next = advance(b, cell, from_input, from_state, states)?;
        let mut output = next[0];
        if let Some(is_within) = is_within {
            let is_within = b.gather(is_within, step, 0)?;
            output = b.select(is_within, output, 0)?;
            for (next, &old) in next.iter_mut().zip(states) {
                *next = b.select(is_within, *next, old)?;
            }
        }
        // The batch of the input and that of the states are equal, but may have different symbols.
        let carried = next.iter().zip(initial).map(|(&next, &like)| b.reshape_like(next, like));
        Ok(LoopStep { condition: always, carried: carried.collect::<Result<_>>()?, scanned: vec![output] })
    })?;
    let outputs = results.split_off(cell.states());
    results.insert(0, in_time_order(b, outputs[0], direction)?);
    Ok(results)
}

/// `[T, ...]` becomes `[T, D, ...]`, with time reversed for the reverse direction.
fn in_step_order(b: &mut Builder, x: Value, direction: Direction) -> Result<Value> {
    let reversed = b.reverse(x, &[0])?;
    match direction {
        Direction::Forward => b.stack(&[x], 1),
        Direction::Reverse => b.stack(&[reversed], 1),
        Direction::Both => b.stack(&[x, reversed], 1),
    }
}

fn in_time_order(b: &mut Builder, y: Value, direction: Direction) -> Result<Value> {
    match direction {
        Direction::Forward => Ok(y),
        Direction::Reverse => b.reverse(y, &[0]),
        Direction::Both => {
            let (forward, backward) = (b.slice(y, 1, 0, 1)?, b.slice(y, 1, 1, 2)?);
            let backward = b.reverse(backward, &[0])?;
            b.concat(&[forward, backward], 1)
        }
    }
}

/// The bool `[T, D, B, 1]` of the steps that lie within each sequence.
fn within_lengths(b: &mut Builder, x: Value, lengths: Value, direction: Direction) -> Result<Value> {
    let (times, lengths) = (positions(b, x, 0)?, b.cast(lengths, DType::I64)?);
    let (times, lengths) = (in_step_order(b, times, direction)?, b.unsqueeze(lengths, &[1])?);
    b.less(times, lengths)
}

/// The next states, from the two shares `[D, B, G * H]` of the gates.
fn advance(
    b: &mut Builder,
    cell: Cell,
    from_input: Value,
    from_state: Value,
    states: &[Value],
) -> Result<Vec<Value>> {
    let both = b.add(from_input, from_state)?;
    let hidden = b.extent(states[0], 2)?;
    let gates = |b: &mut Builder, all: Value| b.split(all, 2, &vec![hidden; cell.gates()]);
    match cell {
        Cell::Tanh => Ok(vec![b.tanh(both)?]),
        Cell::Relu => Ok(vec![b.relu(both)?]),
        Cell::Gru => {
            let (both, from_input, from_state) =
                (gates(b, both)?, gates(b, from_input)?, gates(b, from_state)?);
            let (update, reset) = (b.sigmoid(both[0])?, b.sigmoid(both[1])?);
            let remembered = b.mul(reset, from_state[2])?;
            let candidate = b.add(from_input[2], remembered)?;
            let candidate = b.tanh(candidate)?;
            let difference = b.sub(states[0], candidate)?;
            let kept = b.mul(update, difference)?;
            Ok(vec![b.add(candidate, kept)?])
        }
        Cell::Lstm => {
            let gates = gates(b, both)?;
            let (input, output, forget) = (b.sigmoid(gates[0])?, b.sigmoid(gates[1])?, b.sigmoid(gates[2])?);
            let candidate = b.tanh(gates[3])?;
            let (kept, added) = (b.mul(forget, states[1])?, b.mul(input, candidate)?);
            let memory = b.add(kept, added)?;
            let squashed = b.tanh(memory)?;
            Ok(vec![b.mul(output, squashed)?, memory])
        }
    }
}
