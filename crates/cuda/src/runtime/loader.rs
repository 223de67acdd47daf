//! Picks a variant for each step of a plan, and puts the plan on the GPU.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use umiak_cache::Cache;
use umiak_gpu::Device;
use umiak_ir::{Origin, Result, interrupt};

use super::constants::Constants;
use super::kernels::Kernels;
use super::lane::Lane;
use super::loaded::{LoadedPlan, LoadedStep};
use super::session::Tuning;
use super::tensor::Datum;
use crate::codegen::Launch;
use crate::plan::view::Buffer;
use crate::plan::{Constant, Output, Plan, Step};

/// How many of a step's most promising variants are timed.
const TIMED_VARIANTS: usize = 16;

pub struct Loader {
    tuning: Tuning,
    /// Whether other input sizes can follow.
    is_dynamic: bool,
    cache: Cache,
    kernels: Kernels,
    constants: Constants,
    /// The variants that have been loaded for each source operator, at any size.
    familiar: FxHashMap<Arc<Origin>, FxHashSet<String>>,
    steps_so_far: u32,
}

pub struct Loaded {
    pub plan: Arc<LoadedPlan>,
    /// The constants that it added to the GPU.
    pub new_bytes: usize,
    /// Present if the plan has stand-ins. It has other owners until the kernels that they stand in for are compiled.
    pub ticket: Option<Arc<()>>,
}

/// A step's launch, and the label of its variant.
type Choice = (Launch, String);

fn choice(step: &Step, variant: usize) -> Choice {
    let launch = if variant == 0 { step.launch.clone() } else { (step.variants[variant].launch)() };
    (launch, step.variants.get(variant).map(|variant| variant.label.clone()).unwrap_or_default())
}

/// The first variant's code is part of the key, as it tells what is fused into the step.
fn tuning_key(step: &Step) -> String {
    format!("{}\n{}\n{}", env!("CARGO_PKG_VERSION"), step.problem, step.launch.source.preamble)
}

impl Loader {
    pub fn new(device: Device, cache: Cache, tuning: Tuning, is_dynamic: bool) -> Self {
        let kernels = Kernels::new(device, cache.clone());
        Self {
            tuning,
            is_dynamic,
            cache,
            kernels,
            constants: Constants::default(),
            familiar: FxHashMap::default(),
            steps_so_far: 0,
        }
    }

    /// The first plan of a stage may take its time. Later ones avoid the compiler where they can.
    pub fn load(&mut self, plan: &Plan, is_first: bool, inputs: &[Datum], lane: &mut Lane) -> Result<Loaded> {
        let started = Instant::now();
        let (mut ticket, mut untimed, mut choices) = (None, Vec::new(), Vec::new());
        for (index, step) in plan.steps.iter().enumerate() {
            let settled = self.settled_variant(step);
            if settled.is_none() && is_first && self.tuning == Tuning::Timed {
                untimed.push(index);
            }
            let wanted = choice(step, settled.unwrap_or(0));
            choices.push(if is_first { wanted } else { self.without_stalling(step, wanted, &mut ticket) });
        }
        let deriving = plan.constants.iter().filter_map(|constant| match constant {
            Constant::Derived { launch, .. } if is_first => Some(launch),
            _ => None,
        });
        let spares = if is_first && self.is_dynamic { self.spares(&plan.steps) } else { Vec::new() };
        self.kernels.load_all(choices.iter().map(|(launch, _)| launch).chain(&spares).chain(deriving))?;

        let (mut loaded, new_bytes) = self.assemble(plan, choices, lane)?;
        if !untimed.is_empty() {
            loaded.steps = self.fastest_steps(plan, &untimed, &Arc::new(loaded.clone()), inputs, lane)?;
        }
        for step in loaded.steps.iter().filter(|step| !step.label.is_empty()) {
            self.familiar.entry(step.origins[0].clone()).or_default().insert(step.label.clone());
        }
        log::info!(
            "loaded {} kernels with a {} KiB arena in {:.0?}",
            plan.steps.len(),
            plan.arena_bytes >> 10,
            started.elapsed()
        );
        Ok(Loaded { plan: Arc::new(loaded), new_bytes, ticket })
    }

    /// The variant to use, unless only timing could tell.
    fn settled_variant(&self, step: &Step) -> Option<usize> {
        match self.tuning {
            _ if step.variants.len() < 2 => Some(0),
            Tuning::Nth(rank) => Some(rank % step.variants.len()),
            Tuning::Estimated | Tuning::Timed => {
                let fastest = self.cache.get(&tuning_key(step))?;
                step.variants.iter().position(|variant| variant.label.as_bytes() == fastest)
            }
        }
    }

    /// For each step, a variant that can stand in at any size.
    fn spares(&mut self, steps: &[Step]) -> Vec<Launch> {
        let spare = |step: &Step| {
            let (launch, label) =
                choice(step, step.variants.iter().position(|variant| variant.suits_any_size)?);
            self.familiar.entry(step.origins[0].clone()).or_default().insert(label);
            Some(launch)
        };
        steps.iter().filter_map(spare).collect()
    }

    /// `wanted`, or a variant that needs no compiling.
    fn without_stalling(&mut self, step: &Step, wanted: Choice, ticket: &mut Option<Arc<()>>) -> Choice {
        let familiar = step.origins.first().and_then(|origin| self.familiar.get(origin));
        let Some(familiar) = familiar.filter(|_| !self.kernels.is_at_hand(&wanted.0)) else { return wanted };
        let candidates =
            (0..step.variants.len()).filter(|&index| familiar.contains(&step.variants[index].label));
        let Some(stand_in) =
            candidates.map(|index| choice(step, index)).find(|(launch, _)| self.kernels.is_at_hand(launch))
        else {
            return wanted;
        };
        let pending = ticket.clone().unwrap_or_default();
        if self.kernels.compile_later(&wanted.0.source, &pending) {
            *ticket = Some(pending);
        }
        stand_in
    }

    fn loaded_step(&mut self, step: &Step, (launch, label): Choice) -> Result<LoadedStep> {
        Ok(LoadedStep {
            function: self.kernels.get(&launch)?,
            launch,
            label,
            origins: step.origins.clone(),
            products: step.products,
        })
    }

    fn assemble(
        &mut self,
        plan: &Plan,
        choices: Vec<Choice>,
        lane: &mut Lane,
    ) -> Result<(LoadedPlan, usize)> {
        let returned = plan
            .outputs
            .iter()
            .filter_map(|output| if let Output::Stored(view) = output { Some(view.buffer) } else { None });
        let used = choices.iter().flat_map(|(launch, _)| launch.buffers()).chain(returned);
        let wanted =
            used.filter_map(|buffer| if let Buffer::Constant(index) = buffer { Some(index) } else { None });
        let (constants, new_bytes) = self.constants.load(&plan.constants, wanted, &mut self.kernels, lane)?;
        // Numbers start at 1, and are reused long after their plans have gone.
        let first_step = self.steps_so_far % (1 << 30) + 1;
        self.steps_so_far = first_step + plan.steps.len() as u32;
        let loaded = LoadedPlan {
            steps: plan
                .steps
                .iter()
                .zip(choices)
                .map(|(step, choice)| self.loaded_step(step, choice))
                .collect::<Result<_>>()?,
            arena_bytes: plan.arena_bytes,
            offsets: plan.offsets.clone(),
            inputs: plan.inputs.clone(),
            outputs: plan.outputs.clone(),
            constants,
            first_step,
            bindings: Arc::default(),
        };
        Ok((loaded, new_bytes))
    }

    /// The steps of `loaded`, with those at the `untimed` positions replaced by their fastest variants.
    fn fastest_steps(
        &mut self,
        plan: &Plan,
        untimed: &[usize],
        loaded: &Arc<LoadedPlan>,
        inputs: &[Datum],
        lane: &mut Lane,
    ) -> Result<Vec<LoadedStep>> {
        let candidates = |step: &Step| {
            (0..step.variants.len().min(TIMED_VARIANTS)).map(|index| choice(step, index)).collect::<Vec<_>>()
        };
        let mut candidates: FxHashMap<_, _> =
            untimed.iter().map(|&index| (index, candidates(&plan.steps[index]))).collect();
        self.kernels.load_all(candidates.values().flatten().map(|(launch, _)| launch))?;

        loaded.enter(inputs, lane)?;
        let mut steps = loaded.steps.clone();
        let mut winners: FxHashMap<String, String> = FxHashMap::default();
        for (index, step) in plan.steps.iter().enumerate() {
            interrupt::check()?;
            let key = tuning_key(step);
            let mut rivals = candidates.remove(&index).unwrap_or_default();
            rivals.retain(|(_, label)| winners.get(&key).is_none_or(|winner| winner == label));
            if rivals.is_empty() {
                loaded.launch_step(index, lane)?;
                continue;
            }
            let mut shortest = Duration::MAX;
            for rival in rivals {
                let rival = self.loaded_step(step, rival)?;
                let time = loaded.time(index, &rival, lane)?;
                log::debug!("{}: {} takes {time:.1?}", step.problem, rival.label);
                if time < shortest {
                    (shortest, steps[index]) = (time, rival);
                }
            }
            self.cache.put(&key, steps[index].label.as_bytes());
            winners.insert(key, steps[index].label.clone());
        }
        Ok(steps)
    }
}
