//! Rewrites that are done once, before a graph is cut.

use umiak_ir::{DType, Graph, Node, Op, Rebuild, Reduction, Result, Unary, Value, rebuild};
use umiak_schedule::{merge_projections, untranspose_convolutions};

pub fn rewritten(graph: Graph) -> Result<Graph> {
    let mut graph = merge_projections(untranspose_convolutions(graph)?)?;
    if graph.all_nodes().iter().any(|node| matches!(node.op, Op::GroupNorm { .. })) {
        graph = rebuild(&graph, group_norm_by_channel)?;
    }
    Ok(graph)
}

/// Takes each channel's means first and each group's from those, so that the image is read in whatever order it is
/// stored. A group of a channels-last image is no contiguous row.
fn group_norm_by_channel(r: &mut Rebuild, node: &Node) -> Result<Option<Vec<Value>>> {
    let Op::GroupNorm { groups, epsilon } = node.op else { return Ok(None) };
    let operands = r.mapped_all(&node.inputs)?;
    let (x, spatial) = (operands[0], Vec::from_iter(2..r.rank(operands[0])));
    let channels = r.known_extent(x, 1).filter(|&channels| channels > 0);
    let Some(channels) = channels.filter(|_| r.dtype(x) == DType::F32 && !spatial.is_empty()) else {
        return Ok(None);
    };
    let group_means = |r: &mut Rebuild, x: Value| {
        let by_channel = r.reduce(Reduction::Mean, x, &spatial, true)?;
        if groups == channels {
            return Ok(by_channel);
        }
        let shape = [r.extent(x, 0)?, r.int(groups as i64), r.int((channels / groups) as i64)];
        let grouped = r.reshape(by_channel, &shape)?;
        let by_group = r.reduce(Reduction::Mean, grouped, &[2], true)?;
        let repeated = r.expand_like(by_group, grouped)?;
        r.reshape_like(repeated, by_channel)
    };
    let means = group_means(r, x)?;
    let centred = r.sub(x, means)?;
    let squares = r.mul(centred, centred)?;
    let variances = group_means(r, squares)?;
    let variances = r.add(variances, f64::from(epsilon))?;
    let deviations = r.unary(Unary::Sqrt, variances)?;
    let (scales, biases) = (r.align_to_axis(operands[1], x, 1)?, r.align_to_axis(operands[2], x, 1)?);
    let gains = r.div(scales, deviations)?;
    let scaled = r.mul(centred, gains)?;
    Ok(Some(vec![r.add(scaled, biases)?]))
}
