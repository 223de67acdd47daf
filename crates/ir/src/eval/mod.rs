//! Runs graphs on the CPU.

mod dispatch;
pub mod interpreter;
mod room;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use umiak_tensor::{DType, Error, ErrorKind, Result, Tensor, ensure, ensure_room, f16, kernels};

pub use dispatch::evaluate_op;

use crate::{Graph, Node, Op, Unsupported};
use interpreter::{Machine, Program, Segment};

/// Anything that runs one graph on host tensors.
pub trait Executor: Send + Sync {
    /// Takes the inputs, and gives the outputs, in the graph's order.
    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>>;
}

/// Sees each node as it finishes, with its results, which it may replace. An error ends the run.
pub type Observer<'a> = dyn FnMut(&Node, &mut [Tensor]) -> Result<()> + 'a;

/// The reference back end. Each float16 or bfloat16 operator computes in float32 and rounds its result.
pub struct Evaluator {
    graph: Arc<Graph>,
    /// Each node is a segment.
    program: Program<()>,
    max_iterations: u64,
    checks_overflow: bool,
}

impl Evaluator {
    pub fn new(graph: impl Into<Arc<Graph>>) -> Self {
        let graph: Arc<Graph> = graph.into();
        let program = Program::new(&graph, &mut |nodes| nodes.iter().map(|&node| vec![node]).collect());
        Self { graph, program, max_iterations: u64::MAX, checks_overflow: false }
    }

    /// Fails a run whose loops, all together, make more iterations than this.
    pub fn with_max_iterations(self, max_iterations: u64) -> Self {
        Self { max_iterations, ..self }
    }

    /// Fails a run, with [`ErrorKind::Overflow`], at the first operator whose result leaves the range of FP16.
    pub fn with_overflow_check(self, checks_overflow: bool) -> Self {
        Self { checks_overflow, ..self }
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
        self.program.run(&self.graph, &mut Run { evaluator: self, observer, iterations: 0 }, inputs.to_vec())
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
    iterations: u64,
}

impl Machine for Run<'_, '_> {
    type Prepared = ();
    type Datum = Tensor;

    fn run(&mut self, segment: &Segment, (): &(), inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let graph = self.evaluator.graph();
        let node = graph.node(segment.nodes[0]);
        let given: FxHashMap<_, _> = segment.inputs.iter().zip(&inputs).collect();
        let operands: Vec<_> =
            node.inputs.iter().map(|value| graph.constant(*value).unwrap_or_else(|| given[value])).collect();
        let mut results = evaluate_op(&node.op, &operands).map_err(|error| node.blame(blame_input(error)))?;
        if self.evaluator.checks_overflow {
            ensure_in_range(&node.op, &operands, &results).map_err(|error| node.blame(error))?;
        }
        (self.observer)(node, &mut results)?;
        let made: FxHashMap<_, _> = node.outputs.iter().zip(results).collect();
        Ok(segment.outputs.iter().map(|output| made[output].clone()).collect())
    }

    fn number(&mut self, _: &Node, tensor: &Tensor) -> Result<i64> {
        Ok(tensor.to_i64s()[0])
    }

    fn shape<'a>(&self, tensor: &'a Tensor) -> &'a [usize] {
        tensor.shape()
    }

    fn stack(&mut self, items: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        ensure_room(shape.iter().product::<usize>() * dtype.size())?;
        Ok(kernels::concat(&Vec::from_iter(items), 0, dtype, shape))
    }

    fn iterate(&mut self) -> Result<()> {
        let most = self.evaluator.max_iterations;
        self.iterations += 1;
        ensure!(
            self.iterations <= most,
            Runtime,
            "the loop is still running after the limit of {most} iterations"
        );
        Ok(())
    }

    fn finish_control(&mut self, node: &Node, results: &mut [Tensor]) -> Result<()> {
        (self.observer)(node, results)
    }
}

/// An infinity that float32 would give too, such as that of a mask, is no overflow.
fn ensure_in_range(op: &Op, operands: &[&Tensor], results: &[Tensor]) -> Result<()> {
    let is_half = |x: &Tensor| x.dtype() == DType::F16;
    if results.iter().filter(|x| is_half(x)).all(|x| x.values::<f16>().iter().all(|x| x.is_finite())) {
        return Ok(());
    }
    let wide: Vec<_> =
        operands.iter().map(|&x| if is_half(x) { x.cast(DType::F32) } else { x.clone() }).collect();
    let exact = if matches!(op, Op::Cast(_)) { wide } else { evaluate_op(op, &Vec::from_iter(&wide))? };
    for (result, exact) in results.iter().zip(exact).filter(|(result, _)| is_half(result)) {
        let (rounded, exact) = (result.values::<f16>(), exact.values::<f64>());
        let overflows =
            rounded.iter().zip(&*exact).any(|(rounded, exact)| !rounded.is_finite() && exact.is_finite());
        ensure!(!overflows, Overflow, "its result leaves the range of FP16");
    }
    Ok(())
}
