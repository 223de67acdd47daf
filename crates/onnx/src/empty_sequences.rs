//! Keeps empty work away from ONNX Runtime's recurrent kernels.
//!
//! They end the process when the batch is empty, and GRU also when there are no steps. For a sequence of length 0
//! they give zeros instead of the initial state.

use std::borrow::Cow;

use umiak_ir::{Builder, DType, Graph, Node, Op, Operand, Result, Value, rebuild};

/// Adds a row or a step of zeros to each recurrent layer whenever it would have none, and drops it afterwards.
pub fn guard(graph: &Graph) -> Result<Cow<'_, Graph>> {
    if !graph.all_nodes().iter().any(|node| matches!(node.op, Op::Rnn { .. })) {
        return Ok(Cow::Borrowed(graph));
    }
    let guarded = rebuild(graph, |r, node| {
        let Op::Rnn { cell, .. } = node.op else { return Ok(None) };
        let inputs = r.mapped_all(&node.inputs)?;
        guarded_layer(r, node, &inputs, cell.states()).map(Some)
    })?;
    Ok(Cow::Owned(guarded))
}

fn guarded_layer(b: &mut Builder, node: &Node, inputs: &[Value], states: usize) -> Result<Vec<Value>> {
    let (x, initial, lengths) = (inputs[0], &inputs[4..4 + states], inputs.get(4 + states).copied());
    let (steps, batch) = (b.extent(x, 0)?, b.extent(x, 1)?);
    let [may_lack_steps, may_lack_rows] = [0, 1].map(|axis| b.known_extent(x, axis).is_none_or(|n| n == 0));

    let mut operands = inputs.to_vec();
    if may_lack_steps {
        operands[0] = at_least_one(b, x, 0, steps)?;
    }
    if may_lack_rows {
        for position in [0].into_iter().chain(4..inputs.len()) {
            operands[position] =
                at_least_one(b, operands[position], usize::from(position < 4 + states), batch)?;
        }
    }
    let mut results = b.apply(node.op.clone(), &operands)?;
    if may_lack_steps {
        results[0] = b.slice(results[0], 0, 0, steps)?;
    }
    if may_lack_rows {
        for (position, result) in results.iter_mut().enumerate() {
            *result = b.slice(*result, if position == 0 { 2 } else { 1 }, 0, batch)?;
        }
    }
    if may_lack_steps || lengths.is_some() {
        let length = lengths.map_or(Ok(steps), |lengths| b.unsqueeze(lengths, &[1]))?;
        let is_empty = b.equal(length, 0)?;
        for (last, &first) in results[1..].iter_mut().zip(initial) {
            *last = b.select(is_empty, first, *last)?;
        }
    }
    Ok(results)
}

/// `x`, with one slice of zeros on `axis` if its `extent` there is 0.
fn at_least_one(b: &mut Builder, x: Value, axis: usize, extent: Value) -> Result<Value> {
    let is_empty = b.equal(extent, 0)?;
    let added = b.cast(is_empty, DType::I64)?;
    let rank = b.rank(x);
    let extent_of = |other| if other == axis { Ok(added) } else { b.extent(x, other) }.map(Operand::from);
    let shape: Vec<_> = (0..rank).map(extent_of).collect::<Result<_>>()?;
    let zeros = b.full(b.dtype(x), &shape, 0)?;
    b.concat(&[x, zeros], axis)
}
