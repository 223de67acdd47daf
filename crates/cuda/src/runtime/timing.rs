//! Timing the steps of a plan one by one: to choose their variants, and for profiles.
//!
//! Steps are timed in order, so that each finds its real operands.

use std::time::Duration;

use umiak_gpu::{CudaGraph, Event};
use umiak_ir::{Result, interrupt};
use umiak_runtime::ProfiledStep;
use umiak_schedule::Sizes;

use super::choices::{Choices, layer_key};
use super::loaded_plan::Placed;
use super::loaded_step::Bound;
use super::workspace::Workspace;
use crate::step::{Kernel, multiply_adds};
use crate::variants::{Variant, ranked, workload};

/// How many launches of a kernel are timed together. They overlap as a model's kernels do.
const TIMED_LAUNCHES: u32 = 12;
/// How many of a step's most promising variants are timed.
const TIMED_VARIANTS: usize = 12;

/// Runs a step several times, and gives its shortest time.
///
/// # Safety
/// The memory that it is bound to must be live.
unsafe fn time(bound: &Bound, workspace: &Workspace) -> Result<Duration> {
    // SAFETY: the arguments were bound for this kernel.
    let graph = unsafe { CudaGraph::new(workspace.device, (0..TIMED_LAUNCHES).map(|_| bound.call()))? };
    let marks = (0..4).map(|_| Event::new(workspace.device)).collect::<Result<Vec<_>>>()?;
    for mark in &marks {
        // SAFETY: the caller vouches for the memory, and the work is awaited below.
        unsafe { graph.launch(&workspace.stream)? };
        workspace.stream.record(mark)?;
    }
    let times = marks.windows(2).map(|pair| pair[1].since(&pair[0])).collect::<Result<Vec<_>>>()?;
    Ok(times.into_iter().min().unwrap_or_default() / TIMED_LAUNCHES)
}

/// Gives each step the variant that is fastest at these sizes.
///
/// # Safety
/// The frame must hold the memory that the plan needs at these sizes, and the workspace must retain the plan.
pub unsafe fn tune(placed: Placed, sizes: &mut Sizes, choices: &Choices) -> Result<()> {
    let (steps, compiler) = (&placed.plan.steps, placed.compiler);
    // Layers that are alike share a choice, so this shrinks as the timing goes on.
    let rivals = |index: usize, sizes: &Sizes| -> Vec<Variant> {
        let (step, workload) = (&steps[index].step, workload(&steps[index].step, sizes));
        match choices.of(step).into_iter().find(|(size, _)| *size == workload) {
            Some((_, chosen)) => vec![chosen],
            None => ranked(step, workload, compiler.target.gpu).into_iter().take(TIMED_VARIANTS).collect(),
        }
    };
    let mut sources = Vec::new();
    for (index, loaded) in steps.iter().enumerate() {
        for variant in rivals(index, sizes) {
            sources.push(loaded.emit(variant, sizes)?.launch.source);
        }
    }
    compiler.kernels.load_all(&sources)?;
    log::debug!("timing the variants of {} steps", steps.len());

    for (index, loaded) in steps.iter().enumerate() {
        interrupt::check()?;
        let (rivals, workload) = (rivals(index, sizes), workload(&loaded.step, sizes));
        let mut fastest = (Duration::MAX, rivals[0]);
        for &variant in &rivals {
            let bound = placed.bind(index, variant, sizes)?;
            if rivals.len() == 1 {
                // SAFETY: the caller vouches for the frame and the plan.
                unsafe { placed.workspace.stream.launch(bound.call())? };
                continue;
            }
            // SAFETY: the same.
            let time = unsafe { time(&bound, placed.workspace)? };
            log::debug!(
                "{} {workload:?}: {variant} takes {time:.2?}",
                layer_key(&loaded.step).unwrap_or_default()
            );
            if time < fastest.0 {
                fastest = (time, variant);
            }
        }
        if rivals.len() > 1 {
            choices.remember(&loaded.step, workload, fastest.1);
        }
        loaded.timed.get_or_init(|| (workload, fastest.1));
    }
    Ok(())
}

/// The time of each step as the variant that it wants.
///
/// # Safety
/// As for [`tune`].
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
