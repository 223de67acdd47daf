//! Gives a GEMM and the 1x1 one after it one kernel, so that the second need not read its input from memory.

use umiak_ir::Result;

use super::chained::{chained, join};
use super::links::Links;
use super::selector::Selector;
use crate::step::{BackToBack, Kernel, Step};
use crate::variants::back_to_back::tilings;

/// A block holds the second product's sums for all its filters.
const MOST_SECOND_FILTERS: usize = 192;
/// Every block reads all the weights of both. With more than these, that costs as much as the tensor between them.
const MOST_WEIGHTS: usize = 96 << 10;
/// A kernel that also stores that tensor waits for memory anyway.
const MOST_WEIGHTS_BESIDE_STORES: usize = 256 << 10;
/// If the first has more filters than one tile, a block takes several in turn, which needs this many rows to fill the GPU.
const FILTERS_PER_TILE: usize = 128;
const ROWS_PER_MULTIPROCESSOR: usize = 192;

fn find(first: &Step, second: &Step, links: &Links, selector: &Selector) -> Option<BackToBack> {
    let (gemm, next) = chained(first, second)?;
    let [cols, depth, second_cols] =
        [gemm.shape.cols, gemm.shape.depth, next.shape.cols].map(|size| size.fixed());
    let [cols, depth, second_cols] = [cols?, depth?, second_cols?].map(|size| size as usize);
    let stores_first = !links.has_one_reader(first.sink.destination.buffer);
    let most_weights = if stores_first { MOST_WEIGHTS_BESIDE_STORES } else { MOST_WEIGHTS };
    let is_small = second_cols <= MOST_SECOND_FILTERS && cols * (depth + second_cols) <= most_weights;
    if !is_small || (stores_first && gemm.tma_epilogue.is_none()) {
        return None;
    }
    let layers = BackToBack {
        first: gemm.clone(),
        first_order: first.order.clone(),
        stores_first,
        second_cols,
        second_row_axes: next.row_axes,
    };
    let target = selector.target;
    let has_many_rows = || gemm.shape.rows >= ROWS_PER_MULTIPROCESSOR * target.gpu.multiprocessors;
    let pays = || cols <= FILTERS_PER_TILE || (!target.is_batch_invariant && has_many_rows());
    (tilings(&layers, target.gpu).next().is_some() && pays()).then_some(layers)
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
        let stores_first = layers.stores_first;
        let joined = join(selector, first, second, stores_first)?;
        selector.push(Step { work: Kernel::BackToBack(Box::new(layers)), ..joined })?;
    }
    Ok(())
}
