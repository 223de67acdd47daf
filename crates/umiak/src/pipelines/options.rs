//! How the models of a pipeline run.

use std::num::NonZeroUsize;

use umiak_pipelines::Download;

use crate::{Backend, Precision};

/// How the models of a pipeline run. Start from `PipelineOptions::default()` and set fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PipelineOptions {
    /// By default CUDA if a GPU is usable, and else the CPU.
    pub backend: Option<Backend>,
    /// By default FP16 for finding and reading text on a GPU, and FP32 for all else.
    pub precision: Option<Precision>,
    /// The GPUs that share the work, in the driver's numbering. By default the first.
    pub devices: Vec<usize>,
    /// How many CPU threads to keep busy. By default as many as the affinity mask and the container's quota allow.
    pub threads: Option<NonZeroUsize>,
    /// Called as the files of a published model are fetched.
    pub on_download: Option<fn(&Download)>,
}
