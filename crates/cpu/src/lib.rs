//! Runs graphs on the CPU, with Umiak's own kernels.
//!
//! A session cuts its graph into segments, and `umiak_schedule` fuses and lays out each one once. For each input
//! size, `select` then gives every task a kernel from `kernels`, or leaves it to the evaluator (`fallback`); `chain`
//! joins layers that can share the cache; and `plan` places what is left in an arena. `execute` runs such a plan on
//! the threads of a `crew`.

mod bound;
mod chain;
mod constants;
mod crew;
mod execute;
mod fallback;
mod kernels;
mod memory;
mod plan;
mod pointwise;
mod rewrites;
mod select;
mod session;
mod space;
mod spacing;
mod step;
mod strided;
mod weights;

use std::sync::Arc;

use umiak_ir::{DType, Graph, Result, Unsupported, error};
use umiak_runtime::{Backend, Executable, Reference, Settings, Wants};
use umiak_schedule::describe_segments;
use umiak_simd::Kernels;

/// Names the instruction set to use instead of the fastest.
const VARIABLE: &str = "UMIAK_CPU_INSTRUCTIONS";

pub struct Cpu {
    instructions: Option<&'static str>,
}

impl Cpu {
    /// With the fastest instruction set, or the one that the environment names.
    pub const DEFAULT: Self = Self { instructions: None };

    /// One for each instruction set that this processor has, after its name.
    pub fn each() -> impl Iterator<Item = (&'static str, Self)> {
        Kernels::available().into_iter().map(|simd| (simd.name, Self { instructions: Some(simd.name) }))
    }

    fn simd(&self) -> Result<&'static Kernels> {
        let (available, named) = (Kernels::available(), std::env::var(VARIABLE).unwrap_or_default());
        let wanted = self.instructions.unwrap_or(&named);
        let suits = |simd: &&Kernels| wanted.is_empty() || simd.name == wanted;
        available.iter().copied().find(suits).ok_or_else(|| {
            let names: Vec<_> = available.iter().map(|simd| simd.name).collect();
            error!(Input, "{VARIABLE} is `{wanted}`, but this processor has only {}", names.join(", "))
        })
    }
}

/// Such a graph is for finding out what FP16 or BF16 does to a model, so each operator must round as the evaluator's does.
fn computes_in_16_bits(graph: &Graph) -> bool {
    let values = graph.all_nodes().into_iter().flat_map(|node| node.inputs.iter().chain(&node.outputs));
    values.into_iter().any(|&value| graph.dtype(value) == DType::F16)
        || umiak_passes::first_in_bf16(graph).is_some()
}

impl Backend for Cpu {
    fn availability(&self) -> Result<String> {
        Ok(format!("built in, with {} kernels, as is converting to ONNX", self.simd()?.name))
    }

    fn wants(&self) -> Wants {
        Wants::EXACT
    }

    fn prepare(&self, graph: Graph, settings: &Settings) -> Result<Arc<dyn Executable>> {
        Unsupported::refuse("the CPU back end", &self.unsupported(&graph))?;
        if computes_in_16_bits(&graph) {
            return Reference.prepare(graph, settings);
        }
        Ok(Arc::new(session::Session::new(rewrites::rewritten(graph)?, self.simd()?, settings)?))
    }

    fn schedule(&self, graph: &Graph, settings: &Settings) -> Result<String> {
        if computes_in_16_bits(graph) {
            return Reference.schedule(graph, settings);
        }
        let graph = rewrites::rewritten(graph.clone())?;
        Ok(describe_segments(&graph, |segment, sizes| Ok(plan::schedule(&graph, segment, sizes)?.0)))
    }
}
