//! A plan whose kernels and weights are on the GPU.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustc_hash::FxHashMap;
use umiak_gpu::{Address, Call, CudaGraph, Event, Function};
use umiak_ir::{Origin, Result};

use super::constants::Resident;
use super::lane::Lane;
use super::lock;
use super::tensor::{Datum, DeviceTensor};
use crate::codegen::{Launch, Patch, Place};
use crate::plan::Output;
use crate::plan::view::{Buffer, View};

/// How many launches of a kernel are timed together. They overlap as a model's kernels do.
const TIMED_LAUNCHES: u32 = 12;

#[derive(Clone)]
pub struct LoadedStep {
    pub function: Arc<Function>,
    pub launch: Launch,
    /// Of the chosen variant, if there was a choice.
    pub label: String,
    pub origins: Vec<Arc<Origin>>,
    pub products: u64,
}

impl LoadedStep {
    fn call<'a>(&'a self, params: &'a [u8]) -> Call<'a> {
        Call { function: &self.function, geometry: &self.launch.geometry, params }
    }
}

#[derive(Clone)]
pub struct LoadedPlan {
    pub steps: Vec<LoadedStep>,
    pub arena_bytes: usize,
    pub offsets: Vec<usize>,
    pub inputs: Vec<View>,
    pub outputs: Vec<Output>,
    pub constants: Vec<Option<Arc<Resident>>>,
    /// Steps are numbered over the whole session, so that a kernel's report names its step.
    pub first_step: u32,
    /// By lane.
    pub bindings: Arc<Mutex<FxHashMap<usize, Binding>>>,
}

/// A plan's arguments for one arena.
pub struct Binding {
    arena: Address,
    params: Vec<Vec<u8>>,
    /// Built at the second run, as a size that comes only once would not repay it.
    replay: Option<CudaGraph>,
}

/// Where a plan's buffers are.
pub struct Addresses<'a> {
    pub constants: &'a [Address],
    pub offsets: &'a [usize],
    pub lane: &'a Lane,
}

impl Addresses<'_> {
    fn of(&self, place: Place) -> Address {
        let start = match place.buffer {
            Buffer::Working(index) => self.lane.arena() + self.offsets[index] as Address,
            Buffer::Constant(index) => self.constants[index],
        };
        start.wrapping_add_signed(place.byte_offset as i64)
    }

    /// The launch's complete arguments.
    pub fn bind(&self, launch: &Launch, step: u32) -> Result<Vec<u8>> {
        let mut params = launch.params.clone();
        for (offset, patch) in &launch.patches {
            let mut fill = |bytes: &[u8]| params[*offset..][..bytes.len()].copy_from_slice(bytes);
            match patch {
                Patch::Pointer(place) => fill(&self.of(*place).to_le_bytes()),
                Patch::TensorMap(place, map) => fill(&map.encode(&self.lane.device, self.of(*place))?),
                Patch::IndexCheck => {
                    fill([self.lane.fault(), step.into()].map(u64::to_le_bytes).as_flattened())
                }
                Patch::Counters => fill(&self.lane.counters().to_le_bytes()),
            }
        }
        Ok(params)
    }
}

impl LoadedPlan {
    pub fn origin_of(&self, step: u32) -> Option<&Origin> {
        self.steps.get(step.wrapping_sub(self.first_step) as usize)?.origins.first().map(Arc::as_ref)
    }

    fn with_addresses<T>(&self, lane: &Lane, work: impl FnOnce(&Addresses) -> T) -> T {
        let address = |constant: &Option<Arc<Resident>>| {
            constant.as_ref().map_or(0, |resident| resident.memory.address)
        };
        let constants: Vec<_> = self.constants.iter().map(address).collect();
        work(&Addresses { constants: &constants, offsets: &self.offsets, lane })
    }

    fn address_of(&self, view: &View, lane: &Lane) -> Address {
        self.with_addresses(lane, |addresses| addresses.of(view.into()))
    }

    /// Gives the plan the lane's arena, with `inputs` in it. The other methods need this first.
    pub fn enter(self: &Arc<Self>, inputs: &[Datum], lane: &mut Lane) -> Result<()> {
        lane.admit(self)?;
        for (input, view) in inputs.iter().zip(&self.inputs) {
            assert_eq!(input.shape(), view.shape);
            // SAFETY: the plan has room for a tensor of this type and shape there.
            unsafe { input.copy_to(self.address_of(view, lane), lane)? };
        }
        Ok(())
    }

    /// Queues all steps. This can be repeated, as no step writes over an input.
    pub fn launch(&self, lane: &Lane) -> Result<()> {
        let earlier =
            lock(&self.bindings).remove(&lane.index).filter(|binding| binding.arena == lane.arena());
        let binding = match earlier {
            Some(binding) if binding.replay.is_none() && self.steps.len() > 1 => {
                // SAFETY: each step's arguments were bound for its kernel.
                let replay = unsafe { CudaGraph::new(lane.device, self.calls(&binding))? };
                Binding { replay: Some(replay), ..binding }
            }
            Some(binding) => binding,
            None => self.bind(lane)?,
        };
        match &binding.replay {
            // SAFETY: the lane keeps this plan, and so its kernels and constants, until the work is done.
            Some(replay) => unsafe { replay.launch(&lane.stream)? },
            // SAFETY: the same, and the arguments were bound to this arena.
            None => self.calls(&binding).try_for_each(|call| unsafe { lane.stream.launch(call) })?,
        }
        lock(&self.bindings).insert(lane.index, binding);
        Ok(())
    }

    fn bind(&self, lane: &Lane) -> Result<Binding> {
        let numbered = self.steps.iter().zip(self.first_step..);
        let params = self.with_addresses(lane, |addresses| {
            numbered.map(|(step, number)| addresses.bind(&step.launch, number)).collect::<Result<_>>()
        })?;
        Ok(Binding { arena: lane.arena(), params, replay: None })
    }

    fn calls<'a>(&'a self, binding: &'a Binding) -> impl Iterator<Item = Call<'a>> {
        self.steps.iter().zip(&binding.params).map(|(step, params)| step.call(params))
    }

    /// Copies the results out of the arena.
    pub fn results(&self, lane: &Lane) -> Result<Vec<Datum>> {
        let result = |output: &Output| match output {
            Output::Known(tensor) => Ok(Datum::Host(tensor.clone())),
            Output::Stored(view) => {
                let memory = lane.allocate(view.count() * view.dtype.size())?;
                // SAFETY: the view is dense, and the new memory has its size.
                unsafe { lane.stream.copy(memory.address, self.address_of(view, lane), memory.bytes)? };
                Ok(Datum::Device(DeviceTensor::new(view.dtype, &view.shape, memory)))
            }
        };
        self.outputs.iter().map(result).collect()
    }

    /// Queues one step on its own.
    pub fn launch_step(&self, index: usize, lane: &Lane) -> Result<()> {
        let step = &self.steps[index];
        // SAFETY: the arguments are bound to this arena, and the lane keeps the plan until the work is done.
        unsafe { lane.stream.launch(step.call(&self.bind_step(index, step, lane)?)) }
    }

    fn bind_step(&self, index: usize, step: &LoadedStep, lane: &Lane) -> Result<Vec<u8>> {
        self.with_addresses(lane, |addresses| addresses.bind(&step.launch, self.first_step + index as u32))
    }

    /// Runs `step` several times in the place of step `index`, and gives its shortest time. Steps must be
    /// timed in order, so that each finds its real operands.
    pub fn time(&self, index: usize, step: &LoadedStep, lane: &Lane) -> Result<Duration> {
        let params = self.bind_step(index, step, lane)?;
        // SAFETY: the arguments were bound for this kernel.
        let replay = unsafe { CudaGraph::new(lane.device, (0..TIMED_LAUNCHES).map(|_| step.call(&params)))? };
        let marks = [(); 4].map(|()| Event::new(lane.device)).into_iter().collect::<Result<Vec<_>>>()?;
        for mark in &marks {
            // SAFETY: the arguments were bound to this arena, and the work is awaited below.
            unsafe { replay.launch(&lane.stream)? };
            lane.stream.record(mark)?;
        }
        let times = marks.windows(2).map(|pair| pair[1].since(&pair[0])).collect::<Result<Vec<_>>>()?;
        Ok(times.into_iter().min().unwrap_or_default() / TIMED_LAUNCHES)
    }
}
