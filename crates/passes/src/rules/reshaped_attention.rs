//! Attention whose batches, heads or masks are not yet as the operator wants them.

use umiak_ir::{Binary, Dim, Node, Op, Operand, Result, Value};

use super::masks::{Logits, behind_views};
use crate::rewriter::{Matched, OrDecline, Rewriter, matches, require};

/// Attention with three to five axes, several masks, masks on a reshape of the scores (as shifted windows have), a
/// `where` for a mask, a mask with extents of its own, or keys and values that several heads share. What is
/// repeated becomes an expansion.
pub fn recognize_reshaped_attention(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    let (weights, value, rank) = (node.inputs[0], node.inputs[1], r.rank(node.output()));
    matches((3..=5).contains(&rank) && r.rank(weights) == rank)?;
    let softmax = r.sole_producer(behind_views(r, weights))?;
    matches(softmax.op == Op::Softmax { axis: r.rank(softmax.output()) - 1 })?;
    let logits = Logits::behind(r, softmax.inputs[0])?;
    let Logits { product, ref scores, ref masks, .. } = logits;
    matches([scores.query, scores.transposed_key, value].iter().all(|&operand| r.rank(operand) == rank))?;
    matches(if logits.is_widened {
        // With as many values as keys, a mask that is wider than those is an error either way.
        let has_a_value_for_each_key = r.shape(value)[rank - 2] == r.shape(product)[r.rank(product) - 1];
        rank == 4 && !logits.is_reshaped && weights == softmax.output() && has_a_value_for_each_key
    } else {
        r.ty(product) == r.ty(weights)
    })?;
    let is_quantized = |x: Value| r.producer(x).is_some_and(|n| matches!(n.op, Op::Dequantize { .. }));
    require(
        ![scores.query, scores.transposed_key, value].into_iter().any(is_quantized),
        "the products are quantized",
    )?;
    let (query, lead) = (logits.query(r)?, r.shape(node.output())[..rank - 2].to_vec());
    matches(r.shape(query).starts_with(&lead))?;

    let host = masks.iter().map(|mask| mask.host).max_by_key(|&host| r.rank(host)).unwrap_or(product);
    let heads = match &lead[..] {
        [_, heads] => heads.clone(),
        [_, heads, sharers] if r.shape(value)[2].is(1) => heads * sharers,
        _ if r.rank(host) > 3 => r.shape(host)[r.rank(host) - 3].clone(),
        _ => 1.into(),
    };
    let heads = heads.extent().filter(|&heads| heads > 0).or_decline("the number of heads is not known")?;
    let mask = combined_mask(r, &logits, host, query, heads)?;
    let key = r.transpose_matrix(scores.transposed_key)?;
    let mut operands = Vec::new();
    for operand in [query, key, value] {
        let lead = r.extents(query, 0..rank - 2)?;
        let expanded = r.expand(operand, &[lead.into(), Operand::from(1), 1.into()])?;
        operands.push(by_head(r, expanded, heads)?);
    }
    operands.extend(mask);
    let result = r.op(Op::Attention { scale: scores.scale as f32 }, &operands)?;
    let shape = [r.extents(query, 0..rank - 1)?, r.extents(value, [rank - 1])?];
    Ok(r.reshape(result, &shape)?)
}

/// The sum of the masks, for scores of `[batch, heads, rows, columns]`.
fn combined_mask(
    r: &mut Rewriter,
    logits: &Logits,
    host: Value,
    query: Value,
    heads: usize,
) -> Matched<Option<Value>> {
    let (shape, mut sum) = (r.shape(host).to_vec(), None);
    for mask in &logits.masks {
        let added = mask.addend(r)?;
        let own = r.shape(mask.host);
        let agrees = shape.ends_with(&own[own.len() - varying_axes(r, added)..]);
        require(agrees || !logits.is_reshaped, "its masks have unrelated shapes")?;
        let added = with_rank_at_most(r, added, shape.len())?;
        sum = Some(sum.map_or(Ok(added), |sum| r.add(sum, added))?);
    }
    let Some(sum) = sum else { return Ok(None) };
    let (lead, varying) = (&shape[..shape.len() - 2], varying_axes(r, sum));
    if varying <= 2 || lead.last() == Some(&heads.into()) && (varying == 3 || lead.len() == 2) {
        return Ok(Some(with_rank_at_most(r, sum, 4)?));
    }
    let inner: Vec<_> =
        lead[1..].iter().map(Dim::known).collect::<Option<_>>().or_decline("the windows are not known")?;
    let images = matrix_count(r, query)?;
    let each = inner.iter().product::<i64>();
    matches(each > 0)?;
    let target = [r.binary(Binary::FloorDiv, images, each)?, r.ints(&[&inner[..], &[1, 1]].concat())];
    let expanded = r.expand(sum, &target)?;
    Ok(Some(by_head(r, expanded, heads)?))
}

/// How many axes it has, from the first that is longer than 1.
fn varying_axes(r: &Rewriter, value: Value) -> usize {
    r.shape(value).iter().skip_while(|dim| dim.is(1)).count()
}

fn with_rank_at_most(r: &mut Rewriter, value: Value, rank: usize) -> Result<Value> {
    let surplus = r.rank(value).saturating_sub(rank);
    r.squeeze(value, &Vec::from_iter(0..surplus))
}

fn matrix_count(r: &mut Rewriter, matrices: Value) -> Result<Value> {
    let mut count = r.int(1);
    for axis in 0..r.rank(matrices) - 2 {
        let extent = r.extent(matrices, axis)?;
        count = r.mul(count, extent)?;
    }
    Ok(count)
}

/// Matrices as `[batch, heads, rows, columns]`.
fn by_head(r: &mut Rewriter, matrices: Value, heads: usize) -> Result<Value> {
    let (rank, count) = (r.rank(matrices), matrix_count(r, matrices)?);
    let shape = [
        r.binary(Binary::FloorDiv, count, heads)?,
        r.int(heads as i64),
        r.extents(matrices, rank - 2..rank)?,
    ];
    r.reshape(matrices, &shape)
}

#[cfg(test)]
mod tests {
    use umiak_ir::{Builder, DType, Evaluator, Executor, Graph, Tensor};

    use super::*;
    use crate::Target;
    use crate::testing::*;

    const RULE: &str = "recognize_reshaped_attention";

    /// Attention of `x` to what `keys` makes of it, with `mask` applied to the scores.
    fn attention(
        shape: &[usize],
        keys: impl FnOnce(&mut Builder, Value) -> Result<Value>,
        mask: impl FnOnce(&mut Builder, Value) -> Result<Value>,
    ) -> Graph {
        graph_of(shape, |b, x| {
            let value = keys(b, x)?;
            let (query, key) = (b.mul(x, 0.5)?, b.transpose_matrix(value)?);
            let scores = b.matmul(query, key)?;
            let logits = mask(b, scores)?;
            let weights = b.op(Op::Softmax { axis: shape.len() - 1 }, &[logits])?;
            b.matmul(weights, value)
        })
    }

    #[track_caller]
    fn assert_fuses(graph: &Graph) {
        let (optimized, count) = optimized_for(Target::Any, graph, RULE);
        let names = operators(&optimized);
        assert!(count == 1 && !names.iter().any(|name| name == "MatMul" || name == "Softmax"), "{optimized}");
    }

    fn added_in_shape(b: &mut Builder, scores: Value, shape: &[i64], mask: &[usize]) -> Result<Value> {
        let (reshaped, mask) = (b.reshape(scores, shape)?, weights(b, mask));
        let sum = b.add(reshaped, mask)?;
        b.reshape(
            sum,
            &Vec::from_iter([-1].into_iter().chain(b.shape(scores)[1..].iter().filter_map(Dim::known))),
        )
    }

    #[test]
    fn shifted_windows_have_a_bias_and_a_mask_for_each_window() {
        for images in [ANY, 2] {
            let graph = graph_of(&[images, 60, 4], |b, x| {
                let x = b.reshape(x, &[-1, 3, 5, 4])?;
                let (key, bias) = (b.transpose_matrix(x)?, weights(b, &[1, 3, 5, 5]));
                let scores = b.matmul(x, key)?;
                let scores = b.add(scores, bias)?;
                let logits = added_in_shape(b, scores, &[-1, 4, 3, 5, 5], &[1, 4, 1, 5, 5])?;
                let weights = b.op(Op::Softmax { axis: 3 }, &[logits])?;
                b.matmul(weights, x)
            });
            assert_fuses(&graph);
        }
    }

    #[test]
    fn heads_may_be_shared_grouped_or_part_of_the_batch() {
        let unmasked = |_: &mut Builder, scores| Ok(scores);
        assert_fuses(&attention(&[ANY, 2, ANY, 4], |b, x| b.slice(x, 1, 0, 1), unmasked));
        assert_fuses(&attention(&[ANY, 2, 3, ANY, 4], |b, x| b.slice(x, 2, 0, 1), unmasked));
        assert_fuses(&attention(&[ANY, ANY, 4], |b, x| b.tanh(x), unmasked));
        let by_image = |b: &mut Builder, scores| added_in_shape(b, scores, &[-1, 3, 5, 5], &[2, 1, 1, 5]);
        assert_fuses(&attention(&[6, 5, 4], |b, x| b.tanh(x), by_image));
    }

    #[test]
    fn a_where_beside_a_bias_is_a_mask_unless_it_hides_a_whole_row() {
        let hiding_above = |diagonal: i64| {
            attention(
                &[ANY, 2, 5, 4],
                |b, x| b.tanh(x),
                |b, scores| {
                    let visible =
                        b.tensor(Tensor::from_bools(&[5, 5], (0..25).map(|at| at % 5 <= at / 5 + diagonal)));
                    let bias = weights(b, &[5, 5]);
                    let scores = b.add(scores, bias)?;
                    b.select(visible, scores, -1e4)
                },
            )
        };
        assert_fuses(&hiding_above(0));
        assert_declines(&hiding_above(-1), RULE);
    }

    /// Two layers, whose mask is an input with dynamic extents of its own.
    fn masked_by_an_input(mask: impl Fn(&mut Builder, Value, Value) -> Result<Value>) -> Result<Graph> {
        let mut b = Builder::new();
        let mut x = b.input("x", DType::F32, &[None, Some(2), None, Some(4)])?;
        let given = b.input("mask", DType::F32, &[None, Some(1), None, None])?;
        for _ in 0..2 {
            let key = b.transpose_matrix(x)?;
            let scores = b.matmul(x, key)?;
            let logits = mask(&mut b, scores, given)?;
            let weights = b.op(Op::Softmax { axis: 3 }, &[logits])?;
            x = b.matmul(weights, x)?;
        }
        b.output("y", x);
        Ok(b.finish())
    }

    #[test]
    fn a_mask_that_is_an_input_broadcasts_either_way() -> Result<()> {
        let added = masked_by_an_input(|b, scores, mask| b.add(scores, mask))?;
        let filled = masked_by_an_input(|b, scores, mask| {
            let hidden = b.binary(Binary::Less, mask, 0.5)?;
            b.select(hidden, -1e9, scores)
        })?;
        for graph in [added, filled] {
            let (optimized, count) = optimized_for(Target::Any, &graph, RULE);
            assert_eq!(count, 2, "{optimized}");
            let inputs = |[batch, length]: [usize; 2], [masks, rows, columns]: [usize; 3]| {
                [random(&[batch, 2, length, 4], 1), random(&[masks, 1, rows, columns], 2)]
            };
            for (x, mask) in [([3, 5], [1, 1, 5]), ([1, 5], [3, 5, 1]), ([2, 1], [2, 3, 1])] {
                assert!(relative_error(&graph, &optimized, &inputs(x, mask)) < 1e-5);
            }
            assert!(Evaluator::new(optimized).run(&inputs([2, 1], [2, 1, 3])).is_err());
        }
        Ok(())
    }

    #[test]
    fn a_row_that_a_where_hides_takes_the_mean_of_the_values() {
        for (fill, hides_if) in [(-1e4, true), (-1e9, false), (f64::from(f32::MIN), true)] {
            for shape in [&[ANY, 2, ANY, 4][..], &[2, ANY, 4]] {
                let from_the_diagonal_on = |b: &mut Builder, scores| {
                    let length = b.extent(scores, shape.len() - 1)?;
                    let operands = [b.scalar(DType::I64, 0), length, b.scalar(DType::I64, 1)];
                    let keys = b.op(Op::Range, &operands)?;
                    let queries = b.unsqueeze(keys, &[1])?;
                    if hides_if {
                        let hidden = b.binary(Binary::LessEqual, queries, keys)?;
                        b.select(hidden, fill, scores)
                    } else {
                        let visible = b.binary(Binary::Less, keys, queries)?;
                        b.select(visible, scores, fill)
                    }
                };
                assert_fuses(&attention(shape, |b, x| b.tanh(x), from_the_diagonal_on));
            }
        }
    }
}
