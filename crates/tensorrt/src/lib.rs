//! The TensorRT back end.
//!
//! A graph is padded and legalised into a [`Network`], then lowered to a [`Plan`] of layers. That much is plain data and needs no
//! library: the plan can be printed, and replayed on the CPU. With the feature `tensorrt`, [`build`]
//! hands the plan to NVIDIA's builder, and the back end [`TensorRt`] runs the result.

mod backend;
mod interface;
mod legalize;
mod lower;
#[cfg(feature = "tensorrt")]
mod native;
#[cfg(not(feature = "tensorrt"))]
#[path = "native/absent.rs"]
mod native;
mod network;
mod padding;
mod plan;
mod profile;
mod replay;
mod sources;
mod turing;

use std::borrow::Cow;
use std::time::Duration;

use umiak_ir::{Bytes, Evaluator, Executor, Graph, Result, Tensor};

pub use backend::TensorRt;
pub use interface::Scalars;
pub use native::{availability, build};
pub use network::{Network, unsupported};
pub use plan::Plan;
pub use profile::{Bounds, InputShape, Profile};

/// Paddle operators that are never built, and why.
pub const REFUSED: &[(&[&str], &str)] = &[];

/// Paddle operators that are built only in some forms, and how.
pub const RESTRICTED: &[(&[&str], &str)] = &[
    (&["while"], "a loop whose values grow, or that collects results, needs a bound on its iterations"),
    (&["strided_slice", "set_value"], "the strides must be constant"),
    (&["multiclass_nms3", "matrix_nms", "nms", "generate_proposals"], "outputs are padded, with a count"),
    (&["nonzero", "masked_select"], "outputs are padded, with a count"),
    (&["unique"], "outputs are padded, with a count; the cost is quadratic"),
    (&["scatter_nd_add"], "the cost is quadratic in the number of updates"),
    (&["uniform", "gaussian"], "the seed is ignored"),
];

#[derive(Clone, Debug, Default, Hash)]
pub struct BuildOptions {
    /// None is needed when all shapes are fixed.
    pub profiles: Vec<Profile>,
    /// The most scratch memory that a layer may use, in bytes.
    pub workspace: Option<u64>,
    /// As in 89 for 8.9. Without any, the library decides.
    pub compute_capabilities: Vec<u32>,
}

/// Hears the builder's current phase, how many of its steps are done, and how many there are.
pub type Progress<'a> = dyn Fn(&str, u32, u32) + Sync + 'a;

/// A serialized engine.
pub struct Engine {
    pub bytes: Bytes,
    /// The time that TensorRT's builder took.
    pub builder_time: Duration,
}

impl Plan {
    /// The plan of the graph's [`Network`], before any ranges are known.
    pub fn new(graph: &Graph) -> Result<Self> {
        Network::new(graph, Scalars::default())?.plan()
    }

    /// What the plan computes. Its inputs and outputs are the engine's own, counts included.
    pub fn graph(&self) -> Result<Graph> {
        Ok(replay::replay(self)?.graph)
    }
}

/// Quotes names from a model for a command line that a message suggests, which people paste into a shell.
fn shell_word(names: &str) -> Cow<'_, str> {
    shlex::try_quote(names).unwrap_or("NAME".into())
}

/// Executes the layer plan on the CPU, to check the mapping where no engine can run.
pub fn plan_executor(graph: &Graph) -> Result<Box<dyn Executor>> {
    let network = Network::new(graph, Scalars::default())?;
    let plan = network.plan()?;
    let evaluator = Evaluator::new(plan.graph()?);
    Ok(Box::new(PlanExecutor { network, plan, evaluator }))
}

struct PlanExecutor {
    network: Network,
    plan: Plan,
    evaluator: Evaluator,
}

impl Executor for PlanExecutor {
    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let inputs = self.plan.narrow_inputs(inputs);
        let results = match self.network.within(&[Profile::exactly(self.network.graph(), &inputs)])? {
            Cow::Borrowed(_) => self.evaluator.run(&inputs),
            Cow::Owned(network) => Evaluator::new(network.plan()?.graph()?).run(&inputs),
        };
        self.plan.restore_outputs(results?)
    }
}
