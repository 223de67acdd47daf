//! Valid ONNX that NVIDIA's parser refuses, as found with TensorRT-RTX 1.7.

use umiak_ir::{Binary, Combine, Op};

use super::Site;

pub fn refuses(site: &Site) -> bool {
    match site.node.op {
        Op::RoiAlign(_) | Op::NonZero | Op::Unique { .. } | Op::DeformConv { .. } => true,
        Op::Binary(Binary::And | Binary::Or | Binary::Xor) | Op::MatMul => site.dtype().is_integer(),
        Op::ScatterElements { combine, .. } | Op::ScatterNd { combine } => combine != Combine::Assign,
        Op::ArgExtreme { .. } | Op::Softmax { .. } | Op::LogSoftmax { .. } | Op::TopK { .. } => {
            site.rank() == 1
        }
        // It knows the iteration number only in a loop that has no condition.
        Op::Loop => !site.is_counted_loop() && reads_iteration(site),
        _ => false,
    }
}

fn reads_iteration(site: &Site) -> bool {
    let body = &site.node.blocks[0];
    let nodes = site.graph.nodes_within(body);
    let operands = nodes.iter().flat_map(|node| &node.inputs);
    let blocks = nodes.iter().flat_map(|node| &node.blocks).chain([body]);
    operands.chain(blocks.flat_map(|block| &block.results)).any(|&value| value == body.params[0])
}
