//! Scaled dot-product attention.

use umiak_ir::{Binary, Node, Op, Value};

use super::patterns::{Affine, either_order};
use crate::rewriter::{Matched, OrDecline, Rewriter, matches, require};

/// `softmax(q @ k * scale + mask) @ v` becomes one operator. The scale may also be on `q` or `k`.
pub fn recognize_attention(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    let (weights, value) = (node.inputs[0], node.inputs[1]);
    let softmax = r.sole_producer(weights)?;
    matches(softmax.op == Op::Softmax { axis: 3 } && r.rank(weights) == 4)?;
    let logits = softmax.inputs[0];
    let (scores, mask) = match Scores::behind(r, logits) {
        Ok(scores) => (scores, None),
        Err(_) => {
            let sum = r.sole_producer(logits)?;
            matches(sum.op == Op::Binary(Binary::Add))?;
            either_order(sum, |scores, mask| {
                matches(r.ty(scores) == r.ty(logits))?;
                Ok((Scores::behind(r, scores)?, Some(mask)))
            })?
        }
    };
    let operands = [scores.query, scores.transposed_key, value];
    let has_all_heads =
        |&operand: &Value| r.rank(operand) == 4 && r.shape(operand)[..2] == r.shape(weights)[..2];
    require(operands.iter().all(has_all_heads), "batches or heads are broadcast")?;
    let is_quantized =
        |&operand: &Value| r.producer(operand).is_some_and(|n| matches!(n.op, Op::Dequantize { .. }));
    require(!operands.iter().any(is_quantized), "the products are quantized")?;

    let key = r.transpose_matrix(scores.transposed_key)?;
    let operands = Vec::from_iter([scores.query, key, value].into_iter().chain(mask));
    Ok(r.op(Op::Attention { scale: scores.scale as f32 }, &operands)?)
}

/// `query @ transposed_key * scale`
pub struct Scores {
    pub query: Value,
    pub transposed_key: Value,
    pub scale: f64,
}

impl Scores {
    pub fn behind(r: &Rewriter, value: Value) -> Matched<Self> {
        let (product, scale) = unscaled(r, value);
        let product = r.sole_producer(product)?;
        let (Op::MatMul, &[query, key]) = (&product.op, &product.inputs[..]) else { return None.matched() };
        let ((query, query_scale), (transposed_key, key_scale)) = (unscaled(r, query), unscaled(r, key));
        Ok(Self { query, transposed_key, scale: scale * query_scale * key_scale })
    }
}

/// `value` as a positive multiple of another value.
fn unscaled(r: &Rewriter, value: Value) -> (Value, f64) {
    match Affine::behind(r, value) {
        affine if affine.axis.is_none() && !affine.has_bias() && affine.scale[0] > 0.0 => {
            (affine.input, affine.scale[0])
        }
        _ => (value, 1.0),
    }
}

#[cfg(test)]
mod tests {
    use umiak_ir::{Builder, Result};

    use super::*;
    use crate::testing::*;

    fn attend(b: &mut Builder, [query, key, value]: [Value; 3], mask: Option<Value>) -> Result<Value> {
        let (query, key) = (b.mul(query, 0.5)?, b.transpose_matrix(key)?);
        let scores = b.matmul(query, key)?;
        let scores = b.div(scores, 3.0)?;
        let scores = mask.map_or(Ok(scores), |mask| b.add(mask, scores))?;
        let weights = b.op(Op::Softmax { axis: 3 }, &[scores])?;
        b.matmul(weights, value)
    }

    #[test]
    fn attention_with_and_without_a_mask() {
        for is_masked in [false, true] {
            let graph = graph_of(&[ANY, 2, 5, 4], |b, x| {
                let (operands, mask) = ([x, b.tanh(x)?, b.exp(x)?], weights(b, &[5, 5]));
                attend(b, operands, is_masked.then_some(mask))
            });
            assert_rewrites(&graph, "recognize_attention", &["Tanh", "Exp", "Attention"]);
        }
    }

    #[test]
    fn keys_shared_between_heads_are_left_to_another_rule() {
        let graph = graph_of(&[1, 2, 5, 4], |b, x| {
            let shared = b.slice(x, 1, 0, 1)?;
            attend(b, [x, shared, shared], None)
        });
        assert_declines(&graph, "recognize_attention");
    }
}
