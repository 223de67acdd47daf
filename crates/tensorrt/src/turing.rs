//! What TensorRT-RTX does not build for Turing (compute capability 7.5).

use umiak_ir::{DType, Graph, Node, Op, Result, Unsupported, error};

/// Says what to choose instead, which the builder's own message does not.
pub fn refuse(graph: &Graph) -> Result<()> {
    if let Some(first) = umiak_passes::first_in_bf16(graph) {
        let found = [Unsupported::new(first, "Turing has no BF16; use --precision fp16")];
        return Unsupported::refuse("TensorRT-RTX", &found);
    }
    let lacks_kernel = |node: &&Node| {
        let is_volume =
            matches!(node.op, Op::Conv { .. } | Op::ConvTranspose { .. }) && graph.rank(node.output()) == 5;
        (is_volume || matches!(node.op, Op::MatMul | Op::Attention { .. }))
            && graph.dtype(node.output()) == DType::F32
    };
    let nodes = graph.all_nodes();
    let Some(first) = nodes.iter().copied().find(lacks_kernel) else { return Ok(()) };
    let remedy = if nodes.iter().any(|node| matches!(node.op, Op::Dequantize { .. })) {
        "quantized layers count as FP32, so use the unquantized model with --precision fp16"
    } else if nodes.iter().any(|node| graph.dtype(node.output()) == DType::F16) {
        "this layer stays in FP32 in spite of --precision fp16, so cut the model before it with --outputs"
    } else {
        "use --precision fp16"
    };
    let found = [Unsupported::new(first, "Turing has no FP32 matrix products or 3-D convolutions there")];
    Unsupported::refuse("TensorRT-RTX", &found).map_err(|refusal| {
        error!(
            Unsupported,
            "{refusal}\n  Instead, {remedy}; or use --backend cuda, or --builder python with TensorRT 10"
        )
    })
}
