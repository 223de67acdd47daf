//! The back end, as the runtime sees it.

use std::path::PathBuf;
use std::sync::Arc;

use umiak_ir::{Graph, Result, Unsupported};
use umiak_runtime::{Backend, Context, Executable, MemoryUse, Settings, Wants};

use crate::plan::prepare;
use crate::runtime::{CudaContext, Engine, Options, Tuning};

/// Each stream has an arena of its own, and more of them than this would not keep a GPU any busier.
const MOST_CONTEXTS: usize = 8;

/// [`Cuda::DEFAULT`] is what users get. Tests change the fields.
#[derive(Clone, Debug)]
pub struct Cuda {
    /// Replaces the choice that `Settings::tune` makes.
    pub tuning: Option<Tuning>,
    /// Replaces the user's cache folder for compiled kernels and timed choices.
    pub cache_folder: Option<PathBuf>,
    /// The bound on what one context keeps ready for the input sizes that it has seen.
    pub most_instance_bytes: usize,
}

impl Cuda {
    pub const DEFAULT: Self = Self { tuning: None, cache_folder: None, most_instance_bytes: 128 << 20 };
}

impl Backend for Cuda {
    fn availability(&self) -> Result<String> {
        umiak_gpu::self_test(0)
    }

    fn wants(&self) -> Wants {
        // Our own kernels fuse the same quantization patterns as TensorRT.
        Wants::TENSORRT
    }

    fn reports_overflow(&self) -> bool {
        true
    }

    /// Kernels are compiled, and weights uploaded, by the first run.
    fn prepare(&self, graph: Graph, settings: &Settings) -> Result<Arc<dyn Executable>> {
        Unsupported::refuse("the CUDA back end", &self.unsupported(&graph))?;
        let users_folder = || umiak_cache::cache_folder().map(|folder| folder.join("cuda"));
        let options = Options {
            device: settings.device,
            threads: settings.thread_count(),
            checks_overflow: settings.checks_overflow,
            is_batch_invariant: settings.prefers_batch_invariance,
            is_portable: settings.portable_kernels,
            tuning: self.tuning.unwrap_or(if settings.tune { Tuning::Timed } else { Tuning::Estimated }),
            cache_folder: self.cache_folder.clone().or_else(users_folder),
            most_instance_bytes: self.most_instance_bytes,
        };
        Ok(Arc::new(Engine::new(prepare(&graph)?, options)?))
    }

    fn schedule(&self, graph: &Graph, _: &Settings) -> Result<String> {
        crate::describe::schedule(graph)
    }
}

impl Executable for Engine {
    fn context(self: Arc<Self>) -> Result<Box<dyn Context>> {
        Ok(Box::new(CudaContext::new(self)?))
    }

    fn is_batch_invariant(&self) -> bool {
        self.options.is_batch_invariant
    }

    fn most_contexts(&self) -> usize {
        MOST_CONTEXTS
    }

    fn device(&self) -> Option<usize> {
        Some(self.device.ordinal)
    }

    fn describe_device(&self) -> Result<Option<String>> {
        Ok(Some(self.description.clone()))
    }

    fn device_memory(&self) -> Result<Option<MemoryUse>> {
        Ok(Some(MemoryUse { now: self.pool().bytes_in_use(), peak: self.pool().peak_bytes() }))
    }
}
