//! Values that a loop need not carry.

use rustc_hash::FxHashSet;
use umiak_ir::{Combine, Op, Rebuild, Result, Uses, Value};

use super::counter::offset_from;
use super::{Carried, Edit, Loop, Pass};

/// Drops carried values that never change, and those that no result depends on.
pub fn drop_idle_carried(r: &mut Rebuild, looped: &Loop, pass: &mut Pass) -> Result<Option<Vec<Value>>> {
    let needed = needed_values(looped, &pass.uses);
    let is_idle = |carried: &Carried| {
        let is_needed = needed.contains(&carried.param) || pass.uses.count(carried.last) > 0;
        !is_needed || [carried.param, carried.initial].contains(&carried.next)
    };
    let dropped: Vec<_> = looped.carried().filter(is_idle).map(|carried| carried.position).collect();
    if dropped.is_empty() {
        return Ok(None);
    }
    looped.rebuilt(r, pass, &Edit { dropped, ..Edit::default() }).map(Some)
}

/// The values that the condition, the scans and the results in use depend on, over all iterations.
fn needed_values(looped: &Loop, uses: &Uses) -> FxHashSet<Value> {
    let (inner, results) = (looped.inner_values(), &looped.body.results);
    let mut pending = [&results[..1], &results[looped.body.params.len()..]].concat();
    pending
        .extend(looped.carried().filter(|carried| uses.count(carried.last) > 0).map(|carried| carried.next));
    let mut needed = FxHashSet::default();
    while let Some(value) = pending.pop() {
        if inner.contains(&value) && needed.insert(value) {
            match looped.graph.producer(value) {
                Some(node) => pending.extend(looped.graph.reads(node)),
                None => pending.extend(looped.carried().filter(|c| c.param == value).map(|c| c.next)),
            }
        }
    }
    needed
}

/// `buffer[:, iteration] = row` becomes a scan of `row`, which saves copying the buffer at each step.
pub fn scan_row_writes(r: &mut Rebuild, looped: &Loop, pass: &mut Pass) -> Result<Option<Vec<Value>>> {
    let writes: Vec<_> =
        looped.carried().filter_map(|carried| RowWrite::of(looped, carried, &pass.uses)).collect();
    // Without an iteration, runtimes do not agree on the shape of a scan.
    if writes.is_empty() || !looped.runs_at_least_once() {
        return Ok(None);
    }
    let dropped = writes.iter().map(|write| write.position).collect();
    let scanned = writes.iter().map(|write| write.row).collect();
    let mut results = looped.rebuilt(r, pass, &Edit { dropped, scanned, ..Edit::default() })?;
    for (write, rows) in writes.iter().zip(results.split_off(looped.node.outputs.len())) {
        let buffer = results[write.position];
        let rows = if write.keeps_axis { r.squeeze(rows, &[1 + write.axis])? } else { rows };
        let (count, written) = (r.extent(rows, 0)?, r.move_axis(rows, 0, write.axis)?);
        let untouched = r.slice(buffer, write.axis, count, i64::MAX)?;
        let whole = r.concat(&[written, untouched], write.axis)?;
        results[write.position] = r.reshape_like(whole, buffer)?;
    }
    Ok(Some(results))
}

/// Whether `index` is the iteration number, or that element of `0, 1, 2, ...`, as in `for i in range(n)`.
fn is_iteration(looped: &Loop, index: Value) -> bool {
    let g = looped.graph;
    let is_iota = |list: Value| match g.producer(list) {
        Some(node) if node.op == Op::Range => {
            (g.uniform_value(node.inputs[0]), g.uniform_value(node.inputs[2])) == (Some(0.0), Some(1.0))
        }
        _ => {
            g.rank(list) == 1
                && g.constant_ints(list).is_some_and(|items| items.iter().copied().eq(0..items.len() as i64))
        }
    };
    let Some((base, 0)) = offset_from(g, index) else { return false };
    match g.producer(base) {
        Some(pick) if pick.op == (Op::Gather { axis: 0 }) && is_iota(pick.inputs[0]) => {
            offset_from(g, pick.inputs[1]) == Some((looped.iteration(), 0))
        }
        _ => base == looped.iteration(),
    }
}

struct RowWrite {
    position: usize,
    axis: usize,
    row: Value,
    /// Whether the row has the buffer's rank, with an extent of 1 on the axis.
    keeps_axis: bool,
}

impl RowWrite {
    fn of(looped: &Loop, carried: Carried, uses: &Uses) -> Option<Self> {
        let g = looped.graph;
        let write = g.producer(carried.next)?;
        let Op::ScatterElements { axis, combine: Combine::Assign } = write.op else { return None };
        let [buffer, indices, row] = write.inputs[..] else { return None };
        let index =
            g.producer(indices).filter(|node| node.op == Op::Expand).map_or(indices, |node| node.inputs[0]);
        let mut row_shape = g.shape(buffer).to_vec();
        row_shape[axis] = 1.into();
        let writes_whole_row = g.shape(row) == row_shape && is_iteration(looped, index);
        let is_write_only =
            buffer == carried.param && uses.count(buffer) == 1 && uses.count(carried.next) == 1;
        let squeezed = g.producer(row).filter(|node| node.op == Op::Unsqueeze { axes: vec![axis] });
        let row = squeezed.map_or(row, |node| node.inputs[0]);
        (writes_whole_row && is_write_only).then_some(Self {
            position: carried.position,
            axis,
            row,
            keeps_axis: squeezed.is_none(),
        })
    }
}
