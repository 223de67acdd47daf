//! The recurrent operators of Paddle 1.x. Their input is already projected onto the gates, and its
//! sequences follow one another without padding.

use umiak_ir::{Builder, DType, LoopStep, Result, Value, bail, error, operands};

use crate::code::Attribute;
use crate::convert::{Outputs, PaddleOp};
use crate::ops::rows::{Sequences, positions};

type Activation = fn(&mut Builder, Value) -> Result<Value>;

/// `gru_unit` numbers the activations that the others name.
fn activation(op: &PaddleOp, name: &str, default: &str) -> Result<Activation> {
    let kind = match op.optional_attr(name)? {
        None => default.into(),
        Some(Attribute::Text(kind)) => kind,
        Some(_) => {
            ["identity", "sigmoid", "tanh", "relu"].get(op.attr::<usize>(name)?).unwrap_or(&"?").to_string()
        }
    };
    Ok(match kind.as_str() {
        "identity" | "" => |_, x| Ok(x),
        "sigmoid" => Builder::sigmoid,
        "tanh" => Builder::tanh,
        "relu" => Builder::relu,
        other => bail!(Unsupported, "`{name}` is the unknown activation `{other}`"),
    })
}

fn hidden_size(b: &Builder, weight: Value) -> Result<usize> {
    b.known_extent(weight, 0)
        .ok_or_else(|| error!(Unsupported, "the weight {} must have a fixed size", b.ty(weight)))
}

/// The gates are in the order candidate, input, forget, output. Peephole weights follow the bias.
pub(super) fn lstm(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let (weight, bias) = (op.input("weight")?, b.flatten(op.input("bias")?)?);
    let size = hidden_size(b, weight)?;
    let gate = activation(op, "gate_activation", "sigmoid")?;
    let (squash_cell, squash_candidate) =
        (activation(op, "cell_activation", "tanh")?, activation(op, "candidate_activation", "tanh")?);
    let has_peepholes = op.attr_or("use_peepholes", true)?;
    let biases = b.split(bias, 0, &[4 * size, size, size, size][..if has_peepholes { 4 } else { 1 }])?;
    let input = b.add(op.input("input")?, biases[0])?;

    let states = recur(b, op, input, &["h0", "c0"], size, |b, row, states| {
        let recurrent = b.matmul(states[0], weight)?;
        let sums = b.add(row, recurrent)?;
        let sums = b.split(sums, 1, &[size; 4])?;
        let opening = |b: &mut Builder, position: usize, cell: Value| {
            let Some(&peephole) = biases.get(position) else { return gate(b, sums[position]) };
            let peep = b.mul(cell, peephole)?;
            let sum = b.add(sums[position], peep)?;
            gate(b, sum)
        };
        let (candidate, input, forget) =
            (squash_candidate(b, sums[0])?, opening(b, 1, states[1])?, opening(b, 2, states[1])?);
        let (new, old) = (b.mul(candidate, input)?, b.mul(states[1], forget)?);
        let cell = b.add(new, old)?;
        let (output, squashed) = (opening(b, 3, cell)?, squash_cell(b, cell)?);
        Ok(vec![b.mul(output, squashed)?, cell])
    })?;
    Ok(vec![("hidden", states[0]), ("cell", states[1])])
}

pub(super) fn gru(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let (cell, input) = GruCell::new(b, op)?;
    let states = recur(b, op, input, &["h0"], cell.size, |b, row, states| {
        Ok(vec![cell.step(b, row, states[0])?.hidden])
    })?;
    Ok(vec![("hidden", states[0])])
}

pub(super) fn gru_unit(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let (cell, input) = GruCell::new(b, op)?;
    let step = cell.step(b, input, op.input("hidden_prev")?)?;
    Ok(vec![("gate", step.gates), ("reset_hidden_prev", step.reset_hidden), ("hidden", step.hidden)])
}

/// The gates are in the order update, reset, candidate.
struct GruCell {
    size: usize,
    gate_weight: Value,
    candidate_weight: Value,
    gate: Activation,
    squash: Activation,
    /// Whether the update gate is the share of the old state, and not of the candidate.
    update_keeps: bool,
}

struct GruStep {
    gates: Value,
    reset_hidden: Value,
    hidden: Value,
}

impl GruCell {
    /// Also gives the input with the bias added.
    fn new(b: &mut Builder, op: &PaddleOp) -> Result<(Self, Value)> {
        let (input, weight) = (op.input("input")?, op.input("weight")?);
        let size = hidden_size(b, weight)?;
        // Whatever its shape says, the weight is two matrices stored one after the other.
        let weight = b.reshape(weight, &[3 * size, size])?;
        let parts = b.split(weight, 0, &[2 * size, size])?;
        let cell = Self {
            size,
            gate_weight: b.reshape(parts[0], &[size, 2 * size])?,
            candidate_weight: parts[1],
            gate: activation(op, "gate_activation", "sigmoid")?,
            squash: activation(op, "activation", "tanh")?,
            update_keeps: op.attr_or("origin_mode", false)?,
        };
        Ok((cell, op.optional_input("bias")?.map_or(Ok(input), |bias| b.add(input, bias))?))
    }

    fn step(&self, b: &mut Builder, input: Value, hidden: Value) -> Result<GruStep> {
        let (inputs, recurrent) =
            (b.split(input, 1, &[2 * self.size, self.size])?, b.matmul(hidden, self.gate_weight)?);
        let sums = b.add(inputs[0], recurrent)?;
        let gates = (self.gate)(b, sums)?;
        let (update, reset) = (b.slice(gates, 1, 0, self.size)?, b.slice(gates, 1, self.size, i64::MAX)?);
        let reset_hidden = b.mul(reset, hidden)?;
        let recurrent = b.matmul(reset_hidden, self.candidate_weight)?;
        let sum = b.add(inputs[1], recurrent)?;
        let candidate = (self.squash)(b, sum)?;

        let (from, to) = if self.update_keeps { (candidate, hidden) } else { (hidden, candidate) };
        let difference = b.sub(to, from)?;
        let change = b.mul(update, difference)?;
        Ok(GruStep { gates: b.concat(&[gates, candidate], 1)?, reset_hidden, hidden: b.add(from, change)? })
    }
}

/// The states after each row of `input`. One loop visits all rows, and resets the states where a
/// sequence begins: to its row of the operands `initial_names`, or to zeros.
fn recur(
    b: &mut Builder,
    op: &PaddleOp,
    input: Value,
    initial_names: &[&str],
    size: usize,
    step: impl Fn(&mut Builder, Value, &[Value]) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    let (sequences, is_reverse) = (Sequences::of(op, "input")?, op.attr_or("is_reverse", false)?);
    let in_visiting_order = |b: &mut Builder, x: Value| if is_reverse { b.reverse(x, &[0]) } else { Ok(x) };
    let (count, rows) = (b.extent(input, 0)?, positions(b, input, 0)?);
    let rows = in_visiting_order(b, rows)?;
    let owners = sequences.containing(b, rows)?;
    let earlier_owners = b.vector(&operands![-1, owners])?;
    let initial = initial_names.iter().map(|name| op.optional_input(name)).collect::<Result<Vec<_>>>()?;
    let (zeros, always) = (b.full(b.dtype(input), &[1, size], 0)?, b.scalar(DType::Bool, 1));

    let results = b.repeat(Some(count), always, &vec![zeros; initial.len()], |b, visit, carried| {
        let visit = b.unsqueeze(visit, &[0])?;
        let (owner, earlier_owner) = (b.gather(owners, visit, 0)?, b.gather(earlier_owners, visit, 0)?);
        let (continues, row) = (b.equal(owner, earlier_owner)?, b.gather(rows, visit, 0)?);
        let mut states = Vec::new();
        for (&state, initial) in carried.iter().zip(&initial) {
            let fresh = initial.map_or(Ok(zeros), |initial| b.gather(initial, owner, 0))?;
            states.push(b.select(continues, state, fresh)?);
        }
        let row = b.gather(input, row, 0)?;
        let states = step(b, row, &states)?;
        Ok(LoopStep { condition: always, carried: states.clone(), scanned: states })
    })?;
    let by_row =
        |&scanned: &Value| b.reshape(scanned, &operands![count, size]).and_then(|x| in_visiting_order(b, x));
    results[initial.len()..].iter().map(by_row).collect()
}
