//! The settings that change what a predictor does.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use umiak::{Backend, ErrorKind, Model, Options, Result, Session};
use umiak_ir::{bail, ensure, error, threads};

#[derive(Clone, Debug, Default)]
pub enum Source {
    #[default]
    Unset,
    /// The graph may also be a folder or a path prefix.
    Files {
        graph: PathBuf,
        weights: Option<PathBuf>,
    },
    Memory {
        graph: Vec<u8>,
        weights: Vec<u8>,
    },
}

impl Source {
    /// The two strings of `set_model`: a graph and its weights, or a folder and the prefix of both in it.
    pub fn from_pair(first: PathBuf, second: PathBuf) -> Self {
        match second {
            _ if first.as_os_str().is_empty() => Self::Unset,
            none if none.as_os_str().is_empty() => Self::Files { graph: first, weights: None },
            prefix if first.is_dir() => Self::Files { graph: first.join(prefix), weights: None },
            weights => Self::Files { graph: first, weights: Some(weights) },
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Precision {
    #[default]
    Float32,
    Int8,
    Half,
    Bfloat16,
}

impl Precision {
    /// Paddle's numbers, which are the same in Python and in C.
    pub fn from_number(number: i32) -> Result<Self> {
        let all = [Self::Float32, Self::Int8, Self::Half, Self::Bfloat16];
        let known = usize::try_from(number).ok().and_then(|index| all.get(index));
        known.copied().ok_or_else(|| error!(Input, "{number} is not a precision"))
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Gpu {
    pub device: usize,
    pub precision: Precision,
}

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub source: Source,
    /// From `enable_use_gpu`.
    pub gpu: Option<Gpu>,
    /// From `enable_tensorrt_engine`, which asks for a GPU too.
    pub tensorrt: Option<Precision>,
    /// Fewer than 1 is Paddle's default of 1.
    pub threads: i32,
    /// Where the least and greatest input shapes are recorded.
    pub shape_ranges: Option<PathBuf>,
}

impl Config {
    pub(crate) fn open(&self) -> Result<Model> {
        match &self.source {
            Source::Unset => bail!(Input, "the config names no model"),
            Source::Files { graph, weights: None } => Model::open(graph),
            Source::Files { graph, weights } => Model::from_files(graph, weights.as_deref()),
            Source::Memory { graph, weights } => {
                Model::from_bytes(graph.clone(), Some(weights.clone()).filter(|weights| !weights.is_empty()))
            }
        }
    }

    /// `outputs` are as in [`Options`].
    pub(crate) fn start(&self, model: &Model, outputs: Vec<String>) -> Result<Session> {
        let mut options = Options::default();
        options.outputs = outputs;
        let Some(Gpu { device, precision }) = self.chosen_gpu() else {
            // Programs pass 10, whatever the machine.
            let count = usize::try_from(self.threads).unwrap_or(1).clamp(1, threads::available());
            options.threads = NonZeroUsize::new(count);
            return model.session(Backend::Cpu, &options);
        };
        options.device = device;
        match precision {
            Precision::Float32 => {}
            Precision::Half => options.precision = umiak::Precision::Fp16,
            Precision::Int8 => ensure!(
                model.inspect(&options)?.is_quantized,
                Unsupported,
                "the precision Int8 needs a quantized model, as Umiak does not calibrate while it runs; \
                 make one with `umiak quantize`"
            ),
            Precision::Bfloat16 => options.precision = umiak::Precision::Bf16,
        }
        // Our own kernels take any size at once, where TensorRT first builds an engine.
        match model.session(Backend::Cuda, &options) {
            Err(cuda) if matches!(cuda.kind(), ErrorKind::Unavailable | ErrorKind::Unsupported) => {
                model.session(Backend::TensorRt, &options).map_err(|tensorrt| {
                    error!(
                        Unavailable,
                        "no GPU back end can run the model\ncuda: {cuda}\ntensorrt: {tensorrt}"
                    )
                    .with_kind(cuda.kind())
                })
            }
            session => session,
        }
    }

    fn chosen_gpu(&self) -> Option<Gpu> {
        let mut gpu = self.gpu.or(self.tensorrt.map(|_| Gpu::default()))?;
        if let Some(precision) = self.tensorrt.filter(|&precision| precision != Precision::Float32) {
            gpu.precision = precision;
        }
        Some(gpu)
    }
}
