//! Reads and compiles the models of a pipeline.

use std::num::NonZeroUsize;
use std::path::Path;

use umiak_ir::{Graph, Result, ensure, threads};
use umiak_passes::HalfOptions;
use umiak_pipelines::{Compiler, Download, Hardware, Usage};
use umiak_runtime::{Compiled, Settings};

use super::PipelineOptions;
use crate::{Backend, Model, Options, Precision};

pub(super) struct BackendCompiler<'a> {
    pub backend: Backend,
    pub devices: Vec<usize>,
    options: &'a PipelineOptions,
}

impl<'a> BackendCompiler<'a> {
    pub fn new(options: &'a PipelineOptions) -> Result<Self> {
        let mut devices = options.devices.clone();
        let backend = options
            .backend
            .unwrap_or_else(|| if devices.is_empty() { best_backend() } else { Backend::Cuda });
        ensure!(
            devices.is_empty() || uses_gpu(backend),
            Input,
            "the {backend} back end uses no GPU, but one is named"
        );
        devices.sort_unstable();
        devices.dedup();
        Ok(Self { backend, devices: if devices.is_empty() { vec![0] } else { devices }, options })
    }

    fn precision(&self, suits_fp16: bool) -> Precision {
        let usual = if suits_fp16 && uses_gpu(self.backend) { Precision::Fp16 } else { Precision::Fp32 };
        self.options.precision.unwrap_or(usual)
    }
}

fn uses_gpu(backend: Backend) -> bool {
    matches!(backend, Backend::Cuda | Backend::TensorRt)
}

fn best_backend() -> Backend {
    match Backend::Cuda.implementation().availability() {
        Ok(_) => Backend::Cuda,
        Err(reason) => {
            log::info!("running on the CPU: {reason}");
            Backend::Cpu
        }
    }
}

impl Compiler for BackendCompiler<'_> {
    fn hardware(&self) -> Hardware {
        let gpus = if uses_gpu(self.backend) { self.devices.len() } else { 0 };
        Hardware { gpus, threads: self.options.threads.map_or_else(threads::available, NonZeroUsize::get) }
    }

    fn computes_in_fp16(&self, suits_fp16: bool) -> bool {
        self.precision(suits_fp16) == Precision::Fp16
    }

    fn import(&self, model: &Path, input_shapes: &[(String, Vec<Option<usize>>)]) -> Result<Graph> {
        Model::open(model)?.import(&Options { input_shapes: input_shapes.to_vec(), ..Options::default() })
    }

    fn compile(&self, graph: Graph, usage: Usage) -> Result<Vec<Compiled>> {
        let graph = Options { threads: self.options.threads, ..Options::default() }
            .shape(graph, self.backend.wants())?;
        let format = self.precision(usage.suits_fp16).half_format();
        let half = format.map(|format| HalfOptions { format, ..HalfOptions::default() });
        let start = |&device: &usize| {
            let threads = NonZeroUsize::new(usage.threads);
            let settings = Settings {
                device,
                threads,
                may_store_weights: true,
                prefers_batch_invariance: usage.is_batched,
                ..Settings::default()
            };
            Compiled::new(self.backend.implementation(), graph.clone(), half.as_ref(), &settings)
        };
        self.devices.iter().map(start).collect()
    }

    fn report(&self, download: &Download) {
        if let Some(report) = self.options.on_download {
            report(download);
        }
    }
}
