//! A short softmax and the product with one column after it, as one task. Detectors take the mean of a distribution
//! over the bins of each side of a box so.

use umiak_ir::{Node, Op, Window};

use super::pointwise::{aligned, push_fused};
use super::state::State;
use crate::expression::Expression;
use crate::fuse::Group;
use crate::region::Region;
use crate::task::Operand;

/// One thread holds them all.
const MOST_BINS: usize = 32;

/// The axis of the bins, if the node is such a softmax.
pub fn bins(region: &Region, softmax: &Node) -> Option<usize> {
    let Op::Softmax { axis } = softmax.op else { return None };
    let product = region.sole_reader(softmax.output()).filter(|_| region.abilities.expectations)?;
    let (graph, weight) = (region.graph, region.graph.constant(*product.inputs.get(1)?)?);
    let summed = match &product.op {
        Op::Conv { window, groups: 1 } if *window == Window::plain(&vec![1; window.rank()]) => 1,
        Op::MatMul if weight.rank() == 2 => graph.rank(product.output()) - 1,
        _ => return None,
    };
    let is_one_column =
        graph.known_extent(product.output(), axis) == Some(1) && product.inputs[0] == softmax.output();
    (summed == axis && is_one_column && (1..=MOST_BINS).contains(&weight.len())).then_some(axis)
}

/// Adds the task, if `product` follows such a softmax.
pub fn add(state: &mut State, group: &Group, product: &Node) -> Option<()> {
    let softmax = state.region.producer(product.inputs[0])?;
    let axis = bins(state.region, softmax)?;
    state.begin([softmax].into_iter().chain(group.nodes()));
    let (x, weight) = (state.view(softmax.inputs[0]), state.view(product.inputs[1]));
    let mut head = Expression::head(x.dtype);
    if let Some(&bias) = product.inputs.get(2) {
        head = head.plus(aligned(state, bias, axis, &state.shape(product.output())));
    }
    let (order, column) = (x.order(), weight.with_axes(vec![weight.count()], vec![1.into()]));
    push_fused(
        state,
        group,
        softmax.op.clone(),
        vec![Operand::Stored(x), Operand::Stored(column)],
        head,
        &order,
    );
    Some(())
}
