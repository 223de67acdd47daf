//! Choosing the variants of a plan's steps by timing them.

use std::collections::BTreeMap;
use std::time::Duration;

use umiak_gpu::CudaGraph;
use umiak_ir::{Result, interrupt};
use umiak_schedule::Sizes;

use super::choices::{Choices, layer_key};
use super::loaded_plan::Placed;
use super::loaded_step::Bound;
use super::timing::{race, time};
use crate::variants::{Variant, Workload, best, ranked, workload};

/// How many of a step's most promising variants are timed.
const TIMED_VARIANTS: usize = 12;
/// The time of a longer plan wavers by more than one layer's choice changes it.
const LONGEST_RACED_PLAN: Duration = Duration::from_millis(1);
const RACE_ROUNDS: usize = 8;

/// Gives each step the variant that is fastest at these sizes.
///
/// # Safety
/// The frame must hold the memory that the plan needs at these sizes, and the workspace must retain the plan.
pub unsafe fn tune(placed: Placed, sizes: &mut Sizes, choices: &Choices) -> Result<()> {
    let steps = &placed.plan.steps;
    let workloads = Vec::from_iter(steps.iter().map(|loaded| workload(&loaded.step, sizes)));
    let mut tuner = Tuner { placed, sizes, choices, workloads, chosen: Vec::new() };
    let mut open = Vec::new();
    let mut sources = Vec::new();
    for (index, loaded) in steps.iter().enumerate() {
        let rivals = tuner.rivals(index);
        open.extend((rivals.len() > 1).then_some(index));
        for variant in rivals {
            sources.push(loaded.emit(variant, tuner.sizes)?.launch.source);
        }
    }
    placed.compiler.kernels.load_all(&sources)?;
    log::debug!("timing the variants of {} steps", open.len());
    tuner.choose_one_by_one()?;
    tuner.confirm_in_whole_plan(&open)?;
    for ((loaded, workload), variant) in steps.iter().zip(tuner.workloads).zip(tuner.chosen) {
        loaded.timed.get_or_init(|| (workload, variant));
    }
    Ok(())
}

/// Exists only within [`tune`], whose caller vouches for the memory.
struct Tuner<'a> {
    placed: Placed<'a>,
    sizes: &'a mut Sizes,
    choices: &'a Choices,
    /// For each step, as is `chosen`.
    workloads: Vec<Workload>,
    chosen: Vec<Variant>,
}

impl Tuner<'_> {
    /// Layers that are alike share a choice, so this shrinks as the timing goes on.
    fn rivals(&self, index: usize) -> Vec<Variant> {
        let (step, workload) = (&self.placed.plan.steps[index].step, self.workloads[index]);
        match self.choices.of(step).into_iter().find(|(size, _)| *size == workload) {
            Some((_, chosen)) => vec![chosen],
            None => ranked(step, workload, self.placed.compiler.target.gpu)
                .into_iter()
                .take(TIMED_VARIANTS)
                .collect(),
        }
    }

    fn choose_one_by_one(&mut self) -> Result<()> {
        let placed = self.placed;
        for (index, loaded) in placed.plan.steps.iter().enumerate() {
            interrupt::check()?;
            let (rivals, workload) = (self.rivals(index), self.workloads[index]);
            let mut fastest = (Duration::MAX, rivals[0]);
            for &variant in &rivals {
                let bound = placed.bind(index, variant, self.sizes)?;
                if rivals.len() == 1 {
                    // SAFETY: the frame and the plan are live.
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
                self.choices.remember(&loaded.step, workload, fastest.1);
            }
            self.chosen.push(fastest.1);
        }
        Ok(())
    }

    /// On its own, a kernel finds its weights in the cache and overlaps only with itself. So for the `open` steps, the
    /// estimate's variant comes back wherever the whole plan is faster with it.
    fn confirm_in_whole_plan(&mut self, open: &[usize]) -> Result<()> {
        let (steps, gpu) = (&self.placed.plan.steps, self.placed.compiler.target.gpu);
        let mut alike: BTreeMap<_, Vec<(usize, Variant)>> = BTreeMap::new();
        for &index in open {
            let (step, workload) = (&steps[index].step, self.workloads[index]);
            let estimated = best(step, workload, gpu);
            if estimated != self.chosen[index] {
                alike.entry((layer_key(step), workload)).or_default().push((index, estimated));
            }
        }
        if alike.is_empty() {
            return Ok(());
        }
        let mut incumbent = self.graph(&self.chosen.clone())?;
        for ((key, workload), changes) in alike {
            interrupt::check()?;
            let mut other = self.chosen.clone();
            changes.iter().for_each(|&(index, estimated)| other[index] = estimated);
            let rival = self.graph(&other)?;
            // SAFETY: the frame and the plan are live.
            let [timed, estimated] =
                unsafe { race([&incumbent, &rival], RACE_ROUNDS, self.placed.workspace)? };
            if timed > LONGEST_RACED_PLAN {
                break;
            }
            let (first, variant) = changes[0];
            log::debug!(
                "{} {workload:?}: the plan takes {timed:.1?} with {} times {}, and {estimated:.1?} with {variant}",
                key.unwrap_or_default(),
                changes.len(),
                self.chosen[first]
            );
            if estimated < timed {
                self.choices.remember(&steps[first].step, workload, variant);
                (self.chosen, incumbent) = (other, rival);
            }
        }
        Ok(())
    }

    fn graph(&mut self, variants: &[Variant]) -> Result<CudaGraph> {
        let bind = |(index, &variant)| self.placed.bind(index, variant, self.sizes);
        let steps = variants.iter().enumerate().map(bind).collect::<Result<Vec<_>>>()?;
        // SAFETY: each step's arguments were bound for its kernel.
        unsafe { CudaGraph::new(self.placed.workspace.device, steps.iter().map(Bound::call)) }
    }
}
