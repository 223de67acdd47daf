//! Gathers, scatters and the operators that make indices.

use umiak_ir::{DType, Node, Op, Value};

use super::pointwise::{self, push_fused};
use super::state::State;
use crate::expression::{Expression, Sink};
use crate::fuse::Group;
use crate::size::Size;
use crate::task::{Operand, Work};
use crate::view::{Buffer, View, row_major};

pub fn gather(state: &mut State, group: &Group, node: &Node) {
    if state.is_defined(node.output()) {
        let head = state.source(node.output());
        return pointwise::continued(state, group, head);
    }
    let x = state.view(node.inputs[0]);
    match as_slice(state, node, &x) {
        Some(slice) if group.members.is_empty() => state.define(node.output(), slice),
        Some(slice) => pointwise::continued(state, group, Expression::load(slice)),
        None => row_major_task(state, group, node),
    }
}

/// What a gather takes, if its indices are evenly spaced and in range, as the positions of a sequence are.
fn as_slice(state: &State, node: &Node, x: &View) -> Option<View> {
    let Op::Gather { axis } = node.op else { return None };
    let indices = progression(state, node.inputs[1])?;
    let spans = indices.shape.iter().zip(&indices.strides).map(|(&extent, &step)| (extent - 1) * step);
    let span = spans.fold(Size::from(0), |total, span| total + span);
    let first =
        if span.is(0) && indices.offset < 0 { indices.offset + x.shape[axis] } else { indices.offset };
    (first >= 0 && first + span < x.shape[axis]).then_some(())?;
    let mut slice = x.sliced(axis, first, 1);
    slice.shape.splice(axis..=axis, indices.shape);
    slice.strides.splice(axis..=axis, indices.strides.iter().map(|&step| step * x.strides[axis]));
    Some(slice)
}

/// Indices that never fall along any axis, as a view of the sequence 0, 1, 2 and so on.
fn progression(state: &State, value: Value) -> Option<View> {
    let shape = state.shape(value);
    let view = |offset, strides| View {
        buffer: Buffer::Constant(0),
        dtype: DType::I64,
        offset,
        shape: shape.clone(),
        strides,
    };
    if shape.iter().all(|extent| extent.is(1))
        && let Some(known) = state.known(value)
    {
        return Some(view(known.elements[0], vec![0.into(); shape.len()]));
    }
    let node = state.region.producer(value)?;
    match node.op {
        Op::Range => {
            let [start, step] = [0, 2].map(|operand| state.sizes(node.inputs[operand]).elements[0]);
            (step > 0).then(|| view(start, vec![step]))
        }
        Op::Expand => Some(progression(state, node.inputs[0])?.broadcast(&shape)),
        _ if node.op.is_view() => progression(state, node.inputs[0])?.reshaped(&shape),
        _ => None,
    }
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
