//! Cuts a graph into stages, each of which can be planned from the shapes that enter it.

use rustc_hash::{FxHashMap, FxHashSet};
use umiak_ir::{Block, Graph, Node, NodeId, Op, Rebuild, Result, Tensor, Type, Value, Verbatim};

use crate::lower::{runs_on_host, shape_operands};

/// Up to this many elements, a value may be read by the host in order to compute a shape.
const SMALL: usize = 64;

/// A block's stages in order, each with the values that are dead after it.
pub struct Program {
    pub stages: Vec<(Stage, Vec<Value>)>,
}

pub enum Stage {
    Device(Segment),
    Host(NodeId),
    /// An `If` or a `Loop`, with a program for each of its blocks.
    Control(NodeId, Vec<Program>),
}

/// Nodes that run on the GPU without a break.
pub struct Segment {
    pub nodes: Vec<NodeId>,
    /// Values whose shapes select a plan.
    pub inputs: Vec<Value>,
    /// Values whose elements do, because shapes follow from them.
    pub sizes: Vec<Value>,
    pub outputs: Vec<Value>,
}

impl Program {
    pub fn new(graph: &Graph, block: &Block) -> Self {
        let mut stages = Vec::new();
        let mut open = OpenSegment::default();
        for node in graph.nodes(block) {
            let stands_alone = runs_on_host(&node.op) || !node.blocks.is_empty();
            if stands_alone || !shape_operands(node).iter().all(|&operand| open.is_known_in_advance(operand))
            {
                stages.extend(std::mem::take(&mut open).close(graph));
            }
            if !stands_alone {
                open.add(graph, node);
            } else if node.blocks.is_empty() {
                stages.push(Stage::Host(node.id));
            } else {
                stages.push(Stage::Control(
                    node.id,
                    node.blocks.iter().map(|inner| Self::new(graph, inner)).collect(),
                ));
            }
        }
        stages.extend(open.close(graph));
        Self::with_liveness(graph, block, stages)
    }

    /// Also trims each segment's outputs to those that something reads.
    fn with_liveness(graph: &Graph, block: &Block, stages: Vec<Stage>) -> Self {
        let own: FxHashSet<_> =
            graph.nodes(block).flat_map(|node| &node.outputs).chain(&block.params).copied().collect();
        let mut live: FxHashSet<_> = block.results.iter().copied().collect();
        let annotate = |mut stage: Stage| {
            let reads = match &mut stage {
                Stage::Device(segment) => {
                    segment.outputs.retain(|output| live.contains(output));
                    [&segment.inputs[..], &segment.sizes].concat()
                }
                Stage::Host(node) | Stage::Control(node, _) => graph.reads(graph.node(*node)),
            };
            (stage, reads.into_iter().filter(|&value| live.insert(value) && own.contains(&value)).collect())
        };
        let mut stages: Vec<_> = stages.into_iter().rev().map(annotate).collect();
        stages.reverse();
        Self { stages }
    }
}

#[derive(Default)]
struct OpenSegment {
    nodes: Vec<NodeId>,
    /// For each result so far, whether specialising the segment turns it into a constant.
    folds: FxHashMap<Value, bool>,
}

impl OpenSegment {
    /// Values from outside the segment are known before it is planned.
    fn is_known_in_advance(&self, value: Value) -> bool {
        self.folds.get(&value).copied().unwrap_or(true)
    }

    fn add(&mut self, graph: &Graph, node: &Node) {
        let is_small = |value: Value| graph.ty(value).count().extent().is_some_and(|count| count <= SMALL);
        let is_at_hand = |&value: &Value| {
            graph.constant(value).is_some() || (self.is_known_in_advance(value) && is_small(value))
        };
        let is_computable = node.op.is_foldable() && node.inputs.iter().all(is_at_hand);
        let folds =
            node.op == Op::Shape || (is_computable && node.outputs.iter().all(|&output| is_small(output)));
        self.folds.extend(node.outputs.iter().map(|&output| (output, folds)));
        self.nodes.push(node.id);
    }

    fn close(self, graph: &Graph) -> Option<Stage> {
        let nodes = || self.nodes.iter().map(|&id| graph.node(id));
        let mut decide_shapes: FxHashSet<_> = nodes().flat_map(shape_operands).copied().collect();
        for node in nodes().rev().filter(|node| node.op != Op::Shape) {
            if node.outputs.iter().any(|output| decide_shapes.contains(output)) {
                decide_shapes.extend(&node.inputs);
            }
        }
        let mut seen = FxHashSet::default();
        let is_new_input = |&value: &Value| {
            !self.folds.contains_key(&value) && graph.constant(value).is_none() && seen.insert(value)
        };
        let entering = nodes().flat_map(|node| node.inputs.iter().copied()).filter(is_new_input);
        let (sizes, inputs) = entering.partition(|value| decide_shapes.contains(value));
        let outputs = nodes().flat_map(|node| node.outputs.iter().copied()).collect();
        (!self.nodes.is_empty()).then_some(Stage::Device(Segment {
            nodes: self.nodes,
            inputs,
            sizes,
            outputs,
        }))
    }
}

impl Segment {
    /// The segment as a graph of its own, with fixed shapes and without its shape arithmetic.
    pub fn specialize(&self, graph: &Graph, shapes: &[Vec<usize>], sizes: &[Tensor]) -> Result<Graph> {
        let mut r = Rebuild::new(graph);
        for (index, (&old, shape)) in self.inputs.iter().zip(shapes).enumerate() {
            let new = r.typed_input(&index.to_string(), Type::fixed(graph.dtype(old), shape))?;
            r.bind(old, new);
        }
        for (&old, tensor) in self.sizes.iter().zip(sizes) {
            let new = r.tensor(tensor.clone());
            r.bind(old, new);
        }
        self.nodes.iter().try_for_each(|&id| r.visit(graph.node(id), &mut Verbatim))?;
        for output in r.mapped_all(&self.outputs)? {
            r.output("", output);
        }
        Ok(r.finish())
    }
}

#[cfg(test)]
mod tests {
    use umiak_ir::{Builder, DType, Nms, Reduction};

    use super::*;

    fn segments(graph: &Graph) -> Vec<Segment> {
        let device = |(stage, _)| if let Stage::Device(segment) = stage { Some(segment) } else { None };
        Program::new(graph, graph.main()).stages.into_iter().filter_map(device).collect()
    }

    #[test]
    fn shape_arithmetic_does_not_cut_a_graph() -> Result<()> {
        let mut b = Builder::new();
        let (x, count) = (b.input("x", DType::F32, &[None, Some(4)])?, b.input("count", DType::I64, &[])?);
        let rows = b.extent(x, 0)?;
        let rows = b.mul(rows, count)?;
        let y = b.reshape(x, &[rows, rows])?;
        b.output("y", y);
        let [segment] = &segments(&b.finish())[..] else { panic!("expected one segment") };
        assert_eq!(
            (&segment.inputs[..], &segment.sizes[..], &segment.outputs[..]),
            (&[x][..], &[count][..], &[y][..])
        );
        Ok(())
    }

    #[test]
    fn a_size_that_depends_on_the_data_starts_a_new_segment() -> Result<()> {
        let mut b = Builder::new();
        let x = b.input("x", DType::I64, &[None])?;
        let count = b.reduce_all(Reduction::Max, x)?;
        let y = b.trim(x, count)?;
        b.output("y", y);
        let [first, second] = &segments(&b.finish())[..] else { panic!("expected two segments") };
        assert_eq!((&first.outputs[..], &second.sizes[..]), (&[count][..], &[count][..]));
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
        let [_, second] = &segments(&b.finish())[..] else { panic!("expected two segments") };
        assert_eq!(second.sizes, [count]);
        Ok(())
    }
}
