//! Running a model on a back end.

use std::fmt;

use serde::Serialize;
use umiak_cuda::DeviceTensor;
use umiak_ir::{Dim, Executor, Graph, Port, Result, bail, ensure};

use crate::backend::cuda_session;
use crate::{Backend, DType, Model, Options, Tensor};

/// The name and type of an input or output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TensorInfo {
    /// Paddle's name for it.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// `None` is an axis whose extent is known only at run time.
    pub shape: Vec<Option<usize>>,
}

impl TensorInfo {
    pub(crate) fn list(graph: &Graph, ports: &[Port]) -> Vec<Self> {
        let describe = |Port { name, value }: &Port| Self {
            name: name.clone(),
            dtype: DType::of(graph.dtype(*value)),
            shape: graph.shape(*value).iter().map(Dim::extent).collect(),
        };
        ports.iter().map(describe).collect()
    }

    /// As in `float32[?, 3, 48, ?]`.
    pub(crate) fn type_text(&self) -> String {
        let spell = |extent: &Option<usize>| extent.map_or("?".into(), |extent| extent.to_string());
        format!("{}[{}]", self.dtype, self.shape.iter().map(spell).collect::<Vec<_>>().join(", "))
    }

    /// Refuses a tensor of another type, rank or fixed extent.
    pub(crate) fn check(&self, dtype: DType, shape: &[usize]) -> Result<()> {
        let differs =
            |(wanted, &found): (&Option<usize>, &usize)| wanted.is_some_and(|wanted| wanted != found);
        let fault = if dtype != self.dtype {
            format!("its type is wrong; convert it to {}", self.dtype)
        } else if shape.len() != self.shape.len() {
            format!("its rank is {}, not {}", shape.len(), self.shape.len())
        } else if let Some(axis) = self.shape.iter().zip(shape).position(differs) {
            format!(
                "the extent of axis {axis} is wrong; if the model allows it, free the axis with --input-shape"
            )
        } else {
            return Ok(());
        };
        bail!(Input, "input `{}` must be {}, but is {dtype}{shape:?}: {fault}", self.name, self.type_text())
    }
}

/// As in `x: float32[?, 3, 48, ?]`.
impl fmt::Display for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.type_text())
    }
}

/// Puts named things in the order of `inputs`, each of which must be given exactly once.
pub(crate) fn in_feed_order<'a, T>(
    inputs: &[TensorInfo],
    feed: &'a [(impl AsRef<str>, T)],
) -> Result<Vec<&'a T>> {
    let listing = || inputs.iter().map(|input| format!("\n  {input}")).collect::<String>();
    let mut ordered = vec![None; inputs.len()];
    for (name, given) in feed {
        let name = name.as_ref();
        let Some(position) = inputs.iter().position(|input| input.name == name) else {
            bail!(Input, "the model has no input `{name}`; its inputs are:{}", listing());
        };
        ensure!(ordered[position].replace(given).is_none(), Input, "input `{name}` is given twice");
    }
    if let Some(missing) = ordered.iter().position(Option::is_none) {
        bail!(Input, "input `{}` is missing; the model's inputs are:{}", inputs[missing].name, listing());
    }
    Ok(ordered.into_iter().flatten().collect())
}

/// Checks named tensors against `inputs`, and gives them in that order.
pub(crate) fn arrange(
    inputs: &[TensorInfo],
    feed: &[(impl AsRef<str>, Tensor)],
) -> Result<Vec<umiak_ir::Tensor>> {
    let checked = |(input, tensor): (&TensorInfo, &Tensor)| {
        input.check(tensor.dtype(), tensor.shape()).map(|()| tensor.0.clone())
    };
    inputs.iter().zip(in_feed_order(inputs, feed)?).map(checked).collect()
}

/// A model that is ready to run. It can be used from several threads at once.
pub struct Session {
    inputs: Vec<TensorInfo>,
    outputs: Vec<TensorInfo>,
    runner: Runner,
}

enum Runner {
    /// Kept apart, because it also takes tensors that are on the GPU.
    Cuda(Box<umiak_cuda::Session>),
    Other(Box<dyn Executor>),
}

impl Model {
    /// Compiles the model for a back end.
    pub fn session(&self, backend: Backend, options: &Options) -> Result<Session> {
        Session::new(self.compile(options, backend.target())?, backend, options)
    }
}

impl Session {
    pub(crate) fn new(graph: Graph, backend: Backend, options: &Options) -> Result<Self> {
        Ok(Self {
            inputs: TensorInfo::list(&graph, graph.inputs()),
            outputs: TensorInfo::list(&graph, graph.outputs()),
            runner: match backend {
                Backend::Cuda => Runner::Cuda(Box::new(cuda_session(&graph, options)?)),
                _ => Runner::Other(backend.executor(graph, options)?),
            },
        })
    }

    /// The inputs, in Paddle's feed order.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.inputs
    }

    /// The outputs, in Paddle's fetch order.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.outputs
    }

    /// Computes the outputs, in fetch order, from one tensor for each input, by name.
    pub fn run(&self, feed: &[(impl AsRef<str>, Tensor)]) -> Result<Vec<Tensor>> {
        let inputs = arrange(&self.inputs, feed)?;
        let outputs = match &self.runner {
            Runner::Cuda(session) => session.run(&inputs),
            Runner::Other(executor) => executor.run(&inputs),
        };
        Ok(outputs?.into_iter().map(Tensor).collect())
    }

    /// For the Python package's DLPack support. Not a stable interface.
    #[doc(hidden)]
    pub fn cuda(&self) -> Option<&umiak_cuda::Session> {
        match &self.runner {
            Runner::Cuda(session) => Some(session),
            Runner::Other(_) => None,
        }
    }

    /// As [`Self::run`], for tensors on the session's GPU. Not a stable interface.
    #[doc(hidden)]
    pub fn run_on_device(&self, feed: &[(String, DeviceTensor)]) -> Result<Vec<DeviceTensor>> {
        let Some(session) = self.cuda() else {
            bail!(Input, "only the cuda back end takes tensors on a GPU")
        };
        let checked = |(input, tensor): (&TensorInfo, &DeviceTensor)| {
            input.check(DType::of(tensor.dtype()), tensor.shape()).map(|()| tensor.clone())
        };
        let inputs = self.inputs.iter().zip(in_feed_order(&self.inputs, feed)?).map(checked);
        session.run_on_device(&inputs.collect::<Result<Vec<_>>>()?)
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("inputs", &self.inputs).field("outputs", &self.outputs).finish()
    }
}
