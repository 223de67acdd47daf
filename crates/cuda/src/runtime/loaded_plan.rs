//! A plan whose kernels and weights are on the GPU.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use umiak_gpu::Address;
use umiak_ir::{Error, Result};
use umiak_schedule::{Arena, Buffer, Formulas, Home, Output, Schedule, Sizes};

use super::arguments::Site;
use super::choices::Choices;
use super::constants::{Constants, Recipes, Resident};
use super::loaded_step::{Bound, Compiler, Emitted, LoadedStep};
use super::workspace::{QueuedWork, Workspace};
use crate::loops::{Append, ResidentLoop};
use crate::plan::Plan;
use crate::step::{Kernel, Step, Target};
use crate::sweep::{Sweep, sweeps};
use crate::variants::{Variant, spares, workload};

pub struct LoadedPlan {
    pub formulas: Formulas,
    pub arena: Arena,
    pub steps: Vec<Arc<LoadedStep>>,
    pub outputs: Vec<Output>,
    pub appends: Vec<Append>,
    /// The positions of the segment's inputs that a kernel reads.
    pub read_inputs: Vec<usize>,
    /// Steps are numbered over the whole engine, so that a kernel's report names its step.
    pub first_step: u64,
    sweeps: Vec<Sweep>,
    homes: Vec<Home>,
    constants: Vec<Option<Arc<Resident>>>,
}

/// Where one run's memory is. Inputs and outputs that no kernel touches are at 0.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Frame {
    pub arena: Address,
    pub inputs: Vec<Address>,
    pub outputs: Vec<Address>,
}

/// What loading plans has to remember. One plan is loaded at a time.
#[derive(Default)]
pub struct Loader {
    constants: Constants,
    steps_so_far: u64,
}

fn buffers(step: &Step) -> impl Iterator<Item = Buffer> {
    step.reads().chain(step.writes()).map(|view| view.buffer)
}

impl Loader {
    /// Loads the variants that are wanted at these sizes, and sees to spares that can stand in at others.
    pub fn load(
        &mut self,
        Plan { schedule: Schedule { tasks, storage, outputs }, watched, appends, arena, formulas }: Plan,
        sizes: &mut Sizes,
        compiler: &Compiler,
        choices: &Choices,
        workspace: &mut Workspace,
    ) -> Result<LoadedPlan> {
        let homes: Vec<_> = storage.working.iter().map(|buffer| buffer.home).collect();
        let home_of = |buffer| if let Buffer::Working(index) = buffer { Some(homes[index]) } else { None };
        let mut recipes = Recipes { constants: &storage.constants, launches: FxHashMap::default() };
        let (mut steps, mut wanted) = (Vec::new(), Vec::new());
        for (step, is_watched) in tasks.into_iter().zip(watched) {
            let target =
                Target { checks_overflow: compiler.target.checks_overflow && is_watched, ..compiler.target };
            if let Buffer::Constant(index) = step.sink.destination.buffer {
                recipes.launches.insert(index, Emitted::new(&step, Variant::Only, sizes, target)?.launch);
                continue;
            }
            let uses_ports = buffers(&step).filter_map(home_of).any(|home| home != Home::Arena);
            let remembered = choices.of(&step);
            let loaded = Arc::new(LoadedStep::new(step, target, uses_ports, remembered));
            wanted.push(loaded.emit(loaded.wanted(workload(&loaded.step, sizes), compiler), sizes)?);
            steps.push(loaded);
        }
        let launches = wanted.iter().map(|emitted| &emitted.launch).chain(recipes.launches.values());
        compiler.kernels.load_all(launches.map(|launch| &launch.source))?;
        for (step, emitted) in steps.iter().zip(wanted) {
            load_spares(step, emitted.variant, sizes, compiler)?;
            let function = compiler.kernels.get(&emitted.launch.source)?;
            step.add(emitted, function);
        }

        let used = || steps.iter().flat_map(|loaded| buffers(&loaded.step));
        let read_constants =
            used().filter_map(|buffer| if let Buffer::Constant(index) = buffer { Some(index) } else { None });
        let constants = self.constants.load(&recipes, read_constants, &compiler.kernels, workspace)?;
        let position = |home| if let Home::Input(position) = home { Some(position) } else { None };
        let mut read_inputs: Vec<_> = used().filter_map(home_of).filter_map(position).collect();
        read_inputs.sort_unstable();
        read_inputs.dedup();
        let first_step = self.steps_so_far + 1;
        self.steps_so_far += steps.len() as u64;
        let sweeps = sweeps(&Vec::from_iter(steps.iter().map(|loaded| &loaded.step)), sizes);
        Ok(LoadedPlan {
            formulas,
            arena,
            steps,
            outputs,
            appends,
            read_inputs,
            first_step,
            sweeps,
            homes,
            constants,
        })
    }
}

/// Those on the disk take little time now, and would hold up a run if they were still missing then.
fn load_spares(
    step: &Arc<LoadedStep>,
    chosen: Variant,
    sizes: &mut Sizes,
    compiler: &Compiler,
) -> Result<()> {
    for variant in spares(&step.step, workload(&step.step, sizes), compiler.target.gpu, chosen) {
        let emitted = step.emit(variant, sizes)?;
        match compiler.kernels.get_without_compiling(&emitted.launch.source)? {
            Some(function) => step.add(emitted, function),
            None => step.load_later(variant, sizes, compiler),
        }
    }
    Ok(())
}

/// A plan in one place in memory.
#[derive(Clone, Copy)]
pub struct Placed<'a> {
    pub plan: &'a LoadedPlan,
    pub frame: &'a Frame,
    pub workspace: &'a Workspace,
    pub compiler: &'a Compiler,
}

impl Placed<'_> {
    /// The step at `index` as this variant.
    pub fn bind(&self, index: usize, variant: Variant, sizes: &mut Sizes) -> Result<Bound> {
        let (plan, frame) = (self.plan, self.frame);
        let address_of = |buffer, sizes: &Sizes| match buffer {
            Buffer::Constant(index) => {
                plan.constants[index].as_ref().map_or(0, |resident| resident.memory.address)
            }
            Buffer::Working(index) => match plan.homes[index] {
                Home::Arena => frame.arena + sizes.get(plan.arena.offsets[index]) as Address,
                Home::Input(position) => frame.inputs[position],
                Home::Output(position) => frame.outputs[position],
            },
        };
        let site = Site {
            workspace: self.workspace,
            address_of: &address_of,
            step_number: plan.first_step + index as u64,
            sweep: plan.sweeps[index],
        };
        plan.steps[index].bind(variant, sizes, site, self.compiler)
    }
}

impl QueuedWork for LoadedPlan {
    fn blame(&self, number: u64, error: &Error) -> Option<Error> {
        let (part, number) = (number >> ResidentLoop::PART_SHIFT, number % (1 << ResidentLoop::PART_SHIFT));
        let step = &self.steps.get(number.checked_sub(self.first_step)? as usize)?.step;
        Some(match &step.work {
            Kernel::Loop(resident) => {
                resident.parts().nth(part.checked_sub(1)? as usize)?.blame(error.clone())
            }
            _ => step.blame(error.clone()),
        })
    }
}
