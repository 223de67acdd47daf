//! Attention whose batches, heads or masks are not yet as the operator wants them.

use umiak_ir::{Binary, Dim, Node, Op, Operand, Result, Value};

use super::attention::Scores;
use super::patterns::{MAX_CHAIN, either_order};
use crate::rewriter::{Matched, OrDecline, Rewriter, matches, require};

/// A fill of at most this hides an element, beside any that is not hidden.
const HIDING_FILL: f64 = -1e4;

/// What is added to the scores while they have the shape of `host`.
struct Mask {
    kind: MaskKind,
    host: Value,
}

enum MaskKind {
    Added(Value),
    /// The operands of a `where`, with `None` for the scores.
    Chosen(Value, [Option<Value>; 2]),
}

/// Attention with three to five axes, several masks, masks on a reshape of the scores (as shifted windows have), a
/// `where` for a mask, or keys and values that several heads share. What is repeated becomes an expansion.
pub fn recognize_reshaped_attention(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    let (weights, value, rank) = (node.inputs[0], node.inputs[1], r.rank(node.output()));
    matches((3..=5).contains(&rank) && r.rank(weights) == rank)?;
    let softmax = r.sole_producer(behind_views(r, weights))?;
    matches(softmax.op == Op::Softmax { axis: r.rank(softmax.output()) - 1 })?;
    let (product, scores, masks) = masked_scores(r, softmax.inputs[0])?;
    let (query, lead) = (scores.query, r.shape(node.output())[..rank - 2].to_vec());
    matches(r.ty(product) == r.ty(weights) && r.shape(query).starts_with(&lead) && r.rank(query) == rank)?;
    let is_quantized = |x: Value| r.producer(x).is_some_and(|n| matches!(n.op, Op::Dequantize { .. }));
    require(
        ![query, scores.transposed_key, value].into_iter().any(is_quantized),
        "the products are quantized",
    )?;
    matches(r.rank(scores.transposed_key) == rank && r.rank(value) == rank)?;

    let host = masks.iter().map(|mask| mask.host).max_by_key(|&host| r.rank(host)).unwrap_or(product);
    let heads = match &lead[..] {
        [_, heads] => heads.clone(),
        [_, heads, sharers] if r.shape(value)[2].is(1) => heads * sharers,
        _ if r.rank(host) > 3 => r.shape(host)[r.rank(host) - 3].clone(),
        _ => 1.into(),
    };
    let heads = heads.extent().filter(|&heads| heads > 0).or_decline("the number of heads is not known")?;
    let mask = combined_mask(r, &masks, host, query, heads)?;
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

/// What `value` is a view of, with the same matrices.
fn behind_views(r: &Rewriter, mut value: Value) -> Value {
    let matrix = |value| r.shape(value).last_chunk::<2>();
    while let Ok(view) = r.sole_producer(value)
        && view.op.is_view()
        && matrix(view.inputs[0]) == matrix(value)
    {
        value = view.inputs[0];
    }
    value
}

fn masked_scores(r: &Rewriter, logits: Value) -> Matched<(Value, Scores, Vec<Mask>)> {
    fn search(r: &Rewriter, value: Value, room: usize) -> Matched<(Value, Scores, Vec<Mask>)> {
        let host = behind_views(r, value);
        if let Ok(scores) = Scores::behind(r, host) {
            return Ok((host, scores, Vec::new()));
        }
        let node = r.sole_producer(host)?;
        let below = |inner: Value, kind: MaskKind| {
            matches(room > 0 && r.ty(inner) == r.ty(host))?;
            let (product, scores, mut masks) = search(r, inner, room - 1)?;
            masks.push(Mask { kind, host });
            Ok((product, scores, masks))
        };
        match (&node.op, &node.inputs[..]) {
            (Op::Binary(Binary::Add), _) => {
                either_order(node, |inner, mask| below(inner, MaskKind::Added(mask)))
            }
            (Op::Where, &[condition, inner, fill]) if only_hides(r, condition, false, fill) => {
                below(inner, MaskKind::Chosen(condition, [None, Some(fill)]))
            }
            (Op::Where, &[condition, fill, inner]) if only_hides(r, condition, true, fill) => {
                below(inner, MaskKind::Chosen(condition, [Some(fill), None]))
            }
            _ => None.matched(),
        }
    }
    search(r, logits, MAX_CHAIN / 2)
}

/// Whether adding `fill` does as well as replacing by it. In a row that is all hidden, a finite one would not.
fn only_hides(r: &Rewriter, condition: Value, hides_if: bool, fill: Value) -> bool {
    let leaves_every_row = || {
        let Some(tensor) = r.constant(condition).filter(|tensor| tensor.rank() > 0 && !tensor.is_empty())
        else {
            return false;
        };
        let columns = tensor.shape()[tensor.rank() - 1];
        tensor.to_i64s().chunks(columns).all(|row| row.contains(&i64::from(!hides_if)))
    };
    let fill = r.uniform_value(unexpanded(r, fill));
    fill.is_some_and(|fill| fill == f64::NEG_INFINITY || fill <= HIDING_FILL && leaves_every_row())
}

fn unexpanded(r: &Rewriter, value: Value) -> Value {
    r.producer(value).filter(|node| node.op == Op::Expand).map_or(value, |node| node.inputs[0])
}

/// The sum of the masks, for scores of `[batch, heads, rows, columns]`.
fn combined_mask(
    r: &mut Rewriter,
    masks: &[Mask],
    host: Value,
    query: Value,
    heads: usize,
) -> Matched<Option<Value>> {
    let (shape, mut sum) = (r.shape(host).to_vec(), None);
    for mask in masks {
        let added = match mask.kind {
            MaskKind::Added(added) => added,
            MaskKind::Chosen(condition, choices) => {
                let numbers = choices.map(|fill| fill.and_then(|fill| r.uniform_value(unexpanded(r, fill))));
                let [a, b] = numbers.map(|number| {
                    let dtype = r.dtype(host);
                    r.scalar(dtype, number.unwrap_or(0.0))
                });
                r.op(Op::Where, &[condition, a, b])?
            }
        };
        let own = r.shape(mask.host);
        let agrees = shape.ends_with(&own[own.len() - varying_axes(r, added)..]);
        require(agrees, "its masks have unrelated shapes")?;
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
    use umiak_ir::{Builder, Graph, Tensor};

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
    fn a_where_is_a_mask_unless_it_hides_a_whole_row() {
        let hiding_above = |diagonal: i64| {
            attention(
                &[ANY, 2, 5, 4],
                |b, x| b.tanh(x),
                |b, scores| {
                    let visible =
                        b.tensor(Tensor::from_bools(&[5, 5], (0..25).map(|at| at % 5 <= at / 5 + diagonal)));
                    b.select(visible, scores, -1e4)
                },
            )
        };
        assert_fuses(&hiding_above(0));
        assert_declines(&hiding_above(-1), RULE);
    }
}
