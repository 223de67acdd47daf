//! A step, and those of its variants that are on the GPU.
//!
//! Which variant a step wants follows from the input's size alone. Until that one is loaded, only a variant that
//! gives the same bits may stand in, so results never depend on what the background has compiled so far.

use std::sync::{Arc, Mutex, OnceLock, RwLock};

use rustc_hash::{FxHashMap, FxHashSet};
use umiak_gpu::{Call, Function, Properties};
use umiak_ir::Result;
use umiak_schedule::{Formulas, Sizes, trace};

use super::arguments::{Arguments, Site};
use super::background::Background;
use super::choices::Tuning;
use super::kernels::Kernels;
use super::locks::{lock, read, write};
use crate::emit::emit;
use crate::launch::Launch;
use crate::step::{Step, Target};
use crate::variants::{Variant, Workload, best, ranked};

/// For one step: as many as a decoder has lengths.
const MOST_ESTIMATES: usize = 1024;

/// What turns steps into kernels on one GPU.
pub struct Compiler {
    pub target: Target,
    pub tuning: Tuning,
    pub kernels: Arc<Kernels>,
    pub background: Background,
}

/// A variant's launch, for the sizes at which its formulas hold. They continue those of the plan.
pub struct Emitted {
    pub variant: Variant,
    pub launch: Launch,
    formulas: Formulas,
}

impl Emitted {
    pub fn new(step: &Step, variant: Variant, sizes: &mut Sizes, target: Target) -> Result<Self> {
        let emitted = sizes.scoped(|sizes| trace(sizes, || emit(step, variant, target)));
        let (launch, formulas) = emitted.map_err(|error| step.blame(error))?;
        Ok(Self { variant, launch, formulas })
    }
}

/// A kernel with its arguments.
pub struct Bound {
    pub variant: Variant,
    pub name: &'static str,
    function: Arc<Function>,
    arguments: Arguments,
}

impl Bound {
    pub fn call(&self) -> Call<'_> {
        self.arguments.call(&self.function)
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.function, &other.function) && self.arguments == other.arguments
    }
}

pub struct LoadedStep {
    pub step: Step,
    target: Target,
    /// Whether it reads or writes an input or an output, which may be elsewhere at each run.
    pub uses_ports: bool,
    /// What earlier timings chose.
    remembered: Vec<(Workload, Variant)>,
    /// What this plan's timing chose, before its first run.
    pub timed: OnceLock<(Workload, Variant)>,
    /// What the estimate chose. It takes longer than a small kernel.
    estimated: Mutex<FxHashMap<Workload, Variant>>,
    loaded: RwLock<Vec<(Emitted, Arc<Function>)>>,
    requested: Mutex<FxHashSet<Variant>>,
}

impl LoadedStep {
    pub fn new(step: Step, target: Target, uses_ports: bool, remembered: Vec<(Workload, Variant)>) -> Self {
        let (timed, estimated, loaded, requested) = Default::default();
        Self { step, target, uses_ports, remembered, timed, estimated, loaded, requested }
    }

    pub fn wanted(&self, workload: Workload, compiler: &Compiler) -> Variant {
        let gpu = compiler.target.gpu;
        if let Tuning::Nth(rank) = compiler.tuning {
            let variants = ranked(&self.step, workload, gpu);
            return variants[rank % variants.len()];
        }
        let chosen = self.timed.get().into_iter().chain(&self.remembered).find(|(size, _)| *size == workload);
        chosen.map_or_else(|| self.estimate(workload, gpu), |&(_, variant)| variant)
    }

    fn estimate(&self, workload: Workload, gpu: Properties) -> Variant {
        let mut estimated = lock(&self.estimated);
        let variant = estimated.get(&workload).copied().unwrap_or_else(|| best(&self.step, workload, gpu));
        if estimated.len() < MOST_ESTIMATES {
            estimated.insert(workload, variant);
        }
        variant
    }

    pub fn add(&self, emitted: Emitted, function: Arc<Function>) {
        write(&self.loaded).push((emitted, function));
    }

    pub fn emit(&self, variant: Variant, sizes: &mut Sizes) -> Result<Emitted> {
        Emitted::new(&self.step, variant, sizes, self.target)
    }

    fn load(&self, variant: Variant, sizes: &mut Sizes, kernels: &Kernels) -> Result<()> {
        let emitted = self.emit(variant, sizes)?;
        let function = kernels.get(&emitted.launch.source)?;
        self.add(emitted, function);
        Ok(())
    }

    pub fn load_later(self: &Arc<Self>, variant: Variant, sizes: &Sizes, compiler: &Compiler) {
        if lock(&self.requested).insert(variant) {
            let (step, mut sizes) = (self.clone(), sizes.clone());
            let kernels = compiler.kernels.clone();
            compiler.background.push(move || step.load(variant, &mut sizes, &kernels));
        }
    }

    /// `wanted`, or a loaded variant that stands in while the background loads it.
    pub fn available(self: &Arc<Self>, wanted: Variant, sizes: &Sizes, compiler: &Compiler) -> Variant {
        let loaded = read(&self.loaded);
        let mut variants = loaded.iter().map(|(emitted, _)| emitted.variant);
        if variants.clone().any(|variant| variant == wanted) {
            return wanted;
        }
        let Some(stand_in) = variants.rfind(|variant| variant.gives_bits_of(wanted)) else { return wanted };
        self.load_later(wanted, sizes, compiler);
        stand_in
    }

    /// This waits for the compiler if the size gives the variant a structure that is new, such as narrower vectors.
    pub fn bind(
        &self,
        variant: Variant,
        sizes: &mut Sizes,
        site: Site,
        compiler: &Compiler,
    ) -> Result<Bound> {
        loop {
            for (emitted, function) in
                read(&self.loaded).iter().filter(|(emitted, _)| emitted.variant == variant)
            {
                let bind = |sizes: &mut Sizes| {
                    emitted.formulas.evaluate(sizes).then(|| Arguments::new(&emitted.launch, sizes, site))
                };
                if let Some(arguments) = sizes.scoped(bind) {
                    let (name, function) = (emitted.launch.source.name, function.clone());
                    return Ok(Bound { variant, name, function, arguments: arguments? });
                }
            }
            self.load(variant, sizes, &compiler.kernels)?;
        }
    }
}
