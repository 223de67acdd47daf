//! Decides whether a loop is resident, and how many iterations one launch runs.

use rustc_hash::{FxHashMap, FxHashSet};
use umiak_ir::interpreter::Segment;
use umiak_ir::{Graph, Node, Op, Result, Value};
use umiak_schedule::{Region, Schedule, Size, Storage, Task, fuse, is_one_segment, lay_out, size_inputs};

use super::caches::grows;
use super::planner::{Planner, has_part};
use crate::step::{Kernel, Target};

/// The largest cluster that every Hopper GPU can run.
const CLUSTER_BLOCKS: usize = 8;
/// Bounds the time to compile the kernel.
const MOST_TASKS: usize = 96;
/// What the interpreter takes for a kernel, and for an iteration.
const KERNEL_CYCLES: usize = 5_000;
const ITERATION_CYCLES: usize = 20_000;
/// Bounds on one launch, after which the host can see an interrupt or a fault. Displays tolerate no long kernels.
const MOST_CYCLES: usize = 100_000_000;
const MOST_ITERATIONS: usize = 4096;
const MOST_SCANNED_BYTES: usize = 64 << 20;

/// A pseudo-segment for a loop that may become resident at some sizes: its one node is the loop, and its inputs are
/// the body's parameters and what it captures. Also gives which of those decide shapes.
pub fn resident_segment(graph: &Graph, node: &Node) -> Option<(Segment, Vec<bool>)> {
    let block = node.blocks.first().filter(|_| node.op == Op::Loop && !grows(graph, node))?;
    let body = body_segment(graph, node);
    let is_size = size_inputs(graph, &body);
    let is_possible = graph.nodes(block).all(|inner| has_part(&inner.op))
        && !is_size[..block.params.len()].contains(&true)
        && is_one_segment(graph, &block.nodes);
    is_possible.then(|| (Segment { nodes: vec![node.id], inputs: body.inputs, outputs: Vec::new() }, is_size))
}

/// Whether the loop's condition is always true, so that only its limit ends it.
pub fn is_counted(graph: &Graph, node: &Node) -> bool {
    graph.uniform_value(node.blocks[0].results[0]) == Some(1.0)
}

fn body_segment(graph: &Graph, node: &Node) -> Segment {
    let (block, mut seen) = (&node.blocks[0], FxHashSet::default());
    let captured = graph.captures(node).into_iter().filter(|&value| graph.constant(value).is_none());
    let results = &block.results[usize::from(is_counted(graph, node))..];
    Segment {
        nodes: block.nodes.clone(),
        inputs: block.params.iter().copied().chain(captured).collect(),
        outputs: results.iter().copied().filter(|&result| seen.insert(result)).collect(),
    }
}

/// The steps that run some iterations. There are none, and no outputs, at sizes where the interpreter is better.
///
/// After the inputs of [`resident_segment`] enters a vector of sizes: the first iteration, and how many may run. The
/// outputs are those of the loop, with room in each scan for the most that one launch runs, and then the step's report.
pub fn plan_loop(graph: &Graph, node: &Node, target: Target) -> Result<Schedule<Kernel>> {
    let declined = || Schedule { tasks: Vec::new(), storage: Storage::default(), outputs: Vec::new() };
    Ok(plan_resident(graph, node, target)?.unwrap_or_else(declined))
}

fn plan_resident(graph: &Graph, node: &Node, target: Target) -> Result<Option<Schedule<Kernel>>> {
    let (block, body) = (&node.blocks[0], body_segment(graph, node));
    let region = Region::new(graph, &body)?;
    let keeps_shape = |(&param, &next): (&Value, &Value)| region.shape(param) == region.shape(next);
    // Which way a loop runs depends on the size of the batch, and the two round differently.
    if target.is_batch_invariant || !block.params.iter().zip(&block.results).skip(1).all(keeps_shape) {
        return Ok(None);
    }
    let Schedule { tasks, storage, outputs } = lay_out(&region, &fuse(&region))?;
    let (early, tasks): (Vec<_>, Vec<_>) = tasks.into_iter().partition(Task::fills_constant);
    let interpreted_cycles = tasks.len() * KERNEL_CYCLES + ITERATION_CYCLES;
    let blocks = if target.uses_hopper() { CLUSTER_BLOCKS } else { 1 };
    let mut planner = Planner::new(node, storage, early, blocks);
    if tasks.len() > MOST_TASKS || !tasks.into_iter().all(|task| planner.add(task)) {
        return Ok(None);
    }
    let results = body.outputs.iter().zip(outputs).map(|(&value, output)| (value, planner.stored(output)));
    let results: FxHashMap<_, _> = results.collect();

    let cycles = planner.cycles();
    if cycles > interpreted_cycles {
        return Ok(None);
    }
    let (carried, scanned) = block.results[1..].split_at(block.params.len() - 1);
    let row_bytes = |sum: Size, value| sum + results[value].count() * graph.dtype(*value).size();
    let by_memory = Size::from(MOST_SCANNED_BYTES) / scanned.iter().fold(1.into(), row_bytes);
    let [first_iteration, wanted] = iterations(&region);
    let most_iterations =
        (Size::from(MOST_CYCLES) / cycles).min(by_memory).min(MOST_ITERATIONS).max(1).min(wanted);

    for (position, next) in carried.iter().enumerate() {
        planner.carry(1 + position, &results[next]);
    }
    for row in scanned {
        planner.scan(&results[row], most_iterations);
    }
    planner.finish(results.get(&block.results[0]).cloned(), [first_iteration, most_iterations], target)
}

/// The two sizes that enter last.
fn iterations(region: &Region) -> [Size; 2] {
    let numbers =
        |&input| region.graph.rank(input) + region.known(input).map_or(0, |known| known.elements.len());
    let before: usize = region.segment.inputs.iter().map(numbers).sum();
    [1, 2].map(|position| Size::given(before + position))
}
