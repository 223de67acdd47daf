//! Lowerings of operators that select elements.

use umiak_ir::{Builder, Combine, DType, Nms, Op, Reduction, Result, Tensor, Type, Value, operands};
use umiak_passes::nms_as_loop;

use super::standard;
use crate::Target;
use crate::form::Dialect;

/// ONNX takes no scalar index, and ONNX Runtime has kernels for few combinations of types.
pub fn one_hot(b: &mut Builder, indices: Value, depth: Value, dtype: DType) -> Result<Value> {
    let is_scalar = b.rank(indices) == 0;
    let indices = b.cast(indices, DType::I64)?;
    let indices = b.with_rank(indices, 1)?;
    let hot = b.op(Op::OneHot(if dtype.is_float() { DType::F32 } else { DType::I64 }), &[indices, depth])?;
    let hot = if is_scalar { b.squeeze(hot, &[0])? } else { hot };
    b.cast(hot, dtype)
}

/// One row without columns if the scalar is nonzero, else no row.
pub fn non_zero_of_scalar(b: &mut Builder, x: Value) -> Result<Value> {
    let vector = b.unsqueeze(x, &[0])?;
    let positions = b.op(Op::NonZero, &[vector])?;
    b.slice(positions, 1, 0, 0)
}

/// `NonMaxSuppression` where that gives Paddle's result, and else the loop that back ends share.
pub fn suppress(
    b: &mut Builder,
    boxes: Value,
    candidates: Value,
    nms: Nms,
    dialect: Dialect,
) -> Result<Option<Value>> {
    let adapts = nms.eta < 1.0 && nms.threshold > 0.5;
    if adapts || nms.threshold < 0.0 || dialect.opset < 11 {
        return Ok(None);
    }
    let boxes = b.cast(boxes, DType::F32)?;
    if !nms.empty_boxes_overlap && !nms.pixel_offset {
        return by_operator(b, boxes, candidates, nms).map(Some);
    }
    // NVIDIA's parser takes no size that depends on data inside a branch.
    if dialect.target == Target::TensorRt {
        return Ok(None);
    }
    let is_needed = has_slivers(b, boxes, candidates, nms)?;
    let suppress = |b: &mut Builder, is_needed: bool| {
        if is_needed {
            nms_as_loop(b, boxes, candidates, nms)
        } else {
            by_operator(b, boxes, candidates, nms)
        }
    };
    Ok(Some(b.branch(is_needed, |b, is_needed| Ok(vec![suppress(b, is_needed)?]))?[0]))
}

/// Whether a candidate is so thin that ONNX's rules could judge it otherwise. They ignore a box without
/// area. With the pixel offset they also let boxes share up to a pixel across a gap, which gives an IoU
/// of at most `1 / (2 * side + 1)`.
fn has_slivers(b: &mut Builder, boxes: Value, candidates: Value, nms: Nms) -> Result<Value> {
    let thinnest = if nms.pixel_offset { (nms.threshold.recip() - 1.0).max(0.0) / 2.0 } else { 0.0 };
    let halves = b.split(boxes, 2, &[2, 2])?;
    let sides = b.sub(halves[1], halves[0])?;
    let (width, height) = (b.gather(sides, 0, 2)?, b.gather(sides, 1, 2)?);
    let side = b.min(width, height)?;
    let is_thin = b.less_equal(side, thinnest)?;
    let is_sliver = b.and(is_thin, candidates)?;
    let slivers = b.cast(is_sliver, DType::F32)?;
    let count = b.reduce_all(Reduction::Sum, slivers)?;
    b.greater(count, 0)
}

/// Each group is a batch of one class, with scores that keep the given order.
fn by_operator(b: &mut Builder, boxes: Value, candidates: Value, nms: Nms) -> Result<Value> {
    let corners = plain_corners(b, boxes, nms.pixel_offset)?;
    let count = b.extent(boxes, 1)?;
    let positions = b.iota(count)?;
    let ranks = b.sub(count, positions)?;
    let ranks = b.cast(ranks, DType::F32)?;
    let scores = b.select(candidates, ranks, -1)?;
    let scores = b.unsqueeze(scores, &[1])?;

    let limit = match nms.limit {
        Some(limit) => b.vector(&[limit])?,
        None => b.vector(&[count])?,
    };
    let [overlap, lowest_score] =
        [nms.threshold.min(1.0), 0.0].map(|bound| b.tensor(Tensor::vector(&[bound])));
    let rows = Type::new(DType::I64, vec![b.symbol(), 3.into()]);
    let operands = [corners, scores, limit, overlap, lowest_score];
    let selected = standard(b, "NonMaxSuppression", &operands, Vec::new(), vec![rows])?[0];

    // Each row is (batch, class, box).
    let group_and_box = b.ints(&[0, 2]);
    let places = b.gather(selected, group_and_box, 1)?;
    let (shape, kept) = (b.shape_of(candidates)?, b.extent(selected, 0)?);
    let (zeros, ones) = (b.full(DType::I32, &[shape], 0)?, b.full(DType::I32, &operands![kept], 1)?);
    let mask = b.op(Op::ScatterNd { combine: Combine::Assign }, &[zeros, places, ones])?;
    b.cast(mask, DType::Bool)
}

/// Moves the ends out by the pixel offset, and gives no area to a box whose end is before its start,
/// where ONNX would swap the corners.
fn plain_corners(b: &mut Builder, boxes: Value, pixel_offset: bool) -> Result<Value> {
    let halves = b.split(boxes, 2, &[2, 2])?;
    let (starts, ends) = (halves[0], halves[1]);
    let ends = if pixel_offset {
        let (is_reversed, moved) = (b.less(ends, starts)?, b.add(ends, 1)?);
        b.select(is_reversed, starts, moved)?
    } else {
        b.max(starts, ends)?
    };
    b.concat(&[starts, ends], 2)
}
