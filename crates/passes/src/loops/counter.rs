//! `while i < n: i += 1`, which is how Paddle saves every `for` loop.

use umiak_ir::{Binary, DType, Graph, Op, Rebuild, Result, Value};

use super::{Carried, Edit, Loop, Pass};

/// An integer that grows by a constant is computed from the iteration number instead of being carried.
pub fn use_iteration_number(r: &mut Rebuild, looped: &Loop, pass: &mut Pass) -> Result<Option<Vec<Value>>> {
    let g = looped.graph;
    let step_of = |carried: Carried| {
        let (base, step) = offset_from(g, carried.next)?;
        let is_counter = base == carried.param && step != 0 && g.ty(base) == g.ty(carried.next);
        is_counter.then_some((carried.position, step))
    };
    let counters: Vec<_> = looped.carried().filter_map(step_of).collect();
    if counters.is_empty() {
        return Ok(None);
    }
    let initial = r.mapped_all(&looped.node.inputs[2..])?;
    let substitute = |r: &mut Rebuild, iteration: Value, arguments: &mut [Value]| {
        for &(position, step) in &counters {
            let (dtype, rank) = (r.dtype(initial[position]), r.rank(initial[position]));
            let travelled = r.mul(iteration, step)?;
            let travelled = r.cast(travelled, dtype)?;
            let travelled = r.with_rank(travelled, rank)?;
            arguments[position] = r.add(travelled, initial[position])?;
        }
        Ok(())
    };
    looped.rebuilt(r, pass, &Edit { substitute: Some(&substitute), ..Edit::default() }).map(Some)
}

/// Leaves room to add an offset to a bound.
const MAX_BOUND: i64 = 1 << 62;

/// A condition `iteration + k < n`, with `n` from outside, becomes the loop's limit.
pub fn count_trips(r: &mut Rebuild, looped: &Loop, pass: &mut Pass) -> Result<Option<Vec<Value>>> {
    let (g, inner) = (looped.graph, looped.inner_values());
    // The bound, and what to add to it for the number of trips.
    let trips_of = |condition: Value| {
        let node = g.producer(behind_views(g, condition))?;
        let Op::Binary(kind @ (Binary::Less | Binary::LessEqual)) = node.op else { return None };
        let ((base, offset), bound) = (offset_from(g, node.inputs[0])?, node.inputs[1]);
        (base == looped.iteration() && !inner.contains(&bound) && g.ty(bound).count().is(1))
            .then_some((bound, 1 - offset + i64::from(kind == Binary::LessEqual)))
    };
    let condition = looped.body.results[0];
    let mut candidates = vec![(condition, None)];
    if let Some(both) =
        g.producer(behind_views(g, condition)).filter(|node| node.op == Op::Binary(Binary::And))
    {
        candidates.extend([(both.inputs[0], Some(both.inputs[1])), (both.inputs[1], Some(both.inputs[0]))]);
    }
    let found = candidates.into_iter().find_map(|(counted, rest)| Some((trips_of(counted)?, rest)));
    let Some(((bound, extra), rest)) = found else { return Ok(None) };

    let bound = r.mapped(bound)?;
    let mut trips = r.index_scalar(bound)?;
    if extra != 0 {
        trips = r.clamp(trips, -MAX_BOUND, MAX_BOUND)?;
        trips = r.add(trips, extra)?;
    }
    // Whether the first iteration runs is still up to the loop's first condition.
    trips = r.max(trips, 1)?;
    if g.constant_ints(looped.node.inputs[0]) != Some(vec![i64::MAX]) {
        let limit = r.mapped(looped.node.inputs[0])?;
        trips = r.min(trips, limit)?;
    }
    looped.rebuilt(r, pass, &Edit { bounds: Some((trips, rest)), ..Edit::default() }).map(Some)
}

fn behind_views(g: &Graph, mut value: Value) -> Value {
    while let Some(view) = g.producer(value).filter(|node| node.op.is_view()) {
        value = view.inputs[0];
    }
    value
}

/// A single int32 or int64 as `base + offset`, seen through views and casts between the two types.
pub fn offset_from(g: &Graph, value: Value) -> Option<(Value, i64)> {
    let is_index = |value| matches!(g.dtype(value), DType::I32 | DType::I64) && g.ty(value).count().is(1);
    let small = |value| Some(i64::from(i32::try_from(g.constant_ints(value)?[0]).ok()?));
    let step = |value: Value| {
        let node = g.producer(value)?;
        match (&node.op, &node.inputs[..]) {
            (Op::Binary(Binary::Add), &[a, b]) => small(b).map(|k| (a, k)).or_else(|| Some((b, small(a)?))),
            (Op::Binary(Binary::Sub), &[a, b]) => Some((a, -small(b)?)),
            (op, &[x, ..]) if op.is_view() || matches!(op, Op::Cast(_)) => is_index(x).then_some((x, 0)),
            _ => None,
        }
    };
    let (mut base, mut offset) = (is_index(value).then_some(value)?, 0);
    while let Some((earlier, added)) = step(base) {
        (base, offset) = (earlier, offset + added);
    }
    Some((base, offset))
}
