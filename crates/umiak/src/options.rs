//! The options that every way of compiling a model shares.

use std::num::NonZeroUsize;

use umiak_ir::threads::Threads;
use umiak_ir::{Graph, Result};
use umiak_passes::HalfFormat;
use umiak_runtime::{Settings, Wants};

use crate::{Feed, Uint8Input};

/// The floating-point type that a model computes in. Inputs and outputs keep their types.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Precision {
    /// The model's own types, with bfloat16 widened to FP32; never TF32
    #[default]
    Fp32,
    /// Half precision, except where that would overflow or lose accuracy
    Fp16,
    /// bfloat16, which has FP32's range but 8 bits of precision, except where that is too few
    Bf16,
}

impl Precision {
    pub(crate) fn half_format(self) -> Option<HalfFormat> {
        match self {
            Self::Fp32 => None,
            Self::Fp16 => Some(HalfFormat::Fp16),
            Self::Bf16 => Some(HalfFormat::Bf16),
        }
    }
}

/// How to compile a model. Start from `Options::default()` and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Replaces the shapes of the named inputs. `None` is a free axis.
    pub input_shapes: Vec<(String, Vec<Option<usize>>)>,
    /// Float inputs that take uint8 instead.
    pub uint8_inputs: Vec<Uint8Input>,
    /// Cuts the graph at these values. When empty, the model's own outputs are kept.
    pub outputs: Vec<String>,
    /// Passes Paddle operators through to ONNX, as in `("my_op", "com.example.MyOp")`.
    pub custom_ops: Vec<(String, String)>,
    /// The type to compute in.
    pub precision: Precision,
    /// With FP16 or BF16, patterns for the Paddle operator types or output names that stay in FP32.
    pub keep_fp32: Vec<String>,
    /// With FP16, inputs on which layers that overflow are found and left in FP32.
    pub samples: Vec<Feed>,
    /// Whether to apply the rewrite rules. On by default.
    pub optimize: bool,
    /// For the CUDA back end, which GPU to use, in the driver's numbering.
    pub device: usize,
    /// For the CUDA back end, whether to choose kernels by timing them on the first run. The choices are cached.
    pub tune: bool,
    /// How many CPU threads one run may keep busy. `None` is as many as the affinity mask and the container's
    /// quota allow.
    pub threads: Option<NonZeroUsize>,
    /// Makes up the weights, so that a graph file alone can be timed.
    pub(crate) seeded_weights: bool,
    /// Leaves out the CUDA kernels that need Hopper, so that the others can be timed on one.
    pub(crate) portable_kernels: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            input_shapes: Vec::new(),
            uint8_inputs: Vec::new(),
            outputs: Vec::new(),
            custom_ops: Vec::new(),
            precision: Precision::default(),
            keep_fp32: Vec::new(),
            samples: Vec::new(),
            optimize: true,
            device: 0,
            tune: false,
            threads: None,
            seeded_weights: false,
            portable_kernels: false,
        }
    }
}

impl Options {
    pub(crate) fn settings(&self) -> Settings {
        Settings {
            device: self.device,
            tune: self.tune,
            portable_kernels: self.portable_kernels,
            threads: self.threads,
            ..Settings::default()
        }
    }

    /// Optimises a graph, unless that is turned off, and places its quantization.
    pub(crate) fn shape(&self, graph: Graph, wants: Wants) -> Result<Graph> {
        let wants = Wants { rules: wants.rules.filter(|_| self.optimize), ..wants };
        Threads::new(self.threads).serve(|| wants.apply(graph))
    }
}
