//! Fused attention.

use umiak_ir::{DType, Graph, Node, Result};
use umiak_schedule::{Operand, Size, Task, View, fixed_extents};

use super::fragments;
use super::selector::Selector;
use crate::step::{Attention, Fragments, Kernel};

/// Larger heads would not fit in registers.
const LARGEST_HEAD: usize = 128;

/// Other attention nodes are decomposed into products and a softmax.
pub fn has_fused_attention(graph: &Graph, node: &Node) -> bool {
    let fits = |&operand| graph.known_extent(operand, 3).is_some_and(|size| size <= LARGEST_HEAD);
    let dtype = graph.dtype(node.output());
    let is_single = dtype == DType::F32 && graph.known_extent(node.inputs[0], 2) == Some(1);
    (dtype.is_half() || is_single) && node.inputs[..3].iter().all(fits)
}

/// With four axes, of which the batch and the heads have one element where they only repeat.
fn without_repeats(view: &View, matrix: &[Size]) -> View {
    let mut view = (view.rank()..4).fold(view.clone(), |view, _| view.with_unit_axis(0));
    for axis in 0..2 {
        if view.strides[axis].is(0) {
            view = view.sliced(axis, 0, 1);
        }
    }
    view.broadcast(&[&view.shape[..2], matrix].concat())
}

pub fn select(selector: &mut Selector, mut task: Task, scale: f32) -> Result<()> {
    let matrix = |operand: usize| task.operands[operand].shape()[2..].to_vec();
    let matrices = [matrix(0), matrix(1), matrix(2), vec![matrix(0)[0], matrix(1)[0]]];
    let mut views: Vec<_> = task
        .operands
        .iter()
        .zip(&matrices)
        .map(|(operand, matrix)| without_repeats(operand.view(), matrix))
        .collect();
    let (queries, keys) = (matrices[0][0], matrices[1][0]);

    let constant_mask =
        views.get(3).filter(|mask| mask.is_constant() && mask.is_fixed() && !mask.strides[2].is(0));
    let padded = constant_mask.and_then(|mask| fixed_extents(&mask.shape[2..])).filter(|_| !queries.is(1));
    if let Some(extents) = &padded {
        let padded = [0, 1].map(|axis| extents[axis].next_multiple_of(16));
        views[3] = fragments::pack(selector, &views[3], padded, Fragments::NATURAL)?;
    }
    let suits_tma = |view: &View| {
        view.has_vectors(3, 8) && (0..3).all(|axis| view.shape[axis].is(1) || view.strides[axis] > 0)
    };
    let attention = Attention {
        scale,
        depth: matrices[0][1].max(matrices[2][1]).next_multiple_of(16).pin() as usize,
        queries,
        keys,
        mask_is_packed: padded.is_some(),
        suits_hopper: selector.target.uses_hopper() && !queries.is(1) && views[..3].iter().all(suits_tma),
        has_one_order: selector.target.is_batch_invariant || keys.fixed().is_none(),
    };
    task.operands = views.into_iter().map(Operand::Stored).collect();
    selector.keep(task, Kernel::Attention(attention))
}
