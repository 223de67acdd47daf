//! Fused FP16 attention.

use umiak_ir::{DType, Graph, Node, Result};
use umiak_schedule::{Operand, Task};

use super::selector::Selector;
use crate::step::Kernel;

/// Larger heads would not fit in registers.
const LARGEST_HEAD: usize = 128;

/// Other attention nodes are decomposed into products and a softmax.
pub fn has_fused_attention(graph: &Graph, node: &Node) -> bool {
    let fits = |&operand| graph.known_extent(operand, 3).is_some_and(|size| size <= LARGEST_HEAD);
    graph.dtype(node.output()) == DType::F16 && node.inputs[..3].iter().all(fits)
}

pub fn select(selector: &mut Selector, mut task: Task, scale: f32) -> Result<()> {
    let shape = &task.sink.destination.shape;
    let [query, key, value] = [0, 1, 2].map(|operand| task.operands[operand].shape());
    let scores = [shape[0], shape[1], shape[2], key[2]];
    for (position, operand) in task.operands.iter_mut().enumerate() {
        let view = operand.view();
        let matrix = if position == 3 { &scores[2..] } else { &view.shape[2..] };
        *operand = Operand::Stored(view.broadcast(&[&shape[..2], matrix].concat()));
    }
    let depth = query[3].max(value[3]).next_multiple_of(16).pin() as usize;
    selector.keep(task, Kernel::Attention { scale, depth })
}
