//! Operators that read whole axes. They also take the pointwise chain before them.

use umiak_ir::{Binary, Node, Op, Reduction};

use super::pointwise::{aligned, push_fused};
use super::state::State;
use crate::expression::{Expression, Function, widened};
use crate::fuse::Group;
use crate::known::Known;
use crate::size::product;

/// A reduction, or the position of an extreme.
pub fn reduce(state: &mut State, group: &Group, node: &Node, axes: &[usize]) {
    let (x, dtype) = (state.deferred(node.inputs[0]), state.graph.dtype(node.output()));
    let shape = x.shape();
    let (mut op, mut head) = (node.op.clone(), Expression::head(dtype));
    if let Op::Reduce { kind: kind @ Reduction::Mean, .. } = &mut op {
        *kind = Reduction::Sum;
        let count = Known::integer(product(&Vec::from_iter(axes.iter().map(|&axis| shape[axis]))));
        head = head.combined(Function::Binary(Binary::Div), Expression::known(count).cast(widened(dtype)));
    }
    let mut order = x.source().order(shape.len());
    if state.graph.rank(node.output()) < shape.len() {
        order.retain(|axis| !axes.contains(axis));
        for axis in &mut order {
            *axis -= axes.iter().filter(|&&gone| gone < *axis).count();
        }
    }
    push_fused(state, group, op, vec![x], head, &order);
}

/// An operator whose result has the shape of its input. A norm's scale and bias start at `first_axis`.
pub fn along_axes(state: &mut State, group: &Group, node: &Node, first_axis: usize) {
    let (x, shape) = (state.deferred(node.inputs[0]), state.shape(node.output()));
    let mut head = Expression::head(state.graph.dtype(node.output()));
    if let Some(&scale) = node.inputs.get(1) {
        head = head.times(aligned(state, scale, first_axis, &shape));
    }
    if let Some(&bias) = node.inputs.get(2) {
        head = head.plus(aligned(state, bias, first_axis, &shape));
    }
    let order = x.source().order(shape.len());
    push_fused(state, group, node.op.clone(), vec![x], head, &order);
}
