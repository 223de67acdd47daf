//! One caller's stream, arena and instances.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use umiak_gpu::Event;
use umiak_ir::interpreter::Work;
use umiak_ir::{Result, Tensor};
use umiak_runtime::{Buffer, Context, Datum, DeviceBuffer, Place, ProfiledStep, check_capacities};

use super::engine::{Engine, Stage};
use super::instances::Instances;
use super::ports::Destination;
use super::run::{Profile, Run};
use super::workspace::Workspace;

pub struct CudaContext {
    instances: Instances,
    workspace: Workspace,
    /// Dropped last, as it holds the kernels.
    engine: Arc<Engine>,
}

fn is_foreign(datum: &Datum) -> bool {
    matches!(datum, Datum::Device(tensor) if tensor.owner().is_foreign())
}

impl CudaContext {
    pub fn new(engine: Arc<Engine>) -> Result<Self> {
        let _entered = engine.device.enter()?;
        let workspace = Workspace::new(engine.device, engine.pool().clone(), engine.options.threads)?;
        Ok(Self { instances: Instances::new(engine.options.most_instance_bytes), workspace, engine })
    }

    /// Waits for what `work` queues, also when it fails. With `has_foreign_memory`, that comes after other
    /// libraries' work on the default stream.
    fn completed<T>(
        &mut self,
        has_foreign_memory: bool,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let _entered = self.engine.device.enter()?;
        if has_foreign_memory {
            self.workspace.follow_default_stream()?;
        }
        let result = work(self);
        self.workspace.finish().and(result)
    }

    fn start(&mut self) -> Run<'_> {
        let Self { engine, workspace, instances } = self;
        let (destinations, growing) = Default::default();
        Run { engine, workspace, instances, destinations, growing, anticipated: None, profile: None }
    }

    fn placed(&mut self, data: &[Datum], place: Place) -> Result<Vec<Datum>> {
        let mut placed = Vec::with_capacity(data.len());
        for datum in data {
            placed.push(match place {
                Place::Host => self.workspace.on_host(datum)?.into(),
                Place::Device => self.workspace.on_device(datum)?.into(),
            });
        }
        Ok(placed)
    }

    fn uploaded(&mut self, tensors: &[Tensor]) -> Result<Vec<Datum>> {
        self.placed(&Vec::from_iter(tensors.iter().cloned().map(Datum::Host)), Place::Device)
    }

    fn is_one_plan(&self) -> bool {
        matches!(&self.engine.program.stages[..], [only] if matches!(only.work, Work::Segment(_, Stage::Device(_))))
    }
}

impl Context for CudaContext {
    fn run(&mut self, inputs: &[Datum], place: Place) -> Result<Vec<Datum>> {
        self.completed(inputs.iter().any(is_foreign), |context| {
            let results = context.start().main(inputs)?;
            context.placed(&results, place)
        })
    }

    /// Kernels write straight into the caller's GPU memory.
    fn run_into(&mut self, inputs: &[Datum], buffers: &mut [Buffer]) -> Result<Vec<Vec<usize>>> {
        let mut destinations = FxHashMap::default();
        for (port, buffer) in self.engine.graph.outputs().iter().zip(&*buffers) {
            if let Buffer::Device(to) = buffer {
                destinations
                    .insert(port.value, Destination { address: to.address(), capacity: buffer.capacity() });
            }
        }
        self.completed(!destinations.is_empty() || inputs.iter().any(is_foreign), |context| {
            let results = Run { destinations, ..context.start() }.main(inputs)?;
            check_capacities(&results, buffers)?;
            for (result, buffer) in results.iter().zip(buffers) {
                match (result, buffer) {
                    (_, Buffer::Host(to)) => context.workspace.read(result, to)?,
                    (Datum::Device(written), Buffer::Device(to)) if written.address() == to.address() => {}
                    // SAFETY: it has room for the result, and is borrowed until the work is done.
                    (_, Buffer::Device(to)) => unsafe { context.workspace.write(to.address(), result)? },
                }
            }
            Ok(results.iter().map(|result| result.shape().to_vec()).collect())
        })
    }

    fn upload(&mut self, tensor: &Tensor) -> Result<Datum> {
        self.completed(false, |context| Ok(context.workspace.on_device(&tensor.clone().into())?.into()))
    }

    fn download(&mut self, datum: &Datum) -> Result<Tensor> {
        self.completed(is_foreign(datum), |context| context.workspace.on_host(datum))
    }

    fn write(&mut self, from: &Datum, to: &mut DeviceBuffer) -> Result<()> {
        // SAFETY: the caller has checked that it has room, and it is borrowed until the work is done.
        self.completed(true, |context| unsafe { context.workspace.write(to.address(), from) })
    }

    fn time_on_device(
        &mut self,
        inputs: &[Tensor],
        continues: &mut dyn FnMut(Duration) -> bool,
    ) -> Result<()> {
        self.completed(false, |context| {
            let inputs = context.uploaded(inputs)?;
            let _outputs = context.start().main(&inputs)?;
            // A whole model in one plan is only launched again, as a captured graph of any framework is.
            let mut only_instance =
                if context.is_one_plan() { context.instances.take_latest() } else { None };
            let (start, end) = (Event::new(context.engine.device)?, Event::new(context.engine.device)?);
            loop {
                context.workspace.stream.record(&start)?;
                match &mut only_instance {
                    // SAFETY: the inputs, the outputs and the arena of its last run are all still there.
                    Some(instance) => unsafe {
                        instance.launch(
                            instance.frame().clone(),
                            &context.workspace,
                            &context.engine.compiler,
                        )?;
                    },
                    None => drop(context.start().main(&inputs)?),
                }
                context.workspace.stream.record(&end)?;
                if !continues(end.since(&start)?) {
                    return Ok(());
                }
            }
        })
    }

    fn profile(&mut self, inputs: &[Tensor]) -> Result<Vec<ProfiledStep>> {
        self.completed(false, |context| {
            let (inputs, mut profile) = (context.uploaded(inputs)?, Profile::default());
            Run { profile: Some(&mut profile), ..context.start() }.main(&inputs)?;
            Ok(profile.steps)
        })
    }
}
