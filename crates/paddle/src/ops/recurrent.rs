//! Recurrent layers.

mod unpadded;

use umiak_ir::{Builder, Cell, DType, Direction, Op, Result, Value, bail, ensure, operands};

use crate::convert::{Operator, Outputs, PaddleOp};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::multi(
        "rnn",
        "x|Input pre_state weight_list sequence_length dropout_state_in -> out dropout_state state reserve",
        rnn,
    )
    .ignoring("dropout_state_in dropout_prob seed input_size hidden_size"),
    Operator::multi(
        "lstm",
        "input h0 c0 weight bias -> hidden cell batch_gate batch_cell_pre_act",
        unpadded::lstm,
    ),
    Operator::multi(
        "gru",
        "input h0 weight bias -> batch_gate batch_reset_hidden_prev batch_hidden hidden",
        unpadded::gru,
    ),
    Operator::multi(
        "gru_unit",
        "input hidden_prev weight bias -> gate reset_hidden_prev hidden",
        unpadded::gru_unit,
    ),
];

/// A stack of layers on `x[T, B, I]`. The list of weights has the input and recurrent matrices of every
/// layer and direction, and then their biases in the same order.
fn rnn(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let (cell, gate_order): (_, &[usize]) = match op.attr_or("mode", String::from("RNN_TANH"))?.as_str() {
        "LSTM" => (Cell::Lstm, &[0, 3, 1, 2]),
        "GRU" => (Cell::Gru, &[1, 0, 2]),
        "RNN_TANH" => (Cell::Tanh, &[0]),
        "RNN_RELU" => (Cell::Relu, &[0]),
        other => bail!(Unsupported, "the mode `{other}` is not supported"),
    };
    let direction = if op.attr_or("is_bidirec", false)? { Direction::Both } else { Direction::Forward };
    let (layers, directions) = (op.attr_or::<usize>("num_layers", 1)?, direction.count());
    let (weights, states) = (op.inputs("weight_list"), op.inputs("pre_state"));
    let needed = 4 * layers * directions;
    ensure!(
        layers > 0 && weights.len() == needed,
        Model,
        "it has {} weights, but needs {needed}",
        weights.len()
    );
    ensure!(
        states.len() == cell.states(),
        Model,
        "it has {} states, but needs {}",
        states.len(),
        cell.states()
    );
    let weights = weights
        .into_iter()
        .map(|weight| with_gate_order(b, weight, gate_order))
        .collect::<Result<Vec<_>>>()?;
    let (matrices, biases) = weights.split_at(needed / 2);
    let lengths =
        op.optional_input("sequence_length")?.map(|lengths| b.cast(lengths, DType::I64)).transpose()?;

    let mut x = op.input("x")?;
    let mut final_states = vec![Vec::new(); states.len()];
    for (layer, (matrices, biases)) in
        matrices.chunks(2 * directions).zip(biases.chunks(2 * directions)).enumerate()
    {
        let (input_matrices, recurrent_matrices): (Vec<_>, Vec<_>) =
            matrices.chunks(2).map(|pair| (pair[0], pair[1])).unzip();
        let biases = b.concat(biases, 0)?;
        let biases = b.reshape(biases, &operands![directions, -1])?;
        let mut inputs = vec![x, b.stack(&input_matrices, 0)?, b.stack(&recurrent_matrices, 0)?, biases];
        for &state in &states {
            inputs.push(b.slice(state, 0, layer * directions, (layer + 1) * directions)?);
        }
        inputs.extend(lengths);
        let results = b.apply(Op::Rnn { cell, direction }, &inputs)?;
        for ((by_layer, &last), &first) in final_states.iter_mut().zip(&results[1..]).zip(&inputs[4..]) {
            by_layer.push(lengths.map_or(Ok(last), |lengths| unchanged_if_empty(b, first, last, lengths))?);
        }
        x = directions_side_by_side(b, results[0])?;
    }

    let mut outputs = vec![("out", x)];
    for by_layer in final_states {
        outputs.push(("state", b.concat(&by_layer, 0)?));
    }
    Ok(outputs)
}

/// Reorders the gates, which are equal parts of the first axis.
fn with_gate_order(b: &mut Builder, weight: Value, order: &[usize]) -> Result<Value> {
    let rows = b.extent(weight, 0)?;
    let gate_rows = b.div(rows, order.len())?;
    let gates = b.split(weight, 0, &vec![gate_rows; order.len()])?;
    b.concat(&Vec::from_iter(order.iter().map(|&gate| gates[gate])), 0)
}

/// Paddle keeps the state of a sequence without steps, where runtimes give zeros.
fn unchanged_if_empty(b: &mut Builder, first: Value, last: Value, lengths: Value) -> Result<Value> {
    let has_steps = b.greater(lengths, 0)?;
    let has_steps = b.unsqueeze(has_steps, &[1])?;
    b.select(has_steps, last, first)
}

/// `[T, D, B, H]` as `[T, B, D * H]`.
fn directions_side_by_side(b: &mut Builder, y: Value) -> Result<Value> {
    if b.known_extent(y, 1) == Some(1) {
        return b.squeeze(y, &[1]);
    }
    let (leading, hidden) = (b.extents(y, [0, 2])?, b.extent(y, 3)?);
    let (y, width) = (b.move_axis(y, 1, 2)?, b.mul(hidden, 2)?);
    b.reshape(y, &[leading, width])
}
