//! Makes graphs. Adding a node infers its types, folds constants and reuses an identical node.

mod arithmetic;
mod control;
mod fold;
mod shapes;
mod simplify;

use std::mem::{self, Discriminant};
use std::ops::Deref;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use umiak_tensor::{DType, Element, Result, Tensor, ensure};

pub use arithmetic::Operand;
pub use control::LoopStep;

use crate::graph::{Facts, ValueInfo};
use crate::infer::{self, Symbols};
use crate::{Block, Dim, Graph, Node, NodeId, Op, Origin, Port, Type, Value, interrupt};

/// Counts discarded nodes too, which bounds the work that nested loops can cause.
const MAX_NODES: usize = 4_000_000;
/// Constants up to this many elements are shared by content, and larger ones by address.
const SMALL_CONSTANT: usize = 64;

/// What makes two values interchangeable.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    SmallConstant(Tensor),
    LargeConstant(usize, Type),
    Contents(Type, Vec<Dim>),
}

/// Derefs to the [`Graph`] so far, for types, constants and producers.
#[derive(Default)]
pub struct Builder {
    graph: Graph,
    symbols: Symbols,
    origin: Arc<Origin>,
    /// The enclosing blocks of `graph.main`, which is always the innermost open block.
    outer_blocks: Vec<Block>,
    /// For each node, whether its block has ended.
    out_of_scope: Vec<bool>,
    nodes_by_operands: FxHashMap<(Discriminant<Op>, Vec<Value>), Vec<NodeId>>,
    values_by_identity: FxHashMap<Identity, Value>,
    /// What the constants so far have cost; see [`fold`].
    spent_bytes: usize,
}

impl Deref for Builder {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.graph
    }
}

impl Builder {
    pub fn new() -> Self {
        Self::default()
    }

    /// An extent that is unrelated to all others.
    pub fn symbol(&mut self) -> Dim {
        self.symbols.fresh()
    }

    /// Declares the next input. Each `None` is a dynamic axis with a symbol of its own.
    pub fn input(&mut self, name: &str, dtype: DType, shape: &[Option<usize>]) -> Result<Value> {
        let shape = shape.iter().map(|extent| extent.map_or_else(|| self.symbol(), Dim::from)).collect();
        self.typed_input(name, Type::new(dtype, shape))
    }

    /// Declares the next input, whose symbols must come from [`Self::symbol`].
    pub fn typed_input(&mut self, name: &str, ty: Type) -> Result<Value> {
        infer::check_limits(&ty)?;
        ensure!(self.graph.inputs.iter().all(|port| port.name != name), Model, "two inputs are named {name}");
        let value = self.new_value(Facts::typed(ty), None);
        self.set_name(value, name);
        self.graph.inputs.push(Port { name: name.into(), value, optional_axes: Vec::new() });
        Ok(value)
    }

    /// Declares the next output.
    pub fn output(&mut self, name: &str, value: Value) {
        self.graph.outputs.push(Port { name: name.into(), value, optional_axes: Vec::new() });
    }

    /// Declares the next output, which is `port` with another value of the same rank.
    pub fn output_as(&mut self, port: &Port, value: Value) {
        self.graph.outputs.push(Port { value, ..port.clone() });
    }

    /// Drops what no output depends on. Inputs stay.
    pub fn finish(self) -> Graph {
        let mut graph = self.graph;
        graph.main.params = graph.inputs.iter().map(|port| port.value).collect();
        graph.main.results = graph.outputs.iter().map(|port| port.value).collect();
        let mut live = vec![false; graph.values.len()];
        let mut main = mem::take(&mut graph.main);
        prune(&mut graph.nodes, &mut main, &mut live);
        graph.main = main;
        for (info, _) in graph.values.iter_mut().zip(live).filter(|(_, live)| !live) {
            info.facts.constant = None;
        }
        graph
    }

    /// Nodes added from now on come from this source operator.
    pub fn set_origin(&mut self, origin: impl Into<Arc<Origin>>) {
        self.origin = origin.into();
    }

    pub fn origin(&self) -> &Arc<Origin> {
        &self.origin
    }

    /// Names `value`, unless it has a name.
    pub fn set_name(&mut self, value: Value, name: impl Into<Arc<str>>) {
        self.graph.values[value.index()].name.get_or_insert_with(|| name.into());
    }

    /// Records the calibrated [`Graph::range`] of `value`, unless it has one.
    pub fn set_range(&mut self, value: Value, range: f32) {
        self.graph.values[value.index()].range.get_or_insert(range);
    }

    /// A constant.
    pub fn tensor(&mut self, tensor: Tensor) -> Value {
        let identity = if tensor.len() <= SMALL_CONSTANT {
            Identity::SmallConstant(tensor.clone())
        } else {
            Identity::LargeConstant(tensor.bytes().as_ptr().addr(), Type::of(&tensor))
        };
        if let Some(&value) = self.values_by_identity.get(&identity) {
            return value;
        }
        let value = self.new_value(Facts::of(tensor), None);
        self.values_by_identity.insert(identity, value);
        value
    }

    /// A constant of rank 0, converted to `dtype`.
    pub fn scalar<T: Element>(&mut self, dtype: DType, value: T) -> Value {
        self.tensor(Tensor::scalar(value).cast(dtype))
    }

    /// An int64 constant of rank 0.
    pub fn int(&mut self, value: i64) -> Value {
        self.tensor(Tensor::scalar(value))
    }

    /// An int64 constant of rank 1.
    pub fn ints(&mut self, values: &[i64]) -> Value {
        self.tensor(Tensor::vector(values))
    }

    /// Applies an operator that has one result.
    pub fn op(&mut self, op: Op, inputs: &[Value]) -> Result<Value> {
        Ok(self.apply(op, inputs)?[0])
    }

    /// Applies any operator but `If` and `Loop`. The results may be constants or older values.
    pub fn apply(&mut self, op: Op, inputs: &[Value]) -> Result<Vec<Value>> {
        let key = (mem::discriminant(&op), inputs.to_vec());
        if let Some(node) = self.identical_node(&op, &key) {
            return Ok(node.outputs.clone());
        }
        let operands: Vec<_> = inputs.iter().map(|&input| &self.graph.values[input.index()].facts).collect();
        let types = infer::result_types(&op, &operands, &mut self.symbols)?;
        let contents = infer::result_contents(&op, &operands, &types);
        if let Some(results) = self.fold(&op, inputs, &types) {
            return Ok(results);
        }
        let known: Option<Vec<Dim>> =
            contents.as_ref().and_then(|contents| contents.iter().cloned().collect());
        if let Some(value) = known.as_ref().and_then(|known| self.value_with_contents(&types[0], known)) {
            return Ok(vec![value]);
        }
        if let Some(value) = self.simplify(&op, inputs, &types[0])? {
            return Ok(vec![value]);
        }

        let is_pure = op.is_pure();
        let node = self.push_node(op, inputs, types, Vec::new())?;
        let (id, outputs) = (node.id, node.outputs.clone());
        if is_pure {
            self.nodes_by_operands.entry(key).or_default().push(id);
        }
        if let Some(known) = known {
            self.values_by_identity
                .insert(Identity::Contents(self.ty(outputs[0]).clone(), known), outputs[0]);
        }
        self.graph.values[outputs[0].index()].facts.contents = contents;
        Ok(outputs)
    }

    fn identical_node(&self, op: &Op, key: &(Discriminant<Op>, Vec<Value>)) -> Option<&Node> {
        let in_scope = self.nodes_by_operands.get(key)?.iter().filter(|id| !self.out_of_scope[id.index()]);
        in_scope.map(|&id| self.graph.node(id)).find(|node| node.op == *op)
    }

    /// A constant, or a value in scope, that has exactly these elements.
    fn value_with_contents(&mut self, ty: &Type, contents: &[Dim]) -> Option<Value> {
        if let Some(numbers) = contents.iter().map(Dim::known).collect::<Option<Vec<_>>>() {
            return Some(self.tensor(Tensor::new(&ty.fixed_shape()?, numbers).cast(ty.dtype)));
        }
        let value = *self.values_by_identity.get(&Identity::Contents(ty.clone(), contents.to_vec()))?;
        self.producer(value).filter(|node| !self.out_of_scope[node.id.index()]).map(|_| value)
    }

    fn new_value(&mut self, facts: Facts, producer: Option<NodeId>) -> Value {
        self.graph.values.push(ValueInfo { facts, name: None, range: None, producer });
        Value(self.graph.values.len() as u32 - 1)
    }

    fn push_node(&mut self, op: Op, inputs: &[Value], types: Vec<Type>, blocks: Vec<Block>) -> Result<&Node> {
        interrupt::check()?;
        ensure!(self.node_count() < MAX_NODES, Model, "the graph grows past the limit of {MAX_NODES} nodes");
        let id = NodeId(self.node_count() as u32);
        let outputs = types.into_iter().map(|ty| self.new_value(Facts::typed(ty), Some(id))).collect();
        self.graph.nodes.push(Node {
            id,
            op,
            inputs: inputs.to_vec(),
            outputs,
            blocks,
            origin: self.origin.clone(),
        });
        self.graph.main.nodes.push(id);
        self.out_of_scope.push(false);
        Ok(self.graph.node(id))
    }
}

fn prune(nodes: &mut [Node], block: &mut Block, live: &mut [bool]) {
    block.results.iter().for_each(|result| live[result.index()] = true);
    block.nodes.reverse();
    block.nodes.retain(|id| {
        let node = &mut nodes[id.index()];
        if !node.outputs.iter().any(|output| live[output.index()]) {
            return false;
        }
        node.inputs.iter().for_each(|input| live[input.index()] = true);
        let mut blocks = mem::take(&mut node.blocks);
        blocks.iter_mut().for_each(|inner| prune(nodes, inner, live));
        nodes[id.index()].blocks = blocks;
        true
    });
    block.nodes.reverse();
}
