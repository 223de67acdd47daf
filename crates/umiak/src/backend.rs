//! The back ends that run a model.

use std::fmt;

use clap::ValueEnum;
use umiak_cuda::Tuning;
use umiak_ir::{Evaluator, Executor, Graph, Result, Tensor};

use crate::{Options, Target};

/// What runs a model. All but the CPU load their makers' libraries when first used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, ValueEnum)]
#[non_exhaustive]
pub enum Backend {
    /// Umiak's own evaluator, which needs no library
    #[default]
    Cpu,
    /// Umiak's own kernels on an NVIDIA GPU
    Cuda,
    /// The ONNX output, in ONNX Runtime's CPU provider
    #[value(name = "onnxruntime")]
    OnnxRuntime,
    /// A TensorRT engine
    #[value(name = "tensorrt")]
    TensorRt,
    /// The TensorRT layer plan, executed on the CPU to check it
    #[value(name = "tensorrt-plan")]
    TensorRtPlan,
}

impl Backend {
    /// The runtime that a graph for this back end is shaped for.
    pub(crate) fn target(self) -> Option<Target> {
        match self {
            Self::Cpu => None,
            Self::OnnxRuntime => Some(Target::OnnxRuntime),
            // Our own kernels fuse the same quantization patterns as TensorRT.
            Self::Cuda | Self::TensorRt | Self::TensorRtPlan => Some(Target::TensorRt),
        }
    }

    /// Makes a compiled graph ready to run.
    pub(crate) fn start(self, graph: Graph, options: &Options) -> Result<Runner> {
        Ok(match self {
            Self::Cpu => Runner::Other(Box::new(Evaluator::new(graph))),
            Self::Cuda => {
                let tuning = if options.tune { Tuning::Timed } else { Tuning::Estimated };
                let options = umiak_cuda::Options { device: options.device, tuning, ..Default::default() };
                Runner::Cuda(Box::new(umiak_cuda::Session::new(&graph, &options)?))
            }
            Self::OnnxRuntime => Runner::Other(Box::new(umiak_onnx::Runtime::new(&graph)?)),
            Self::TensorRt => Runner::Other(umiak_tensorrt::engine_executor(&graph)?),
            Self::TensorRtPlan => Runner::Other(umiak_tensorrt::plan_executor(&graph)?),
        })
    }
}

/// A graph that is ready to run.
pub(crate) enum Runner {
    /// Kept apart, because it also takes tensors that are on the GPU, and can time and profile itself.
    Cuda(Box<umiak_cuda::Session>),
    Other(Box<dyn Executor>),
}

impl Runner {
    pub fn cuda(&self) -> Option<&umiak_cuda::Session> {
        match self {
            Self::Cuda(session) => Some(session),
            Self::Other(_) => None,
        }
    }
}

impl Executor for Runner {
    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        match self {
            Self::Cuda(session) => session.run(inputs),
            Self::Other(executor) => executor.run(inputs),
        }
    }
}

/// The name on the command line, such as `onnxruntime`.
impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().unwrap_or_default().get_name())
    }
}
