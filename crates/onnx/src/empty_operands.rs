//! Keeps empty tensors away from the kernels of ONNX Runtime that end the process on them, or give a wrong result.
//!
//! Only axes whose extent is unknown or 0 get a guard, and large tensors are not copied for it, except a recurrent
//! layer's input.

use std::borrow::Cow;

use umiak_ir::{Builder, DType, Graph, Node, Op, Operand, Reduction, Result, Value, rebuild};

pub fn guard(graph: &Graph) -> Result<Cow<'_, Graph>> {
    if !graph.all_nodes().iter().any(|node| needs_guard(graph, node)) {
        return Ok(Cow::Borrowed(graph));
    }
    let guarded = rebuild(graph, |r, node| {
        if !needs_guard(graph, node) {
            return Ok(None);
        }
        let inputs = r.mapped_all(&node.inputs)?;
        Ok(Some(match &node.op {
            Op::Rnn { cell, .. } => recurrent(r, node, &inputs, cell.states())?,
            Op::GroupNorm { .. } => vec![norm(r, node, &inputs)?],
            Op::RoiAlign(_) => vec![roi_align(r, node, &inputs)?],
            &Op::Unique { axis } => unique(r, node, inputs[0], axis)?,
            Op::Reduce { axes, .. } => vec![mean(r, node, inputs[0], axes)?],
            _ => return Ok(None),
        }))
    })?;
    Ok(Cow::Owned(guarded))
}

fn may_be_empty(graph: &Graph, x: Value, axis: usize) -> bool {
    graph.known_extent(x, axis).is_none_or(|extent| extent == 0)
}

fn needs_guard(graph: &Graph, node: &Node) -> bool {
    let Some(&x) = node.inputs.first() else { return false };
    let mut doubtful = (0..graph.rank(x)).filter(|&axis| may_be_empty(graph, x, axis));
    match &node.op {
        Op::Rnn { .. } => true,
        Op::GroupNorm { .. } => doubtful.any(|axis| axis >= 1),
        Op::RoiAlign(_) => doubtful.any(|axis| axis >= 2),
        Op::Unique { axis } => doubtful.any(|other| other != *axis),
        Op::Reduce { kind: Reduction::Mean, axes, .. } => {
            // Global pooling is another kernel, which must stay next to its convolutions.
            let is_pooling = axes.iter().copied().eq(2..graph.rank(x));
            graph.dtype(x).is_float() && !is_pooling && doubtful.any(|axis| axes.contains(&axis))
        }
        _ => false,
    }
}

/// Whether any of these axes has no elements, as a bool scalar.
fn is_empty(b: &mut Builder, x: Value, axes: impl IntoIterator<Item = usize>) -> Result<Value> {
    let mut count = b.int(1);
    for axis in axes {
        let extent = b.extent(x, axis)?;
        count = b.mul(count, extent)?;
    }
    b.equal(count, 0)
}

/// Images without pixels become no images of one pixel.
fn norm(b: &mut Builder, node: &Node, inputs: &[Value]) -> Result<Value> {
    let x = inputs[0];
    let mut shape = vec![b.int(-1)];
    for axis in 1..b.rank(x) {
        let (extent, is_empty) = (b.extent(x, axis)?, is_empty(b, x, [axis])?);
        let added = b.cast(is_empty, DType::I64)?;
        shape.push(b.add(extent, added)?);
    }
    let images = b.reshape(x, &shape)?;
    let normalised = b.op(node.op.clone(), &[&[images], &inputs[1..]].concat())?;
    b.reshape_like(normalised, x)
}

/// Boxes on images without pixels are moved past the batch, which ONNX Runtime refuses.
fn roi_align(b: &mut Builder, node: &Node, inputs: &[Value]) -> Result<Value> {
    let (is_empty, dtype) = (is_empty(b, inputs[0], [2, 3])?, b.dtype(inputs[2]));
    let (is_empty, batch) = (b.cast(is_empty, DType::I64)?, b.extent(inputs[0], 0)?);
    let shift = b.mul(is_empty, batch)?;
    let shift = b.cast(shift, dtype)?;
    let image_of_box = b.add(inputs[2], shift)?;
    b.op(node.op.clone(), &[inputs[0], inputs[1], image_of_box])
}

/// Empty slices are all equal, and stay so with a zero in each.
fn unique(b: &mut Builder, node: &Node, x: Value, axis: usize) -> Result<Vec<Value>> {
    let others: Vec<_> = (0..b.rank(x)).filter(|&other| other != axis && may_be_empty(b, x, other)).collect();
    let padded = others.iter().try_fold(x, |padded, &other| at_least_one(b, padded, other))?;
    let mut results = b.apply(node.op.clone(), &[padded])?;
    for other in others {
        let extent = b.extent(x, other)?;
        results[0] = b.slice(results[0], other, 0, extent)?;
    }
    Ok(results)
}

/// The mean of nothing is NaN, where ONNX Runtime gives 0.
fn mean(b: &mut Builder, node: &Node, x: Value, axes: &[usize]) -> Result<Value> {
    let (is_empty, mean) = (is_empty(b, x, axes.iter().copied())?, b.op(node.op.clone(), &[x])?);
    b.select(is_empty, f64::NAN, mean)
}

/// Adds a row or a step of zeros if there is none, and drops it afterwards. A sequence of length 0 keeps its initial
/// state, where ONNX Runtime gives zeros.
fn recurrent(b: &mut Builder, node: &Node, inputs: &[Value], states: usize) -> Result<Vec<Value>> {
    let (x, initial, lengths) = (inputs[0], &inputs[4..4 + states], inputs.get(4 + states).copied());
    let (steps, batch) = (b.extent(x, 0)?, b.extent(x, 1)?);
    let [may_lack_steps, may_lack_rows] = [0, 1].map(|axis| may_be_empty(b, x, axis));

    let mut operands = inputs.to_vec();
    if may_lack_steps {
        operands[0] = at_least_one(b, x, 0)?;
    }
    if may_lack_rows {
        for position in [0].into_iter().chain(4..inputs.len()) {
            operands[position] = at_least_one(b, operands[position], usize::from(position < 4 + states))?;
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

/// `x`, with one slice of zeros on `axis` if it has none.
fn at_least_one(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    let is_empty = is_empty(b, x, [axis])?;
    let added = b.cast(is_empty, DType::I64)?;
    let rank = b.rank(x);
    let extent_of = |other| if other == axis { Ok(added) } else { b.extent(x, other) }.map(Operand::from);
    let shape: Vec<_> = (0..rank).map(extent_of).collect::<Result<_>>()?;
    let zeros = b.full(b.dtype(x), &shape, 0)?;
    b.concat(&[x, zeros], axis)
}
