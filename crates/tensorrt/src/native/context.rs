//! One caller's stream and execution context.

use std::sync::Arc;
use std::time::Duration;

use umiak_gpu::{Address, Copier, Device, Event, HostBuffers, Pool, Stream};
use umiak_ir::{Result, Tensor};
use umiak_runtime::{Context, Datum, DeviceBuffer, DeviceTensor, Place};

use super::execution::{Binding, Execution, LoadedEngine};
use super::ffi::{ALIGNMENT, aligned_copy};
use crate::{Bounds, Plan, Profile};

/// What contexts share.
pub trait EngineSource: Send + Sync {
    fn plan(&self) -> &Plan;
    /// Whether the values of the input at `index` decide shapes.
    fn is_shape_tensor(&self, index: usize) -> bool;
    /// An engine whose ranges hold those of `needed`.
    fn engine(&self, needed: &Profile) -> Result<Arc<LoadedEngine>>;
}

pub struct EngineContext {
    source: Arc<dyn EngineSource>,
    device: Device,
    pool: Arc<Pool>,
    stream: Arc<Stream>,
    copier: Copier,
    results: HostBuffers,
    execution: Option<Execution>,
}

impl EngineContext {
    pub fn new(source: Arc<dyn EngineSource>, device: Device, pool: Arc<Pool>) -> Result<Self> {
        let _entered = device.enter()?;
        let stream = Stream::new(device)?;
        let (copier, results) = (Copier::new(stream.clone()), HostBuffers::default());
        Ok(Self { source, device, pool, stream, copier, results, execution: None })
    }

    /// Does `work` after whatever may still be writing `data`, and waits for what it queues, also when it fails.
    fn on_stream<T>(&mut self, data: &[Datum], work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let _entered = self.device.enter()?;
        if data.iter().any(|datum| matches!(datum, Datum::Device(tensor) if tensor.owner().is_foreign())) {
            self.device.await_default_stream()?;
        }
        let result = work(self);
        self.stream.synchronize().and(result)
    }

    fn fetch(&mut self, datum: &Datum) -> Result<Tensor> {
        let tensor = match datum {
            Datum::Host(tensor) => return Ok(tensor.clone()),
            Datum::Device(tensor) => tensor,
        };
        // SAFETY: a device tensor's memory holds all of its elements.
        let read = |bytes: &mut [u8]| unsafe { self.copier.read(tensor.address(), bytes) };
        Tensor::from_bytes(tensor.dtype(), tensor.shape(), self.results.filled(tensor.byte_count(), read)?)
    }

    /// # Safety
    /// `to` must be device memory for all of `datum`, and stay so until the stream's queued work is done.
    unsafe fn copy(&mut self, datum: &Datum, to: Address) -> Result<()> {
        // SAFETY: the caller vouches for `to`.
        unsafe {
            match datum {
                Datum::Host(tensor) => self.copier.write(to, tensor.bytes()),
                Datum::Device(tensor) => self.stream.copy(to, tensor.address(), tensor.byte_count()),
            }
        }
    }

    /// On the GPU, at an address that TensorRT takes. Not even an empty tensor may be at null.
    fn place(&mut self, datum: &Datum) -> Result<DeviceTensor> {
        let is_aligned = |address: Address| address != 0 && address.is_multiple_of(ALIGNMENT as Address);
        if let Datum::Device(tensor) = datum
            && is_aligned(tensor.address())
        {
            return Ok(tensor.clone());
        }
        let memory = self.pool.allocate(datum.byte_count(), &self.stream)?;
        // SAFETY: the memory has just that size, and is freed in stream order.
        unsafe { self.copy(datum, memory.address)? };
        Ok(memory.into_tensor(datum.dtype(), datum.shape()))
    }

    /// The inputs in the engine's types, and the ranges that hold just them.
    fn narrow(&mut self, source: &dyn EngineSource, inputs: &[Datum]) -> Result<(Vec<Datum>, Profile)> {
        let (mut narrowed, mut profile) = (Vec::new(), Profile::default());
        for (index, (input, datum)) in source.plan().inputs.iter().zip(inputs).enumerate() {
            let name = &input.binding.name;
            profile.shapes.insert(name.clone(), Bounds::exactly(extents(datum)));
            if source.is_shape_tensor(index) {
                profile.values.insert(name.clone(), Bounds::exactly(self.fetch(datum)?.to_i64s()));
            }
            let fits = datum.dtype() == input.dtype;
            narrowed.push(if fits { datum.clone() } else { self.fetch(datum)?.cast(input.dtype).into() });
        }
        Ok((narrowed, profile))
    }

    /// Gives the engine's own outputs.
    fn execute(
        &mut self,
        plan: &Plan,
        engine: Arc<LoadedEngine>,
        inputs: &[Datum],
    ) -> Result<Vec<DeviceTensor>> {
        let (mut on_host, mut on_device, mut bindings) = (Vec::new(), Vec::new(), Vec::new());
        for (name, datum) in plan.inputs.iter().map(|input| &input.binding.name).zip(inputs) {
            let address = if engine.is_on_host(name)? {
                on_host.push_mut(aligned_copy(self.fetch(datum)?.bytes())).as_ptr() as Address
            } else {
                on_device.push_mut(self.place(datum)?).address()
            };
            bindings.push(Binding { shape: extents(datum), address });
        }
        self.execution.take_if(|execution| !Arc::ptr_eq(&execution.engine, &engine));
        let execution = match &mut self.execution {
            Some(execution) => execution,
            none => none.insert(Execution::new(engine)?),
        };
        // SAFETY: the two lists keep the inputs, which were placed as the engine wants them.
        unsafe { execution.run(plan, &bindings, &self.pool, &self.stream) }
    }

    fn restore(&mut self, plan: &Plan, results: Vec<DeviceTensor>, place: Place) -> Result<Vec<Datum>> {
        let results = Vec::from_iter(results.into_iter().map(Datum::Device));
        let are_final = results.iter().map(Datum::dtype).eq(plan.outputs.iter().map(|output| output.dtype));
        if place == Place::Device && are_final {
            return Ok(results);
        }
        let tensors = results.iter().map(|result| self.fetch(result)).collect::<Result<_>>()?;
        let placed = |tensor: Tensor| match place {
            Place::Host => Ok(tensor.into()),
            Place::Device => self.place(&tensor.into()).map(Datum::Device),
        };
        plan.restore_outputs(tensors)?.into_iter().map(placed).collect()
    }
}

fn extents(datum: &Datum) -> Vec<i64> {
    datum.shape().iter().map(|&extent| extent as i64).collect()
}

impl Context for EngineContext {
    fn run(&mut self, inputs: &[Datum], place: Place) -> Result<Vec<Datum>> {
        let source = self.source.clone();
        self.on_stream(inputs, |context| {
            let (inputs, needed) = context.narrow(&*source, inputs)?;
            let results = context.execute(source.plan(), source.engine(&needed)?, &inputs)?;
            context.restore(source.plan(), results, place)
        })
    }

    fn upload(&mut self, tensor: &Tensor) -> Result<Datum> {
        self.on_stream(&[], |context| context.place(&tensor.clone().into()).map(Datum::Device))
    }

    fn download(&mut self, datum: &Datum) -> Result<Tensor> {
        self.on_stream(std::slice::from_ref(datum), |context| context.fetch(datum))
    }

    fn write(&mut self, from: &Datum, to: &mut DeviceBuffer) -> Result<()> {
        self.on_stream(&[], |context| {
            context.device.await_default_stream()?;
            // SAFETY: the caller has checked that the buffer has room.
            unsafe { context.copy(from, to.address()) }
        })
    }

    fn time_on_device(
        &mut self,
        inputs: &[Tensor],
        continues: &mut dyn FnMut(Duration) -> bool,
    ) -> Result<()> {
        let _entered = self.device.enter()?;
        let inputs = inputs.iter().map(|input| self.upload(input)).collect::<Result<Vec<_>>>()?;
        let (start, end) = (Event::new(self.device)?, Event::new(self.device)?);
        // The first run may build the engine.
        self.run(&inputs, Place::Device)?;
        loop {
            self.stream.record(&start)?;
            self.run(&inputs, Place::Device)?;
            self.stream.record(&end)?;
            if !continues(end.since(&start)?) {
                return Ok(());
            }
        }
    }
}
