//! Walks over a program's stages.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use umiak_ir::{Block, Node, Op, Result, Tensor, Value, ensure, error, evaluate_op, interrupt};

use super::lane::Lane;
use super::loaded::LoadedPlan;
use super::session::Session;
use super::tensor::{Datum, DeviceTensor};
use crate::program::{Program, Segment, Stage};

/// What a run did, for measurements.
pub enum Activity<'a> {
    /// A plan is about to be launched. Its inputs are in the arena.
    Launch(&'a Arc<LoadedPlan>, &'a Lane),
    /// The host computed this node, or fetched a condition or a size for it.
    Host(&'a Node, Duration),
}

pub type Observer<'a> = dyn FnMut(Activity) -> Result<()> + 'a;

pub struct Run<'a> {
    session: &'a Session,
    lane: &'a mut Lane,
    data: FxHashMap<Value, Datum>,
    observer: Option<&'a mut Observer<'a>>,
}

impl<'a> Run<'a> {
    pub fn new(session: &'a Session, lane: &'a mut Lane) -> Self {
        Self { session, lane, data: FxHashMap::default(), observer: None }
    }

    pub fn observed(self, observer: &'a mut Observer<'a>) -> Self {
        Self { observer: Some(observer), ..self }
    }

    pub fn main(mut self, inputs: Vec<Datum>) -> Result<Vec<Datum>> {
        self.block(self.session.graph.main(), &self.session.program, inputs)
    }

    fn datum(&self, value: Value) -> Result<Datum> {
        let constant = || self.session.graph.constant(value).cloned().map(Datum::Host);
        self.data
            .get(&value)
            .cloned()
            .or_else(constant)
            .ok_or_else(|| error!(Model, "a value is read before it is made"))
    }

    fn data(&self, values: &[Value]) -> Result<Vec<Datum>> {
        values.iter().map(|&value| self.datum(value)).collect()
    }

    /// Does `work` on the host with the elements of `data`, on behalf of `node`.
    fn on_host<T>(
        &mut self,
        node: &Node,
        data: &[Datum],
        work: impl FnOnce(Vec<Tensor>) -> Result<T>,
    ) -> Result<T> {
        let is_fetching = data.iter().any(|datum| matches!(datum, Datum::Device(_)));
        if self.observer.is_some() {
            self.lane.finish()?;
        }
        let started = Instant::now();
        let tensors = data.iter().map(|datum| datum.to_host(self.lane)).collect::<Result<_>>()?;
        let result = work(tensors).map_err(|error| node.blame(error))?;
        if let Some(observer) =
            self.observer.as_mut().filter(|_| is_fetching || crate::lower::runs_on_host(&node.op))
        {
            observer(Activity::Host(node, started.elapsed()))?;
        }
        Ok(result)
    }

    fn number(&mut self, node: &Node, datum: &Datum) -> Result<i64> {
        self.on_host(node, std::slice::from_ref(datum), |tensors| Ok(tensors[0].to_i64s()[0]))
    }

    fn block(&mut self, block: &Block, program: &Program, arguments: Vec<Datum>) -> Result<Vec<Datum>> {
        let graph = &self.session.graph;
        self.data.extend(block.params.iter().copied().zip(arguments));
        for (stage, dead) in &program.stages {
            interrupt::check()?;
            let (outputs, results) = match stage {
                Stage::Device(segment) => (&segment.outputs, self.segment(segment)?),
                Stage::Host(node) => (&graph.node(*node).outputs, self.evaluate(graph.node(*node))?),
                Stage::Control(node, bodies) => {
                    (&graph.node(*node).outputs, self.control(graph.node(*node), bodies)?)
                }
            };
            self.data.extend(outputs.iter().copied().zip(results));
            dead.iter().for_each(|value| drop(self.data.remove(value)));
        }
        self.data(&block.results)
    }

    fn segment(&mut self, segment: &Segment) -> Result<Vec<Datum>> {
        let sizes =
            self.on_host(self.session.graph.node(segment.nodes[0]), &self.data(&segment.sizes)?, Ok)?;
        let inputs = self.data(&segment.inputs)?;
        let plan = self.session.plan(segment, &inputs, sizes, self.lane)?;
        plan.enter(&inputs, self.lane)?;
        if let Some(observer) = &mut self.observer {
            observer(Activity::Launch(&plan, self.lane))?;
        }
        plan.launch(self.lane)?;
        plan.results(self.lane)
    }

    fn evaluate(&mut self, node: &Node) -> Result<Vec<Datum>> {
        let results = self.on_host(node, &self.data(&node.inputs)?, |operands| {
            evaluate_op(&node.op, &Vec::from_iter(&operands))
        })?;
        Ok(results.into_iter().map(Datum::Host).collect())
    }

    fn control(&mut self, node: &Node, bodies: &[Program]) -> Result<Vec<Datum>> {
        let mut operands = self.data(&node.inputs)?;
        let first = self.number(node, &operands.remove(0))?;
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
        body: &Program,
        limit: i64,
        mut state: Vec<Datum>,
    ) -> Result<Vec<Datum>> {
        let state_length = state.len();
        let scanned = &node.outputs[state_length - 1..];
        let mut scans = vec![Vec::new(); scanned.len()];
        for iteration in 0..limit {
            interrupt::check()?;
            if self.number(node, &state[0])? == 0 {
                break;
            }
            state[0] = Datum::Host(Tensor::scalar(iteration));
            state = self.block(&node.blocks[0], body, state)?;
            scans.iter_mut().zip(state.drain(state_length..)).for_each(|(scan, item)| scan.push(item));
        }
        state.remove(0);
        for (&output, items) in scanned.iter().zip(scans) {
            state.push(self.stack(output, &items).map_err(|error| node.blame(error))?);
        }
        Ok(state)
    }

    fn stack(&mut self, output: Value, items: &[Datum]) -> Result<Datum> {
        let ty = self.session.graph.ty(output);
        let if_empty = || ty.shape[1..].iter().map(|dim| dim.extent().unwrap_or(0)).collect();
        let shape: Vec<_> = items.first().map_or_else(if_empty, |item| item.shape().to_vec());
        ensure!(
            items.iter().all(|item| item.shape() == shape),
            Input,
            "the iterations give results of different shapes"
        );
        let item_bytes = shape.iter().product::<usize>() * ty.dtype.size();
        let memory = self.lane.allocate(items.len() * item_bytes)?;
        for (index, item) in items.iter().enumerate() {
            // SAFETY: the memory has room for every item, and is freed in stream order.
            unsafe { item.copy_to(memory.address + (index * item_bytes) as u64, self.lane)? };
        }
        Ok(Datum::Device(DeviceTensor::new(ty.dtype, &[&[items.len()][..], &shape].concat(), memory)))
    }
}
