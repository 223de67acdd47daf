//! `If` and `Loop`, for every back end that leaves control flow to the host.
//!
//! A back end cuts each straight run of nodes into [`Segment`]s, and prepares them once. Its [`Machine`] then
//! runs them, on whatever it holds tensors in.

use rustc_hash::{FxHashMap, FxHashSet};
use umiak_tensor::{DType, Result, Tensor, ensure, error};

use crate::{Block, Graph, Node, NodeId, Op, Value, interrupt};

/// Nodes without control flow that a back end runs in one go.
#[derive(Clone, Debug)]
pub struct Segment {
    pub nodes: Vec<NodeId>,
    /// What the nodes read from outside, each once, in order of first use. Constants are left out.
    pub inputs: Vec<Value>,
    /// The results that something after the segment reads.
    pub outputs: Vec<Value>,
}

/// A block's stages in order. `S` is what the back end has made of a segment.
pub struct Program<S> {
    pub stages: Vec<Stage<S>>,
}

pub struct Stage<S> {
    pub work: Work<S>,
    /// The block's own values that nothing later reads.
    pub dead: Vec<Value>,
}

pub enum Work<S> {
    Segment(Segment, S),
    /// An `If` or a `Loop`, with a program for each of its blocks.
    Control(NodeId, Vec<Program<S>>),
}

/// Runs segments, and does the little that control flow needs of tensors.
pub trait Machine {
    type Prepared;
    /// A tensor, wherever it is. Clones share their memory.
    type Datum: Clone + From<Tensor>;

    /// Gives `segment.outputs` from `segment.inputs`. The interpreter keeps no clone of an input that is dead.
    fn run(
        &mut self,
        segment: &Segment,
        prepared: &Self::Prepared,
        inputs: Vec<Self::Datum>,
    ) -> Result<Vec<Self::Datum>>;

    /// The one element of a condition or a trip count, which `node` needs.
    fn number(&mut self, node: &Node, datum: &Self::Datum) -> Result<i64>;

    fn shape<'a>(&self, datum: &'a Self::Datum) -> &'a [usize];

    /// Joins the items, which have one shape and may be none, along the new first axis of `shape`.
    fn stack(&mut self, items: &[Self::Datum], dtype: DType, shape: &[usize]) -> Result<Self::Datum>;

    /// May run a whole `Loop` in its own way, and give its results. It is offered those that run at least once.
    /// `carried` holds the first values, and `load` gives values from outside the loop.
    fn repeat(
        &mut self,
        _node: &Node,
        _limit: i64,
        _carried: &[Self::Datum],
        _load: impl Fn(&[Value]) -> Result<Vec<Self::Datum>>,
    ) -> Result<Option<Vec<Self::Datum>>> {
        Ok(None)
    }

    /// Whether [`Self::number`] would have to wait for this condition.
    fn is_pending(&self, _condition: &Self::Datum) -> bool {
        false
    }

    /// While a loop's condition is pending, this is told the segment that runs next unless the loop ends, with its
    /// inputs. The end is told to [`Self::finish_control`].
    fn anticipate(
        &mut self,
        _segment: &Segment,
        _prepared: &Self::Prepared,
        _inputs: &[Self::Datum],
    ) -> Result<()> {
        Ok(())
    }

    /// Called before each iteration of a loop.
    fn iterate(&mut self) -> Result<()> {
        Ok(())
    }

    /// Sees the results of an `If` or a `Loop`, and may replace them.
    fn finish_control(&mut self, _node: &Node, _results: &mut [Self::Datum]) -> Result<()> {
        Ok(())
    }
}

impl Program<()> {
    /// `cut` divides a straight run of nodes into the nodes of consecutive segments.
    pub fn new(graph: &Graph, cut: &mut dyn FnMut(&[NodeId]) -> Vec<Vec<NodeId>>) -> Self {
        Self::of_block(graph, graph.main(), cut)
    }

    fn of_block(graph: &Graph, block: &Block, cut: &mut dyn FnMut(&[NodeId]) -> Vec<Vec<NodeId>>) -> Self {
        let is_straight = |&id: &NodeId| graph.node(id).blocks.is_empty();
        let mut works = Vec::new();
        for run in block.nodes.chunk_by(|a, b| is_straight(a) && is_straight(b)) {
            if is_straight(&run[0]) {
                let pieces = cut(run).into_iter().filter(|nodes| !nodes.is_empty());
                works.extend(pieces.map(|nodes| Work::Segment(Segment::of(graph, nodes), ())));
            } else {
                let bodies = graph.node(run[0]).blocks.iter().map(|body| Self::of_block(graph, body, cut));
                works.push(Work::Control(run[0], bodies.collect()));
            }
        }

        let own: FxHashSet<_> =
            graph.nodes(block).flat_map(|node| &node.outputs).chain(&block.params).copied().collect();
        let mut live: FxHashSet<_> = block.results.iter().copied().collect();
        let mut stages = Vec::with_capacity(works.len());
        for mut work in works.into_iter().rev() {
            let mut dead = match &mut work {
                Work::Segment(segment, ()) => {
                    segment.outputs.retain(|output| live.contains(output));
                    segment.inputs.clone()
                }
                Work::Control(id, _) => {
                    [graph.reads(graph.node(*id)), graph.node(*id).outputs.clone()].concat()
                }
            };
            dead.retain(|&value| live.insert(value) && own.contains(&value));
            stages.push(Stage { work, dead });
        }
        stages.reverse();
        Self { stages }
    }

    /// Prepares each segment, in order.
    pub fn prepare<S>(self, prepare: &mut dyn FnMut(&Segment) -> Result<S>) -> Result<Program<S>> {
        let mut stages = Vec::with_capacity(self.stages.len());
        for Stage { work, dead } in self.stages {
            let work = match work {
                Work::Segment(segment, ()) => {
                    let prepared = prepare(&segment)?;
                    Work::Segment(segment, prepared)
                }
                Work::Control(id, bodies) => Work::Control(
                    id,
                    bodies.into_iter().map(|body| body.prepare(prepare)).collect::<Result<_>>()?,
                ),
            };
            stages.push(Stage { work, dead });
        }
        Ok(Program { stages })
    }
}

impl Segment {
    fn of(graph: &Graph, nodes: Vec<NodeId>) -> Self {
        let (mut seen, mut inputs, mut outputs) = (FxHashSet::default(), Vec::new(), Vec::new());
        for node in nodes.iter().map(|&id| graph.node(id)) {
            for &value in &node.inputs {
                if graph.constant(value).is_none() && seen.insert(value) {
                    inputs.push(value);
                }
            }
            seen.extend(&node.outputs);
            outputs.extend(&node.outputs);
        }
        Self { nodes, inputs, outputs }
    }
}

impl<S> Program<S> {
    /// The segments of all blocks, in order.
    pub fn segments(&self) -> Vec<(&Segment, &S)> {
        let mut segments = Vec::new();
        for stage in &self.stages {
            match &stage.work {
                Work::Segment(segment, prepared) => segments.push((segment, prepared)),
                Work::Control(_, bodies) => segments.extend(bodies.iter().flat_map(Self::segments)),
            }
        }
        segments
    }

    /// Runs `graph`, which the program was made from, on inputs that have been checked.
    pub fn run<M: Machine<Prepared = S>>(
        &self,
        graph: &Graph,
        machine: &mut M,
        inputs: Vec<M::Datum>,
    ) -> Result<Vec<M::Datum>> {
        Interpreter { graph, machine, data: Default::default() }.block(graph.main(), self, inputs)
    }
}

struct Interpreter<'a, M: Machine> {
    graph: &'a Graph,
    machine: &'a mut M,
    data: FxHashMap<Value, M::Datum>,
}

fn load<D: Clone + From<Tensor>>(
    graph: &Graph,
    data: &FxHashMap<Value, D>,
    values: &[Value],
) -> Result<Vec<D>> {
    let find =
        |value: &Value| data.get(value).cloned().or_else(|| graph.constant(*value).cloned().map(D::from));
    let found: Option<_> = values.iter().map(find).collect();
    found.ok_or_else(|| error!(Model, "a value is read before it is made"))
}

impl<M: Machine> Interpreter<'_, M> {
    fn load(&self, values: &[Value]) -> Result<Vec<M::Datum>> {
        load(self.graph, &self.data, values)
    }

    fn store(&mut self, values: &[Value], data: Vec<M::Datum>) {
        self.data.extend(values.iter().copied().zip(data));
    }

    fn release(&mut self, values: &[Value]) {
        for value in values {
            self.data.remove(value);
        }
    }

    fn block(
        &mut self,
        block: &Block,
        program: &Program<M::Prepared>,
        arguments: Vec<M::Datum>,
    ) -> Result<Vec<M::Datum>> {
        self.store(&block.params, arguments);
        for Stage { work, dead } in &program.stages {
            interrupt::check()?;
            match work {
                Work::Segment(segment, prepared) => {
                    let inputs = self.load(&segment.inputs)?;
                    self.release(dead);
                    let results = self.machine.run(segment, prepared, inputs)?;
                    self.store(&segment.outputs, results);
                }
                Work::Control(id, bodies) => {
                    let node = self.graph.node(*id);
                    let mut results = self.control(node, bodies)?;
                    self.machine.finish_control(node, &mut results)?;
                    self.store(&node.outputs, results);
                    self.release(dead);
                }
            }
        }
        self.load(&block.results)
    }

    fn control(&mut self, node: &Node, bodies: &[Program<M::Prepared>]) -> Result<Vec<M::Datum>> {
        let mut operands = self.load(&node.inputs)?;
        let first = self.machine.number(node, &operands.remove(0))?;
        if node.op == Op::Loop {
            return self.repeat(node, &bodies[0], first, operands);
        }
        let arm = usize::from(first == 0);
        self.block(&node.blocks[arm], &bodies[arm], Vec::new())
    }

    /// `state` is the condition, then the carried values.
    fn repeat(
        &mut self,
        node: &Node,
        body: &Program<M::Prepared>,
        limit: i64,
        mut state: Vec<M::Datum>,
    ) -> Result<Vec<M::Datum>> {
        let state_length = state.len();
        let scanned = &node.outputs[state_length - 1..];
        let mut scans = vec![Vec::new(); scanned.len()];
        for iteration in 0..limit {
            if self.machine.is_pending(&state[0]) {
                self.anticipate(&node.blocks[0], body, iteration, &state[1..])?;
            }
            if self.machine.number(node, &state[0])? == 0 {
                break;
            }
            let outer = |values: &[Value]| load(self.graph, &self.data, values);
            if iteration == 0
                && let Some(results) = self.machine.repeat(node, limit, &state[1..], outer)?
            {
                return Ok(results);
            }
            interrupt::check().and_then(|()| self.machine.iterate()).map_err(|error| node.blame(error))?;
            state[0] = Tensor::scalar(iteration).into();
            state = self.block(&node.blocks[0], body, state)?;
            for (scan, item) in scans.iter_mut().zip(state.drain(state_length..)) {
                scan.push(item);
            }
        }
        state.remove(0);
        for (&output, items) in scanned.iter().zip(scans) {
            state.push(self.stack(output, &items).map_err(|error| node.blame(error))?);
        }
        Ok(state)
    }

    fn anticipate(
        &mut self,
        block: &Block,
        body: &Program<M::Prepared>,
        iteration: i64,
        carried: &[M::Datum],
    ) -> Result<()> {
        let Some(Stage { work: Work::Segment(segment, prepared), .. }) = body.stages.first() else {
            return Ok(());
        };
        self.store(&block.params, [&[Tensor::scalar(iteration).into()], carried].concat());
        let inputs = self.load(&segment.inputs)?;
        self.release(&block.params);
        self.machine.anticipate(segment, prepared, &inputs)
    }

    fn stack(&mut self, output: Value, items: &[M::Datum]) -> Result<M::Datum> {
        let ty = self.graph.ty(output);
        let if_empty = || ty.shape[1..].iter().map(|dim| dim.extent().unwrap_or(0)).collect();
        let shape: Vec<_> = items.first().map_or_else(if_empty, |item| self.machine.shape(item).to_vec());
        ensure!(
            items.iter().all(|item| self.machine.shape(item) == shape),
            Input,
            "the iterations give results of different shapes"
        );
        self.machine.stack(items, ty.dtype, &[&[items.len()][..], &shape].concat())
    }
}
