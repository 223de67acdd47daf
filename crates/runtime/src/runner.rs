//! An executable that several threads share.

use std::sync::Arc;

use umiak_ir::{Executor, Graph, PerProcess, Port, ProcessBound, Result, Tensor, Type, ensure, error};

use crate::pool::Pool;
use crate::{Backend, Buffer, Context, Datum, Executable, Place, Settings};

/// Checks what callers give an executable, and lends each of them a context. It survives `fork` if the back end does.
pub struct Runner {
    executable: ProcessBound<Arc<dyn Executable>>,
    contexts: PerProcess<Pool<Box<dyn Context>>>,
    inputs: Vec<(String, Type)>,
    /// Each with its rank.
    outputs: Vec<(Port, usize)>,
}

impl Runner {
    /// Takes a graph in the form that the back end [wants](Backend::wants).
    pub fn new(backend: &dyn Backend, graph: Graph, settings: &Settings) -> Result<Self> {
        Ok(Self {
            inputs: graph
                .inputs()
                .iter()
                .map(|port| (port.name.clone(), graph.ty(port.value).clone()))
                .collect(),
            outputs: graph.outputs().iter().map(|port| (port.clone(), graph.rank(port.value))).collect(),
            executable: ProcessBound::new(backend.prepare(graph, settings)?),
            contexts: PerProcess::new(),
        })
    }

    pub fn executable(&self) -> &dyn Executable {
        &**self.executable
    }

    /// Inputs may be on the host or on the executable's GPU. Both they and the results are in the graph's order.
    pub fn run_to(&self, inputs: &[Datum], place: Place) -> Result<Vec<Datum>> {
        self.check(inputs)?;
        let mut results = self.with_context(|context| context.run(inputs, place))?;
        for (result, (port, rank)) in results.iter_mut().zip(&self.outputs) {
            if !port.optional_axes.is_empty() {
                *result = result.reshaped(&port.delivered_shape(result.shape(), *rank))?;
            }
        }
        Ok(results)
    }

    /// Writes each result at the start of its buffer, and gives their shapes.
    pub fn run_into(&self, inputs: &[Datum], buffers: &mut [Buffer]) -> Result<Vec<Vec<usize>>> {
        self.check(inputs)?;
        let (given, wanted) = (buffers.len(), self.outputs.len());
        ensure!(given == wanted, Input, "the model has {wanted} outputs, but {given} buffers were given");
        for (index, buffer) in buffers.iter().enumerate() {
            if let Buffer::Device(buffer) = buffer {
                self.check_device(buffer.device())
                    .map_err(|error| error.context(format!("buffer {index}")))?;
            }
        }
        let shapes = self.with_context(|context| context.run_into(inputs, buffers))?;
        Ok(shapes
            .iter()
            .zip(&self.outputs)
            .map(|(shape, (port, rank))| port.delivered_shape(shape, *rank))
            .collect())
    }

    /// Puts a tensor where the back end computes.
    pub fn upload(&self, tensor: &Tensor) -> Result<Datum> {
        self.with_context(|context| context.upload(tensor))
    }

    pub fn download(&self, datum: &Datum) -> Result<Tensor> {
        match datum {
            Datum::Host(tensor) => Ok(tensor.clone()),
            Datum::Device(tensor) => {
                self.check_device(tensor.device())?;
                self.with_context(|context| context.download(datum))
            }
        }
    }

    /// Lends `work` a context, which trusts that inputs have passed [`Self::check`].
    pub fn with_context<T>(&self, work: impl FnOnce(&mut dyn Context) -> Result<T>) -> Result<T> {
        let contexts = self.contexts.get_or_init(|| Pool::new(self.executable.most_contexts()));
        contexts.lend(|| Arc::clone(&self.executable).context(), |context| work(context.as_mut()))
    }

    /// Checks the number, types, ranks, fixed extents and GPU of the inputs.
    pub fn check(&self, inputs: &[Datum]) -> Result<()> {
        let (given, wanted) = (inputs.len(), self.inputs.len());
        ensure!(given == wanted, Input, "the model takes {wanted} inputs, but {given} were given");
        for ((name, ty), input) in self.inputs.iter().zip(inputs) {
            let (dtype, shape) = (input.dtype(), input.shape());
            let fits = match input {
                _ if dtype != ty.dtype || !ty.admits(shape) => {
                    Err(error!(Input, "it is {dtype}{shape:?}, but the model takes {ty}"))
                }
                Datum::Device(tensor) => self.check_device(tensor.device()),
                Datum::Host(_) => Ok(()),
            };
            fits.map_err(|error| error.context(format!("input `{name}`")).with_input(name))?;
        }
        Ok(())
    }

    fn check_device(&self, found: usize) -> Result<()> {
        let own = self.executable.device();
        let own = own.ok_or_else(|| error!(Input, "only the cuda back end takes tensors on a GPU"))?;
        ensure!(found == own, Input, "it is on GPU {found}, not on the session's GPU, which is number {own}");
        Ok(())
    }
}

impl Executor for Runner {
    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let inputs: Vec<_> = inputs.iter().cloned().map(Datum::Host).collect();
        self.run_to(&inputs, Place::Host)?.iter().map(|output| self.download(output)).collect()
    }
}
