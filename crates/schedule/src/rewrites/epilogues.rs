//! Moves pointwise operators next to a layer, whose kernel then does them as it stores.

use rustc_hash::FxHashSet;
use umiak_ir::{Builder, Dim, Graph, Node, Op, Result, Value, rebuild};

use super::readers::is_shared;
use crate::view::inverse_permutation;

/// How many operators back a layer is looked for.
const REACH: usize = 8;

/// A pointwise operator passes the reshapes, transposes, crops and concatenations between it and a layer. A mask on
/// the rows of a product's input moves to its result. The bodies of loops and branches stay as they are.
pub fn join_layers(graph: Graph) -> Result<Graph> {
    let (uses, mut joiner) = (graph.uses(), Joiner { shared: FxHashSet::default() });
    let outermost = FxHashSet::from_iter(&graph.main().nodes);
    rebuild(&graph, |r, node| {
        if !node.blocks.is_empty() || !outermost.contains(&node.id) {
            return Ok(None);
        }
        let operands = r.mapped_all(&node.inputs)?;
        let joined = match node.op {
            Op::MatMul => joiner.masked_afterwards(r, operands[0], operands[1])?,
            _ => joiner.before_moves(r, node, graph.ty(node.output()).dtype.size(), &operands)?,
        };
        let results =
            joined.map_or_else(|| r.apply(node.op.clone(), &operands), |result| Ok(vec![result]))?;
        let pairs = node.outputs.iter().zip(&results);
        joiner.shared.extend(pairs.filter(|&(&old, _)| is_shared(&graph, &uses, old)).map(|(_, &new)| new));
        Ok(Some(results))
    })
}

struct Joiner {
    /// The values of the new graph that have several readers.
    shared: FxHashSet<Value>,
}

/// The operands that a move can give way to a pointwise operator for.
fn moved_operands(node: &Node) -> &[Value] {
    match node.op {
        Op::Concat { .. } => &node.inputs,
        Op::Transpose { .. } | Op::Slice { .. } => &node.inputs[..1],
        _ if node.op.is_view() => &node.inputs[..1],
        _ => &[],
    }
}

impl Joiner {
    fn sole_producer<'a>(&self, graph: &'a Graph, value: Value) -> Option<&'a Node> {
        graph.producer(value).filter(|_| !self.shared.contains(&value))
    }

    fn ends_layer(&self, graph: &Graph, value: Value, reach: usize) -> bool {
        let continues = |&operand: &Value| {
            graph.shape(operand) == graph.shape(value) && self.ends_layer(graph, operand, reach - 1)
        };
        self.sole_producer(graph, value).is_some_and(|node| match node.op {
            Op::Conv { .. } | Op::ConvTranspose { .. } | Op::MatMul | Op::Attention { .. } => true,
            Op::Pool { .. } | Op::LayerNorm { .. } | Op::RmsNorm { .. } => true,
            _ => {
                reach > 0
                    && node.op.is_elementwise()
                    && !node.op.is_quantization()
                    && node.inputs.iter().any(continues)
            }
        })
    }

    fn is_moved_from_layers(&self, graph: &Graph, value: Value, reach: usize) -> bool {
        let parts = self.sole_producer(graph, value).map_or(&[][..], moved_operands);
        let leads_back = |&part: &Value| {
            self.ends_layer(graph, part, REACH) || self.is_moved_from_layers(graph, part, reach - 1)
        };
        reach > 0 && !parts.is_empty() && parts.iter().all(leads_back)
    }

    fn before_moves(
        &self,
        b: &mut Builder,
        node: &Node,
        bytes: usize,
        operands: &[Value],
    ) -> Result<Option<Value>> {
        let candidates = if node.op.is_pointwise() { operands } else { &operands[..1] };
        let is_arithmetic = node.op.is_elementwise() && !node.op.is_quantization();
        if !is_arithmetic || candidates.iter().any(|&operand| self.ends_layer(b, operand, REACH)) {
            return Ok(None);
        }
        // A wider type would make any copy that the moves need longer.
        let suits = |&x: &Value| bytes <= b.dtype(x).size() && self.is_moved_from_layers(b, x, REACH);
        let Some(main) = candidates.iter().position(suits) else { return Ok(None) };
        let (shape, mut aligned) = (b.shape(operands[main]).to_vec(), Vec::new());
        for (position, &operand) in operands.iter().enumerate() {
            let operand = match node.op {
                Op::ChannelAffine { axis } if position > 0 => b.align_to_axis(operand, operands[0], axis)?,
                _ => operand,
            };
            let operand = b.with_rank(operand, shape.len())?;
            let mut axes = b.shape(operand).iter().zip(&shape);
            if b.rank(operand) > shape.len() || !axes.all(|(own, whole)| own.is(1) || own == whole) {
                return Ok(None);
            }
            aligned.push(operand);
        }
        hoisted(b, &node.op, &aligned, main)
    }

    /// `where(rows, x, 0) @ w` is `where(rows, x @ w, 0)`.
    fn masked_afterwards(&self, b: &mut Builder, masked: Value, weight: Value) -> Result<Option<Value>> {
        let choice = self.sole_producer(b, masked).filter(|node| node.op == Op::Where);
        let Some(&[rows, x, zero]) = choice.map(|node| &node.inputs[..]) else { return Ok(None) };
        let rows = unexpanded(b, rows, REACH)?;
        let is_by_row = b.shape(rows).last().is_none_or(|columns| columns.is(1));
        let is_zero = b.uniform_value(zero) == Some(0.0);
        if !is_by_row
            || !is_zero
            || b.ty(x) != b.ty(masked)
            || b.constant(weight).is_none_or(|w| w.rank() != 2)
        {
            return Ok(None);
        }
        let product = b.matmul(x, weight)?;
        b.select(rows, product, 0.0).map(Some)
    }
}

/// `value` without the broadcast that may lie behind its casts.
fn unexpanded(b: &mut Builder, value: Value, reach: usize) -> Result<Value> {
    match b.producer(value).filter(|_| reach > 0).map(|node| (&node.op, node.inputs[0])) {
        Some((Op::Expand, source)) => Ok(source),
        Some((&Op::Cast(dtype), source)) => {
            let source = unexpanded(b, source, reach - 1)?;
            b.cast(source, dtype)
        }
        _ => Ok(value),
    }
}

/// Applies `op` before the moves that make the operand at `main`. All operands have its rank.
fn hoisted(b: &mut Builder, op: &Op, operands: &[Value], main: usize) -> Result<Option<Value>> {
    let Some(node) = b.producer(operands[main]).filter(|node| !moved_operands(node).is_empty()).cloned()
    else {
        let Op::ChannelAffine { .. } = op else { return b.op(op.clone(), operands).map(Some) };
        let scaled = b.mul(operands[0], operands[1])?;
        return b.add(scaled, operands[2]).map(Some);
    };
    let mut inputs = node.inputs.clone();
    for (part, &source) in moved_operands(&node).iter().enumerate() {
        let mut earlier = Vec::new();
        for (position, &operand) in operands.iter().enumerate() {
            let operand = if position == main { Some(source) } else { moved_back(b, &node, part, operand)? };
            let Some(operand) = operand else { return Ok(None) };
            earlier.push(operand);
        }
        let Some(result) = hoisted(b, op, &earlier, main)? else { return Ok(None) };
        inputs[part] = result;
    }
    b.op(node.op, &inputs).map(Some)
}

/// `value`, which broadcasts to the result of the move, as it lies over one of the move's operands.
fn moved_back(b: &mut Builder, node: &Node, part: usize, value: Value) -> Result<Option<Value>> {
    let (source, own) = (node.inputs[part], b.shape(value).to_vec());
    let (from, to) = (b.shape(source).to_vec(), b.shape(node.output()).to_vec());
    match &node.op {
        Op::Transpose { perm } => b.transpose(value, &inverse_permutation(perm)).map(Some),
        Op::Slice { axes } => Ok(axes.iter().all(|&axis| own[axis].is(1)).then_some(value)),
        &Op::Concat { axis } if own[axis].is(1) => Ok(Some(value)),
        &Op::Concat { axis } => {
            let start: Option<usize> =
                node.inputs[..part].iter().map(|&before| b.known_extent(before, axis)).sum();
            start
                .zip(from[axis].extent())
                .map(|(start, count)| b.slice(value, axis, start, start + count))
                .transpose()
        }
        _ if own == to => b.reshape_like(value, source).map(Some),
        _ => {
            // Each axis along which it varies must pass the reshape whole.
            let (units, varying): (Vec<_>, Vec<_>) = (0..own.len()).partition(|&axis| own[axis].is(1));
            let origin = |&axis: &usize| {
                let has_same_rest =
                    |old: usize| Dim::product(&from[old + 1..]) == Dim::product(&to[axis + 1..]);
                (0..from.len()).find(|&old| from[old] == to[axis] && has_same_rest(old))
            };
            let Some(origins) = varying.iter().map(origin).collect::<Option<Vec<_>>>() else {
                return Ok(None);
            };
            let squeezed = b.squeeze(value, &units)?;
            b.unsqueeze(squeezed, &Vec::from_iter((0..from.len()).filter(|old| !origins.contains(old))))
                .map(Some)
        }
    }
}

#[cfg(test)]
mod tests {
    use umiak_ir::Tensor;

    use super::*;
    use crate::rewrites::testing::*;

    fn joined(graph: &Graph) -> Result<Vec<String>> {
        let joined = join_layers(graph.clone())?;
        assert_same_results(graph, &joined)?;
        let nodes = joined.all_nodes().into_iter().filter(|node| joined.dtype(node.output()).is_float());
        Ok(nodes.map(|node| node.op.name()).collect())
    }

    #[test]
    fn a_batch_norm_and_a_residual_pass_reshapes_and_transposes() -> Result<()> {
        let graph = network(&[None, Some(4), Some(3), Some(5)], |n, x| {
            let y = n.conv(x, 4, 1, 1)?;
            let y = n.b.transpose(y, &[0, 2, 3, 1])?;
            let operands = [n.b.reshape(y, &[-1, 4])?, n.numbers(&[4]), n.numbers(&[4])];
            let y = n.b.op(Op::ChannelAffine { axis: 1 }, &operands)?;
            let (y, residual) = (n.b.reshape(y, &[-1, 15, 4])?, n.b.reshape(x, &[-1, 15, 4])?);
            n.b.add(residual, y)
        })?;
        let names = joined(&graph)?;
        assert_eq!(names[names.len() - 3..], ["Add", "Transpose", "Reshape"]);
        Ok(())
    }

    #[test]
    fn each_part_of_a_concatenation_gets_its_share() -> Result<()> {
        let graph = image_network(5, |n, x| {
            let (parts, scales) = ([n.conv(x, 2, 1, 1)?, n.conv(x, 3, 3, 1)?], n.numbers(&[5, 1, 1]));
            let y = n.b.concat(&parts, 1)?;
            let y = n.b.mul(y, scales)?;
            n.b.sub(x, y)
        })?;
        assert_eq!(joined(&graph)?.pop().unwrap(), "Concat");
        Ok(())
    }

    #[test]
    fn a_constant_that_varies_along_a_merged_axis_stays_behind() -> Result<()> {
        let graph = network(&[None, Some(4), Some(3), Some(5)], |n, x| {
            let (y, positions) = (n.conv(x, 4, 1, 1)?, n.numbers(&[15]));
            let y = n.b.reshape(y, &[-1, 4, 15])?;
            n.b.add(y, positions)
        })?;
        assert_eq!(joined(&graph)?, ["Conv", "Reshape", "Add"]);
        Ok(())
    }

    #[test]
    fn rows_are_masked_after_their_product() -> Result<()> {
        let graph = network(&[None, Some(3), Some(4)], |n, x| {
            let (rows, weight) =
                (n.b.tensor(Tensor::from_bools(&[3, 1], [true, false, true])), n.numbers(&[4, 2]));
            let masked = n.b.select(rows, x, 0.0)?;
            n.b.matmul(masked, weight)
        })?;
        assert_eq!(joined(&graph)?, ["MatMul", "Where"]);
        Ok(())
    }
}
