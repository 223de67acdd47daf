//! The table of back ends.

use std::fmt;

use umiak_runtime::{Reference, Wants};
use umiak_tensorrt::TensorRt;

/// Each row is a variant, its name, its implementation, and its heading in `inspect` and `ops`. Those that only
/// serve to check others have no heading.
macro_rules! backends {
    ($($(#[$attribute:meta])* $variant:ident = $name:literal, $implementation:expr, $heading:expr;)*) => {
        /// What runs a model. Those of other makers load their libraries when first used.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
        #[non_exhaustive]
        pub enum Backend {
            $($(#[$attribute])* #[cfg_attr(feature = "cli", value(name = $name))] $variant,)*
        }

        impl Backend {
            /// Every back end.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            fn row(self) -> (&'static str, &'static dyn umiak_runtime::Backend, Option<&'static str>) {
                match self {
                    $(Self::$variant => ($name, &$implementation, $heading),)*
                }
            }
        }
    };
}

backends! {
    /// Umiak's own kernels on the CPU, which need no library
    #[default]
    Cpu = "cpu", umiak_cpu::Cpu::DEFAULT, Some("cpu");
    /// Umiak's own kernels on an NVIDIA GPU
    Cuda = "cuda", umiak_cuda::Cuda::DEFAULT, Some("cuda");
    /// The ONNX output, in ONNX Runtime's CPU provider
    OnnxRuntime = "onnxruntime", umiak_onnx::OnnxRuntime, Some("onnx");
    /// A TensorRT engine
    TensorRt = "tensorrt", TensorRt::Engine, Some("tensorrt");
    /// The TensorRT layer plan, executed on the CPU to check it
    TensorRtPlan = "tensorrt-plan", TensorRt::Plan, None;
    /// Umiak's evaluator: slow, obvious, and what `verify` compares with
    Reference = "reference", Reference, None;
}

impl Backend {
    /// The name on the command line, such as `onnxruntime`.
    pub fn name(self) -> &'static str {
        self.row().0
    }

    pub(crate) fn implementation(self) -> &'static dyn umiak_runtime::Backend {
        self.row().1
    }

    /// Those that reports list, each after its heading.
    pub(crate) fn listed() -> impl Iterator<Item = (&'static str, Self)> {
        Self::ALL.iter().filter_map(|&backend| Some((backend.row().2?, backend)))
    }

    pub(crate) fn wants(self) -> Wants {
        self.implementation().wants()
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
