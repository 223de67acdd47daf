//! Indices that Paddle rejects. The IR has no assertion, so each check is a gather that goes out of range.

use umiak_ir::{Builder, DType, Op, Result, Value};

use crate::convert::PaddleOp;

/// Stands for a negative index, which the IR would count from the end.
const OUT_OF_RANGE: i32 = i32::MIN;

/// Indices of which a negative one is an error.
pub(super) fn from_start(b: &mut Builder, indices: Value) -> Result<Value> {
    if is_never_negative(b, indices) || !matches!(b.dtype(indices), DType::I32 | DType::I64) {
        return Ok(indices);
    }
    let is_negative = b.less(indices, 0)?;
    b.select(is_negative, OUT_OF_RANGE, indices)
}

/// The indices of an operator that takes negative ones only since Paddle 3.
pub(super) fn by_release(b: &mut Builder, op: &PaddleOp, name: &str) -> Result<Value> {
    let indices = op.input(name)?;
    if op.is_before(3, 0) && b.constant(indices).is_none() { from_start(b, indices) } else { Ok(indices) }
}

/// The same indices, where one outside `0..bound` is an error.
pub(super) fn below(b: &mut Builder, indices: Value, bound: Value) -> Result<Value> {
    let (zeros, checked) = (b.full(b.dtype(indices), &[bound], 0)?, from_start(b, indices)?);
    // A TensorRT engine cannot fail, and gathers zero instead. Adding that still leaves the index as it is.
    let zeros = b.gather(zeros, checked, 0)?;
    b.add(indices, zeros)
}

fn is_never_negative(b: &Builder, mut indices: Value) -> bool {
    while let Some(node) = b.producer(indices) {
        match node.op {
            Op::ArgExtreme { .. } | Op::NonZero => return true,
            Op::TopK { .. } => return node.outputs[1] == indices,
            Op::Range => return [0, 2].iter().all(|&bound| b.uniform_value(node.inputs[bound]) >= Some(0.0)),
            Op::Gather { .. } | Op::Slice { .. } | Op::Expand | Op::Cast(DType::I32 | DType::I64) => {}
            _ if node.op.is_view() => {}
            _ => return false,
        }
        indices = node.inputs[0];
    }
    false
}
