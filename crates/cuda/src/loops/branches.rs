//! Paddle saves a `break` as branches over flags and counters. Each would make the host wait for the GPU.

use rustc_hash::FxHashSet;
use umiak_ir::{DType, Graph, Node, Op, Result, Value, Verbatim, rebuild};

use super::loops;

const MOST_ELEMENTS: usize = 64;

/// Within loops, computes both arms of a branch that does next to nothing, and selects its results.
pub fn flatten_branches(mut graph: Graph) -> Result<Graph> {
    // Each pass takes the innermost of nested branches.
    loop {
        let inner = loops(&graph).flat_map(|node| graph.nodes_within(&node.blocks[0]));
        let small: FxHashSet<_> =
            inner.filter(|node| is_small_branch(&graph, node)).map(|node| node.id).collect();
        if small.is_empty() {
            return Ok(graph);
        }
        graph = rebuild(&graph, |r, node| {
            if !small.contains(&node.id) {
                return Ok(None);
            }
            let condition = r.mapped(node.inputs[0])?;
            let then = r.copy_block(&node.blocks[0], &[], &mut Verbatim)?;
            let otherwise = r.copy_block(&node.blocks[1], &[], &mut Verbatim)?;
            r.set_origin(node.origin.clone());
            let select = |(a, b)| r.op(Op::Where, &[condition, a, b]);
            then.into_iter().zip(otherwise).map(select).collect::<Result<_>>().map(Some)
        })?;
    }
}

/// The arm that is not taken must not fail, so it has only fixed shapes, and nothing that can overflow.
fn is_small_branch(graph: &Graph, node: &Node) -> bool {
    let is_small = |&value: &Value| {
        graph.ty(value).fixed_shape().is_some_and(|shape| shape.iter().product::<usize>() <= MOST_ELEMENTS)
    };
    let is_harmless = |inner: &Node| {
        (inner.op.is_pointwise() || matches!(inner.op, Op::Squeeze { .. } | Op::Unsqueeze { .. }))
            && inner.inputs.iter().all(is_small)
            && graph.dtype(inner.output()) != DType::F16
    };
    node.op == Op::If
        && node.outputs.iter().all(is_small)
        && node.blocks.iter().flat_map(|arm| graph.nodes(arm)).all(is_harmless)
}
