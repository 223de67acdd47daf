//! Operators that only move elements. Most become views and need no kernel.

use umiak_ir::Node;

use super::factored::Factored;
use super::places::{destination, joined_order, splits_sectors};
use super::pointwise::push_fused;
use super::state::State;
use crate::expression::{Expression, Sink};
use crate::fuse::Group;
use crate::size::Size;
use crate::task::{Operand, Work};
use crate::view::{View, row_major};

/// The most parts of a concatenation that one task takes.
const MOST_PARTS: usize = 16;

/// `change` gets the node's first operand, and the shape of its result.
pub fn define_view(state: &mut State, node: &Node, change: impl FnOnce(&View, &[Size]) -> View) {
    let view = change(&state.view(node.inputs[0]), &state.shape(node.output()));
    state.define(node.output(), view);
}

pub fn transpose(state: &mut State, node: &Node, perm: &[usize]) {
    match state.factored(node.inputs[0], |x| Some(x.permuted(perm))) {
        Some(factored) => state.define_factored(node.output(), factored),
        None => define_view(state, node, |x, _| x.permuted(perm)),
    }
}

pub fn reshape(state: &mut State, node: &Node) {
    let (source, shape) = (node.inputs[0], state.shape(node.output()));
    let x = state.factored(source, |x| x.as_view().cloned()).unwrap_or_else(|| state.view(source));
    let view = x.reshaped(&shape);
    if view.is_none()
        && state.region.abilities.factored_views
        && let Some(factored) = Factored::reshaped(&x, &shape)
    {
        return state.define_factored(node.output(), factored);
    }
    let view = view.unwrap_or_else(|| {
        let copy = state.materialize(Expression::load(x.clone()), &x.shape, &row_major(x.rank()));
        View::dense(copy.buffer, copy.dtype, &shape, &row_major(shape.len()))
    });
    state.define(node.output(), view);
}

pub fn slice(state: &mut State, node: &Node, axes: &[usize]) {
    let (starts, steps) = (state.sizes(node.inputs[1]).elements, state.sizes(node.inputs[3]).elements);
    define_view(state, node, |x, shape| {
        let mut view = x.clone();
        for ((&axis, start), step) in axes.iter().zip(starts).zip(steps) {
            // The result is not empty, so its first element lies within the axis, and any step that it takes does.
            let (extent, step) = (x.shape[axis], step.pin().clamp(i32::MIN.into(), i32::MAX.into()));
            let first = if start < 0 { start + extent } else { start };
            let first = if first.is(0) { first } else { first.max(0).min(extent - 1) };
            view = view.sliced(axis, first, shape[axis]);
            if step != 1 && shape[axis] > 1 {
                view.strides[axis] = view.strides[axis] * step;
            }
        }
        view
    });
}

pub fn split(state: &mut State, node: &Node, axis: usize) {
    let x = state.view(node.inputs[0]);
    let mut first = Size::from(0);
    for &part in &node.outputs {
        let count = state.shape(part)[axis];
        state.define(part, x.sliced(axis, first, count));
        first = first + count;
    }
}

pub fn concat(state: &mut State, node: &Node, axis: usize) {
    let values: Vec<_> = node.inputs.iter().copied().filter(|&part| state.shape(part)[axis] != 0).collect();
    let counts: Vec<_> = values.iter().map(|&part| state.shape(part)[axis]).collect();
    let (mut parts, mut orders) = (Vec::new(), Vec::new());
    for &part in &values {
        let factored = state.factored(part, |x| Some((x.source(), x.order.clone())));
        let (source, order) = factored.unwrap_or_else(|| {
            let source = state.source(part);
            let order = source.order(state.graph.rank(part));
            (source, order)
        });
        parts.push(source);
        orders.push(order);
    }
    let largest = (0..parts.len()).max_by_key(|&part| counts[part].fixed().unwrap_or(i64::MAX)).unwrap_or(0);
    let order = joined_order(&orders[largest], axis, counts[largest]);
    let mostly_stored = 2 * parts.iter().filter(|part| part.as_view().is_some()).count() > parts.len();
    let has_repeats = parts.iter().any(|part| part.reshaped_views().next().is_some());
    let prefers_one_pass = mostly_stored || has_repeats && splits_sectors(state, node, axis, &order);
    let is_one_pass =
        prefers_one_pass && parts.len() <= MOST_PARTS && state.reservation(node.output()).is_none();
    let whole = destination(state, node.output(), &order);
    state.define(node.output(), whole.clone());
    if is_one_pass {
        let mut operands = Vec::new();
        for part in values {
            operands.push(Operand::Stored(state.view(part)));
        }
        state.push(Work::Operator(node.op.clone()), operands, Sink::plain(whole), &order);
        return;
    }
    let mut first = Size::from(0);
    for (part, count) in parts.into_iter().zip(counts) {
        let place = whole.sliced(axis, first, count);
        if !part.as_view().is_some_and(|view| view.is_same_place(&place)) {
            state.copy(part, &place);
        }
        first = first + count;
    }
}

/// Along each axis, `counts` copies of each element, or with `tiles`, of the whole axis.
pub fn repeat(state: &mut State, node: &Node, counts: &[Size], tiles: bool) {
    let (x, shape) = (state.source(node.inputs[0]), state.shape(node.inputs[0]));
    state.define_factored(node.output(), Factored::repeated(x, &shape, counts, tiles));
}

pub fn tile(state: &mut State, node: &Node) {
    if state.region.abilities.factored_views {
        let (counts, shape) = (state.sizes(node.inputs[1]).elements, state.shape(node.inputs[0]));
        let only_broadcasts = shape.iter().zip(&counts).all(|(extent, count)| extent.is(1) || count.is(1));
        return match only_broadcasts {
            true => define_view(state, node, |x, shape| x.broadcast(shape)),
            false => repeat(state, node, &counts, true),
        };
    }
    let mut x = state.view(node.inputs[0]);
    let whole = destination(state, node.output(), &x.order());
    let mut copies = whole.clone();
    for axis in (0..x.rank()).rev() {
        copies = copies.split_axis(axis, x.shape[axis]);
        x = x.with_unit_axis(axis);
    }
    state.copy(Expression::load(x.broadcast(&copies.shape)), &copies);
    state.define(node.output(), whole);
}

pub fn pad(state: &mut State, group: &Group, node: &Node) {
    let operands = state.operands(node, 0);
    let x = operands[0].view();
    let (head, order) = (Expression::head(x.dtype), x.order());
    push_fused(state, group, node.op.clone(), operands, head, &order);
}
