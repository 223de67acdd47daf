//! Gives a GEMM and the 1x1 one after it one kernel, so that the second need not read its input from memory.

use umiak_ir::{DType, Result};
use umiak_schedule::{Expression, Operand, View, row_major};

use super::links::Links;
use super::selector::Selector;
use crate::step::{BackToBack, Gemm, Kernel, Step};
use crate::variants::back_to_back::tilings;

/// A block holds the second product's sums for all its filters.
const MOST_SECOND_FILTERS: usize = 192;
/// Every block reads all the weights of both. With more than these, that costs as much as the tensor between them.
const MOST_WEIGHTS: usize = 96 << 10;
/// If the first has more filters than one tile, a block takes several in turn, which needs this many rows to fill the GPU.
const FILTERS_PER_TILE: usize = 128;
const ROWS_PER_MULTIPROCESSOR: usize = 192;

fn hopper_gemm(step: &Step) -> Option<&Gemm> {
    let Kernel::Gemm(gemm) = &step.work else { return None };
    let is_suited = gemm.tma.is_some() && gemm.dtype != DType::F32 && gemm.shape.batches.is(1);
    (is_suited && step.operands[1].view().is_constant()).then_some(gemm)
}

fn find(first: &Step, second: &Step, links: &Links, selector: &Selector) -> Option<BackToBack> {
    let (gemm, next) = (hopper_gemm(first)?, hopper_gemm(second)?);
    let (result, input) = (&first.sink.destination, second.operands[0].view());
    let [cols, depth, second_cols] =
        [gemm.shape.cols, gemm.shape.depth, next.shape.cols].map(|size| size.fixed());
    let [cols, depth, second_cols] = [cols?, depth?, second_cols?].map(|size| size as usize);
    let expression = &first.sink.expression;
    let is_suited = next.is_matrix
        && input.buffer == result.buffer
        && (result.dtype, next.dtype) == (gemm.dtype, gemm.dtype)
        && first.order.len() == gemm.row_axes + 1
        && next.shape.channels.is(cols as i64)
        && second_cols <= MOST_SECOND_FILTERS
        && cols * (depth + second_cols) <= MOST_WEIGHTS
        && !expression.is_displaced()
        && expression.reshaped_views().next().is_none()
        && second.sink.expression.views().all(|view| view.buffer != result.buffer);
    let as_matrix = |view: View| view.reshaped(&[gemm.shape.rows, cols.into()]);
    if !is_suited || as_matrix(result.permuted(&first.order))? != input.permuted(&[2, 3]) {
        return None;
    }
    let layers = BackToBack {
        first: gemm.clone(),
        first_order: first.order.clone(),
        stores_first: !links.has_one_reader(result.buffer),
        second_cols,
        second_row_axes: next.row_axes,
    };
    let target = selector.target;
    let has_many_rows = || gemm.shape.rows >= ROWS_PER_MULTIPROCESSOR * target.gpu.multiprocessors;
    let pays = || cols <= FILTERS_PER_TILE || (!target.is_batch_invariant && has_many_rows());
    (tilings(&layers, target.gpu).next().is_some() && pays()).then_some(layers)
}

/// Orders each 32 of the depth as a quad of lanes holds them after an epilogue (see `kernels/finish.cuh`).
fn with_shuffled_depth(selector: &mut Selector, filters: &View) -> Result<View> {
    let word = 4 / filters.dtype.size();
    let by_word =
        filters.split_axis(2, 32).split_axis(3, 8).split_axis(4, word).permuted(&[0, 1, 2, 4, 3, 5]);
    let shuffled = selector.materialize(Expression::load(by_word.clone()), &by_word.shape, &row_major(6))?;
    Ok(View::dense(shuffled.buffer, shuffled.dtype, &filters.shape, &row_major(3)))
}

/// Joins the selector's steps where that pays.
pub fn join_products(selector: &mut Selector) -> Result<()> {
    let steps = selector.take_steps();
    let links = Links::new(&steps, &selector.storage);
    let mut steps = steps.into_iter().peekable();
    while let Some(first) = steps.next() {
        let Some(layers) = steps.peek().and_then(|second| find(&first, second, &links, selector)) else {
            selector.push(first)?;
            continue;
        };
        let second = steps.next().expect("it was there just now");
        let filters = with_shuffled_depth(selector, second.operands[1].view())?;
        let (result, origins) = (first.sink.destination, [first.origins, second.origins].concat());
        let added =
            vec![Operand::Deferred(first.sink.expression, result.shape.clone()), Operand::Stored(filters)];
        let others = Vec::from_iter(layers.stores_first.then_some(result));
        let (operands, work) = ([first.operands, added].concat(), Kernel::BackToBack(Box::new(layers)));
        selector.push(Step { origins, work, operands, others, ..second })?;
    }
    Ok(())
}
