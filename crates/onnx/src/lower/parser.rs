//! Lowerings for NVIDIA's parser.

use umiak_ir::{Builder, LoopStep, Node, Op, Rebuild, Result, Value, Verbatim};

/// Applies an operator on a vector to a matrix of one row.
pub fn on_row(b: &mut Builder, op: &Op, inputs: &[Value]) -> Result<Vec<Value>> {
    let mut op = op.clone();
    if let Op::ArgExtreme { axis, .. }
    | Op::Softmax { axis }
    | Op::LogSoftmax { axis }
    | Op::TopK { axis, .. } = &mut op
    {
        *axis = 1;
    }
    let row = b.unsqueeze(inputs[0], &[0])?;
    let results = b.apply(op, &[&[row], &inputs[1..]].concat())?;
    results.into_iter().map(|result| b.squeeze(result, &[0])).collect()
}

/// Makes a loop carry its own iteration number, which also satisfies opset 10.
pub fn with_own_counter(r: &mut Rebuild, node: &Node, inputs: &[Value]) -> Result<Vec<Value>> {
    let initial = [&[r.int(0)], &inputs[2..]].concat();
    let results = r.repeat(Some(inputs[0]), inputs[1], &initial, |r, _, counter_and_carried| {
        let mut carried = r.copy_block(&node.blocks[0], counter_and_carried, &mut Verbatim)?;
        let scanned = carried.split_off(counter_and_carried.len());
        let next = r.add(counter_and_carried[0], 1)?;
        Ok(LoopStep { condition: std::mem::replace(&mut carried[0], next), carried, scanned })
    })?;
    Ok(results[1..].to_vec())
}
