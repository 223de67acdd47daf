//! Rewriting a graph by copying it through a [`Builder`], one node at a time.

use std::mem;
use std::ops::{Deref, DerefMut};

use umiak_tensor::{Result, ensure, error};

use crate::{Block, Builder, Graph, LoopStep, Node, Op, Type, Value};

/// Decides what each node of the source becomes.
pub trait Rewrite {
    /// The new values of the node's results, or `None` to copy the node. A copied `If` or `Loop` has
    /// the nodes of its blocks rewritten in turn; those of a loop may be visited more than once.
    fn rewrite(&mut self, rebuild: &mut Rebuild, node: &Node) -> Result<Option<Vec<Value>>>;
}

impl<F: FnMut(&mut Rebuild, &Node) -> Result<Option<Vec<Value>>>> Rewrite for F {
    fn rewrite(&mut self, rebuild: &mut Rebuild, node: &Node) -> Result<Option<Vec<Value>>> {
        self(rebuild, node)
    }
}

/// Copies every node.
pub struct Verbatim;

impl Rewrite for Verbatim {
    fn rewrite(&mut self, _: &mut Rebuild, _: &Node) -> Result<Option<Vec<Value>>> {
        Ok(None)
    }
}

/// A copy in progress. It derefs to the [`Builder`] of the new graph; nodes handed to a [`Rewrite`],
/// and their values, belong to [`source`](Self::source).
pub struct Rebuild<'a> {
    pub source: &'a Graph,
    builder: Builder,
    new_values: Vec<Option<Value>>,
}

impl Deref for Rebuild<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl DerefMut for Rebuild<'_> {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.builder
    }
}

impl<'a> Rebuild<'a> {
    /// For changing the inputs or outputs: declare inputs, [`copy_block`](Self::copy_block) the main
    /// block, declare outputs, and [`finish`](Self::finish).
    pub fn new(source: &'a Graph) -> Self {
        Self { source, builder: Builder::succeeding(source), new_values: vec![None; source.value_count()] }
    }

    pub fn finish(self) -> Graph {
        self.builder.finish()
    }

    /// Declares the source's inputs, with new symbols.
    pub fn copy_inputs(&mut self) -> Result<Vec<Value>> {
        let source = self.source;
        let mut symbols = Vec::new();
        let mut inputs = Vec::new();
        for port in source.inputs() {
            let mut ty = source.ty(port.value).clone();
            for dim in ty.shape.iter_mut().filter(|dim| dim.known().is_none()) {
                let position = symbols.iter().position(|(old, _)| old == dim).unwrap_or_else(|| {
                    symbols.push((dim.clone(), self.symbol()));
                    symbols.len() - 1
                });
                *dim = symbols[position].1.clone();
            }
            inputs.push(self.typed_input(&port.name, ty)?);
        }
        Ok(inputs)
    }

    /// What a source value has become. It must be a constant, or have been visited.
    pub fn mapped(&mut self, old: Value) -> Result<Value> {
        if let Some(new) = self.new_values[old.index()] {
            return Ok(new);
        }
        let constant =
            self.source.constant(old).ok_or_else(|| error!(Model, "{old:?} is read before it is made"))?;
        let new = self.builder.tensor(constant.clone());
        self.bind(old, new);
        Ok(new)
    }

    pub fn mapped_all(&mut self, old: &[Value]) -> Result<Vec<Value>> {
        old.iter().map(|&value| self.mapped(value)).collect()
    }

    /// Makes `new` stand for `old` from now on, and hands it the name and range that it lacks.
    pub fn bind(&mut self, old: Value, new: Value) {
        self.new_values[old.index()] = Some(new);
        if let Some(name) = &self.source.values[old.index()].name {
            self.builder.set_name(new, name.clone());
        }
        if let Some(range) = self.source.range(old) {
            self.builder.set_range(new, range);
        }
    }

    /// Rewrites the nodes of `block` into the open block, and returns its results.
    pub fn copy_block(
        &mut self,
        block: &Block,
        arguments: &[Value],
        rewrite: &mut dyn Rewrite,
    ) -> Result<Vec<Value>> {
        block.params.iter().zip(arguments).for_each(|(&old, &new)| self.bind(old, new));
        self.source.nodes(block).try_for_each(|node| self.visit(node, rewrite))?;
        self.mapped_all(&block.results)
    }

    /// Rewrites or copies one node, and binds its results.
    pub fn visit(&mut self, node: &Node, rewrite: &mut dyn Rewrite) -> Result<()> {
        self.set_origin(node.origin.clone());
        let results = match rewrite.rewrite(self, node) {
            Ok(Some(results)) => results,
            Ok(None) => {
                let inputs = self.mapped_all(&node.inputs)?;
                self.copy_node(node, &inputs, rewrite)?
            }
            Err(error) => return Err(node.blame(error)),
        };
        ensure!(results.len() == node.outputs.len(), Model, "a rewrite of {} lost a result", node.origin);
        node.outputs.iter().zip(results).for_each(|(&old, new)| self.bind(old, new));
        Ok(())
    }

    /// Applies the node's operator to new operands. Its blocks go through `rewrite`.
    pub fn copy_node(
        &mut self,
        node: &Node,
        inputs: &[Value],
        rewrite: &mut dyn Rewrite,
    ) -> Result<Vec<Value>> {
        match node.op {
            Op::If => self
                .branch(inputs[0], |r, taken| r.copy_block(&node.blocks[usize::from(!taken)], &[], rewrite)),
            Op::Loop => self.repeat(Some(inputs[0]), inputs[1], &inputs[2..], |r, iteration, carried| {
                let mut results =
                    r.copy_block(&node.blocks[0], &[&[iteration], carried].concat(), rewrite)?;
                let scanned = results.split_off(1 + carried.len());
                Ok(LoopStep { condition: results.remove(0), carried: results, scanned })
            }),
            _ => self.builder.apply(node.op.clone(), inputs).map_err(|error| node.blame(error)),
        }
    }

    /// [`Builder::branch`], with the rebuild available inside.
    pub fn branch(
        &mut self,
        condition: Value,
        mut arm: impl FnMut(&mut Self, bool) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let mut builder = mem::take(&mut self.builder);
        let results = builder.branch(condition, |builder, taken| self.lending(builder, |r| arm(r, taken)));
        self.builder = builder;
        results
    }

    /// [`Builder::repeat`], with the rebuild available inside.
    pub fn repeat(
        &mut self,
        limit: Option<Value>,
        condition: Value,
        initial: &[Value],
        mut body: impl FnMut(&mut Self, Value, &[Value]) -> Result<LoopStep>,
    ) -> Result<Vec<Value>> {
        let mut builder = mem::take(&mut self.builder);
        let results = builder.repeat(limit, condition, initial, |builder, iteration, carried| {
            self.lending(builder, |r| body(r, iteration, carried))
        });
        self.builder = builder;
        results
    }

    fn lending<T>(&mut self, builder: &mut Builder, work: impl FnOnce(&mut Self) -> T) -> T {
        mem::swap(&mut self.builder, builder);
        let result = work(self);
        mem::swap(&mut self.builder, builder);
        result
    }

    fn copy_graph(mut self, inputs: &[Value], rewrite: &mut dyn Rewrite) -> Result<Graph> {
        let source = self.source;
        let results = self.copy_block(source.main(), inputs, rewrite)?;
        source.outputs().iter().zip(results).for_each(|(port, value)| self.output_as(port, value));
        Ok(self.finish())
    }
}

/// Copies `graph`, replacing each node for which `rewrite` gives values.
pub fn rebuild(
    graph: &Graph,
    mut rewrite: impl FnMut(&mut Rebuild, &Node) -> Result<Option<Vec<Value>>>,
) -> Result<Graph> {
    rebuild_with(graph, &mut rewrite)
}

/// As [`rebuild`], for a rewrite that has to pass itself on to nested blocks.
pub fn rebuild_with(graph: &Graph, rewrite: &mut dyn Rewrite) -> Result<Graph> {
    let mut rebuild = Rebuild::new(graph);
    let inputs = rebuild.copy_inputs()?;
    rebuild.copy_graph(&inputs, rewrite)
}

/// The graph for inputs of exactly these shapes, in which all shape arithmetic has been folded.
pub fn specialize(graph: &Graph, shapes: &[Vec<usize>]) -> Result<Graph> {
    graph.check_input_shapes(shapes.iter().map(Vec::as_slice))?;
    let mut rebuild = Rebuild::new(graph);
    let fixed = graph.inputs().iter().zip(shapes);
    let inputs: Vec<_> = fixed
        .map(|(port, shape)| rebuild.typed_input(&port.name, Type::fixed(graph.dtype(port.value), shape)))
        .collect::<Result<_>>()?;
    rebuild.copy_graph(&inputs, &mut Verbatim).map_err(crate::eval::blame_input)
}
