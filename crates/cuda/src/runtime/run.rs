//! One run: what the interpreter asks of the GPU.

use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;
use umiak_ir::interpreter::{Machine, Segment};
use umiak_ir::{DType, ErrorKind, Node, Result, Tensor, Value, evaluate_op};
use umiak_runtime::{Datum, DeviceMemory, DeviceTensor, ProfiledStep};
use umiak_schedule::{Output, Sizes, runs_on_host};

use super::engine::{Engine, Plans, Stage};
use super::instance::Instance;
use super::instances::{Instances, Key};
use super::loaded_plan::{Frame, LoadedPlan, Placed};
use super::timing;
use super::workspace::{VECTOR_BYTES, Workspace};

/// Inputs up to this size stay on the host until a kernel needs them, since they may be sizes or conditions.
const SMALL_BYTES: usize = 512;

/// The caller's GPU memory for a result.
#[derive(Clone, Copy)]
pub struct Destination {
    pub address: u64,
    pub capacity: usize,
}

impl DeviceMemory for Destination {
    fn is_foreign(&self) -> bool {
        true
    }
}

#[derive(Default)]
pub struct Profile {
    pub steps: Vec<ProfiledStep>,
    /// A loop's body is timed only once for each size.
    timed: FxHashMap<Key, Vec<ProfiledStep>>,
}

pub struct Run<'a> {
    pub engine: &'a Engine,
    pub workspace: &'a mut Workspace,
    pub instances: &'a mut Instances,
    /// Where outputs of the graph are best written. These must stay valid until the workspace has finished.
    pub destinations: FxHashMap<Value, Destination>,
    pub profile: Option<&'a mut Profile>,
}

/// A frame, with the tensors that keep its memory alive.
struct Ports {
    frame: Frame,
    _inputs: Vec<DeviceTensor>,
    outputs: Vec<Datum>,
}

impl Ports {
    fn new(
        (segment, plan): (&Segment, &Arc<LoadedPlan>),
        sizes: &Sizes,
        inputs: &[Datum],
        destinations: &FxHashMap<Value, Destination>,
        workspace: &mut Workspace,
    ) -> Result<Self> {
        workspace.retain(plan.clone())?;
        let arena = workspace.arena(sizes.extent(plan.arena.bytes))?;
        let mut frame = Frame { arena, inputs: vec![0; inputs.len()], outputs: vec![0; plan.outputs.len()] };
        let mut read = Vec::with_capacity(plan.read_inputs.len());
        for &position in &plan.read_inputs {
            frame.inputs[position] = read.push_mut(workspace.on_device(&inputs[position])?).address();
        }
        let mut outputs = Vec::with_capacity(plan.outputs.len());
        for (position, output) in plan.outputs.iter().enumerate() {
            outputs.push(match output {
                Output::Known(known) => Datum::Host(known.at(sizes)),
                Output::Stored(view) => {
                    let destination = destinations.get(&segment.outputs[position]).copied();
                    let tensor =
                        result_tensor(view.dtype, &sizes.extents(&view.shape), destination, workspace)?;
                    frame.outputs[position] = tensor.address();
                    Datum::Device(tensor)
                }
            });
        }
        Ok(Self { frame, _inputs: read, outputs })
    }
}

/// In the caller's memory, if kernels can write there.
fn result_tensor(
    dtype: DType,
    shape: &[usize],
    destination: Option<Destination>,
    workspace: &Workspace,
) -> Result<DeviceTensor> {
    // An atomic update of a small element touches its whole word.
    let bytes = (shape.iter().product::<usize>() * dtype.size()).next_multiple_of(4);
    match destination.filter(|to| to.capacity >= bytes && to.address.is_multiple_of(VECTOR_BYTES as u64)) {
        Some(to) => {
            // SAFETY: it has room for the tensor on this GPU, and the run's caller keeps it valid.
            Ok(unsafe { DeviceTensor::new(dtype, shape, to.address, workspace.device.ordinal, Arc::new(to)) })
        }
        None => workspace.allocate_tensor(dtype, shape),
    }
}

impl Run<'_> {
    /// Queues the whole graph. Its results are complete once the workspace has finished.
    pub fn main(mut self, inputs: &[Datum]) -> Result<Vec<Datum>> {
        let mut entering = Vec::with_capacity(inputs.len());
        for input in inputs {
            let is_small = input.byte_count() <= SMALL_BYTES;
            entering.push(if is_small { input.clone() } else { self.workspace.on_device(input)?.into() });
        }
        let engine = self.engine;
        engine.program.run(&engine.graph, &mut self, entering)
    }

    /// Does `work` on the host with the elements of `data`, on behalf of `node`.
    fn on_host<T>(
        &mut self,
        node: &Node,
        data: &[&Datum],
        work: impl FnOnce(Vec<Tensor>) -> Result<T>,
    ) -> Result<T> {
        let is_evaluated = runs_on_host(&node.op) && node.blocks.is_empty();
        let is_fetching = data.iter().any(|datum| matches!(datum, Datum::Device(_)));
        let is_profiled = self.profile.is_some() && (is_evaluated || is_fetching);
        if is_profiled {
            self.workspace.finish()?;
        }
        let started = Instant::now();
        let tensors = data.iter().map(|datum| self.workspace.on_host(datum)).collect::<Result<_>>()?;
        let result = work(tensors).map_err(|error| node.blame(error))?;
        if let Some(profile) = self.profile.as_mut().filter(|_| is_profiled) {
            let origins = vec![node.origin.clone()];
            profile.steps.push(ProfiledStep { origins, time: started.elapsed(), ..ProfiledStep::default() });
        }
        Ok(result)
    }

    fn evaluate(&mut self, segment: &Segment, inputs: &[Datum]) -> Result<Vec<Datum>> {
        let graph = &self.engine.graph;
        let node = graph.node(segment.nodes[0]);
        let results = self.on_host(node, &Vec::from_iter(inputs), |inputs| {
            let given = |value| {
                segment.inputs.iter().position(|input| input == value).map(|position| &inputs[position])
            };
            let operands: Vec<_> =
                node.inputs.iter().filter_map(|value| given(value).or(graph.constant(*value))).collect();
            evaluate_op(&node.op, &operands).map_err(|error| {
                if error.kind() == ErrorKind::Model { error.with_kind(ErrorKind::Input) } else { error }
            })
        })?;
        let is_read = |(output, _): &(&Value, Tensor)| segment.outputs.contains(output);
        Ok(node.outputs.iter().zip(results).filter(is_read).map(|(_, tensor)| tensor.into()).collect())
    }

    fn entering_sizes(&mut self, segment: &Segment, plans: &Plans, inputs: &[Datum]) -> Result<Sizes> {
        let (mut sizes, node) = (Sizes::default(), self.engine.graph.node(segment.nodes[0]));
        for (input, &is_size) in inputs.iter().zip(&plans.is_size) {
            if is_size {
                sizes.push_tensor(&self.on_host(node, &[input], Ok)?[0]);
            } else {
                sizes.push_shape(input.shape());
            }
        }
        Ok(sizes)
    }

    fn instance(
        &mut self,
        key: &Key,
        segment: &Segment,
        plans: &Plans,
        inputs: &[Datum],
    ) -> Result<Instance> {
        let entered = self.entering_sizes(segment, plans, inputs)?;
        let earlier = match self.instances.take(key) {
            Some(instance) if instance.entered == entered => return Ok(instance),
            earlier => earlier,
        };
        let (engine, mut sizes) = (self.engine, entered.clone());
        let plan = engine.plan((segment, plans), &mut sizes, self.workspace, |plan, sizes, workspace| {
            let ports = Ports::new((segment, plan), sizes, inputs, &FxHashMap::default(), workspace)?;
            let placed = Placed { plan, frame: &ports.frame, workspace, compiler: &engine.compiler };
            // SAFETY: the ports were made for this plan and these sizes, and are freed in stream order.
            unsafe { timing::tune(placed, sizes, &engine.choices) }
        })?;
        Ok(Instance::new(plan, entered, sizes, earlier))
    }

    fn launch(&mut self, segment: &Segment, plans: &Plans, inputs: &[Datum]) -> Result<Vec<Datum>> {
        let key = (segment.nodes[0], inputs.iter().flat_map(Datum::shape).copied().collect());
        let (mut instance, compiler) = (self.instance(&key, segment, plans, inputs)?, &self.engine.compiler);
        let ports = Ports::new(
            (segment, &instance.plan),
            &instance.sizes,
            inputs,
            &self.destinations,
            self.workspace,
        )?;
        if let Some(profile) = &mut self.profile {
            if !profile.timed.contains_key(&key) {
                let placed =
                    Placed { plan: &instance.plan, frame: &ports.frame, workspace: self.workspace, compiler };
                // SAFETY: the ports were made for this plan and these sizes, and are freed in stream order.
                profile.timed.insert(key.clone(), unsafe { timing::profile(placed, &mut instance.sizes)? });
            }
            profile.steps.extend_from_slice(&profile.timed[&key]);
        }
        // SAFETY: the same.
        unsafe { instance.launch(ports.frame, self.workspace, compiler)? };
        self.instances.put(key, instance);
        Ok(ports.outputs)
    }
}

impl Machine for Run<'_> {
    type Prepared = Stage;
    type Datum = Datum;

    fn run(&mut self, segment: &Segment, stage: &Stage, inputs: Vec<Datum>) -> Result<Vec<Datum>> {
        match stage {
            Stage::Host => self.evaluate(segment, &inputs),
            Stage::Device(plans) => self.launch(segment, plans, &inputs),
        }
    }

    fn number(&mut self, node: &Node, datum: &Datum) -> Result<i64> {
        self.on_host(node, &[datum], |tensors| Ok(tensors[0].to_i64s()[0]))
    }

    fn shape<'a>(&self, datum: &'a Datum) -> &'a [usize] {
        datum.shape()
    }

    fn stack(&mut self, items: &[Datum], dtype: DType, shape: &[usize]) -> Result<Datum> {
        let stacked = self.workspace.allocate_tensor(dtype, shape)?;
        for (index, item) in items.iter().enumerate() {
            // SAFETY: the tensor has room for every item, and is freed in stream order.
            unsafe { self.workspace.write(stacked.address() + (index * item.byte_count()) as u64, item)? };
        }
        Ok(stacked.into())
    }
}
