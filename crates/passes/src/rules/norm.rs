//! Layer norm and RMS norm.

use umiak_ir::{Binary, DType, Graph, Node, Op, Reduction, Unary, Value};

use super::patterns::{Affine, binary, either_order, is_close, operand_of};
use crate::rewriter::{Matched, OrDecline, Rewriter, matches};

/// `x / sqrt(mean(x^2) + epsilon)` becomes RMS norm, or layer norm where `x` is `y - mean(y)`.
pub fn recognize_norm(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    matches(r.dtype(node.output()) == DType::F32)?;
    let (x, radicand) = match node.op {
        Op::Binary(Binary::Div) => (node.inputs[0], under_root(r, node.inputs[1]).matched()?),
        _ => either_order(node, |x, factor| Ok((x, under_inverse_root(r, factor).matched()?)))?,
    };
    let (squares, axis, epsilon) = trailing_mean(r, radicand).matched()?;
    matches(is_square(r, squares, x) && epsilon >= 0.0)?;
    let extents: Option<Vec<_>> = (axis..r.rank(x)).map(|axis| r.known_extent(x, axis)).collect();
    let extents = extents.or_decline("the normalised axes are dynamic")?;
    let (epsilon, ones) = (epsilon as f32, r.full(DType::F32, &extents, 1.0)?);
    match binary(r, x, Binary::Sub).filter(|&[y, mean]| trailing_mean(r, mean) == Some((y, axis, 0.0))) {
        Some([y, _]) => {
            let zeros = r.full(DType::F32, &extents, 0.0)?;
            Ok(r.op(Op::LayerNorm { axis, epsilon }, &[y, ones, zeros])?)
        }
        None => Ok(r.op(Op::RmsNorm { axis, epsilon }, &[x, ones])?),
    }
}

/// Layer norm over one inner axis, as ConvNeXt spells it for an image's channels. That axis is moved last and back.
pub fn recognize_channel_norm(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    let (centred, rank) = (node.inputs[0], r.rank(node.output()));
    let (variance, scale, epsilon) = Affine::scalar_behind(r, under_root(r, node.inputs[1]).matched()?);
    let reduce = r.producer(variance).matched()?;
    let Op::Reduce { kind: Reduction::Mean, axes, keep_axes: true } = &reduce.op else {
        return None.matched();
    };
    let ([x, mean], &[axis]) = (binary(r, centred, Binary::Sub).matched()?, &axes[..]) else {
        return None.matched();
    };
    matches(operand_of(r, mean, &reduce.op) == Some(x) && is_square(r, reduce.inputs[0], centred))?;
    matches(r.dtype(x) == DType::F32 && axis + 1 < rank && scale == 1.0 && epsilon >= 0.0)?;
    let channels = [r.known_extent(x, axis).or_decline("the normalised axis is dynamic")?];
    let operands = [
        r.move_axis(x, axis, rank - 1)?,
        r.full(DType::F32, &channels, 1.0)?,
        r.full(DType::F32, &channels, 0.0)?,
    ];
    let normalized = r.op(Op::LayerNorm { axis: rank - 1, epsilon: epsilon as f32 }, &operands)?;
    Ok(r.move_axis(normalized, rank - 1, axis)?)
}

fn base_of_power(g: &Graph, value: Value, exponent: f64) -> Option<Value> {
    let [base, power] = binary(g, value, Binary::Pow)?;
    (g.uniform_value(power) == Some(exponent)).then_some(base)
}

fn under_root(g: &Graph, value: Value) -> Option<Value> {
    operand_of(g, value, &Op::Unary(Unary::Sqrt)).or_else(|| base_of_power(g, value, 0.5))
}

fn under_inverse_root(g: &Graph, value: Value) -> Option<Value> {
    let divisor = binary(g, value, Binary::Div).filter(|&[one, _]| g.uniform_value(one) == Some(1.0));
    match operand_of(g, value, &Op::Unary(Unary::Reciprocal)).or(divisor.map(|[_, root]| root)) {
        Some(root) => under_root(g, root),
        None => base_of_power(g, value, -0.5),
    }
}

fn is_square(g: &Graph, value: Value, x: Value) -> bool {
    binary(g, value, Binary::Mul) == Some([x, x]) || base_of_power(g, value, 2.0) == Some(x)
}

/// `value` as `mean(x, axis..) + offset`, with the axes kept.
fn trailing_mean(g: &Graph, value: Value) -> Option<(Value, usize, f64)> {
    let (reduced, scale, offset) = Affine::scalar_behind(g, value);
    let node = g.producer(reduced)?;
    let Op::Reduce { kind, axes, keep_axes: true } = &node.op else { return None };
    let (x, axis) = (node.inputs[0], axes[0]);
    let weight = match kind {
        Reduction::Mean => scale,
        Reduction::Sum => scale * umiak_ir::Dim::product(&g.shape(x)[axis..]).known()? as f64,
        _ => return None,
    };
    (is_close(weight, 1.0) && axis + axes.len() == g.rank(x)).then_some((x, axis, offset))
}

/// An affine after a norm joins the norm's own scale and bias.
pub fn fold_affine_into_norm(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    let affine = Affine::of_node(r, node).matched()?;
    let norm = r.sole_producer(affine.input)?;
    let channel_axis = match norm.op {
        Op::LayerNorm { .. } => r.rank(affine.input) - 1,
        Op::RmsNorm { .. } if !affine.has_bias() => r.rank(affine.input) - 1,
        Op::GroupNorm { .. } => 1,
        _ => return None.matched(),
    };
    let Node { op, mut inputs, origin, .. } = norm.clone();
    matches(affine.is_along(channel_axis) && inputs[1..].iter().all(|&input| r.constant(input).is_some()))?;
    let (scale, bias) = affine.vectors(r, affine.scale.len());
    inputs[1] = r.mul(inputs[1], scale)?;
    if let Some(own_bias) = inputs.get_mut(2) {
        let scaled = r.mul(*own_bias, scale)?;
        *own_bias = r.add(scaled, bias)?;
    }
    r.set_origin(origin);
    Ok(r.op(op, &inputs)?)
}

#[cfg(test)]
mod tests {
    use umiak_ir::{Builder, Result};

    use super::*;
    use crate::testing::*;

    fn root_mean_square(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
        let squares = b.pow(x, 2.0)?;
        let mean = b.reduce(Reduction::Mean, squares, &[axis], true)?;
        let mean = b.add(mean, 1e-5)?;
        b.sqrt(mean)
    }

    #[test]
    fn a_norm_of_an_image_s_channels_moves_them_last() {
        let graph = graph_of(&[ANY, 6, ANY, 4], |b, x| {
            let mean = b.reduce(Reduction::Mean, x, &[1], true)?;
            let centred = b.sub(x, mean)?;
            let squares = b.mul(centred, centred)?;
            let variance = b.reduce(Reduction::Mean, squares, &[1], true)?;
            let variance = b.add(variance, 1e-6)?;
            let deviation = b.unary(Unary::Sqrt, variance)?;
            let (normalized, scale) = (b.div(centred, deviation)?, weights(b, &[6, 1, 1]));
            b.mul(normalized, scale)
        });
        assert_rewrites(&graph, "recognize_channel_norm", &["Transpose", "LayerNorm", "Transpose"]);
    }

    #[test]
    fn layer_norm_with_its_scale_and_bias() {
        let graph = graph_of(&[ANY, 3, 8], |b, x| {
            let mean = b.reduce(Reduction::Mean, x, &[2], true)?;
            let centred = b.sub(x, mean)?;
            let deviation = root_mean_square(b, centred, 2)?;
            let (y, scale, bias) = (b.div(centred, deviation)?, weights(b, &[8]), weights(b, &[8]));
            let y = b.mul(scale, y)?;
            b.add(y, bias)
        });
        assert_rewrites(&graph, "recognize_norm", &["LayerNorm"]);
        assert_rewrites(&graph, "fold_affine_into_norm", &["LayerNorm"]);
    }

    #[test]
    fn rms_norm_only_over_the_last_axes() {
        let over = |axis: usize| {
            graph_of(&[ANY, 8, 8], |b, x| {
                let deviation = root_mean_square(b, x, axis)?;
                let (inverse, scale) = (b.reciprocal(deviation)?, weights(b, &[8]));
                let y = b.mul(inverse, x)?;
                b.mul(y, scale)
            })
        };
        assert_rewrites(&over(2), "recognize_norm", &["RmsNorm"]);
        assert_declines(&over(1), "recognize_norm");
    }

    #[test]
    fn an_affine_joins_group_norm() {
        let graph = graph_of(&[2, 4, 3, 3], |b, x| {
            let (operands, bias) = ([x, weights(b, &[4]), weights(b, &[4])], weights(b, &[4, 1, 1]));
            let y = b.op(Op::GroupNorm { groups: 2, epsilon: 1e-5 }, &operands)?;
            b.sub(bias, y)
        });
        assert_rewrites(&graph, "fold_affine_into_norm", &["GroupNorm"]);
    }
}
