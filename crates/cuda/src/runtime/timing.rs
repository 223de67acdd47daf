//! Timing the steps of a plan. They are timed in order, so that each finds its real operands.

use std::time::Duration;

use umiak_gpu::{CudaGraph, Event};
use umiak_ir::Result;
use umiak_runtime::ProfiledStep;
use umiak_schedule::Sizes;

use super::loaded_plan::Placed;
use super::loaded_step::Bound;
use super::workspace::Workspace;
use crate::step::{Kernel, multiply_adds};
use crate::variants::workload;

/// How many launches of a kernel are timed together. They overlap as a model's kernels do.
const TIMED_LAUNCHES: u32 = 12;

/// Runs the graphs in turn, once to warm up and then `rounds` times, and gives the shortest time of each.
///
/// # Safety
/// The memory that they are bound to must be live.
pub unsafe fn race<const N: usize>(
    graphs: [&CudaGraph; N],
    rounds: usize,
    workspace: &Workspace,
) -> Result<[Duration; N]> {
    let marks = (0..(1 + rounds) * N).map(|_| Event::new(workspace.device)).collect::<Result<Vec<_>>>()?;
    for (graph, mark) in graphs.iter().cycle().zip(&marks) {
        // SAFETY: the caller vouches for the memory, and the work is awaited below.
        unsafe { graph.launch(&workspace.stream)? };
        workspace.stream.record(mark)?;
    }
    let mut shortest = [Duration::MAX; N];
    for index in N..marks.len() {
        shortest[index % N] = shortest[index % N].min(marks[index].since(&marks[index - 1])?);
    }
    Ok(shortest)
}

/// The time of a step on its own, with its operands in the cache.
///
/// # Safety
/// As for [`race`].
pub unsafe fn time(bound: &Bound, workspace: &Workspace) -> Result<Duration> {
    // SAFETY: the arguments were bound for this kernel.
    let graph = unsafe { CudaGraph::new(workspace.device, (0..TIMED_LAUNCHES).map(|_| bound.call()))? };
    // SAFETY: the caller vouches for the memory.
    let [time] = unsafe { race([&graph], 3, workspace)? };
    Ok(time / TIMED_LAUNCHES)
}

/// The time of each step as the variant that it wants.
///
/// # Safety
/// The frame must hold the memory that the plan needs at these sizes, and the workspace must retain the plan.
pub unsafe fn profile(placed: Placed, sizes: &mut Sizes) -> Result<Vec<ProfiledStep>> {
    let mut profile = Vec::new();
    for (index, loaded) in placed.plan.steps.iter().enumerate() {
        let (step, bound) = (
            &loaded.step,
            placed.bind(index, loaded.wanted(workload(&loaded.step, sizes), placed.compiler), sizes)?,
        );
        // Most further tensors are scratch memory.
        let is_result = matches!(step.work, Kernel::BackToBack(_) | Kernel::Bottleneck(_));
        let tensors =
            step.reads().chain([&step.sink.destination]).chain(step.others.iter().filter(|_| is_result));
        profile.push(ProfiledStep {
            kernel: Some(format!("{} {}", bound.name, bound.variant).trim_end().to_owned()),
            origins: step.origins.clone(),
            // SAFETY: the caller vouches for the frame.
            time: unsafe { time(&bound, placed.workspace)? },
            products: multiply_adds(step, sizes),
            bytes: tensors.map(|view| view.distinct_bytes(sizes) as u64).sum(),
        });
    }
    Ok(profile)
}
