//! Cuts a graph into segments, each of which can be planned from what enters it.

use rustc_hash::{FxHashMap, FxHashSet};
use umiak_ir::interpreter::{Program, Segment};
use umiak_ir::{Graph, Node, NodeId, Op, Role, Value};

/// Up to this many elements, the host computes a value that follows from shapes.
const SMALL: usize = 64;

/// Whether the operator is left to the evaluator, in a segment of its own: the size of its result depends on the
/// data, or it draws random numbers.
pub fn runs_on_host(op: &Op) -> bool {
    op.schema().has_data_dependent_shape || !op.is_pure()
}

/// Cuts at control flow, around host operators, and wherever a shape depends on what the device computed.
pub fn cut(graph: &Graph) -> Program<()> {
    Program::new(graph, &mut |nodes| cut_run(graph, nodes))
}

/// Whether these nodes, which have no blocks, need no cut.
pub fn is_one_segment(graph: &Graph, nodes: &[NodeId]) -> bool {
    cut_run(graph, nodes).len() == 1
}

fn cut_run(graph: &Graph, nodes: &[NodeId]) -> Vec<Vec<NodeId>> {
    let (mut segments, mut open) = (Vec::new(), Vec::new());
    // For each result in the open segment, whether the host computes it. Values from outside it are known in advance.
    let mut is_on_host: FxHashMap<Value, bool> = FxHashMap::default();
    for node in nodes.iter().map(|&id| graph.node(id)) {
        let awaits_device = node.operands(Role::Size).any(|size| is_on_host.get(&size) == Some(&false));
        if runs_on_host(&node.op) || awaits_device {
            segments.push(std::mem::take(&mut open));
            is_on_host.clear();
        }
        if runs_on_host(&node.op) {
            segments.push(vec![node.id]);
            continue;
        }
        let is_known = |value| is_on_host.get(&value) != Some(&false) && is_small(graph, value);
        let follows = follows_from_shapes(graph, node, is_known);
        is_on_host.extend(node.outputs.iter().map(|&output| (output, follows)));
        open.push(node.id);
    }
    segments.push(open);
    segments
}

fn is_small(graph: &Graph, value: Value) -> bool {
    graph.ty(value).count().extent().is_some_and(|count| count <= SMALL)
        && graph.ty(value).fixed_shape().is_some()
}

/// Whether the host computes the node's results, given which values it knows besides the constants.
pub(crate) fn follows_from_shapes(graph: &Graph, node: &Node, is_known: impl Fn(Value) -> bool) -> bool {
    node.op == Op::Shape
        || (node.inputs.iter().all(|&input| graph.constant(input).is_some() || is_known(input))
            && node.op.is_foldable()
            && node.outputs.iter().all(|&output| is_small(graph, output)))
}

/// For each input of the segment, whether shapes follow from its elements, so that the host must fetch them.
pub fn size_inputs(graph: &Graph, segment: &Segment) -> Vec<bool> {
    let mut decide_shapes = FxHashSet::default();
    for node in segment.nodes.iter().rev().map(|&id| graph.node(id)) {
        decide_shapes.extend(node.operands(Role::Size));
        if node.op != Op::Shape && node.outputs.iter().any(|output| decide_shapes.contains(output)) {
            decide_shapes.extend(&node.inputs);
        }
    }
    segment.inputs.iter().map(|input| decide_shapes.contains(input)).collect()
}

#[cfg(test)]
mod tests {
    use umiak_ir::{Builder, DType, Nms, Reduction, Result};

    use super::*;

    /// The inputs of each segment that decide shapes.
    fn fetched(graph: &Graph) -> Vec<Vec<Value>> {
        let sizes = |(segment, _): (&Segment, _)| {
            let inputs = segment.inputs.iter().zip(size_inputs(graph, segment));
            inputs.filter_map(|(&input, is_size)| is_size.then_some(input)).collect()
        };
        cut(graph).segments().into_iter().map(sizes).collect()
    }

    #[test]
    fn shape_arithmetic_does_not_cut_a_graph() -> Result<()> {
        let mut b = Builder::new();
        let (x, count) = (b.input("x", DType::F32, &[None, Some(4)])?, b.input("count", DType::I64, &[])?);
        let rows = b.extent(x, 0)?;
        let rows = b.mul(rows, count)?;
        let y = b.reshape(x, &[rows, rows])?;
        b.output("y", y);
        assert_eq!(fetched(&b.finish()), [[count]]);
        Ok(())
    }

    #[test]
    fn a_size_that_depends_on_the_data_starts_a_new_segment() -> Result<()> {
        let mut b = Builder::new();
        let x = b.input("x", DType::I64, &[None])?;
        let count = b.reduce_all(Reduction::Max, x)?;
        let y = b.trim(x, count)?;
        b.output("y", y);
        assert_eq!(fetched(&b.finish()), [vec![], vec![count]]);
        Ok(())
    }

    #[test]
    fn a_size_from_an_operator_that_never_folds_starts_a_new_segment() -> Result<()> {
        let mut b = Builder::new();
        let boxes = b.input("boxes", DType::F32, &[Some(1), Some(3), Some(4)])?;
        let candidates = b.input("candidates", DType::Bool, &[Some(1), Some(3)])?;
        let kept = b.apply(Op::Nms(Nms::above(0.5)), &[boxes, candidates])?[0];
        let kept = b.cast(kept, DType::I64)?;
        let count = b.reduce_all(Reduction::Min, kept)?;
        let y = b.trim(boxes, count)?;
        b.output("y", y);
        assert_eq!(fetched(&b.finish()), [vec![], vec![count]]);
        Ok(())
    }
}
