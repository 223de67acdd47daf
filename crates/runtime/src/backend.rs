//! The three traits of a back end. Those that compute on the host need only the methods without a default.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use umiak_ir::{Graph, Op, Origin, Result, Tensor, Unsupported, bail, ensure, error, threads};

use crate::{Buffer, Datum, DeviceBuffer, Place, Wants};

/// Paddle operators that a remark applies to, and the remark.
pub type Remarks = &'static [(&'static [&'static str], &'static str)];

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Which GPU, in the driver's numbering.
    pub device: usize,
    /// Whether to choose kernels by timing them.
    pub tune: bool,
    /// Whether to keep to the GPU kernels that every supported GPU can run.
    pub portable_kernels: bool,
    /// How many CPU threads one run may keep busy.
    pub threads: Option<NonZeroUsize>,
    /// Whether a cache on disk may hold the weights. Never for a model that was passed as bytes.
    pub may_store_weights: bool,
    /// Whether a back end that [can](Backend::reports_overflow) should fail a run in which FP16 overflows.
    pub checks_overflow: bool,
    /// Whether to give up some speed for being [batch-invariant](Executable::is_batch_invariant), if the back end can.
    pub prefers_batch_invariance: bool,
}

impl Settings {
    pub fn thread_count(&self) -> usize {
        self.threads.map_or_else(threads::available, NonZeroUsize::get)
    }
}

pub trait Backend: Sync {
    /// What it found on this machine, or an error that says what to install.
    fn availability(&self) -> Result<String>;

    fn wants(&self) -> Wants;

    /// The nodes that it refuses. This needs no native library.
    fn unsupported(&self, graph: &Graph) -> Vec<Unsupported> {
        let custom = graph.all_nodes().into_iter().filter(|node| matches!(node.op, Op::Custom(_)));
        custom.map(|node| Unsupported::new(node, "a custom operator can only be written to ONNX")).collect()
    }

    /// The operators that it takes only in some forms, for the operator table.
    fn restrictions(&self) -> Remarks {
        &[]
    }

    /// Whether its contexts fail with [`ErrorKind::Overflow`](umiak_ir::ErrorKind::Overflow) when an FP16 result
    /// leaves its range. If not, a session adds operators to the graph that look for that.
    fn reports_overflow(&self) -> bool {
        false
    }

    /// Takes a graph in the form that it [wants](Self::wants).
    fn prepare(&self, graph: Graph, settings: &Settings) -> Result<Arc<dyn Executable>>;

    /// Which operators of such a graph share a kernel, and in which layout. This needs no device or library.
    fn schedule(&self, _graph: &Graph, _settings: &Settings) -> Result<String> {
        bail!(Unsupported, "this back end leaves the schedule to its maker's library")
    }
}

/// A graph that is ready to run.
pub trait Executable: Send + Sync {
    /// A forked child calls this anew. It is the place to refuse one.
    fn context(self: Arc<Self>) -> Result<Box<dyn Context>>;

    /// How many contexts may exist at once. Further callers wait.
    fn most_contexts(&self) -> usize {
        threads::available().max(4)
    }

    /// Whether the bits of a row that depends on no other are the same in a batch of any size.
    fn is_batch_invariant(&self) -> bool {
        false
    }

    /// The GPU whose tensors it takes and gives.
    fn device(&self) -> Option<usize> {
        None
    }

    /// The name of that GPU, and the versions of its libraries.
    fn describe_device(&self) -> Result<Option<String>> {
        Ok(None)
    }

    /// The GPU memory of the executable, its contexts and their results.
    fn device_memory(&self) -> Result<Option<MemoryUse>> {
        Ok(None)
    }
}

/// In bytes.
#[derive(Clone, Copy, Debug)]
pub struct MemoryUse {
    pub now: u64,
    pub peak: u64,
}

/// Whether each result fits into its buffer.
pub fn check_capacities(results: &[Datum], buffers: &[Buffer]) -> Result<()> {
    for (index, (result, buffer)) in results.iter().zip(buffers).enumerate() {
        ensure!(
            result.byte_count() <= buffer.capacity(),
            Input,
            "output {index} is {}{:?}, which takes {} bytes, but its buffer has {}",
            result.dtype(),
            result.shape(),
            result.byte_count(),
            buffer.capacity()
        );
    }
    Ok(())
}

/// One caller's stream, arena and state. The [`Runner`](crate::Runner) has checked the number, types, shapes and
/// GPU of all that it is given. Each method returns when its work is complete, also if it fails.
pub trait Context: Send {
    /// Inputs and outputs are in the graph's order. A host result is the caller's to overwrite: it may share memory
    /// with an input or another result, but not with anything that the executable keeps.
    fn run(&mut self, inputs: &[Datum], place: Place) -> Result<Vec<Datum>>;

    /// Writes each result at the start of its buffer, and gives their shapes.
    fn run_into(&mut self, inputs: &[Datum], buffers: &mut [Buffer]) -> Result<Vec<Vec<usize>>> {
        let stays = buffers.iter().any(|buffer| matches!(buffer, Buffer::Device(_)));
        let results = self.run(inputs, if stays { Place::Device } else { Place::Host })?;
        check_capacities(&results, buffers)?;
        for (result, buffer) in results.iter().zip(buffers) {
            match buffer {
                Buffer::Host(to) => to[..result.byte_count()].copy_from_slice(self.download(result)?.bytes()),
                Buffer::Device(to) => self.write(result, to)?,
            }
        }
        Ok(results.iter().map(|result| result.shape().to_vec()).collect())
    }

    /// Puts a tensor where the back end computes.
    fn upload(&mut self, tensor: &Tensor) -> Result<Datum> {
        Ok(Datum::Host(tensor.clone()))
    }

    fn download(&mut self, datum: &Datum) -> Result<Tensor> {
        match datum {
            Datum::Host(tensor) => Ok(tensor.clone()),
            Datum::Device(_) => Err(error!(Input, "this back end takes no tensors on a GPU")),
        }
    }

    /// Copies a tensor into GPU memory that has room for it, after the work on the legacy default stream.
    fn write(&mut self, _from: &Datum, _to: &mut DeviceBuffer) -> Result<()> {
        bail!(Unsupported, "this back end cannot write to a buffer on a GPU")
    }

    /// Times runs by the GPU's clock, with inputs and outputs there, while `continues` returns true for each time.
    /// Called only if the executable has a [device](Executable::device).
    fn time_on_device(
        &mut self,
        _inputs: &[Tensor],
        _continues: &mut dyn FnMut(Duration) -> bool,
    ) -> Result<()> {
        bail!(Unsupported, "this back end has no clock on a GPU")
    }

    /// The steps of one run, in order. Those of a loop appear once for each iteration.
    fn profile(&mut self, _inputs: &[Tensor]) -> Result<Vec<ProfiledStep>> {
        bail!(Input, "only the cpu, cuda and reference back ends can be profiled")
    }
}

#[derive(Clone, Debug, Default)]
pub struct ProfiledStep {
    /// The kernel and its variant, or `None` for a step that the evaluator or the interpreter does.
    pub kernel: Option<String>,
    /// The source operators whose work it does, the main one first.
    pub origins: Vec<Arc<Origin>>,
    pub time: Duration,
    /// Multiply-adds of convolutions and matrix products.
    pub products: u64,
    /// The size of the tensors that it reads and writes.
    pub bytes: u64,
}
