//! Lowerings of operators that select elements.

use umiak_ir::{Builder, Combine, DType, Nms, Op, Result, Tensor, Type, Value, operands};

use super::standard;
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

/// `NonMaxSuppression`, with each group as a batch of one class and scores that keep the given order.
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
    b.cast(mask, DType::Bool).map(Some)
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
