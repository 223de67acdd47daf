//! Products, convolutions, attention, recurrent layers, and the operators that sample images.

use umiak_ir::{DType, Node, Op, PoolKind, Result, ensure};

use super::pointwise::{aligned, push_fused};
use super::quantized::{Factors, levels_or_value};
use super::state::State;
use crate::expression::Expression;
use crate::fuse::Group;
use crate::task::Operand;
use crate::view::{channels_last, row_major};

/// Long enough that a vector of padding is nothing, as the scores of a vocabulary are.
const LONG_ROW: i64 = 256;
const ROW_LANES: usize = 8;

pub fn product(state: &mut State, group: &Group, node: &Node) {
    let shape = state.shape(node.output());
    let last = shape.len() - 1;
    let Factors { input, weight, head } =
        Factors::new(state, node, Some(state.graph.rank(node.inputs[1]) - 1), last);
    state.prefer_order(input, row_major(state.graph.rank(input)));
    let operands = vec![state.deferred(input), Operand::Stored(state.view(weight))];
    if shape[last].fixed().is_some_and(|cols| cols >= LONG_ROW) && !shape[last].is_multiple_of(ROW_LANES) {
        state.reserve_aligned_rows(group.result(), ROW_LANES);
    }
    push_fused(state, group, Op::MatMul, operands, head, &row_major(shape.len()));
}

pub fn convolution(state: &mut State, group: &Group, node: &Node) {
    let (channels, shape) = (state.shape(node.inputs[0])[1], state.shape(node.output()));
    state.prefer_order(node.inputs[0], channels_last(shape.len()));
    let (operands, mut head) = match node.op {
        Op::Conv { groups, .. } if groups > 1 && channels == groups && shape[1] == groups => {
            let (input, head) = levels_or_value(state.region, node);
            (vec![state.deferred(input), state.deferred(node.inputs[1])], head)
        }
        _ => {
            // In a transposed weight, the groups share the second axis.
            let filter_axis = match node.op {
                Op::ConvTranspose { groups, .. } => (groups == 1).then_some(1),
                _ => Some(0),
            };
            let Factors { input, weight, head } = Factors::new(state, node, filter_axis, 1);
            (vec![state.deferred(input), Operand::Stored(state.view(weight))], head)
        }
    };
    if let Some(&bias) = node.inputs.get(2) {
        head = head.plus(aligned(state, bias, 1, &shape));
    }
    push_fused(state, group, node.op.clone(), operands, head, &channels_last(shape.len()));
}

pub fn deformable_convolution(state: &mut State, group: &Group, node: &Node) {
    let (operands, head) = (state.operands(node, 0), Expression::head(state.graph.dtype(node.output())));
    push_fused(state, group, node.op.clone(), operands, head, &channels_last(4));
}

pub fn attention(state: &mut State, group: &Group, node: &Node) -> Result<()> {
    let (mut operands, head) = (Vec::new(), Expression::head(state.graph.dtype(node.output())));
    for (position, &input) in node.inputs.iter().enumerate() {
        // The axis that may be repeated, and which of its two factors then counts the copies.
        let repeats = [None, Some((1, 2)), Some((1, 2)), Some((0, 0))][position]
            .filter(|_| state.region.abilities.repeating_attention && state.graph.rank(input) == 4);
        let distinct = repeats.and_then(|(axis, copies)| {
            state.factored(input, |x| {
                let view = x.split_only_at(axis).filter(|view| view.strides[copies].is(0))?;
                Some(view.permuted(&Vec::from_iter((0..5).filter(|&other| other != copies))))
            })
        });
        operands.push(Operand::Stored(distinct.unwrap_or_else(|| state.view(input))));
    }
    ensure!(operands[1].view().shape[2] > 0, Input, "it has no keys");
    // Heads are stored side by side, as the projection that follows wants them.
    push_fused(state, group, node.op.clone(), operands, head, &[0, 2, 1, 3]);
    Ok(())
}

/// The directions of each step are stored side by side, as the next layer wants them.
pub fn recurrent(state: &mut State, node: &Node) {
    state.push_with_dense_results(node, |result| (result == 0).then(|| vec![0, 2, 1, 3]));
}

/// These treat all channels alike, so channels that are innermost stay so.
pub fn sampling(state: &mut State, group: &Group, node: &Node) -> Result<()> {
    let (stored, mut head) = levels_or_value(state.region, node);
    if let Op::Pool { kind: PoolKind::MaxIndex, .. } | Op::AdaptivePool { kind: PoolKind::MaxIndex, .. } =
        node.op
    {
        head = Expression::head(DType::I64);
    }
    let takes_split_batch = matches!(node.op, Op::GridSample(_));
    let split = state.factored(stored, |x| x.split_only_at(0).filter(|_| takes_split_batch).cloned());
    let (x, rank) = (split.unwrap_or_else(|| state.view(stored)), state.graph.rank(stored));
    let channel_axis = x.rank() - rank + 1;
    ensure!(!x.is_empty(), Input, "its image is empty");
    let is_channels_last = x.strides[channel_axis].is(1) && !x.shape[channel_axis].is(1);
    let order = if is_channels_last { channels_last(rank) } else { row_major(rank) };
    let operands = [vec![Operand::Stored(x)], state.operands(node, 1)].concat();
    push_fused(state, group, node.op.clone(), operands, head, &order);
    Ok(())
}
