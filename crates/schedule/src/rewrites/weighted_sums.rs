//! Turns a product with one short column into a sum, which needs no padded copy of its input.

use umiak_ir::{Graph, Node, Op, Reduction, Result, Window, rebuild};

const MOST_TERMS: usize = 64;

/// Detectors take the mean of a distribution over the bins of each box's side so.
pub fn sum_short_products(graph: Graph, lanes: usize) -> Result<Graph> {
    if !graph.all_nodes().iter().any(|node| summed_axis(&graph, node, lanes).is_some()) {
        return Ok(graph);
    }
    rebuild(&graph, |r, node| {
        let Some(axis) = summed_axis(&graph, node, lanes) else { return Ok(None) };
        let operands = r.mapped_all(&node.inputs)?;
        let weights = r.flatten(operands[1])?;
        let weights = r.align_to_axis(weights, operands[0], axis)?;
        let terms = r.mul(operands[0], weights)?;
        let sum = r.reduce(Reduction::Sum, terms, &[axis], true)?;
        Ok(Some(vec![operands.get(2).map_or(Ok(sum), |&bias| r.add(sum, bias))?]))
    })
}

/// Only after a softmax, whose results keep each term as small as its weight.
fn summed_axis(graph: &Graph, node: &Node, lanes: usize) -> Option<usize> {
    let weight = graph.constant(*node.inputs.get(1)?)?;
    let axis = match &node.op {
        Op::Conv { window, groups: 1 } if *window == Window::plain(&vec![1; window.rank()]) => 1,
        Op::MatMul if weight.rank() == 2 => graph.rank(node.output()) - 1,
        _ => return None,
    };
    let is_short = weight.len() <= MOST_TERMS && !weight.len().is_multiple_of(lanes);
    let follows_softmax = graph.producer(node.inputs[0])?.op == Op::Softmax { axis };
    (is_short && follows_softmax && graph.known_extent(node.output(), axis) == Some(1)).then_some(axis)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rewrites::testing::*;

    #[test]
    fn expectations_become_sums() -> Result<()> {
        let graph = network(&[None, Some(17), None, Some(5)], |n, x| {
            let bins = n.b.op(Op::Softmax { axis: 1 }, &[x])?;
            let means = n.conv(bins, 1, 1, 1)?;
            let (bins, values) = (n.b.op(Op::Softmax { axis: 3 }, &[means])?, n.numbers(&[5, 1]));
            n.b.matmul(bins, values)
        })?;
        let summed = sum_short_products(graph.clone(), 8)?;
        assert_eq!(channels_of(&summed, "ReduceSum"), [1, 1]);
        assert_same_results(&graph, &summed)
    }
}
