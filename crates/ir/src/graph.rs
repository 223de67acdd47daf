//! The graph: values, nodes and nested blocks.

use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use umiak_tensor::{DType, Error, Result, Tensor, error};

use crate::{Dim, Op, Type};

/// An SSA value of one graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub(crate) u32);

impl Value {
    /// Below [`Graph::value_count`], for side tables.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(pub(crate) u32);

impl NodeId {
    /// Below [`Graph::node_count`], for side tables.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The source operator that a node comes from, for messages and layer names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Origin {
    /// Such as `conv2d`.
    pub operator: String,
    /// The name of its first output.
    pub output: String,
    /// Such as `block 0, operator 12`.
    pub place: String,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (output {}, {})", self.operator, self.output, self.place)
    }
}

/// An operator that a back end or the importer cannot handle.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Unsupported {
    pub origin: Arc<Origin>,
    pub reason: String,
}

impl Unsupported {
    pub fn new(node: &Node, reason: impl Into<String>) -> Self {
        Self { origin: node.origin.clone(), reason: reason.into() }
    }

    /// One error that lists everything in `found`, if there is anything. `who` is as in "TensorRT".
    pub fn refuse(who: &str, found: &[Self]) -> Result<()> {
        let mut seen = FxHashSet::default();
        let lines: Vec<_> =
            found.iter().filter(|&item| seen.insert(item)).map(|item| format!("\n  {item}")).collect();
        let refusal = match lines.len() {
            0 => return Ok(()),
            1 => error!(Unsupported, "{who} does not support this operator:{}", lines[0]),
            count => error!(Unsupported, "{who} does not support these {count} operators:{}", lines.concat()),
        };
        Err(refusal.with_operator(&found[0].origin.operator, &found[0].origin.output))
    }
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.origin, self.reason)
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub id: NodeId,
    pub op: Op,
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
    /// The bodies of an `If` or a `Loop`. They may read any value defined before the node.
    pub blocks: Vec<Block>,
    pub origin: Arc<Origin>,
}

impl Node {
    /// The first result.
    pub fn output(&self) -> Value {
        self.outputs[0]
    }

    /// Names the node's source operator in `error`.
    pub fn blame(&self, error: Error) -> Error {
        if self.origin.operator.is_empty() {
            error.context(self.op.name())
        } else {
            error.context(&self.origin).with_operator(&self.origin.operator, &self.origin.output)
        }
    }
}

/// Nodes in execution order. A result may be any visible value: a parameter, a constant, an outer
/// value, or the same value as another result.
#[derive(Clone, Debug, Default)]
pub struct Block {
    pub params: Vec<Value>,
    pub nodes: Vec<NodeId>,
    pub results: Vec<Value>,
}

/// A named input or output of the graph.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    pub name: String,
    pub value: Value,
    /// The axes of an output that the caller gets only where their extent is not 1. Values have one
    /// rank, so this is how a model's results can follow Paddle's `squeeze`.
    pub optional_axes: Vec<usize>,
}

impl Port {
    /// The shape that the caller gets for a result of this shape. One that has lost its axes stays as it is.
    pub fn delivered_shape(&self, shape: &[usize], rank: usize) -> Vec<usize> {
        let is_dropped =
            |axis: usize| shape.len() == rank && shape[axis] == 1 && self.optional_axes.contains(&axis);
        (0..shape.len()).filter(|&axis| !is_dropped(axis)).map(|axis| shape[axis]).collect()
    }
}

/// What is known of a value before the graph runs.
#[derive(Clone, Debug)]
pub(crate) struct Facts {
    pub ty: Type,
    pub constant: Option<Tensor>,
    /// The elements of a short int32 or int64 scalar or vector that is computed from shapes.
    pub contents: Option<Vec<Option<Dim>>>,
}

#[derive(Clone, Debug)]
pub(crate) struct ValueInfo {
    pub facts: Facts,
    pub name: Option<Arc<str>>,
    pub range: Option<f32>,
    pub producer: Option<NodeId>,
}

/// A finished graph is immutable; [`rebuild`](crate::rebuild) makes a changed copy.
#[derive(Clone, Default)]
pub struct Graph {
    pub(crate) values: Vec<ValueInfo>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) main: Block,
    pub(crate) inputs: Vec<Port>,
    pub(crate) outputs: Vec<Port>,
    /// The size of the weights that the model was imported with.
    pub(crate) weight_bytes: usize,
}

impl Graph {
    /// The outermost block. Its parameters are the inputs, and its results the outputs.
    pub fn main(&self) -> &Block {
        &self.main
    }

    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// An output may be an input, a constant, or the same value as another output.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The same graph, whose outputs always keep their [optional axes](Port::optional_axes).
    pub fn with_fixed_ranks(mut self) -> Self {
        self.outputs.iter_mut().for_each(|port| port.optional_axes.clear());
        self
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }

    /// The nodes of one block, in order.
    pub fn nodes<'a>(&'a self, block: &'a Block) -> impl DoubleEndedIterator<Item = &'a Node> {
        block.nodes.iter().map(|&id| self.node(id))
    }

    /// The nodes of all blocks, each before those of its own blocks.
    pub fn all_nodes(&self) -> Vec<&Node> {
        self.nodes_within(&self.main)
    }

    /// The main block, and those of all nodes.
    pub fn all_blocks(&self) -> impl Iterator<Item = &Block> {
        [&self.main].into_iter().chain(self.all_nodes().into_iter().flat_map(|node| &node.blocks))
    }

    /// The nodes of `block` and of the blocks inside it.
    pub fn nodes_within<'a>(&'a self, block: &'a Block) -> Vec<&'a Node> {
        let mut found = Vec::with_capacity(block.nodes.len());
        for node in self.nodes(block) {
            found.push(node);
            found.extend(node.blocks.iter().flat_map(|inner| self.nodes_within(inner)));
        }
        found
    }

    /// A bound on [`Value::index`]. Not every index below it is in use.
    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    /// A bound on [`NodeId::index`]. Not every index below it is in use.
    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub(crate) fn facts(&self, value: Value) -> &Facts {
        &self.values[value.index()].facts
    }

    pub fn ty(&self, value: Value) -> &Type {
        &self.facts(value).ty
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.ty(value).dtype
    }

    pub fn shape(&self, value: Value) -> &[Dim] {
        &self.ty(value).shape
    }

    pub fn rank(&self, value: Value) -> usize {
        self.ty(value).rank()
    }

    /// The extent of an axis, if the axis exists and its extent is known.
    pub fn known_extent(&self, value: Value, axis: usize) -> Option<usize> {
        self.shape(value).get(axis)?.extent()
    }

    /// A constant has no node, and is visible in every block.
    pub fn constant(&self, value: Value) -> Option<&Tensor> {
        self.facts(value).constant.as_ref()
    }

    /// Whether all of the node's operands after the first are constants, as a layer's weights and bias mostly are.
    pub fn has_constant_parameters(&self, node: &Node) -> bool {
        node.inputs.iter().skip(1).all(|&parameter| self.constant(parameter).is_some())
    }

    /// The elements of an integer or bool constant.
    pub fn constant_ints(&self, value: Value) -> Option<Vec<i64>> {
        self.constant(value).filter(|tensor| !tensor.dtype().is_float()).map(Tensor::to_i64s)
    }

    /// The value of a constant whose elements are all equal.
    pub fn uniform_value(&self, value: Value) -> Option<f64> {
        self.constant(value)?.uniform_value()
    }

    /// The elements of a short integer scalar or vector, each as far as it is known.
    pub fn contents(&self, value: Value) -> Option<Vec<Option<Dim>>> {
        self.facts(value).elements()
    }

    /// The name that the source model gives this value. Names need not be unique.
    pub fn name(&self, value: Value) -> Option<&str> {
        self.values[value.index()].name.as_deref()
    }

    /// The largest magnitude that calibration saw in this value.
    pub fn range(&self, value: Value) -> Option<f32> {
        self.values[value.index()].range
    }

    /// The node that computes `value`; constants and parameters have none.
    pub fn producer(&self, value: Value) -> Option<&Node> {
        self.values[value.index()].producer.map(|id| self.node(id))
    }

    /// The outer values that the blocks of `node` read, constants included, in order of first use.
    pub fn captures(&self, node: &Node) -> Vec<Value> {
        let mut seen = FxHashSet::default();
        let mut captured = Vec::new();
        for block in &node.blocks {
            seen.extend(block.params.iter().copied());
            for inner in self.nodes(block) {
                captured.extend(self.reads(inner).into_iter().filter(|&value| seen.insert(value)));
                seen.extend(inner.outputs.iter().copied());
            }
            captured.extend(block.results.iter().filter(|&&value| seen.insert(value)));
        }
        captured
    }

    /// The operands of `node`, then its captures.
    pub fn reads(&self, node: &Node) -> Vec<Value> {
        [node.inputs.clone(), self.captures(node)].concat()
    }

    pub fn uses(&self) -> Uses {
        let mut uses =
            Uses { readers: vec![Vec::new(); self.values.len()], yields: vec![0; self.values.len()] };
        let nodes = self.all_nodes();
        for node in &nodes {
            node.inputs.iter().for_each(|input| uses.readers[input.index()].push(node.id));
        }
        for block in nodes.iter().flat_map(|node| &node.blocks).chain([&self.main]) {
            block.results.iter().for_each(|result| uses.yields[result.index()] += 1);
        }
        uses
    }
}

/// Who reads each value, over all blocks.
pub struct Uses {
    readers: Vec<Vec<NodeId>>,
    yields: Vec<u32>,
}

impl Uses {
    /// One entry for each operand that is `value`.
    pub fn readers(&self, value: Value) -> &[NodeId] {
        &self.readers[value.index()]
    }

    /// Whether `value` is a result of a block, which the graph's outputs are too.
    pub fn is_result(&self, value: Value) -> bool {
        self.yields[value.index()] > 0
    }

    /// How often `value` is an operand or a block's result.
    pub fn count(&self, value: Value) -> usize {
        self.readers(value).len() + self.yields[value.index()] as usize
    }

    /// The node that reads `value`, if that is its only use.
    pub fn sole_reader(&self, value: Value) -> Option<NodeId> {
        self.readers(value).first().copied().filter(|_| self.count(value) == 1)
    }
}
