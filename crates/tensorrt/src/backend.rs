//! TensorRT engines, and their layer plans on the CPU, as back ends.

use std::sync::Arc;

use umiak_ir::threads::Threads;
use umiak_ir::{Executor, Graph, Result, Tensor, Unsupported};
use umiak_runtime::{Backend, Executable, Remarks, Settings, Wants, host_executable};

pub enum TensorRt {
    Engine,
    /// The layer plan, executed on the CPU to check it.
    Plan,
}

impl Backend for TensorRt {
    fn availability(&self) -> Result<String> {
        match self {
            Self::Engine => crate::native::usability(),
            Self::Plan => Ok("built in".into()),
        }
    }

    fn wants(&self) -> Wants {
        Wants::TENSORRT
    }

    fn unsupported(&self, graph: &Graph) -> Vec<Unsupported> {
        crate::unsupported(graph)
    }

    fn restrictions(&self) -> Remarks {
        crate::RESTRICTED
    }

    fn prepare(&self, graph: Graph, settings: &Settings) -> Result<Arc<dyn Executable>> {
        match self {
            Self::Engine => {
                crate::native::prepare(crate::Network::new(&graph, Default::default())?, settings)
            }
            Self::Plan => {
                let threads = Threads::new(settings.threads);
                Ok(host_executable(Box::new(OnThreads(crate::plan_executor(&graph)?, threads))))
            }
        }
    }

    fn schedule(&self, graph: &Graph, _: &Settings) -> Result<String> {
        Ok(format!(
            "TensorRT's builder fuses these layers and chooses their layouts.\n{}",
            crate::Plan::new(graph)?
        ))
    }
}

struct OnThreads(Box<dyn Executor>, Threads);

impl Executor for OnThreads {
    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        // Copies, because a result may be one of the plan's constants.
        let copy =
            |result: Tensor| Tensor::from_bytes(result.dtype(), result.shape(), result.bytes().to_vec());
        self.1.serve(|| self.0.run(inputs))?.into_iter().map(copy).collect()
    }
}
