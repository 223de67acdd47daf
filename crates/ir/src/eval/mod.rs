//! Runs graphs on the CPU.

mod dispatch;

use std::sync::Arc;

use umiak_tensor::{DType, Error, ErrorKind, Result, Tensor, ensure, error, kernels};

pub use dispatch::evaluate_op;

use crate::{Block, Graph, Node, Op, Unsupported, Value, interrupt};

/// A graph that is ready to run on some back end.
pub trait Executor: Send + Sync {
    /// Takes the inputs, and gives the outputs, in the graph's order.
    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>>;
}

/// Sees each node as it finishes, with its results, which it may replace. An error ends the run.
pub type Observer<'a> = dyn FnMut(&Node, &mut [Tensor]) -> Result<()> + 'a;

/// The reference back end. Each float16 operator computes in float32 and rounds its result.
pub struct Evaluator {
    graph: Arc<Graph>,
    /// For each node, the values of its own block that nothing later reads.
    last_reads: Vec<Vec<Value>>,
    max_iterations: u64,
}

impl Evaluator {
    pub fn new(graph: impl Into<Arc<Graph>>) -> Self {
        let graph: Arc<Graph> = graph.into();
        let mut last_reads = vec![Vec::new(); graph.node_count()];
        let nodes = graph.all_nodes();
        for block in nodes.iter().flat_map(|node| &node.blocks).chain([graph.main()]) {
            let mut last_reader = rustc_hash::FxHashMap::default();
            for node in graph.nodes(block) {
                for value in graph.reads(node) {
                    last_reader.entry(value).and_modify(|reader| *reader = node.id);
                }
                last_reader.extend(node.outputs.iter().map(|&output| (output, node.id)));
            }
            for result in &block.results {
                last_reader.remove(result);
            }
            last_reader.into_iter().for_each(|(value, reader)| last_reads[reader.index()].push(value));
        }
        Self { graph, last_reads, max_iterations: u64::MAX }
    }

    /// Fails a run whose loops, all together, make more iterations than this.
    pub fn with_max_iterations(self, max_iterations: u64) -> Self {
        Self { max_iterations, ..self }
    }

    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// What the evaluator cannot run.
    pub fn unsupported(graph: &Graph) -> Vec<Unsupported> {
        let custom = graph.all_nodes().into_iter().filter(|node| matches!(node.op, Op::Custom(_)));
        custom.map(|node| Unsupported::new(node, "a custom operator can only be written to ONNX")).collect()
    }

    pub fn run_observed(&self, inputs: &[Tensor], observer: &mut Observer) -> Result<Vec<Tensor>> {
        self.graph.check_inputs(inputs)?;
        Run::new(self, observer).block(self.graph.main(), inputs.to_vec())
    }
}

impl Executor for Evaluator {
    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.run_observed(inputs, &mut |_, _| Ok(()))
    }
}

/// The builder accepted the graph, so shapes that clash at run time come from the inputs.
pub(crate) fn blame_input(error: Error) -> Error {
    if error.kind() == ErrorKind::Model { error.with_kind(ErrorKind::Input) } else { error }
}

struct Run<'a, 'o> {
    evaluator: &'a Evaluator,
    observer: &'a mut Observer<'o>,
    tensors: Vec<Option<Tensor>>,
    iterations: u64,
}

impl<'a, 'o> Run<'a, 'o> {
    fn new(evaluator: &'a Evaluator, observer: &'a mut Observer<'o>) -> Self {
        Self { evaluator, observer, tensors: vec![None; evaluator.graph.value_count()], iterations: 0 }
    }

    fn store(&mut self, values: &[Value], tensors: Vec<Tensor>) {
        values.iter().zip(tensors).for_each(|(value, tensor)| self.tensors[value.index()] = Some(tensor));
    }

    fn load(&self, values: &[Value]) -> Result<Vec<&Tensor>> {
        let find =
            |&value: &Value| self.evaluator.graph.constant(value).or(self.tensors[value.index()].as_ref());
        values
            .iter()
            .map(find)
            .collect::<Option<_>>()
            .ok_or_else(|| error!(Model, "a value is read before it is made"))
    }

    fn block(&mut self, block: &Block, arguments: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let evaluator = self.evaluator;
        self.store(&block.params, arguments);
        for node in evaluator.graph.nodes(block) {
            interrupt::check()?;
            let mut results = self.node(node)?;
            (self.observer)(node, &mut results)?;
            self.store(&node.outputs, results);
            evaluator.last_reads[node.id.index()].iter().for_each(|value| self.tensors[value.index()] = None);
        }
        Ok(self.load(&block.results)?.into_iter().cloned().collect())
    }

    fn node(&mut self, node: &Node) -> Result<Vec<Tensor>> {
        let operands = self.load(&node.inputs)?;
        match node.op {
            Op::If => self.block(&node.blocks[usize::from(!is_true(operands[0]))], Vec::new()),
            Op::Loop => self.repeat(node, operands.into_iter().cloned().collect()),
            _ => evaluate_op(&node.op, &operands).map_err(|error| node.blame(blame_input(error))),
        }
    }

    fn repeat(&mut self, node: &Node, mut state: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let limit = state.remove(0).to_i64s()[0];
        // The state is the condition, then the carried values.
        let state_length = state.len();
        let scanned_outputs = &node.outputs[state_length - 1..];
        let mut scans = vec![Vec::new(); scanned_outputs.len()];
        for iteration in 0..limit {
            if !is_true(&state[0]) {
                break;
            }
            self.count_iteration().map_err(|error| node.blame(error))?;
            state[0] = Tensor::scalar(iteration);
            state = self.block(&node.blocks[0], state)?;
            scans.iter_mut().zip(state.drain(state_length..)).for_each(|(scan, item)| scan.push(item));
        }
        state.remove(0);
        for (&output, items) in scanned_outputs.iter().zip(scans) {
            let ty = self.evaluator.graph.ty(output);
            let empty_shape = ty.shape[1..].iter().map(|dim| dim.extent().unwrap_or(0));
            state.push(stack(&items, ty.dtype, empty_shape.collect()).map_err(|error| node.blame(error))?);
        }
        Ok(state)
    }

    fn count_iteration(&mut self) -> Result<()> {
        let most = self.evaluator.max_iterations;
        self.iterations += 1;
        ensure!(
            self.iterations <= most,
            Runtime,
            "the loop is still running after the limit of {most} iterations"
        );
        interrupt::check()
    }
}

fn is_true(condition: &Tensor) -> bool {
    condition.bytes()[0] != 0
}

fn stack(items: &[Tensor], dtype: DType, shape_if_empty: Vec<usize>) -> Result<Tensor> {
    let shape = items.first().map_or(shape_if_empty, |item| item.shape().to_vec());
    ensure!(
        items.iter().all(|item| item.shape() == shape),
        Input,
        "the iterations give results of different shapes"
    );
    Ok(kernels::concat(&Vec::from_iter(items), 0, dtype, &[vec![items.len()], shape].concat()))
}
