//! Gathers, scatters and the operators that make indices.

use umiak_ir::{Node, Op};

use super::pointwise::{self, push_fused};
use super::state::State;
use crate::expression::{Expression, Sink};
use crate::fuse::Group;
use crate::task::{Operand, Work};
use crate::view::{View, row_major};

pub fn gather(state: &mut State, group: &Group, node: &Node) {
    let x = state.view(node.inputs[0]);
    match single_slice(state, node, &x) {
        Some(slice) if group.members.is_empty() => state.define(node.output(), slice),
        Some(slice) => {
            let expression = pointwise::expression(state, group, Expression::load(slice));
            state.defer_or_store(group.result(), expression);
        }
        None => row_major_task(state, group, node),
    }
}

/// What a gather takes, if it has one index that the host knows to be in range.
fn single_slice(state: &State, node: &Node, x: &View) -> Option<View> {
    let Op::Gather { axis } = node.op else { return None };
    state.shape(node.inputs[1]).iter().all(|extent| extent.is(1)).then_some(())?;
    let index = state.known(node.inputs[1])?.elements[0];
    let first = if index < 0 { index + x.shape[axis] } else { index };
    (first >= 0 && first < x.shape[axis]).then_some(())?;
    x.sliced(axis, first, 1).reshaped(&state.shape(node.output()))
}

pub fn row_major_task(state: &mut State, group: &Group, node: &Node) {
    let (head, rank) = (Expression::head(state.graph.dtype(node.output())), state.graph.rank(node.output()));
    let operands = state.operands(node, 0);
    push_fused(state, group, node.op.clone(), operands, head, &row_major(rank));
}

pub fn scatter(state: &mut State, node: &Node) {
    let mut operands = state.operands(node, 1);
    let (x, result) = (state.source(node.inputs[0]), state.row_major_result(node.output()));
    state.copy(x, &result);
    if !operands[1].view().is_empty() {
        operands.insert(0, Operand::Stored(result.clone()));
        let order = row_major(result.rank());
        state.push(Work::Operator(node.op.clone()), operands, Sink::plain(result), &order);
    }
}

/// Both results have the sorted axis innermost.
pub fn top_k(state: &mut State, node: &Node, axis: usize) {
    let order: Vec<_> =
        (0..state.graph.rank(node.output())).filter(|&other| other != axis).chain([axis]).collect();
    state.push_with_dense_results(node, |_| Some(order.clone()));
}
