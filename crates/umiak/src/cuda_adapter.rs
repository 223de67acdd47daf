//! The CUDA session behind the runtime's traits.

use std::sync::Arc;
use std::time::Duration;

use umiak_cuda::{Options, Session, Tuning};
use umiak_ir::{Executor, Graph, Result, Tensor};
use umiak_runtime::{
    Backend, Context, Datum, DeviceMemory, DeviceTensor, Executable, MemoryUse, Place, ProfiledStep,
    Settings, Wants, host_tensors,
};

pub struct Cuda;

impl Backend for Cuda {
    fn availability(&self) -> Result<String> {
        umiak_cuda::describe_device()
    }

    fn wants(&self) -> Wants {
        // Our own kernels fuse the same quantization patterns as TensorRT.
        Wants::TENSORRT
    }

    fn prepare(&self, graph: Graph, settings: &Settings) -> Result<Arc<dyn Executable>> {
        let tuning = if settings.tune { Tuning::Timed } else { Tuning::Estimated };
        let options = Options { device: settings.device, tuning, ..Default::default() };
        Ok(Arc::new(Adapter(Arc::new(Session::new(&graph, &options)?))))
    }
}

struct Adapter(Arc<Session>);

struct Owned {
    _tensor: umiak_cuda::DeviceTensor,
}

impl DeviceMemory for Owned {
    fn is_foreign(&self) -> bool {
        false
    }
}

impl Adapter {
    fn outward(&self, tensor: umiak_cuda::DeviceTensor) -> Datum {
        let owner = Arc::new(Owned { _tensor: tensor.clone() });
        // SAFETY: the owner keeps a tensor of this session's GPU alive.
        unsafe { DeviceTensor::new(tensor.dtype(), tensor.shape(), tensor.address(), self.0.device(), owner) }
            .into()
    }

    fn inward(&self, datum: &Datum) -> Result<umiak_cuda::DeviceTensor> {
        match datum {
            Datum::Host(tensor) => self.0.upload(tensor),
            // SAFETY: the runner has checked the GPU, and the clone keeps the memory alive.
            Datum::Device(x) => Ok(unsafe {
                umiak_cuda::DeviceTensor::from_raw(x.dtype(), x.shape(), x.address(), Arc::new(x.clone()))
            }),
        }
    }
}

impl Executable for Adapter {
    fn context(self: Arc<Self>) -> Result<Box<dyn Context>> {
        Ok(Box::new(Self(self.0.clone())))
    }

    fn device(&self) -> Option<usize> {
        Some(self.0.device())
    }

    fn describe_device(&self) -> Result<Option<String>> {
        self.0.describe_device().map(Some)
    }

    fn device_memory(&self) -> Result<Option<MemoryUse>> {
        self.0.memory_bytes().map(|(now, peak)| Some(MemoryUse { now, peak }))
    }
}

impl Context for Adapter {
    fn run(&mut self, inputs: &[Datum], place: Place) -> Result<Vec<Datum>> {
        if let (Ok(inputs), Place::Host) = (host_tensors(inputs), place) {
            return Ok(self.0.run(&inputs)?.into_iter().map(Datum::Host).collect());
        }
        let inputs: Vec<_> = inputs.iter().map(|input| self.inward(input)).collect::<Result<_>>()?;
        let placed = |result| match place {
            Place::Host => self.0.download(&result).map(Datum::Host),
            Place::Device => Ok(self.outward(result)),
        };
        self.0.run_on_device(&inputs)?.into_iter().map(placed).collect()
    }

    fn upload(&mut self, tensor: &Tensor) -> Result<Datum> {
        Ok(self.outward(self.0.upload(tensor)?))
    }

    fn download(&mut self, datum: &Datum) -> Result<Tensor> {
        match datum {
            Datum::Host(tensor) => Ok(tensor.clone()),
            Datum::Device(_) => self.0.download(&self.inward(datum)?),
        }
    }

    fn time_on_device(
        &mut self,
        inputs: &[Tensor],
        continues: &mut dyn FnMut(Duration) -> bool,
    ) -> Result<()> {
        self.0.time_on_device(inputs, continues)
    }

    fn profile(&mut self, inputs: &[Tensor]) -> Result<Vec<ProfiledStep>> {
        let convert = |umiak_cuda::ProfiledStep { kernel, origins, time, products, bytes }| ProfiledStep {
            kernel,
            origins,
            time,
            products,
            bytes,
        };
        Ok(self.0.profile(inputs)?.into_iter().map(convert).collect())
    }
}
