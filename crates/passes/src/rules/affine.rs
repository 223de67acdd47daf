//! Elementwise arithmetic that no layer absorbs.

use umiak_ir::{Binary, Node, Op, Value};

use super::patterns::{Affine, binary, either_order};
use crate::rewriter::{Matched, OrDecline, Rewriter, matches, require};

/// `(x * a + b) * c + d` becomes one step: a product, a sum or a per-channel affine.
pub fn merge_affines(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    let affine = Affine::ending_at(r, node)?;
    matches(affine.steps > 1)?;
    require(!r.feeds_decision, "a rounding or comparison depends on the exact result")?;
    let x = affine.input;
    if !(affine.has_scale() && affine.has_bias()) {
        return Ok(affine.apply(r, x)?);
    }
    // Runtimes have a layer for an affine on the channels of an image, but not for other axes.
    let channels = r.known_extent(x, 1).filter(|_| r.rank(x) == 4 && affine.is_along(1));
    match channels {
        Some(channels @ ..=MAX_CHANNELS) => {
            let (scale, bias) = affine.vectors(r, channels);
            Ok(r.op(Op::ChannelAffine { axis: 1 }, &[x, scale, bias])?)
        }
        _ => {
            matches(affine.steps > 2)?;
            Ok(affine.apply(r, x)?)
        }
    }
}

/// A declared extent alone must not make a rule allocate much.
const MAX_CHANNELS: usize = 1 << 14;

/// `x + x * gate` becomes `x * (gate + 1)` where the gate is broadcast, which saves a pass over `x`.
pub fn factor_residual_gate(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    let (x, gate) = either_order(node, |x, product| {
        let [a, b] = binary(r, product, Binary::Mul).filter(|_| !r.is_shared(product)).matched()?;
        matches(a == x || b == x)?;
        Ok((x, if a == x { b } else { a }))
    })?;
    let long_axes = |value| r.shape(value).iter().filter(|dim| !dim.is(1)).count();
    matches(r.dtype(x).is_float() && long_axes(gate) < long_axes(x))?;
    require(!r.feeds_decision, "a rounding or comparison depends on the exact result")?;
    let gate = r.add(gate, 1.0)?;
    Ok(r.mul(x, gate)?)
}

#[cfg(test)]
mod tests {
    use umiak_ir::DType;

    use crate::testing::*;

    #[test]
    fn scalar_affines_on_an_image_become_one_layer() {
        let graph = graph_of(&[ANY, 4, 5, ANY], |b, x| {
            let y = b.mul(x, 0.5)?;
            let y = b.sub(2.0, y)?;
            b.div(y, 3.0)
        });
        assert_rewrites(&graph, "merge_affines", &["ChannelAffine"]);
    }

    #[test]
    fn affines_on_different_axes_stay_apart() {
        let graph = graph_of(&[2, 4, 4], |b, x| {
            let (rows, columns) = (weights(b, &[4, 1]), weights(b, &[4]));
            let y = b.mul(x, rows)?;
            b.mul(y, columns)
        });
        assert_declines(&graph, "merge_affines");
    }

    #[test]
    fn arithmetic_before_a_rounding_is_kept_exact() {
        let graph = graph_of(&[ANY], |b, x| {
            let y = b.mul(x, 127.0)?;
            let y = b.div(y, 3.0)?;
            let y = b.relu(y)?;
            b.cast(y, DType::I32)
        });
        assert_declines(&graph, "merge_affines");
    }

    #[test]
    fn a_residual_gate_is_factored() {
        let graph = graph_of(&[ANY, 4, 5, 5], |b, x| {
            let gate = b.reduce(umiak_ir::Reduction::Mean, x, &[2, 3], true)?;
            let gated = b.mul(gate, x)?;
            b.add(x, gated)
        });
        let optimized = assert_rewrites(&graph, "factor_residual_gate", &["ReduceMean", "Add", "Mul"]);
        assert_eq!(optimized.known_extent(optimized.all_nodes()[1].output(), 2), Some(1));
    }
}
