//! Values that a loop appends to, such as the keys and values of a decoder.
//!
//! With the growing axis outermost, each version starts with the bytes of the one before. So it can share that one's
//! memory, and an iteration writes only what is new.

use rustc_hash::{FxHashMap, FxHashSet};
use umiak_ir::interpreter::Segment;
use umiak_ir::{Graph, LoopStep, Node, NodeId, Op, Rebuild, Result, Rewrite, Value, rebuild_with};
use umiak_schedule::{Buffer, Home, Output, Schedule, Task, View, Work};

use super::loops;

/// The output of a segment that starts with the bytes of one of its inputs, which no step copies.
#[derive(Clone, Copy, Debug)]
pub struct Append {
    pub input: usize,
    pub output: usize,
}

/// For each carried value, the concatenation that appends to it and its axis, if there is one.
fn appends<'a>(graph: &'a Graph, node: &'a Node) -> impl Iterator<Item = Option<(&'a Node, usize)>> {
    let body = &node.blocks[0];
    body.params.iter().zip(&body.results).skip(1).map(|(&param, &next)| {
        let concat = graph.producer(next)?;
        let Op::Concat { axis } = concat.op else { return None };
        (concat.inputs[0] == param).then_some((concat, axis))
    })
}

pub fn grows(graph: &Graph, node: &Node) -> bool {
    appends(graph, node).any(|append| append.is_some())
}

/// The nodes inside loops that append to a value. Their sizes tend to be new in each iteration.
pub fn growing_nodes(graph: &Graph) -> FxHashSet<NodeId> {
    let growing = loops(graph).filter(|node| grows(graph, node));
    growing.flat_map(|node| graph.nodes_within(&node.blocks[0])).map(|inner| inner.id).collect()
}

/// Has loops carry what they append to with the growing axis first. Its readers get a transposed view.
pub fn grow_outermost(graph: Graph) -> Result<Graph> {
    let grows_inside = |node| appends(&graph, node).flatten().any(|(_, axis)| axis > 0);
    if loops(&graph).any(grows_inside) {
        rebuild_with(&graph, &mut GrowOutermost::default())
    } else {
        Ok(graph)
    }
}

#[derive(Default)]
struct GrowOutermost {
    /// For each concatenation that appends, its axis, and the value as it is carried: before it, and then after it.
    open: FxHashMap<Value, (usize, Value)>,
}

impl Rewrite for GrowOutermost {
    fn rewrite(&mut self, r: &mut Rebuild, node: &Node) -> Result<Option<Vec<Value>>> {
        if let Some((axis, stored)) = node.outputs.first().and_then(|output| self.open.get_mut(output)) {
            let mut parts = vec![*stored];
            for part in r.mapped_all(&node.inputs[1..])? {
                parts.push(r.move_axis(part, *axis, 0)?);
            }
            *stored = r.concat(&parts, 0)?;
            return Ok(Some(vec![r.move_axis(*stored, 0, *axis)?]));
        }
        if node.op != Op::Loop {
            return Ok(None);
        }
        let found = appends(r.source, node).enumerate();
        let caches: Vec<_> = found
            .filter_map(|(position, found)| found.map(|(concat, axis)| (position, concat.output(), axis)))
            .collect();
        let mut inputs = r.mapped_all(&node.inputs)?;
        for &(position, _, axis) in &caches {
            inputs[2 + position] = r.move_axis(inputs[2 + position], axis, 0)?;
        }
        let mut results = r.repeat(Some(inputs[0]), inputs[1], &inputs[2..], |r, iteration, carried| {
            let mut arguments = [&[iteration], carried].concat();
            for &(position, concat, axis) in &caches {
                arguments[1 + position] = r.move_axis(carried[position], 0, axis)?;
                self.open.insert(concat, (axis, carried[position]));
            }
            let mut results = r.copy_block(&node.blocks[0], &arguments, self)?;
            for (position, concat, _) in &caches {
                results[1 + position] = self.open[concat].1;
            }
            let scanned = results.split_off(1 + carried.len());
            Ok(LoopStep { condition: results.remove(0), carried: results, scanned })
        })?;
        for &(position, _, axis) in &caches {
            results[position] = r.move_axis(results[position], 0, axis)?;
        }
        Ok(Some(results))
    }
}

/// The inputs of the segment that it appends to for a loop, each with the output that it becomes.
fn appended(graph: &Graph, segment: &Segment) -> Vec<Append> {
    let concats = loops(graph).flat_map(|node| appends(graph, node)).flatten();
    let positions = |(concat, _): (&Node, usize)| {
        let input = segment.inputs.iter().position(|&input| input == concat.inputs[0])?;
        Some(Append { input, output: segment.outputs.iter().position(|&output| output == concat.output())? })
    };
    concats.filter_map(positions).collect()
}

/// Takes the copies of what loops append to out of the schedule, and leaves them to whoever runs it.
pub fn append_in_place(graph: &Graph, segment: &Segment, schedule: &mut Schedule) -> Vec<Append> {
    let mut found = Vec::new();
    for Append { input, output } in appended(graph, segment) {
        let Output::Stored(whole) = &schedule.outputs[output] else { continue };
        let working = &schedule.storage.working;
        let is_start = |view: &View| view.offset.is(0) && view.is_row_major();
        let is_input = |view: &View| {
            matches!(view.buffer, Buffer::Working(index) if working[index].home == Home::Input(input) && working[index].count == view.count())
                && is_start(view)
        };
        let copies_input = |task: &Task| {
            let source = match task.work {
                Work::Pointwise => task.sink.expression.as_view(),
                Work::Operator(Op::Concat { axis: 0 }) => Some(task.operands[0].view()),
                _ => None,
            };
            task.sink.destination.buffer == whole.buffer
                && is_start(&task.sink.destination)
                && source.is_some_and(is_input)
        };
        let Some(position) = schedule.tasks.iter().position(copies_input) else { continue };
        let task = &mut schedule.tasks[position];
        if task.operands.len() > 1 {
            let old = task.operands.remove(0).shape()[0];
            task.sink.destination =
                task.sink.destination.sliced(0, old, task.sink.destination.shape[0] - old);
        } else {
            schedule.tasks.remove(position);
        }
        found.push(Append { input, output });
    }
    found
}
