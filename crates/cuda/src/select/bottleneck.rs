//! Gives the layers of a residual bottleneck one kernel, if their weights fit shared memory.

use umiak_ir::Result;

use super::chained::{chained, join};
use super::links::Links;
use super::selector::Selector;
use crate::step::{Bottleneck, Gemm, Kernel, Step};
use crate::variants::bottleneck::tilings;

/// How far a convolution may be from its widening one. A shortcut's layers come between them.
const MOST_STEPS_BETWEEN: usize = 2;

fn filters(gemm: &Gemm) -> Option<usize> {
    gemm.shape.cols.fixed().map(|cols| cols as usize)
}

/// `next` is the step after `widening`.
fn find(
    inner: &Step,
    widening: &Step,
    next: Option<&Step>,
    links: &Links,
    selector: &Selector,
) -> Option<Bottleneck> {
    let (first, second) = chained(inner, widening)?;
    let (inner_cols, wide_cols) = (filters(first)?, filters(second)?);
    let is_suited = first.patches.is_some()
        && links.has_one_reader(inner.sink.destination.buffer)
        && second.tma_epilogue.is_some()
        && wide_cols >= 2 * inner_cols
        && inner.order == widening.order;
    if !is_suited {
        return None;
    }
    let with = |narrow_cols| Bottleneck {
        inner: first.clone(),
        widening: second.clone(),
        order: inner.order.clone(),
        cols: [inner_cols, wide_cols, narrow_cols],
    };
    let narrow_cols =
        next.filter(|next| next.order == inner.order).and_then(|next| filters(chained(widening, next)?.1));
    narrow_cols
        .into_iter()
        .chain([0])
        .map(with)
        .find(|layers| tilings(layers, selector.target.gpu).next().is_some())
}

/// Whether `step` can run after these.
fn can_wait(step: &Step, later: &[Step]) -> bool {
    later.iter().flat_map(Step::writes).all(|written| step.reads().all(|read| read.buffer != written.buffer))
}

pub fn join_bottlenecks(selector: &mut Selector) -> Result<()> {
    let steps = selector.take_steps();
    let links = Links::new(&steps, &selector.storage);
    let (mut steps, mut done) = (steps.into_iter().peekable(), Vec::<Step>::new());
    while let Some(step) = steps.next() {
        let found = (0..done.len()).rev().take(MOST_STEPS_BETWEEN + 1).find_map(|index| {
            let layers = find(&done[index], &step, steps.peek(), &links, selector)?;
            can_wait(&done[index], &done[index + 1..]).then_some((index, layers))
        });
        let Some((index, layers)) = found else {
            done.push(step);
            continue;
        };
        let mut joined = join(selector, done.remove(index), step, false)?;
        if let Some(narrowing) = steps.next_if(|_| layers.narrows()) {
            joined = join(selector, joined, narrowing, true)?;
        }
        done.push(Step { work: Kernel::Bottleneck(Box::new(layers)), ..joined });
    }
    done.into_iter().try_for_each(|step| selector.push(step))
}
