//! Runs graphs on NVIDIA GPUs, with kernels that it generates and compiles at run time.
//!
//! A [`Session`] cuts its graph into stages (`program`). For each set of input shapes, a stage is specialised
//! and planned (`plan`, `lower`, `codegen`), which needs no GPU. The plan's kernels are then compiled, loaded
//! and replayed as a CUDA graph (`runtime`).

mod codegen;
mod lower;
mod plan;
mod prepare;
mod program;
mod runtime;

use umiak_ir::{Graph, Op, Result, Unsupported};

pub use plan::Target;
pub use runtime::{DeviceTensor, Options, Profile, ProfiledStep, Session, Tuning};

/// Paddle operators that this back end refuses, each group with the reason.
pub const REFUSED: &[(&[&str], &str)] = &[];

/// Paddle operators that it runs with a restriction.
pub const RESTRICTED: &[(&[&str], &str)] = &[];

/// What this back end cannot run. This needs no native library.
pub fn unsupported(graph: &Graph) -> Vec<Unsupported> {
    let custom = graph.all_nodes().into_iter().filter(|node| matches!(node.op, Op::Custom(_)));
    custom.map(|node| Unsupported::new(node, "a custom operator can only be written to ONNX")).collect()
}

/// Names the first GPU and the versions of its libraries, or says what is missing.
pub fn describe_device() -> Result<String> {
    runtime::describe(&umiak_gpu::Device::open(0)?)
}

/// A kernel of a plan, for looking at plans without a GPU.
pub struct PlannedKernel {
    /// Its kind, such as `gemm_hopper`.
    pub name: &'static str,
    /// The whole source text of each way to run it, the most promising first.
    pub sources: Vec<String>,
}

/// The kernels of one run of a graph without control flow or host steps, on inputs of these shapes.
pub fn planned_kernels(graph: &Graph, shapes: &[Vec<usize>], target: Target) -> Result<Vec<PlannedKernel>> {
    let plan = plan::plan(&umiak_ir::specialize(&prepare::prepare(graph)?, shapes)?, target)?;
    let describe = |step: &plan::Step| {
        let others = step.variants.iter().skip(1).map(|variant| (variant.launch)().source.text());
        PlannedKernel {
            name: step.launch.source.name,
            sources: [step.launch.source.text()].into_iter().chain(others).collect(),
        }
    };
    Ok(plan.steps.iter().map(describe).collect())
}

/// Compiles a kernel's source with NVRTC, which needs no GPU.
pub fn compile_kernel(source: &str, target: Target) -> Result<Vec<u8>> {
    umiak_gpu::nvrtc::compile(source, target)
}
