//! Pools that can do with less input.

use umiak_ir::{Node, Op, Padding, PoolKind, Reduction, Value, Window};

use super::patterns::weight_shape;
use crate::rewriter::{Matched, OrDecline, Rewriter, matches, require};

/// `mean(conv(x))` becomes `conv(mean(x))` for a 1x1 convolution that widens. A squeeze-and-excitation gate is then
/// known before the convolution, which can apply it as it stores.
pub fn average_before_conv(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    let Op::Reduce { kind: Reduction::Mean, axes, keep_axes: true } = &node.op else { return None.matched() };
    let conv = r.producer(node.inputs[0]).matched()?.clone();
    let Op::Conv { window, groups: 1 } = &conv.op else { return None.matched() };
    matches(axes[0] > 1 && *window == Window::plain(&vec![1; window.rank()]))?;
    let shape = weight_shape(r, conv.inputs[1])?;
    require(shape[1] < shape[0], "the convolution does not widen")?;
    let means = r.op(node.op.clone(), &conv.inputs[..1])?;
    Ok(r.op(conv.op, &[&[means], &conv.inputs[1..]].concat())?)
}

/// A wide max pool with stride 1 becomes a chain of 5x5 ones, which the levels of a spatial pyramid then share.
pub fn chain_max_pools(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    const REACH: usize = 2;
    let Op::Pool { kind: PoolKind::Max, window, .. } = &node.op else { return None.matched() };
    let centred = |reach: usize| Window {
        padding: Padding::Explicit(vec![(reach, reach); 2]),
        ..Window::plain(&[2 * reach + 1; 2])
    };
    let links = window.kernel[0] / (2 * REACH);
    matches((2..=4).contains(&links) && *window == centred(links * REACH))?;
    let link = Op::Pool { kind: PoolKind::Max, window: centred(REACH), ceil: false };
    Ok((0..links).try_fold(node.inputs[0], |x, _| r.op(link.clone(), &[x]))?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn only_a_widening_pointwise_conv_is_averaged_first() {
        let gated = |filters: usize, kernel: usize| {
            graph_of(&[ANY, 4, ANY, 5], |b, x| {
                let y = conv(b, x, filters, kernel, 1)?;
                let means = b.reduce(Reduction::Mean, y, &[2, 3], true)?;
                let gates = conv(b, means, filters, 1, 1)?;
                b.mul(y, gates)
            })
        };
        assert_rewrites(&gated(8, 1), "average_before_conv", &["Conv", "ReduceMean", "Conv", "Mul"]);
        assert_declines(&gated(8, 3), "average_before_conv");
        assert_declines(&gated(2, 1), "average_before_conv");
    }

    #[test]
    fn a_spatial_pyramid_shares_its_pools() {
        let graph = graph_of(&[1, 2, 15, ANY], |b, x| {
            let mut levels = Vec::new();
            for reach in [2, 4, 6] {
                let padding = Padding::Explicit(vec![(reach, reach); 2]);
                let window = Window { padding, ..Window::plain(&[2 * reach + 1; 2]) };
                levels.push(b.op(Op::Pool { kind: PoolKind::Max, window, ceil: false }, &[x])?);
            }
            b.concat(&levels, 1)
        });
        assert_rewrites(&graph, "chain_max_pools", &["Pool", "Pool", "Pool", "Concat"]);
    }
}
