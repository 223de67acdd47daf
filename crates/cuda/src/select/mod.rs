//! Chooses the kind of kernel for each task, and adds the steps that bring its operands into the form that it reads.

mod attention;
mod back_to_back;
mod bottleneck;
mod chained;
mod conv;
mod fragments;
mod gemm;
mod links;
mod others;
mod parameters;
mod product;
mod selector;
mod separable;
mod stem;

use umiak_ir::{Op, Result, bail};
use umiak_schedule::{Schedule, Task, Work};

use crate::step::{Kernel, Target};
pub use attention::has_fused_attention;
use links::Links;
use selector::Selector;
use separable::Block;

pub fn select(schedule: Schedule, target: Target) -> Result<Schedule<Kernel>> {
    let links = Links::new(&schedule.tasks, &schedule.storage);
    let (mut selector, mut tasks) = (Selector::new(schedule.storage, target), schedule.tasks);
    // Constants come first, so that layers which may share a kernel are neighbours.
    tasks.sort_by_key(|task| !task.fills_constant());
    tasks.iter_mut().for_each(|task| parameters::prepare(task, &mut selector.storage));
    let mut rest = &tasks[..];
    while let Some(task) = rest.first() {
        let count = add_first(&mut selector, rest, &links).map_err(|error| task.blame(error))?;
        rest = &rest[count..];
    }
    bottleneck::join_bottlenecks(&mut selector)?;
    back_to_back::join_products(&mut selector)?;
    selector.finish(schedule.outputs)
}

/// Adds the first task, and those that share its kernel. Gives their number.
fn add_first(selector: &mut Selector, tasks: &[Task], links: &Links) -> Result<usize> {
    if let Some(block) = Block::find(tasks, links, selector) {
        selector.begin(&tasks[..block.task_count()]);
        block.select(selector).map(|()| block.task_count())
    } else if let Some(found) = stem::find(tasks, links, &selector.storage) {
        selector.begin(&tasks[..2]);
        stem::select(selector, found, &tasks[0], &tasks[1]).map(|()| 2)
    } else {
        selector.begin(&tasks[..1]);
        add(selector, tasks[0].clone()).map(|()| 1)
    }
}

fn add(selector: &mut Selector, task: Task) -> Result<()> {
    let op = match &task.work {
        Work::Pointwise => return selector.keep(task, Kernel::Pointwise),
        Work::Literal => return selector.keep(task, Kernel::Literal),
        Work::Operator(op) => op.clone(),
    };
    match &op {
        Op::MatMul => product::select(selector, &task.operands[0], task.operands[1].view(), &task.sink),
        Op::Conv { window, groups } => conv::conv(selector, task, &op, window, *groups),
        Op::ConvTranspose { window, groups, .. } => conv::transposed(selector, task, &op, window, *groups),
        Op::DeformConv { window, groups, offset_groups } => {
            conv::deformable(selector, task, window, *groups, *offset_groups)
        }
        Op::Attention { scale } => attention::select(selector, task, *scale),
        Op::Rnn { .. } => others::recurrent(selector, task, op),
        Op::Reduce { .. } | Op::ArgExtreme { .. } => others::reduce(selector, task, op),
        Op::TopK { axis, .. } => others::top_k(selector, task, *axis, op.clone()),
        Op::Nms(_) => others::nms(selector, task, op),
        Op::ScatterElements { combine, .. } | Op::ScatterNd { combine } => {
            others::scatter(selector, task, *combine, op.clone())
        }
        Op::Gather { .. }
        | Op::GatherElements { .. }
        | Op::GatherNd
        | Op::Concat { .. }
        | Op::Pad(_)
        | Op::OneHot(_)
        | Op::Range
        | Op::CumSum { .. }
        | Op::Softmax { .. }
        | Op::LogSoftmax { .. }
        | Op::LayerNorm { .. }
        | Op::RmsNorm { .. }
        | Op::GroupNorm { .. }
        | Op::Pool { .. }
        | Op::AdaptivePool { .. }
        | Op::Resize { .. }
        | Op::GridSample(_)
        | Op::RoiAlign(_) => selector.keep(task, Kernel::Operator(op)),
        _ => bail!(Unsupported, "{} has no GPU kernel", op.name()),
    }
}
