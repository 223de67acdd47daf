//! Runs a plan, and divides each stage among the threads.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use umiak_ir::{Result, Tensor, interrupt};
use umiak_runtime::ProfiledStep;
use umiak_simd::Kernels;

use crate::chain::Members;
use crate::crew::Visit;
use crate::kernels::{Extent, Kernel};
use crate::memory::{Frame, Pages, Scratch, Words, aligned, copied};
use crate::plan::{Outcome, Place, Plan, Stage};
use crate::space::Worker;
use crate::step::{Action, Step, blame};

/// A shorter job costs more to hand to another thread than it saves.
const LEAST_JOB_CYCLES: usize = 10_000;

/// A thread's share is cut into jobs of about this length, so that others can take over from a slow one.
const JOB_CYCLES: usize = 1_000_000;

/// What one caller keeps from run to run.
#[derive(Default)]
pub struct Workspace {
    arena: Option<Pages>,
    frame: Frame,
    scratch: Scratch,
}

pub struct Execution<'a> {
    pub simd: &'static Kernels,
    pub threads: usize,
    pub crew: Visit<'a>,
    pub workspace: &'a mut Workspace,
    pub profile: Option<&'a mut Vec<ProfiledStep>>,
}

impl Execution<'_> {
    /// The inputs have the shapes that the plan was made for.
    pub fn run(&mut self, plan: &Plan, mut inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let Workspace { arena, frame, .. } = &mut *self.workspace;
        if arena.as_ref().is_none_or(|arena| arena.size() < plan.arena_bytes) {
            // The old one goes first.
            *arena = None;
            *arena = Some(Pages::new(plan.arena_bytes)?);
        }
        for input in &mut inputs {
            *input = aligned(input)?;
        }
        let size = |outcome: &Outcome| match outcome {
            Outcome::Known(_) => 0,
            Outcome::Stored(dtype, shape) => shape.iter().product::<usize>() * dtype.size(),
        };
        let mut outputs =
            plan.outputs.iter().map(|outcome| Words::new(size(outcome))).collect::<Result<Vec<_>>>()?;
        let start = arena.as_ref().expect("it has just been made").start();
        frame.working.clear();
        frame.working.extend(plan.places.iter().map(|place| match *place {
            Place::Arena(offset) => start.wrapping_add(offset),
            Place::Input(position) => inputs[position].bytes().as_ptr().cast_mut(),
            Place::Output(position) => outputs[position].start(),
        }));
        frame.constants.clear();
        frame
            .constants
            .extend(plan.constants.iter().map(|&address| std::ptr::with_exposed_provenance_mut(address)));

        for stage in &plan.stages {
            let steps = &plan.steps[stage.steps.clone()];
            // SAFETY: the frame holds the plan's buffers, and the plan has checked its views against them.
            unsafe {
                if self.profile.is_some() {
                    self.profile(stage, steps)
                } else {
                    self.stage(stage, Members { steps, times: None })
                }
            }
            .map_err(|error| blame(&steps[0].origins, error))?;
        }

        let finish = |(outcome, words): (&Outcome, Words)| match outcome {
            Outcome::Known(tensor) => copied(tensor),
            // SAFETY: an output is all of a dense buffer, which the steps have written.
            Outcome::Stored(dtype, shape) => Tensor::from_bytes(*dtype, shape, unsafe { words.into_bytes() }),
        };
        plan.outputs.iter().zip(outputs).map(finish).collect()
    }

    unsafe fn stage(&mut self, stage: &Stage, members: Members) -> Result<()> {
        let (Workspace { frame, scratch, .. }, simd) = (&mut *self.workspace, self.simd);
        let frame = &*frame;
        // SAFETY: the caller vouches for the frame, and each job has results of its own.
        unsafe {
            match (&stage.chain, &members.steps[0].action) {
                (_, Action::Fallback(fallback)) => fallback.run(&|buffer| frame.base(buffer))?,
                (Some(chain), _) => self.crew.run(self.threads, scratch, &|job, scratch| {
                    chain.run(
                        members,
                        &mut Worker { simd, frame, scratch },
                        share(chain.bands(), job, self.threads),
                    );
                }),
                (None, Action::Kernel(kernel)) => {
                    kernel.check(&Worker { simd, frame, scratch })?;
                    let extent = kernel.extent();
                    let (units, [row_jobs, part_jobs]) =
                        (extent.rows.div_ceil(extent.granule), divide(&extent, self.threads));
                    self.crew.run(row_jobs * part_jobs, scratch, &|job, scratch| {
                        let units = share(units, job / part_jobs, row_jobs);
                        let rows = units.start * extent.granule..extent.rows.min(units.end * extent.granule);
                        kernel.run(
                            &mut Worker { simd, frame, scratch },
                            rows,
                            share(extent.parts, job % part_jobs, part_jobs),
                        );
                    });
                    if extent.cycles < JOB_CYCLES / 10 {
                        return Ok(());
                    }
                }
            }
        }
        interrupt::check()
    }

    /// A chain's time is divided among its steps as the threads spent theirs.
    unsafe fn profile(&mut self, stage: &Stage, steps: &[Step]) -> Result<()> {
        let times: Vec<_> = steps.iter().map(|_| AtomicU64::new(1)).collect();
        let started = Instant::now();
        // SAFETY: the caller's promise is the same.
        unsafe { self.stage(stage, Members { steps, times: Some(&times) })? };
        let (elapsed, times) =
            (started.elapsed(), Vec::from_iter(times.into_iter().map(AtomicU64::into_inner)));
        let total: u64 = times.iter().sum();
        let described = steps.iter().zip(times).enumerate().map(|(index, (step, time))| {
            describe(step, elapsed.mul_f64(time as f64 / total as f64), index > 0)
        });
        self.profile.as_mut().expect("the run is profiled").extend(described);
        Ok(())
    }
}

fn describe(step: &Step, time: Duration, is_chained: bool) -> ProfiledStep {
    let name =
        |kernel: &dyn Kernel| format!("{}{}", kernel.name(), if is_chained { ", chained" } else { "" });
    ProfiledStep {
        kernel: step.kernel().map(name),
        origins: step.origins.clone(),
        time,
        products: step.kernel().map_or(0, |kernel| kernel.extent().multiply_adds as u64),
        bytes: step.views().map(|view| (view.without_repeats().count() * view.dtype.size()) as u64).sum(),
    }
}

/// One of `shares` even parts of `0..count`.
fn share(count: usize, index: usize, shares: usize) -> Range<usize> {
    count * index / shares..count * (index + 1) / shares
}

/// Into how many ranges the rows are cut, and into how many the parts.
fn divide(extent: &Extent, threads: usize) -> [usize; 2] {
    let (threads, units) =
        (threads.min(extent.cycles / LEAST_JOB_CYCLES), extent.rows.div_ceil(extent.granule));
    if threads <= 1 {
        return [1, 1];
    }
    let are_rows_uneven = units < 6 * threads && !units.is_multiple_of(threads);
    if extent.prefers_parts || (are_rows_uneven && extent.parts >= 2 * threads) {
        let part_jobs = extent.parts.min(threads);
        return [units.min(threads / part_jobs), part_jobs];
    }
    let each = (extent.cycles / (threads * JOB_CYCLES)).min(units / (8 * threads)).clamp(1, 8);
    [units.min(threads * each), extent.parts.min(threads / units).max(1)]
}
