//! A Paddle model, and the pipeline that turns it into a graph for a back end.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use umiak_ir::{Context, Graph, Result, bail, error};
use umiak_paddle::{CustomOp, ImportOptions, Program};
use umiak_passes::{HalfOptions, OptimizeOptions};
use umiak_quant::PlaceOptions;

use crate::quantize::{self, Quantization};
use crate::session::arrange;
use crate::{Feed, Options, Precision, Target, Tensor, TensorInfo, samples};

/// A Paddle inference model of any era. Its weights are mapped, not read.
#[derive(Clone, Debug)]
pub struct Model {
    pub(crate) program: Program,
    /// Present if Umiak has quantized the program.
    pub(crate) quantization: Option<Arc<Quantization>>,
}

impl Model {
    /// Opens a graph file, a path prefix, a folder, a `.tar` archive or a saved [`Quantized`](crate::Quantized).
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        match quantize::open(path.as_ref())? {
            Some(quantized) => Ok(quantized),
            None => Program::open(path.as_ref()).map(Self::of),
        }
    }

    /// Opens a graph file and its weights. Without `weights`, they are looked for beside the graph.
    pub fn from_files(graph: impl AsRef<Path>, weights: Option<&Path>) -> Result<Self> {
        Program::from_files(graph.as_ref(), weights).map(Self::of)
    }

    /// Takes the contents of a graph file and of its combined weights file.
    pub fn from_bytes(graph: Vec<u8>, weights: Option<Vec<u8>>) -> Result<Self> {
        Program::from_bytes(graph.into(), weights.map(Bytes::from)).map(Self::of)
    }

    fn of(program: Program) -> Self {
        Self { program, quantization: None }
    }

    /// The files that the model was read from.
    pub fn files(&self) -> &[PathBuf] {
        self.quantization.as_ref().map_or(self.program.files(), |quantization| &quantization.files)
    }

    /// The names of the inputs, in feed order.
    pub fn input_names(&self) -> Vec<String> {
        self.program.inputs().into_iter().map(|input| input.name).collect()
    }

    /// The seeded inputs that [`Model::verify`] makes up: two sets if any axis is dynamic, else one.
    pub fn sample_inputs(&self, options: &Options) -> Result<Vec<Feed>> {
        let named =
            |inputs: Vec<_>| self.input_names().into_iter().zip(inputs.into_iter().map(Tensor)).collect();
        Ok(samples::two_sizes(&self.import(options)?)?.into_iter().map(named).collect())
    }

    /// The graph as Paddle computes it, with no rewrites but those that Umiak's own quantization needs.
    pub(crate) fn import(&self, options: &Options) -> Result<Graph> {
        let graph = umiak_paddle::import(&self.program, &import_options(options)?)?;
        match &self.quantization {
            Some(quantization) => quantization.apply(&graph),
            None => Ok(graph),
        }
    }

    /// The graph that a back end takes. `target` is the runtime that it is shaped for, or `None` for
    /// Umiak's own back ends.
    pub(crate) fn compile(&self, options: &Options, target: Option<Target>) -> Result<Graph> {
        prepare(self.import(options)?, options, target)
    }
}

/// The steps of [`Model::compile`] that follow the import.
pub(crate) fn prepare(graph: Graph, options: &Options, target: Option<Target>) -> Result<Graph> {
    prepare_for_opset(graph, options, target, None)
}

/// As [`prepare`], for an ONNX file that must not need more than `opset`.
pub(crate) fn prepare_for_opset(
    mut graph: Graph,
    options: &Options,
    target: Option<Target>,
    opset: Option<u32>,
) -> Result<Graph> {
    if options.optimize {
        let target = match target {
            Some(Target::OnnxRuntime) => umiak_passes::Target::OnnxRuntime,
            _ => umiak_passes::Target::Any,
        };
        graph = umiak_passes::optimize(&graph, &OptimizeOptions { target })?;
    }
    let target = match target {
        None => umiak_quant::Target::Exact,
        Some(Target::OnnxRuntime) => umiak_quant::Target::OnnxRuntime,
        Some(Target::TensorRt | Target::OpenVino) => umiak_quant::Target::TensorRt,
        Some(Target::Rknn) => umiak_quant::Target::Rknn,
    };
    let before_opset_13 = opset.is_some_and(|opset| opset < 13);
    graph = umiak_quant::place(graph, PlaceOptions { target, before_opset_13 })?;
    if options.precision == Precision::Fp32 {
        if !options.keep_fp32.is_empty() || !options.samples.is_empty() {
            log::warn!("layers to keep in FP32 and samples matter only with FP16 precision");
        }
        return Ok(graph);
    }
    let inputs = TensorInfo::list(&graph, graph.inputs());
    let samples = options.samples.iter().map(|feed| arrange(&inputs, feed).context(|| "sample"));
    let half = HalfOptions { keep_fp32: options.keep_fp32.clone(), samples: samples.collect::<Result<_>>()? };
    umiak_passes::to_half(&graph, &half)
}

pub(crate) fn import_options(options: &Options) -> Result<ImportOptions> {
    let custom_op = |(paddle, qualified): &(String, String)| {
        let parts =
            qualified.rsplit_once('.').filter(|(domain, name)| !domain.is_empty() && !name.is_empty());
        let (domain, name) = parts.ok_or_else(|| {
            error!(Input, "the custom operator `{qualified}` needs a domain, as in com.example.MyOp")
        })?;
        Ok(CustomOp { paddle: paddle.clone(), domain: domain.into(), name: name.into() })
    };
    Ok(ImportOptions {
        input_shapes: options.input_shapes.clone(),
        outputs: options.outputs.clone(),
        custom_ops: options.custom_ops.iter().map(custom_op).collect::<Result<_>>()?,
        seeded_weights: options.seeded_weights,
    })
}

/// Refuses to write to `output` if it is one of `inputs`, under any spelling or link.
pub(crate) fn refuse_to_overwrite(output: &Path, inputs: &[PathBuf]) -> Result<()> {
    let Ok(resolved) = output.canonicalize() else { return Ok(()) };
    if resolved.is_dir() {
        bail!(Input, "the output {} is a folder; give a file name", output.display());
    }
    if inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == resolved)) {
        bail!(Input, "the output {} is one of the inputs; choose another path", output.display());
    }
    Ok(())
}
