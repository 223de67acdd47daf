//! Fused attention, which CUDA builds of Paddle save in place of its parts.

use umiak_ir::{Builder, Op, Reduction, Result, Value, bail, ensure, operands};

use super::diagonal::triangle;
use crate::convert::{Operator, PaddleOp};

const MEMORY_EFFICIENT: &str = "query key value mask|bias cu_seqlens_q cu_seqlens_k causal_diagonal seqlen_k \
    -> output logsumexp seed_and_offset";
const FLASH_TRAINING: &str = "fixed_seed_offset dropout return_softmax rng_name";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("memory_efficient_attention", MEMORY_EFFICIENT, separate)
        .ignoring("max_seqlen_q max_seqlen_k dropout_p")
        .restricted("Sequences packed with `cu_seqlens` are refused."),
    Operator::new(
        "flash_attn",
        "query|q key|k value|v fixed_seed_offset mask|attn_mask -> output|out",
        separate,
    )
    .ignoring(FLASH_TRAINING),
    Operator::new("flash_attn_qkvpacked", "qkv fixed_seed_offset mask|attn_mask -> output|out", packed)
        .ignoring(FLASH_TRAINING),
];

fn separate(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    attend(b, op, [op.input("query")?, op.input("key")?, op.input("value")?])
}

/// `[batch, length, queries for each key + 2, key heads, depth]` ends in the keys and the values.
fn packed(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let all = op.input("qkv")?;
    ensure!(
        b.rank(all) == 5 && b.known_extent(all, 2) == Some(3),
        Unsupported,
        "only one query head for each key head is supported"
    );
    let operands = [b.gather(all, 0, 2)?, b.gather(all, 1, 2)?, b.gather(all, 2, 2)?];
    attend(b, op, operands)
}

/// Queries, keys and values are `[batch, length, heads, depth]`.
fn attend(b: &mut Builder, op: &PaddleOp, [query, key, value]: [Value; 3]) -> Result<Value> {
    let query = b.transpose(query, &[0, 2, 1, 3])?;
    let (key, value) = (for_each_head(b, key, query)?, for_each_head(b, value, query)?);
    let Some(depth) = b.known_extent(query, 3) else {
        bail!(Unsupported, "the depth of a head must be fixed")
    };
    let scale =
        op.optional_attr("scale")?.filter(|&scale| scale > 0.0).unwrap_or((depth as f32).sqrt().recip());

    let mut mask = op.optional_input("mask")?;
    let mut may_hide_all = mask.is_some();
    if op.attr_or("causal", false)? {
        let (queries, keys) = (b.extent(query, 2)?, b.extent(key, 2)?);
        // Flash attention lines up the last query with the last key, and the other the first ones.
        let shift = if op.kind().starts_with("flash") { b.sub(keys, queries)? } else { b.int(0) };
        may_hide_all |= b.uniform_value(shift).is_none_or(|shift| shift < 0.0);
        let is_visible = triangle(b, queries, keys, shift, true)?;
        let open = mask.unwrap_or(b.scalar(b.dtype(query), 0));
        mask = Some(b.select(is_visible, open, f64::NEG_INFINITY)?);
    }
    let attended = match mask.filter(|_| may_hide_all) {
        None => {
            b.op(Op::Attention { scale }, &Vec::from_iter([query, key, value].into_iter().chain(mask)))?
        }
        // A query that sees no key gives zeros.
        Some(mask) => {
            let mask = b.with_rank(mask, 1)?;
            let most_open = b.reduce(Reduction::Max, mask, &[b.rank(mask) - 1], true)?;
            let is_blind = b.equal(most_open, f64::NEG_INFINITY)?;
            let mask = b.select(is_blind, 0, mask)?;
            let attended = b.op(Op::Attention { scale }, &[query, key, value, mask])?;
            b.select(is_blind, 0, attended)?
        }
    };
    b.transpose(attended, &[0, 2, 1, 3])
}

/// Keys or values as `[batch, heads, length, depth]`. Consecutive query heads may share one.
fn for_each_head(b: &mut Builder, x: Value, query: Value) -> Result<Value> {
    let x = b.transpose(x, &[0, 2, 1, 3])?;
    if b.shape(x)[1] == b.shape(query)[1] {
        return Ok(x);
    }
    let (heads, own_heads) = (b.extent(query, 1)?, b.extent(x, 1)?);
    let (sharers, spread) = (b.floor_div(heads, own_heads)?, b.unsqueeze(x, &[2])?);
    let repeated = b.expand(spread, &operands![sharers, 1, 1])?;
    let shape = [b.extent(x, 0)?, heads, b.extents(x, 2..4)?];
    b.reshape(repeated, &shape)
}
