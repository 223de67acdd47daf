//! One run: what the interpreter asks of the GPU.

use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;
use umiak_ir::interpreter::{Machine, Segment};
use umiak_ir::{DType, ErrorKind, Node, Result, Tensor, Value, evaluate_op, interrupt};
use umiak_runtime::{Datum, DeviceTensor, ProfiledStep};
use umiak_schedule::{Sizes, runs_on_host};

use super::engine::{Engine, Plans, Stage};
use super::growing::Growing;
use super::instance::Instance;
use super::instances::{Instances, Key};
use super::loaded_plan::{LoadedPlan, Placed};
use super::ports::{Destination, Ports};
use super::workspace::Workspace;
use super::{timing, tuning};
use crate::loops::is_counted;

/// Inputs up to this size stay on the host until a kernel needs them, since they may be sizes or conditions.
const SMALL_BYTES: usize = 512;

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
    pub growing: Growing,
    /// The next launch, if it has been prepared while the GPU was busy.
    pub anticipated: Option<Ready>,
    pub profile: Option<&'a mut Profile>,
}

/// An instance that has been taken from the context's, with memory for one launch.
pub struct Ready {
    key: Key,
    instance: Instance,
    ports: Ports,
}

fn size_key(segment: &Segment, inputs: &[Datum]) -> Key {
    (segment.nodes[0], inputs.iter().flat_map(Datum::shape).copied().collect())
}

fn first_rows(rows: &Datum, count: usize) -> Datum {
    let Datum::Device(rows) = rows else { unreachable!("a kernel wrote them") };
    let shape = [&[count.min(rows.shape()[0])], &rows.shape()[1..]].concat();
    // SAFETY: it is the start of a live tensor.
    unsafe { DeviceTensor::new(rows.dtype(), &shape, rows.address(), rows.device(), rows.owner().clone()) }
        .into()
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

    /// `find_plan` gets what has entered the segment, and adds the values of the plan's sizes.
    fn ready(
        &mut self,
        (segment, plans): (&Segment, &Plans),
        inputs: &[Datum],
        find_plan: impl FnOnce(&mut Sizes, &mut Workspace) -> Result<Option<Arc<LoadedPlan>>>,
    ) -> Result<Option<Ready>> {
        let (entered, mut key) = (self.entering_sizes(segment, plans, inputs)?, size_key(segment, inputs));
        let instance = match if plans.grows { None } else { self.instances.take(&key) } {
            Some(instance) if instance.entered == entered => instance,
            mut earlier => {
                let mut sizes = entered.clone();
                let Some(plan) = find_plan(&mut sizes, self.workspace)? else { return Ok(None) };
                if plans.grows {
                    key.1 = vec![plan.first_step as usize];
                    earlier = self.instances.take(&key);
                }
                Instance::new(plan, entered, sizes, earlier)
            }
        };
        let places = (&self.destinations, &mut self.growing);
        let ports = Ports::new((segment, &instance.plan), &instance.sizes, inputs, places, self.workspace)?;
        Ok(Some(Ready { key, instance, ports }))
    }

    fn planned(&mut self, segment: &Segment, plans: &Plans, inputs: &[Datum]) -> Result<Ready> {
        let engine = self.engine;
        let tune = |plan: &Arc<LoadedPlan>, sizes: &mut Sizes, workspace: &mut Workspace| {
            workspace.retain(plan.clone())?;
            let places = (&FxHashMap::default(), &mut Growing::default());
            let ports = Ports::new((segment, plan), sizes, inputs, places, workspace)?;
            let placed = Placed { plan, frame: &ports.frame, workspace, compiler: &engine.compiler };
            // SAFETY: the ports were made for this plan and these sizes, and are freed in stream order.
            unsafe { tuning::tune(placed, sizes, &engine.choices) }
        };
        let ready = self.ready((segment, plans), inputs, |sizes, workspace| {
            engine.plan((segment, plans), sizes, workspace, tune).map(Some)
        })?;
        Ok(ready.expect("a plan was made if need be"))
    }

    fn launch(&mut self, segment: &Segment, plans: &Plans, inputs: &[Datum]) -> Result<Vec<Datum>> {
        let Ready { key, mut instance, ports } =
            self.anticipated.take().map_or_else(|| self.planned(segment, plans, inputs), Ok)?;
        let compiler = &self.engine.compiler;
        self.workspace.retain(instance.plan.clone())?;
        if let Some(profile) = &mut self.profile {
            let key = size_key(segment, inputs);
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

    /// What was anticipated does not run after all.
    fn forget_anticipated(&mut self) {
        if let Some(Ready { key, instance, .. }) = self.anticipated.take() {
            self.instances.put(key, instance);
        }
    }

    /// The rows of all the parts, of which there is at least one.
    fn joined(&mut self, mut parts: Vec<Datum>) -> Result<Datum> {
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        let rows = parts.iter().map(|part| part.shape()[0]).sum();
        self.stack(&parts, parts[0].dtype(), &[&[rows], &parts[0].shape()[1..]].concat())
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

    /// Launches the loop's kernel until the loop has ended, unless its plan leaves it to the interpreter.
    fn repeat(
        &mut self,
        node: &Node,
        limit: i64,
        carried: &[Datum],
        load: impl Fn(&[Value]) -> Result<Vec<Datum>>,
    ) -> Result<Option<Vec<Datum>>> {
        let engine = self.engine;
        let Some((segment, plans)) = engine.loops.get(&node.id) else { return Ok(None) };
        // What was anticipated is the body's segment.
        self.forget_anticipated();
        let captured = load(&segment.inputs[1 + carried.len()..])?;
        let is_counted = is_counted(&engine.graph, node);
        let mut scans = vec![Vec::new(); node.outputs.len() - carried.len()];
        let (mut results, mut done) = (carried.to_vec(), 0);
        loop {
            let (iteration, iterations) = (Tensor::scalar(done), Tensor::vector(&[done, limit - done]));
            let inputs = [&[iteration.into()], &results[..], &captured, &[iterations.into()]].concat();
            results = self.launch(segment, plans, &inputs)?;
            let Some(report) = results.pop() else { return Ok(None) };
            let rows = results.split_off(carried.len());
            let room = rows.first().map_or(1, |rows| rows.shape()[0] as i64);
            // The host need not wait for a launch that is sure to run all that is left.
            let report = if is_counted && room == limit - done {
                vec![room, 1]
            } else {
                self.on_host(node, &[&report], |report| Ok(report[0].to_i64s()))?
            };
            for (scan, rows) in scans.iter_mut().zip(rows) {
                scan.push(first_rows(&rows, report[0] as usize));
            }
            done += report[0];
            if done == limit || report[1] == 0 {
                break;
            }
            interrupt::check().map_err(|error| node.blame(error))?;
        }
        for scan in scans {
            results.push(self.joined(scan)?);
        }
        Ok(Some(results))
    }

    fn is_pending(&self, condition: &Datum) -> bool {
        matches!(condition, Datum::Device(_))
    }

    /// Updates the next iteration's CUDA graph while the GPU still works on this one. That iteration may never run,
    /// so nothing is planned for it, which could fail.
    fn anticipate(&mut self, segment: &Segment, stage: &Stage, inputs: &[Datum]) -> Result<()> {
        let Stage::Device(plans) = stage else { return Ok(()) };
        if inputs.iter().zip(&plans.is_size).any(|(input, &is_size)| is_size && self.is_pending(input)) {
            return Ok(());
        }
        self.anticipated = self.ready((segment, plans), inputs, |sizes, _| Ok(plans.find(sizes)))?;
        if let Some(Ready { instance, ports, .. }) = &mut self.anticipated
            && instance.wants_graph()
        {
            instance.bind(ports.frame.clone(), self.workspace, &self.engine.compiler, |_| Ok(()))?;
        }
        Ok(())
    }

    fn finish_control(&mut self, _: &Node, _: &mut [Datum]) -> Result<()> {
        self.forget_anticipated();
        Ok(())
    }

    fn number(&mut self, node: &Node, datum: &Datum) -> Result<i64> {
        self.on_host(node, &[datum], |tensors| Ok(tensors[0].to_i64s()[0]))
    }

    fn shape<'a>(&self, datum: &'a Datum) -> &'a [usize] {
        datum.shape()
    }

    fn stack(&mut self, items: &[Datum], dtype: DType, shape: &[usize]) -> Result<Datum> {
        let stacked = self.workspace.allocate_tensor(dtype, shape)?;
        let mut address = stacked.address();
        for item in items {
            // SAFETY: the tensor has room for every item, and is freed in stream order.
            unsafe { self.workspace.write(address, item)? };
            address += item.byte_count() as u64;
        }
        Ok(stacked.into())
    }
}
