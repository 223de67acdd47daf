//! A graph that is ready to run on one GPU: all that its contexts share.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, RwLock};
use std::time::Instant;

use rustc_hash::FxHashMap;
use umiak_cache::Cache;
use umiak_gpu::{Device, Pool, nvrtc};
use umiak_ir::interpreter::{Program, Segment};
use umiak_ir::{DType, Graph, Node, NodeId, Result, ensure};
use umiak_schedule::{Sizes, cut, runs_on_host, size_inputs};

use super::background::Background;
use super::choices::{Choices, Tuning};
use super::kernels::Kernels;
use super::loaded_plan::{LoadedPlan, Loader};
use super::loaded_step::Compiler;
use super::locks::{lock, read, write};
use super::workspace::Workspace;
use crate::loops::{growing_nodes, resident_segment};
use crate::plan::Plan;
use crate::step::Target;

/// For one segment. Most need one, and a few more if sizes may be empty, unaligned or broadcast.
const MOST_PLANS: usize = 32;

pub struct Options {
    pub device: usize,
    /// For compiling, and for copies to and from the host.
    pub threads: usize,
    pub checks_overflow: bool,
    pub is_batch_invariant: bool,
    pub is_portable: bool,
    pub tuning: Tuning,
    /// Where compiled kernels and timed choices are kept, if anywhere.
    pub cache_folder: Option<PathBuf>,
    pub most_instance_bytes: usize,
}

pub enum Stage {
    /// One node, for the evaluator.
    Host,
    Device(Plans),
}

/// The plans of one segment. No two of them hold at the same size.
pub struct Plans {
    /// For each of its inputs, whether the host must fetch its elements.
    pub is_size: Vec<bool>,
    /// Whether it is in a loop whose values grow. One instance then follows it from size to size.
    pub grows: bool,
    loaded: RwLock<VecDeque<Arc<LoadedPlan>>>,
}

impl Plans {
    /// The plan that holds for what entered the segment. `sizes` gets the values of its sizes.
    pub fn find(&self, sizes: &mut Sizes) -> Option<Arc<LoadedPlan>> {
        read(&self.loaded).iter().find(|plan| plan.formulas.evaluate(sizes)).cloned()
    }
}

/// Gives the memory of a dropped engine back to the driver.
struct SharedPool(Arc<Pool>);

impl Drop for SharedPool {
    fn drop(&mut self) {
        drop(self.0.trim());
    }
}

pub struct Engine {
    pub graph: Graph,
    pub options: Options,
    pub device: Device,
    /// The GPU's name and the versions of its libraries.
    pub description: String,
    pub program: Program<Stage>,
    /// The loops that may run as one kernel, each as a segment of its own.
    pub loops: FxHashMap<NodeId, (Segment, Plans)>,
    pub compiler: Compiler,
    pub choices: Choices,
    loader: Mutex<Loader>,
    /// Dropped last.
    pool: SharedPool,
}

impl Engine {
    pub fn new(graph: Graph, options: Options) -> Result<Self> {
        let device = Device::open(options.device)?;
        let _entered = device.enter()?;
        let has_bf16 = |node: &Node| {
            node.inputs.iter().chain(&node.outputs).any(|&value| graph.dtype(value) == DType::BF16)
        };
        ensure!(
            device.properties.has_bf16() || !graph.all_nodes().into_iter().any(has_bf16),
            Unsupported,
            "BF16 needs a GPU of compute capability 8.0 or later; use FP16"
        );
        let description = format!("{}, NVRTC {}", device.describe()?, nvrtc::version()?);
        let cache = Cache::new(options.cache_folder.clone(), &description);
        let growing = growing_nodes(&graph);
        let program = cut(&graph).prepare(&mut |segment| {
            Ok(if runs_on_host(&graph.node(segment.nodes[0]).op) {
                Stage::Host
            } else {
                let (is_size, grows) = (size_inputs(&graph, segment), growing.contains(&segment.nodes[0]));
                Stage::Device(Plans { is_size, grows, loaded: RwLock::default() })
            })
        })?;
        let as_segment = |node: &Node| {
            let (segment, mut is_size) = resident_segment(&graph, node)?;
            // The iterations to run enter last.
            is_size.push(true);
            Some((node.id, (segment, Plans { is_size, grows: false, loaded: RwLock::default() })))
        };
        let loops = graph.all_nodes().into_iter().filter_map(as_segment).collect();
        let compiler = Compiler {
            target: Target {
                gpu: device.properties,
                checks_overflow: options.checks_overflow,
                is_batch_invariant: options.is_batch_invariant,
                is_portable: options.is_portable,
            },
            tuning: options.tuning,
            kernels: Arc::new(Kernels::new(device, cache.clone(), options.threads)),
            background: Background::new(options.threads),
        };
        let (choices, pool) = (Choices::new(cache, device.properties), SharedPool(Pool::shared(device)?));
        Ok(Self {
            graph,
            options,
            device,
            description,
            program,
            loops,
            compiler,
            choices,
            loader: Mutex::default(),
            pool,
        })
    }

    pub fn pool(&self) -> &Arc<Pool> {
        &self.pool.0
    }

    /// The segment's plan for what entered it, which is made if need be. `sizes` gets the values of its sizes. Runs
    /// that have their plans do not wait meanwhile. `tune` gets a segment's first plan before any run does.
    pub fn plan(
        &self,
        (segment, plans): (&Segment, &Plans),
        sizes: &mut Sizes,
        workspace: &mut Workspace,
        tune: impl FnOnce(&Arc<LoadedPlan>, &mut Sizes, &mut Workspace) -> Result<()>,
    ) -> Result<Arc<LoadedPlan>> {
        if let Some(plan) = plans.find(sizes) {
            return Ok(plan);
        }
        let mut loader = lock(&self.loader);
        if let Some(plan) = plans.find(sizes) {
            return Ok(plan);
        }
        let started = Instant::now();
        let plan = Plan::new(&self.graph, segment, sizes, self.compiler.target)?;
        let plan = Arc::new(loader.load(plan, sizes, &self.compiler, &self.choices, workspace)?);
        if self.options.tuning == Tuning::Timed && read(&plans.loaded).is_empty() {
            tune(&plan, sizes, workspace)?;
        }
        log::info!("loaded a plan of {} kernels in {:.0?}", plan.steps.len(), started.elapsed());
        let mut loaded = write(&plans.loaded);
        if loaded.len() == MOST_PLANS {
            loaded.pop_front();
        }
        loaded.push_back(plan.clone());
        Ok(plan)
    }
}
