//! Lowerings of normalisation and resizing.

use umiak_ir::{Builder, Op, Result, Tensor, Value, operands};

use crate::form::whole_scales;

pub fn along_last_axis(b: &mut Builder, x: Value, axis: usize, op: fn(usize) -> Op) -> Result<Value> {
    let last = b.rank(x) - 1;
    let moved = b.move_axis(x, axis, last)?;
    let result = b.op(op(last), &[moved])?;
    b.move_axis(result, last, axis)
}

/// An instance norm with one channel for each group, which every runtime has a kernel for.
pub fn group_norm(b: &mut Builder, inputs: &[Value], groups: usize, epsilon: f32) -> Result<Value> {
    let (x, dtype) = (inputs[0], b.dtype(inputs[0]));
    let target = b.vector(&operands![0, groups, -1])?;
    let grouped = b.op(Op::Reshape { zero_copies: true }, &[x, target])?;
    let (ones, zeros) = (b.full(dtype, &[groups], 1)?, b.full(dtype, &[groups], 0)?);
    let normalised = b.op(Op::GroupNorm { groups, epsilon }, &[grouped, ones, zeros])?;
    let restored = b.reshape_like(normalised, x)?;
    b.op(Op::ChannelAffine { axis: 1 }, &[restored, inputs[1], inputs[2]])
}

/// Constant scales free the shape arithmetic behind the sizes, and select runtimes' fastest kernels.
pub fn resize_by_whole_scales(b: &mut Builder, op: &Op, inputs: &[Value]) -> Result<Option<Value>> {
    if b.dtype(inputs[1]).is_float() {
        return Ok(None);
    }
    let by_sizes = b.op(op.clone(), inputs)?;
    let Some(scales) = whole_scales(b.shape(inputs[0]), b.shape(by_sizes)) else { return Ok(None) };
    let scales = b.tensor(Tensor::vector(&scales));
    b.op(op.clone(), &[inputs[0], scales]).map(Some)
}
