//! GEMMs that hand their results to a 1x1 one in registers (see `kernels/hopper/chained.cuh`).

use umiak_ir::{DType, Result};
use umiak_schedule::{Expression, Operand, View, row_major};

use super::selector::Selector;
use crate::step::{Gemm, Kernel, Step};

fn hopper_gemm(step: &Step) -> Option<&Gemm> {
    let Kernel::Gemm(gemm) = &step.work else { return None };
    let is_suited = gemm.tma.is_some()
        && gemm.dtype != DType::F32
        && gemm.shape.batches.is(1)
        && gemm.gated_pixels.is_none();
    (is_suited && step.operands[1].view().is_constant()).then_some(gemm)
}

/// The two GEMMs, if the second can take the first's results as they are.
pub fn chained<'a>(first: &'a Step, second: &'a Step) -> Option<(&'a Gemm, &'a Gemm)> {
    let (gemm, next) = (hopper_gemm(first)?, hopper_gemm(second)?);
    let (result, input) = (&first.sink.destination, second.operands[0].view());
    let cols = gemm.shape.cols.fixed()?;
    let is_suited = next.is_matrix
        && input.buffer == result.buffer
        && (result.dtype, next.dtype) == (gemm.dtype, gemm.dtype)
        && first.order.len() == gemm.row_axes + 1
        && next.shape.channels.is(cols)
        && first.sink.expression.is_strided()
        && second.sink.expression.views().all(|view| view.buffer != result.buffer);
    let matrix = || result.permuted(&first.order).reshaped(&[gemm.shape.rows, gemm.shape.cols]);
    (is_suited && matrix()? == input.permuted(&[2, 3])).then_some((gemm, next))
}

/// Orders each 32 of the depth as a quad of lanes holds them after an epilogue (see `kernels/finish.cuh`).
fn with_shuffled_depth(selector: &mut Selector, filters: &View) -> Result<View> {
    let word = 4 / filters.dtype.size();
    let by_word =
        filters.split_axis(2, 32).split_axis(3, 8).split_axis(4, word).permuted(&[0, 1, 2, 4, 3, 5]);
    let shuffled = selector.materialize(Expression::load(by_word.clone()), &by_word.shape, &row_major(6))?;
    Ok(View::dense(shuffled.buffer, shuffled.dtype, &filters.shape, &row_major(3)))
}

/// The second step, whose operands now are those of the first, the first's epilogue, and its own filters. The caller
/// gives it a kernel for both.
pub fn join(selector: &mut Selector, first: Step, second: Step, stores_first: bool) -> Result<Step> {
    let filters = with_shuffled_depth(selector, second.operands[1].view())?;
    let added = vec![Operand::epilogue(&first.sink), Operand::Stored(filters)];
    let (origins, operands) = ([first.origins, second.origins].concat(), [first.operands, added].concat());
    let others = Vec::from_iter(stores_first.then_some(first.sink.destination));
    Ok(Step { origins, operands, others, ..second })
}
