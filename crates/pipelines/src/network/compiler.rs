//! What a pipeline asks of the rest of Umiak.

use std::path::Path;

use umiak_ir::{Graph, Result};
use umiak_runtime::Compiled;

use crate::models::Download;

/// Reads and compiles models, for one back end.
pub trait Compiler: Sync {
    /// What the compiled models will run on.
    fn hardware(&self) -> Hardware;

    /// Whether a model will compute in FP16, given [`Usage::suits_fp16`].
    fn computes_in_fp16(&self, suits_fp16: bool) -> bool;

    /// A model's graph, with the shapes of the named inputs replaced.
    fn import(&self, model: &Path, input_shapes: &[(String, Vec<Option<usize>>)]) -> Result<Graph>;

    /// The graph on each device.
    fn compile(&self, graph: Graph, usage: Usage) -> Result<Vec<Compiled>>;

    /// Told how the fetching of a model's file advances.
    fn report(&self, download: &Download);
}

/// What a pipeline may keep busy.
#[derive(Clone, Copy, Debug)]
pub struct Hardware {
    /// Zero if the models run on the CPU.
    pub gpus: usize,
    /// At least one.
    pub threads: usize,
}

impl Hardware {
    /// How many simultaneous callers keep it busy. Those of a GPU spend most of their time waiting for a batch.
    pub(crate) fn concurrency(self) -> usize {
        if self.gpus > 0 { 32 * self.gpus } else { self.threads.div_ceil(4) + 1 }
    }
}

/// How a pipeline will use a model.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// The CPU threads for one run.
    pub threads: usize,
    /// Whether models of its kind are known to answer as well in FP16.
    pub suits_fp16: bool,
    /// Whether the samples of several callers share its batches.
    pub is_batched: bool,
}
