//! The linear layers around attention.

use umiak_ir::{Binary, Builder, Node, Op, Result, Value};

use super::patterns::{binary, matrix_shape};
use crate::rewriter::{Matched, OrDecline, Rewriter, matches};

const HEADS_FIRST: [usize; 4] = [0, 2, 1, 3];

/// `transpose(reshape(input @ weight + bias))`, where the reshape splits the columns over its last axes.
struct Projection {
    product: Node,
    bias: Option<Value>,
    reshape: Node,
    perm: Vec<usize>,
}

impl Projection {
    /// `split_from` gives the first of those last axes, from the permutation.
    fn behind(r: &Rewriter, value: Value, split_from: impl Fn(&[usize]) -> Option<usize>) -> Matched<Self> {
        let transpose = r.producer(value).matched()?;
        let Op::Transpose { perm } = &transpose.op else { return None.matched() };
        let reshape = r.sole_producer(transpose.inputs[0])?;
        matches(matches!(reshape.op, Op::Reshape { .. }) && !r.is_shared(reshape.inputs[0]))?;
        let (product, bias) = match binary(r, reshape.inputs[0], Binary::Add) {
            Some([product, bias]) => (product, Some(bias)),
            None => (reshape.inputs[0], None),
        };
        let product = r.sole_producer(product)?;
        matches(product.op == Op::MatMul)?;
        let [_, columns] = matrix_shape(r, product.inputs[1])?;
        matches(bias.is_none_or(|bias| r.constant(bias).is_some_and(|bias| bias.shape() == [columns])))?;
        let split = &r.shape(reshape.output())[split_from(perm).matched()?..];
        matches(umiak_ir::Dim::product(split).is(columns as i64))?;
        Ok(Self { product: product.clone(), bias, reshape: reshape.clone(), perm: perm.clone() })
    }

    /// A projection to `[batch, heads, length, depth]` that has a bias, and that bias.
    fn biased_heads(r: &Rewriter, value: Value) -> Matched<(Self, Value)> {
        matches(!r.is_shared(value))?;
        let projection = Self::behind(r, value, |perm| (perm == HEADS_FIRST).then_some(2))?;
        let bias = projection.bias.matched()?;
        Ok((projection, bias))
    }

    fn without_bias(&self, b: &mut Builder) -> Result<Value> {
        let heads = b.op(self.reshape.op.clone(), &[self.product.output(), self.reshape.inputs[1]])?;
        b.transpose(heads, &self.perm)
    }
}

/// The query, key or value taken from one wide projection becomes a projection of its own.
pub fn split_projection(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    let (&Op::Gather { axis }, &[whole, index]) = (&node.op, &node.inputs[..]) else { return None.matched() };
    matches(r.rank(index) == 0 && r.constant(index).is_some())?;
    let projection = Projection::behind(r, whole, |perm| Some(perm[axis]))?;
    let (Projection { product, reshape, perm, .. }, part_axis) = (&projection, projection.perm[axis]);
    let split = r.shape(reshape.output())[part_axis..].iter().map(|dim| dim.known());
    let split: Vec<_> = split.collect::<Option<_>>().matched()?;

    r.set_origin(product.origin.clone());
    let depth = r.known_extent(product.inputs[1], 0).matched()? as i64;
    let weights = r.reshape(product.inputs[1], &[depth, split[0], -1])?;
    let weight = r.gather(weights, index, 1)?;
    let mut part = r.matmul(product.inputs[0], weight)?;
    if let Some(bias) = projection.bias {
        let biases = r.reshape(bias, &[split[0], -1])?;
        let bias = r.gather(biases, index, 0)?;
        part = r.add(part, bias)?;
    }
    let target = [r.slice(reshape.inputs[1], 0, 0, part_axis)?, r.ints(&split[1..])];
    let target = r.vector(&target)?;
    let heads = r.op(reshape.op.clone(), &[part, target])?;
    let others = perm.iter().filter(|&&other| other != part_axis);
    Ok(r.transpose(heads, &Vec::from_iter(others.map(|&other| other - usize::from(other > part_axis))))?)
}

/// The key's bias adds the same number to all scores of a query, which softmax ignores.
pub fn drop_key_bias(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    let (key, _) = Projection::biased_heads(r, node.inputs[1])?;
    let mut operands = node.inputs.clone();
    operands[1] = key.without_bias(r)?;
    Ok(r.op(node.op.clone(), &operands)?)
}

/// Attention weights sum to 1, so the value's bias passes through and joins the output layer's.
pub fn move_value_bias(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    let (merge, weight) = (r.sole_producer(node.inputs[0])?.clone(), node.inputs[1]);
    matches(matches!(merge.op, Op::Reshape { .. }))?;
    let transpose = r.sole_producer(merge.inputs[0])?;
    matches(transpose.op == Op::Transpose { perm: HEADS_FIRST.into() })?;
    let mut attention = r.sole_producer(transpose.inputs[0])?.clone();
    matches(matches!(attention.op, Op::Attention { .. }))?;
    let (value, bias) = Projection::biased_heads(r, attention.inputs[2])?;
    matches(Some(matrix_shape(r, weight)?[0]) == r.known_extent(bias, 0))?;

    r.set_origin(attention.origin);
    attention.inputs[2] = value.without_bias(r)?;
    let attended = r.op(attention.op, &attention.inputs)?;
    let attended = r.transpose(attended, &HEADS_FIRST)?;
    let merged = r.op(merge.op, &[attended, merge.inputs[1]])?;
    r.set_origin(node.origin.clone());
    let (product, row) = (r.matmul(merged, weight)?, r.unsqueeze(bias, &[0])?);
    let bias = r.matmul(row, weight)?;
    let bias = r.squeeze(bias, &[0])?;
    Ok(r.add(product, bias)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Target;
    use crate::testing::*;

    #[test]
    fn a_vision_transformer_block_keeps_one_inner_bias() {
        let graph = graph_of(&[ANY, ANY, 8], |b, x| {
            let (wide, target) = (linear(b, x, 24)?, b.ints(&[0, 0, 3, 2, 4]));
            let parts = b.op(Op::Reshape { zero_copies: true }, &[wide, target])?;
            let parts = b.transpose(parts, &[2, 0, 3, 1, 4])?;
            let operands = [b.gather(parts, 0, 0)?, b.gather(parts, 1, 0)?, b.gather(parts, -1, 0)?];
            let attended = b.op(Op::Attention { scale: 0.5 }, &operands)?;
            let attended = b.transpose(attended, &HEADS_FIRST)?;
            let merged = b.reshape_like(attended, x)?;
            linear(b, merged, 8)
        });
        for rule in ["split_projection", "drop_key_bias", "move_value_bias"] {
            let (optimized, count) = optimized_for(Target::OnnxRuntime, &graph, rule);
            let left = |name: &str| operators(&optimized).iter().filter(|&operator| operator == name).count();
            assert_eq!(
                (count > 0, left("MatMul"), left("Add"), left("Gather")),
                (true, 4, 2, 0),
                "{optimized}"
            );
            assert_declines(&graph, rule);
        }
    }

    #[test]
    fn a_bias_that_differs_between_keys_stays() {
        let graph = graph_of(&[1, 2, 8], |b, x| {
            let key = linear(b, x, 8)?;
            let key = b.reshape(key, &[1, 4, 1, 4])?;
            let (key, query) = (b.transpose(key, &HEADS_FIRST)?, b.reshape(x, &[1, 1, 4, 4])?);
            b.op(Op::Attention { scale: 1.0 }, &[query, key, query])
        });
        assert_eq!(optimized_for(Target::OnnxRuntime, &graph, "drop_key_bias").1, 0);
    }
}
