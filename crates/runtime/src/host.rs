//! Back ends that take and give host tensors, and keep no state for a caller.

use std::sync::Arc;

use umiak_ir::{Executor, Result, Tensor, error};

use crate::{Context, Datum, Executable, Place};

/// An executable whose contexts all call `executor`.
pub fn host_executable(executor: Box<dyn Executor>) -> Arc<dyn Executable> {
    Arc::new(OnHost(executor))
}

/// The inputs of a context that has no GPU.
pub fn host_tensors(inputs: &[Datum]) -> Result<Vec<Tensor>> {
    let on_host = |input: &Datum| match input {
        Datum::Host(tensor) => Ok(tensor.clone()),
        Datum::Device(_) => Err(error!(Input, "this back end takes no tensors on a GPU")),
    };
    inputs.iter().map(on_host).collect()
}

struct OnHost(Box<dyn Executor>);

impl Executable for OnHost {
    fn context(self: Arc<Self>) -> Result<Box<dyn Context>> {
        Ok(Box::new(self))
    }
}

impl Context for Arc<OnHost> {
    fn run(&mut self, inputs: &[Datum], _: Place) -> Result<Vec<Datum>> {
        Ok(self.0.run(&host_tensors(inputs)?)?.into_iter().map(Datum::Host).collect())
    }
}
