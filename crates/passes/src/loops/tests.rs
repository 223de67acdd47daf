use umiak_ir::{Builder, Combine, DType, Tensor, operands};

use super::*;
use crate::Target;
use crate::testing::*;

/// `i = start; while i < end: state = body(i, state); i += 1`, with Paddle's int32 counter of shape `[1]`.
fn counted(
    b: &mut Builder,
    (start, end): (i32, Value),
    initial: &[Value],
    mut body: impl FnMut(&mut Builder, Value, &[Value]) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    let (start, end) = (b.tensor(Tensor::vector(&[start])), b.cast(end, DType::I32)?);
    let condition = b.less(start, end)?;
    b.repeat(None, condition, &[initial, &[start, end]].concat(), |b, _, carried| {
        let &[ref state @ .., i, end] = carried else { unreachable!() };
        let (state, next) = (body(b, i, state)?, b.add(i, 1)?);
        Ok(LoopStep {
            condition: b.less(next, end)?,
            carried: [state, vec![next, end]].concat(),
            scanned: vec![],
        })
    })
}

/// The optimised graph's loop: how many values it carries, and the operators of its body.
#[track_caller]
fn loop_after(graph: &Graph, rule: &str, fires: bool) -> (usize, Vec<String>) {
    let (optimized, count) = optimized_for(Target::Any, graph, rule);
    assert_eq!(count > 0, fires, "\n{optimized}");
    let node = optimized.all_nodes().into_iter().find(|node| node.op == Op::Loop).unwrap();
    (node.inputs.len() - 2, optimized.nodes(&node.blocks[0]).map(|node| node.op.name()).collect())
}

#[test]
fn a_for_loop_loses_its_counter_and_its_condition() {
    // With an extent of 3 the first two loops run and the last does not.
    for start in [0, 2, 4] {
        let graph = graph_of(&[ANY, 4], |b, x| {
            let end = b.extent(x, 0)?;
            Ok(counted(b, (start, end), &[x], |b, _, state| Ok(vec![b.tanh(state[0])?]))?[0])
        });
        for rule in ["drop_idle_carried", "use_iteration_number", "count_trips"] {
            assert_eq!(loop_after(&graph, rule, true), (1, vec!["Tanh".into()]));
        }
    }
}

#[test]
fn the_counter_keeps_its_last_value() {
    let graph = graph_of(&[ANY], |b, x| {
        let end = b.extent(x, 0)?;
        Ok(counted(b, (4, end), &[], |_, _, _| Ok(vec![]))?[0])
    });
    assert_eq!(loop_after(&graph, "count_trips", true).0, 1);
}

#[test]
fn an_early_exit_stays_beside_the_limit() {
    let graph = graph_of(&[ANY], |b, x| {
        let go = b.scalar(DType::Bool, 1);
        let results = b.repeat(None, go, &[x], |b, iteration, state| {
            let next = b.add(state[0], 1.0)?;
            let largest = b.reduce_all(umiak_ir::Reduction::Max, next)?;
            let (is_small, is_early) = (b.less(largest, 3.5)?, b.less_equal(iteration, 5)?);
            Ok(LoopStep { condition: b.and(is_small, is_early)?, carried: vec![next], scanned: vec![] })
        })?;
        Ok(results[0])
    });
    assert_eq!(loop_after(&graph, "count_trips", true).1, ["Add", "ReduceMax", "Less"]);
}

#[test]
fn a_projection_of_the_input_leaves_the_loop() {
    let graph = graph_of(&[ANY, 4], |b, x| {
        let (end, weight) = (b.int(5), weights(b, &[4, 4]));
        let results = counted(b, (0, end), &[x, x], |b, _, state| {
            let keys = b.matmul(state[1], weight)?;
            Ok(vec![b.mul(state[0], keys)?, state[1]])
        })?;
        Ok(results[0])
    });
    assert_eq!(loop_after(&graph, "hoist_invariants", true), (1, vec!["Mul".into()]));
}

#[test]
fn an_index_that_the_loop_guards_stays_inside() {
    let graph = graph_of(&[ANY, 4], |b, x| {
        let end = b.extent(x, 0)?;
        let results = counted(b, (4, end), &[x], |b, _, state| {
            let fifth = b.gather(x, 4, 0)?;
            Ok(vec![b.add(state[0], fifth)?])
        })?;
        Ok(results[0])
    });
    assert_eq!(loop_after(&graph, "hoist_invariants", false).1, ["Gather", "Add"]);
}

/// Writes a state into row `i` of a buffer of six rows, for `i` in `start..end`.
fn decoder(start: i32, end: i64, reads_buffer: bool) -> Graph {
    graph_of(&[ANY, 6, 4], |b, buffer| {
        let (end, state) = (b.int(end), b.gather(buffer, 0, 1)?);
        let results = counted(b, (start, end), &[buffer, state], |b, i, carried| {
            let previous = if reads_buffer { b.gather(carried[0], 1, 1)? } else { carried[1] };
            let (state, batch) = (b.tanh(previous)?, b.extent(carried[0], 0)?);
            let operands = [carried[0], b.expand(i, &operands![batch, 1, 4])?, b.unsqueeze(state, &[1])?];
            Ok(vec![b.op(Op::ScatterElements { axis: 1, combine: Combine::Assign }, &operands)?, state])
        })?;
        Ok(results[0])
    })
}

#[test]
fn row_writes_become_a_scan_that_fills_all_or_part_of_the_buffer() {
    for end in [6, 4] {
        assert_eq!(loop_after(&decoder(0, end, false), "scan_row_writes", true), (1, vec!["Tanh".into()]));
    }
}

#[test]
fn a_buffer_that_is_read_or_written_at_an_offset_stays_carried() {
    loop_after(&decoder(0, 6, true), "scan_row_writes", false);
    loop_after(&decoder(1, 6, false), "scan_row_writes", false);
}
