//! The TensorRT back end.
//!
//! A graph is legalised, then lowered to a [`Plan`] of layers. That much is plain data and needs no
//! library: the plan can be printed, and replayed on the CPU. With the feature `tensorrt`, [`build`]
//! hands the plan to NVIDIA's builder, and the back end [`TensorRt`] runs the result.

mod backend;
mod legalize;
mod lower;
#[cfg(feature = "tensorrt")]
mod native;
#[cfg(not(feature = "tensorrt"))]
#[path = "native/absent.rs"]
mod native;
mod padding;
mod plan;
mod profile;
mod replay;
mod sources;

use std::borrow::Cow;
use std::time::Duration;

use umiak_ir::{Bytes, Evaluator, Executor, Graph, Result, Tensor, Unsupported};

pub use backend::TensorRt;
pub use native::{availability, build};
pub use plan::Plan;
pub use profile::{Bounds, Profile};

/// Paddle operators that are never built, and why.
pub const REFUSED: &[(&[&str], &str)] = &[];

/// Paddle operators that are built only in some forms, and how.
pub const RESTRICTED: &[(&[&str], &str)] = &[
    (&["while"], "values must keep their shapes between iterations, and collected results need a bound"),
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
    /// Fails with everything that TensorRT cannot build, and where to cut the model instead.
    pub fn new(graph: &Graph) -> Result<Self> {
        let legal = legalize::legalize(graph)?;
        legalize::refuse(graph, &legalize::refusals(&legal))?;
        lower::lower(&legal)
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

/// What TensorRT cannot build.
pub fn unsupported(graph: &Graph) -> Vec<Unsupported> {
    match legalize::legalize(graph) {
        Ok(legal) => legalize::refusals(&legal),
        Err(error) => vec![Unsupported { origin: Default::default(), reason: error.to_string() }],
    }
}

/// Executes the layer plan on the CPU, to check the mapping where no engine can run.
pub fn plan_executor(graph: &Graph) -> Result<Box<dyn Executor>> {
    let plan = Plan::new(graph)?;
    let evaluator = Evaluator::new(plan.graph()?);
    Ok(Box::new(PlanExecutor { plan, evaluator }))
}

struct PlanExecutor {
    plan: Plan,
    evaluator: Evaluator,
}

impl Executor for PlanExecutor {
    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.plan.restore_outputs(self.evaluator.run(&self.plan.narrow_inputs(inputs))?)
    }
}
