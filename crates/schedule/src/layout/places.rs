//! Where a result is written: into the concatenation that reads it, if that spares a copy.

use umiak_ir::{Node, Op, Value};

use super::state::State;
use crate::size::Size;
use crate::view::{Buffer, View, inverse_permutation, row_major};

/// The unit in which memory is written. Writing a part of one makes a device read the rest.
pub const SECTOR_BYTES: usize = 32;

/// Where to write `value`: into the concatenation that reads it, if any, and else to new memory in `order`.
pub fn destination(state: &mut State, value: Value, order: &[usize]) -> View {
    if let Some(view) = state.reservation(value) {
        return view.clone();
    }
    let (dtype, shape) = (state.graph.dtype(value), state.shape(value));
    if state.region.is_output(value) {
        return state.storage.allocate(dtype, &shape, &row_major(shape.len()));
    }
    in_concat(state, value, order, true).unwrap_or_else(|| state.storage.allocate(dtype, &shape, order))
}

/// The part of a concatenation that `value` becomes, perhaps by way of transposes and reshapes.
fn in_concat(state: &mut State, value: Value, order: &[usize], is_direct: bool) -> Option<View> {
    let (region, shape) = (state.region, state.shape(value));
    if let Some((concat, axis)) = region.readers(value).iter().find_map(|node| in_place(state, node, order)) {
        (is_direct || !region.is_output(concat.output()) || order.is_sorted()).then_some(())?;
        let whole = destination(state, concat.output(), &joined_order(order, axis, shape[axis]));
        state.reserve(concat.output(), whole.clone());
        let before = concat.inputs.iter().take_while(|&&part| part != value);
        let first = before.fold(Size::from(0), |first, &part| first + state.shape(part)[axis]);
        return Some(whole.sliced(axis, first, shape[axis]));
    }
    let reader = region.sole_reader(value).filter(|reader| leads_to_concat(state, reader))?;
    let dense = View::dense(Buffer::Working(0), state.graph.dtype(value), &shape, order);
    let place = match &reader.op {
        Op::Transpose { perm } => {
            let inverse = inverse_permutation(perm);
            in_concat(state, reader.output(), &dense.permuted(perm).order(), false)?.permuted(&inverse)
        }
        _ => {
            let moved = dense.reshaped(&state.shape(reader.output()))?;
            in_concat(state, reader.output(), &moved.order(), false)?.reshaped(&shape)?
        }
    };
    let innermost = order.iter().rfind(|&&axis| !shape[axis].is(1));
    innermost.is_none_or(|&axis| place.strides[axis].is(1)).then_some(place)
}

fn leads_to_concat(state: &State, node: &Node) -> bool {
    let readers = state.region.readers(node.output());
    node.op.is_view_or_transpose()
        && !state.region.is_output(node.output())
        && (readers.iter().any(|reader| matches!(reader.op, Op::Concat { .. }))
            || matches!(readers, [reader] if leads_to_concat(state, reader)))
}

/// The order for parts in `order`, with this extent along `axis`, once they are joined. A new axis goes just outside
/// the next one, with which a reshape is then free to merge it.
pub fn joined_order(order: &[usize], axis: usize, extent: Size) -> Vec<usize> {
    let mut joined = Vec::from_iter(order.iter().copied().filter(|&other| other != axis));
    let is_new = extent.is(1) && axis > 0 && order.last() != Some(&axis);
    match joined.iter().position(|&other| other == axis + 1).filter(|_| is_new) {
        Some(next) => joined.insert(next, axis),
        None => return order.to_vec(),
    }
    joined
}

/// The node and its axis, if it is a concatenation whose parts are best written straight into it.
fn in_place<'a>(state: &State, node: &'a Node, order: &[usize]) -> Option<(&'a Node, usize)> {
    let Op::Concat { axis } = node.op else { return None };
    let is_begun = state.region.abilities.displaced_stores && state.reservation(node.output()).is_some();
    (is_begun || !splits_sectors(state, node, axis, order)).then_some((node, axis))
}

/// Whether the parts of a concatenation would share sectors.
pub fn splits_sectors(state: &State, concat: &Node, axis: usize, order: &[usize]) -> bool {
    let is_whole = |&part: &Value| {
        let bytes = (state.shape(part)[axis] * state.graph.dtype(part).size()).fixed();
        bytes.is_some_and(|bytes| bytes % SECTOR_BYTES as i64 == 0)
    };
    order.last() == Some(&axis) && !concat.inputs.iter().all(is_whole)
}
