//! The rewrites that only this back end wants, done once for all input sizes.

mod projections;
mod transposed;

use umiak_ir::{Graph, Node, Op, Result, Unsupported, rebuild};

use crate::lower::has_fused_attention;

pub fn prepare(graph: &Graph) -> Result<Graph> {
    Unsupported::refuse("the CUDA back end", &crate::unsupported(graph))?;
    let is_kept = |graph: &Graph, node: &Node| {
        !matches!(node.op, Op::Attention { .. }) || has_fused_attention(graph, node)
    };
    let mut graph = umiak_passes::decompose(graph, &is_kept)?;
    if graph.all_nodes().iter().any(|node| matches!(node.op, Op::ConvTranspose { .. })) {
        graph = rebuild(&graph, transposed::as_phases)?;
    }
    projections::merge(graph)
}
