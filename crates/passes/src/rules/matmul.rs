//! What products with a constant matrix absorb. A linear layer's bias stays an `Add` after its `MatMul`.

use umiak_ir::{Builder, Node, Op, Result, Value};

use super::patterns::{Affine, matrix_shape, require_cheaper_product};
use crate::rewriter::{Matched, Rewriter, matches, require};

/// `input @ weight`, for a constant weight of `depth` rows.
struct Linear {
    input: Value,
    weight: Value,
    depth: usize,
    columns: usize,
}

impl Linear {
    fn of(r: &Rewriter, node: &Node) -> Matched<Self> {
        matches(node.op == Op::MatMul)?;
        let [depth, columns] = matrix_shape(r, node.inputs[1])?;
        Ok(Self { input: node.inputs[0], weight: node.inputs[1], depth, columns })
    }

    /// The weight and bias with which this layer takes `x` in place of `affine(x)`.
    fn absorbing(&self, b: &mut Builder, affine: &Affine) -> Result<(Value, Value)> {
        let (scale, bias) = affine.vectors(b, self.depth);
        let (scale, row) = (b.unsqueeze(scale, &[1])?, b.unsqueeze(bias, &[0])?);
        let bias = b.matmul(row, self.weight)?;
        Ok((b.mul(self.weight, scale)?, b.squeeze(bias, &[0])?))
    }
}

/// `(x @ w + b) * s + t` becomes `x @ (w * s) + (b * s + t)`.
pub fn fold_affine_into_matmul(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    let affine = Affine::ending_at(r, node)?;
    let product = r.sole_producer(affine.input)?;
    let (linear, origin) = (Linear::of(r, product)?, product.origin.clone());
    matches(affine.has_scale())?;
    require(affine.is_along(r.rank(affine.input) - 1), "the constant is not per column")?;
    let (scale, bias) = affine.vectors(r, linear.columns);
    let weight = r.mul(linear.weight, scale)?;
    r.set_origin(origin);
    let product = r.matmul(linear.input, weight)?;
    Ok(r.add(product, bias)?)
}

/// `(x * s + t) @ w` becomes `x @ (s * w) + t @ w`.
pub fn fold_affine_into_next_matmul(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    let linear = Linear::of(r, node)?;
    let affine = Affine::behind(r, linear.input);
    matches(affine.has_scale() && affine.is_along(r.rank(linear.input) - 1))?;
    let (weight, bias) = linear.absorbing(r, &affine)?;
    let product = r.matmul(affine.input, weight)?;
    Ok(r.add(product, bias)?)
}

/// `(x @ v + b) @ w` becomes `x @ (v @ w) + b @ w`, where that is less arithmetic.
pub fn merge_consecutive_matmuls(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    let second = Linear::of(r, node)?;
    let between = Affine::behind(r, second.input);
    let first = Linear::of(r, r.sole_producer(between.input)?)?;
    matches(between.is_along(r.rank(second.input) - 1))?;
    require_cheaper_product(first.depth, first.columns, second.columns)?;
    let (weight, bias) = second.absorbing(r, &between)?;
    let weight = r.matmul(first.weight, weight)?;
    let product = r.matmul(first.input, weight)?;
    Ok(r.add(product, bias)?)
}

#[cfg(test)]
mod tests {
    use umiak_ir::{DType, Tensor};

    use crate::testing::*;

    #[test]
    fn a_scale_after_a_linear_layer_joins_its_weight() {
        let graph = graph_of(&[ANY, 3, 4], |b, x| {
            let (y, scale) = (linear(b, x, 6)?, weights(b, &[6]));
            let y = b.mul(y, scale)?;
            b.add(y, 2.0)
        });
        assert_rewrites(&graph, "fold_affine_into_matmul", &["MatMul", "Add"]);
    }

    #[test]
    fn a_very_large_matrix_is_not_copied() {
        let weight = Tensor::zeros(DType::F32, &[2048, 2049]);
        let graph = graph_of(&[1, 2048], |b, x| {
            let weight = b.tensor(weight.clone());
            let y = b.matmul(x, weight)?;
            b.mul(y, 0.5)
        });
        let optimized = crate::optimize(&graph, &Default::default()).unwrap();
        let kept = optimized.constant(optimized.all_nodes()[0].inputs[1]).unwrap();
        assert_eq!(kept.bytes().as_ptr(), weight.bytes().as_ptr());
    }

    #[test]
    fn a_scale_on_the_rows_stays() {
        let graph = graph_of(&[4, 4], |b, x| {
            let (weight, scale) = (weights(b, &[4, 4]), weights(b, &[4, 1]));
            let y = b.matmul(x, weight)?;
            b.mul(y, scale)
        });
        assert_declines(&graph, "fold_affine_into_matmul");
    }

    #[test]
    fn an_affine_before_a_linear_layer_joins_it() {
        let graph = graph_of(&[ANY, 4], |b, x| {
            let mean = weights(b, &[4]);
            let y = b.sub(x, mean)?;
            let y = b.div(y, 0.3)?;
            linear(b, y, 5)
        });
        assert_rewrites(&graph, "fold_affine_into_next_matmul", &["MatMul", "Add"]);
    }

    #[test]
    fn linear_layers_merge_unless_they_are_a_low_rank_pair() {
        let through = |middle: usize| {
            graph_of(&[ANY, 8], |b, x| {
                let y = linear(b, x, middle)?;
                linear(b, y, 6)
            })
        };
        assert_rewrites(&through(8), "merge_consecutive_matmuls", &["MatMul", "Add"]);
        assert_declines(&through(2), "merge_consecutive_matmuls");
    }
}
