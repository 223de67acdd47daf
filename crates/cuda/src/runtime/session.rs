//! A graph that is ready to run on one GPU.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use umiak_cache::{Cache, cache_folder};
use umiak_gpu::{Device, Pool};
use umiak_ir::{ErrorKind, Executor, Graph, Result, Tensor, ensure};

use super::lane::Lane;
use super::loaded::LoadedPlan;
use super::loader::Loader;
use super::plan_cache::{Key, PlanCache};
use super::run::Run;
use super::tensor::{Datum, DeviceTensor};
use super::{describe, lock};
use crate::plan::plan;
use crate::prepare::prepare;
use crate::program::{Program, Segment};

/// How to choose among the variants of a kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tuning {
    /// By an estimate, unless the disk cache holds the result of an earlier timing.
    #[default]
    Estimated,
    /// By timing them at the first input size, which takes seconds unless the result is cached.
    Timed,
    /// The one of this rank, counted round and round. Tests reach every variant with it.
    Nth(usize),
}

#[derive(Clone, Debug)]
pub struct Options {
    /// Which GPU, in the driver's numbering.
    pub device: usize,
    pub tuning: Tuning,
    /// Where compiled kernels and timed choices are kept, if anywhere.
    pub cache_folder: Option<PathBuf>,
    /// The bound on the memory of cached plans, apart from the weights and the arena, which they share.
    pub plan_cache_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        let cache_folder = cache_folder().map(|folder| folder.join("cuda"));
        Self { device: 0, tuning: Tuning::default(), cache_folder, plan_cache_bytes: 128 << 20 }
    }
}

/// Several threads can run a session at once. Each gets a stream and an arena of its own.
pub struct Session {
    pub(super) graph: Graph,
    pub(super) program: Program,
    device: Device,
    pool: Arc<Pool>,
    plans: Mutex<PlanCache>,
    loader: Mutex<Loader>,
    idle_lanes: Mutex<Vec<Lane>>,
    lane_count: AtomicUsize,
}

impl Session {
    /// Kernels are compiled, and weights uploaded, by the first run.
    pub fn new(graph: &Graph, options: &Options) -> Result<Self> {
        let graph = prepare(graph)?;
        let device = Device::open(options.device)?;
        let _entered = device.enter()?;
        let cache = Cache::new(options.cache_folder.clone(), describe(&device)?);
        let is_dynamic = graph.inputs().iter().any(|port| graph.ty(port.value).fixed_shape().is_none());
        Ok(Self {
            program: Program::new(&graph, graph.main()),
            graph,
            device,
            pool: Pool::shared(device)?,
            plans: Mutex::new(PlanCache::new(options.plan_cache_bytes)),
            loader: Mutex::new(Loader::new(device, cache, options.tuning, is_dynamic)),
            idle_lanes: Mutex::default(),
            lane_count: AtomicUsize::new(0),
        })
    }

    /// The GPU's number.
    pub fn device(&self) -> usize {
        self.device.ordinal
    }

    /// The GPU's name and the versions of its libraries.
    pub fn describe_device(&self) -> Result<String> {
        describe(&self.device)
    }

    /// The GPU memory that all sessions on this GPU and their tensors hold now, and the most that they have held.
    pub fn memory_bytes(&self) -> Result<(u64, u64)> {
        Ok((self.pool.bytes_in_use(), self.pool.peak_bytes()))
    }

    /// Runs on tensors that are on the GPU, after the work queued on its legacy default stream. The results are
    /// complete on return.
    pub fn run_on_device(&self, inputs: &[DeviceTensor]) -> Result<Vec<DeviceTensor>> {
        self.graph.check_input_shapes(inputs.iter().map(DeviceTensor::shape))?;
        for (port, input) in self.graph.inputs().iter().zip(inputs) {
            let (found, wanted) = (input.dtype(), self.graph.dtype(port.value));
            ensure!(found == wanted, Input, "input {} is {found}, but the model takes {wanted}", port.name);
        }
        self.on_lane(|lane| {
            self.device.await_default_stream()?;
            let outputs = Run::new(self, lane).main(inputs.iter().cloned().map(Datum::Device).collect())?;
            outputs.iter().map(|output| output.to_device(lane)).collect()
        })
    }

    pub fn upload(&self, tensor: &Tensor) -> Result<DeviceTensor> {
        self.on_lane(|lane| Datum::Host(tensor.clone()).to_device(lane))
    }

    pub fn download(&self, tensor: &DeviceTensor) -> Result<Tensor> {
        self.on_lane(|lane| Datum::Device(tensor.clone()).to_host(lane))
    }

    /// Lends `work` a lane, and waits for what it queues, also when it fails.
    pub(super) fn on_lane<T>(&self, work: impl FnOnce(&mut Lane) -> Result<T>) -> Result<T> {
        let _entered = self.device.enter()?;
        let idle = lock(&self.idle_lanes).pop();
        let new =
            || Lane::new(self.lane_count.fetch_add(1, Ordering::Relaxed), self.device, self.pool.clone());
        let mut lane = idle.map_or_else(new, Ok)?;
        let result = work(&mut lane);
        let finished = lane.finish();
        lock(&self.idle_lanes).push(lane);
        finished.and(result)
    }

    /// The plan of `segment` for these inputs. Runs that have their plans do not wait while it is made.
    pub(super) fn plan(
        &self,
        segment: &Segment,
        inputs: &[Datum],
        sizes: Vec<Tensor>,
        lane: &mut Lane,
    ) -> Result<Arc<LoadedPlan>> {
        let key = Key {
            segment: segment.nodes[0],
            shapes: inputs.iter().map(|input| input.shape().to_vec()).collect(),
            sizes,
        };
        if let Some(plan) = lock(&self.plans).get(&key) {
            return Ok(plan);
        }
        // The builder accepted the graph, so shapes that clash now come from the inputs.
        let blame_input = |error: umiak_ir::Error| {
            if error.kind() == ErrorKind::Model { error.with_kind(ErrorKind::Input) } else { error }
        };
        let plan = plan(
            &segment.specialize(&self.graph, &key.shapes, &key.sizes).map_err(blame_input)?,
            self.device.properties,
        )?;

        let mut loader = lock(&self.loader);
        let is_first = lock(&self.plans).is_first_of_segment(&key);
        let loaded = loader.load(&plan, is_first, inputs, lane)?;
        let plan = loaded.plan.clone();
        lock(&self.plans).insert(key, loaded);
        Ok(plan)
    }
}

impl Executor for Session {
    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.graph.check_inputs(inputs)?;
        self.on_lane(|lane| {
            let outputs = Run::new(self, lane).main(inputs.iter().cloned().map(Datum::Host).collect())?;
            outputs.iter().map(|output| output.to_host(lane)).collect()
        })
    }
}
