//! A bound on the memory that a kernel takes, so that running out is an error and not an abort.

use umiak_tensor::{DType, Result, Tensor, ensure_room};

use crate::{Class, Op};

/// Beyond this many, threads that each unfold an image are not counted.
const MOST_THREADS: usize = 16;

/// Checks that there is room to apply `op`, whose results have these types and shapes.
pub fn ensure_room_for(op: &Op, operands: &[&Tensor], results: &[(DType, &[usize])]) -> Result<()> {
    let class = op.class();
    if class == Class::View || *op == Op::Shape {
        return Ok(());
    }
    // Copying kernels keep their type. The others widen what they read, and narrow what they computed.
    let copies = matches!(class, Class::Movement);
    let stored_and_wide = |dtype: DType, count: usize| {
        let wide = if copies || dtype.size() == working_size(dtype) { 0 } else { working_size(dtype) };
        (count.saturating_mul(dtype.size()), count.saturating_mul(wide))
    };
    let read = operands.iter().map(|x| match stored_and_wide(x.dtype(), x.len()) {
        (stored, 0) if !x.bytes().as_ptr().addr().is_multiple_of(x.dtype().size()) => stored,
        (_, wide) => wide,
    });
    let written = results.iter().map(|&(dtype, shape)| {
        let (stored, wide) = stored_and_wide(dtype, product(shape));
        stored.saturating_add(wide)
    });
    let result = results.first().map_or(&[][..], |&(_, shape)| shape);
    let scratch = scratch_elements(op, operands, result).saturating_mul(working_size(operands[0].dtype()));
    ensure_room(read.chain(written).fold(scratch, usize::saturating_add))
}

/// Floats are computed as float32 or float64, and everything else as int64.
fn working_size(dtype: DType) -> usize {
    if dtype.is_float() { dtype.size().max(4) } else { 8 }
}

fn product(extents: &[usize]) -> usize {
    extents.iter().fold(1, |count, &extent| count.saturating_mul(extent))
}

/// What a kernel holds besides its operands and results.
fn scratch_elements(op: &Op, operands: &[&Tensor], result: &[usize]) -> usize {
    let (x, count) = (operands[0], product(result));
    let weight = || operands[1].shape();
    match op {
        // The scores, at two stages.
        Op::Attention { .. } => product(&[2, product(&x.shape()[..3]), weight()[2]]),
        // The unfolded windows: of the whole batch, or of one image for each thread.
        Op::DeformConv { .. } => {
            product(&[product(&x.shape()[..2]), product(&weight()[2..]), product(&result[2..])])
        }
        Op::ConvTranspose { groups, .. } => product(&[
            (x.shape()[0] * groups).min(MOST_THREADS),
            product(&weight()[1..]),
            product(&x.shape()[2..]),
        ]),
        // The projected inputs.
        Op::Rnn { .. } => product(&[product(&x.shape()[..2]), weight()[1]]),
        // Positions to sort, or a list of those found.
        Op::TopK { .. } | Op::Unique { .. } => x.len().saturating_mul(8),
        Op::NonZero => x.len().saturating_mul(2 * x.rank()),
        // One axis at a time, or one pass after another.
        Op::Resize { .. } | Op::Pad(_) | Op::Pool { .. } | Op::AdaptivePool { .. } => count.max(x.len()),
        Op::Softmax { .. } | Op::LogSoftmax { .. } | Op::CumSum { .. } | Op::Cast(_) => count,
        _ => 0,
    }
}
