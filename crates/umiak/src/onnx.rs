//! Writing a model as ONNX.

use std::fmt;
use std::path::{Path, PathBuf};

use umiak_ir::{Graph, Result};
use umiak_onnx::Opset;
use umiak_runtime::Wants;

use crate::outputs::refuse_to_overwrite;
use crate::{Model, Options};

/// The runtime that an ONNX file is shaped for. Every target gets standard ONNX.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Target {
    /// ONNX Runtime, on any processor
    #[default]
    #[cfg_attr(feature = "cli", value(name = "onnxruntime"))]
    OnnxRuntime,
    /// NVIDIA's ONNX parser, as in trtexec
    #[cfg_attr(feature = "cli", value(name = "tensorrt"))]
    TensorRt,
    /// OpenVINO
    #[cfg_attr(feature = "cli", value(name = "openvino"))]
    OpenVino,
    /// Rockchip's RKNN toolkit
    Rknn,
}

impl Target {
    pub(crate) fn wants(self) -> Wants {
        match self {
            Self::OnnxRuntime => Wants::ONNX_RUNTIME,
            Self::TensorRt | Self::OpenVino => Wants::TENSORRT,
            Self::Rknn => Wants::new(umiak_passes::Target::Any, umiak_quant::Target::Rknn),
        }
    }
}

/// How to write ONNX. Start from `OnnxOptions::default()` and set fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct OnnxOptions {
    /// From 10 to 23. `None` is 17, raised if the model needs more.
    pub opset: Option<u32>,
    /// Raises an `opset` that is too low for the model, instead of refusing it.
    pub raise_opset: bool,
    /// The runtime that the file is for.
    pub target: Target,
    /// Puts the weights in a file of their own, as is always done over 2 GB.
    pub external_data: bool,
    /// Writes a quantized model in floats, and its ranges as a [calibration cache](Onnx::calibration_cache).
    pub calibration_cache: bool,
}

/// A model converted to ONNX. It shares unchanged weights with its [`Model`].
pub struct Onnx {
    model: umiak_onnx::Model,
    external_data: bool,
    calibration_cache: Option<String>,
    sources: Vec<PathBuf>,
}

impl Model {
    /// Converts the model to ONNX. The same model and options always give the same bytes.
    ///
    /// ```
    /// use umiak::{OnnxOptions, Options, Precision};
    ///
    /// # let model = umiak::Model::open("../../examples/stripes")?;
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("half.onnx");
    /// let mut options = Options::default();
    /// options.precision = Precision::Fp16;
    /// let mut onnx = OnnxOptions::default();
    /// onnx.opset = Some(13);
    ///
    /// model.to_onnx(&options, &onnx)?.save(path)?;
    /// # Ok::<(), umiak::Error>(())
    /// ```
    pub fn to_onnx(&self, options: &Options, onnx: &OnnxOptions) -> Result<Onnx> {
        let mut graph = self.import(options)?;
        if onnx.calibration_cache {
            graph = umiak_quant::strip(&graph)?;
        }
        let mut wants = onnx.target.wants();
        wants.quantization.before_opset_13 = !onnx.raise_opset && onnx.opset.is_some_and(|opset| opset < 13);
        let graph = options.shape(graph, wants)?;
        self.export(&self.in_precision(graph, options)?, onnx)
    }

    /// Takes a graph that was compiled for `onnx.target`.
    pub(crate) fn export(&self, graph: &Graph, onnx: &OnnxOptions) -> Result<Onnx> {
        let opset = match onnx.opset {
            Some(opset) if onnx.raise_opset => Opset::AtLeast(opset),
            Some(opset) => Opset::Exactly(opset),
            None => Opset::default(),
        };
        let target = match onnx.target {
            Target::OnnxRuntime => umiak_onnx::Target::OnnxRuntime,
            Target::TensorRt => umiak_onnx::Target::TensorRt,
            Target::OpenVino => umiak_onnx::Target::OpenVino,
            Target::Rknn => umiak_onnx::Target::Rknn,
        };
        let model = umiak_onnx::export(graph, opset, target)?;
        let calibration_cache =
            onnx.calibration_cache.then(|| umiak_quant::calibration_cache(model.ranges())).transpose()?;
        Ok(Onnx {
            model,
            external_data: onnx.external_data,
            calibration_cache,
            sources: self.files().to_vec(),
        })
    }
}

impl Onnx {
    /// The opset that was used.
    pub fn opset(&self) -> u32 {
        self.model.opset()
    }

    /// The number of nodes, those in loops and branches included.
    pub fn node_count(&self) -> usize {
        self.model.node_count()
    }

    /// The text from which TensorRT 8 and older take INT8 scales, if the options asked for it.
    pub fn calibration_cache(&self) -> Option<&str> {
        self.calibration_cache.as_deref()
    }

    /// Writes the file, or leaves an older one whole. Gives its path, then that of any external data.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        refuse_to_overwrite(path.as_ref(), &self.sources)?;
        self.model.save(path.as_ref(), self.external_data)
    }

    /// The contents of the file. A model over 2 GB can only be saved.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.model.to_bytes()
    }
}

impl fmt::Debug for Onnx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Onnx").field("opset", &self.opset()).field("nodes", &self.node_count()).finish()
    }
}
