//! When each value becomes known, which decides whether TensorRT can take a size from it.

use umiak_ir::{DType, Graph, Node, Op, Value};

/// The most elements that a shape tensor has.
pub const MAX_SHAPE_TENSOR: usize = 64;

/// From earliest to latest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// Constants and the inputs' shapes.
    Shapes,
    /// Arithmetic on integer inputs, which TensorRT reads on the host as shape tensors.
    IntegerInputs,
    /// Arithmetic on other inputs, which cannot be shape tensors.
    OtherInputs,
    /// Work on the device.
    Data,
    /// What changes from one iteration of a loop to the next.
    LoopState,
}

#[derive(Clone)]
pub struct Sources(Vec<Source>);

impl Sources {
    pub fn of(graph: &Graph) -> Self {
        let mut sources = Self(vec![Source::Shapes; graph.value_count()]);
        for port in graph.inputs() {
            let ty = graph.ty(port.value);
            let is_small = ty.count().extent().is_some_and(|count| count <= MAX_SHAPE_TENSOR);
            sources.0[port.value.index()] = match ty.dtype {
                _ if !is_small => Source::Data,
                DType::I32 | DType::I64 => Source::IntegerInputs,
                _ => Source::OtherInputs,
            };
        }
        for node in graph.all_nodes() {
            sources.update(graph, node);
            let params = node.blocks.iter().flat_map(|block| &block.params);
            params.for_each(|param| sources.0[param.index()] = Source::LoopState);
        }
        sources
    }

    pub fn get(&self, value: Value) -> Source {
        self.0[value.index()]
    }

    pub fn set(&mut self, value: Value, source: Source) {
        self.0[value.index()] = source;
    }

    /// Makes the value known no earlier than this.
    pub fn raise(&mut self, value: Value, source: Source) {
        self.set(value, self.get(value).max(source));
    }

    /// Derives the sources of the node's results from those of what it reads.
    pub fn update(&mut self, graph: &Graph, node: &Node) {
        let source = self.of_results(graph, node);
        node.outputs.iter().for_each(|&output| self.set(output, source));
    }

    fn of_results(&self, graph: &Graph, node: &Node) -> Source {
        let latest =
            graph.reads(node).into_iter().map(|value| self.get(value)).max().unwrap_or(Source::Shapes);
        let is_small = node.inputs.iter().all(|&input| graph.rank(input) <= 1);
        let is_arithmetic = node.op.is_pointwise()
            || node.op.is_view()
            || matches!(
                node.op,
                Op::Concat { .. } | Op::Gather { .. } | Op::Slice { .. } | Op::Reduce { .. }
            );
        match node.op {
            Op::Shape => Source::Shapes,
            _ if is_small && is_arithmetic => latest,
            _ if latest == Source::Shapes && node.blocks.is_empty() => latest,
            _ => latest.max(Source::Data),
        }
    }
}
