//! A Paddle model, and the pipeline that turns it into a graph for a back end.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use umiak_ir::{Graph, Result, ensure, error};
use umiak_paddle::{CustomOp, ImportOptions, Program};
use umiak_passes::HalfOptions;
use umiak_runtime::{Runner, Settings, Wants};

use crate::quantize::{self, Quantization};
use crate::signature::Signature;
use crate::{Backend, Feed, Options, Precision, Tensor, samples};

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

    /// Opens a Paddle model, named as for [`Self::open`], with `weights` in place of those beside its graph.
    pub fn from_files(graph: impl AsRef<Path>, weights: Option<&Path>) -> Result<Self> {
        let graph = graph.as_ref();
        ensure!(
            !quantize::is_stored_model(graph),
            Input,
            "{} is a quantized model, which holds its own weights; name it alone",
            graph.display()
        );
        Program::from_files(graph, weights).map(Self::of)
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
        let graph = self.import(options)?;
        let names = || graph.inputs().iter().map(|port| port.name.clone());
        let named = |inputs: Vec<_>| names().zip(inputs.into_iter().map(Tensor)).collect();
        Ok(samples::two_sizes(&graph)?.into_iter().map(named).collect())
    }

    /// The graph as Paddle computes it, with no rewrites but those that Umiak's own quantization needs.
    pub(crate) fn import(&self, options: &Options) -> Result<Graph> {
        let graph = umiak_paddle::import(&self.program, &import_options(options)?)?;
        match &self.quantization {
            Some(quantization) => quantization.apply(&graph, options),
            None => Ok(graph),
        }
    }

    /// The graph that a back end takes.
    pub(crate) fn compile(&self, options: &Options, wants: Wants) -> Result<Graph> {
        self.prepare(self.import(options)?, options, wants)
    }

    /// The steps of [`Self::compile`] that follow the import.
    pub(crate) fn prepare(&self, graph: Graph, options: &Options, wants: Wants) -> Result<Graph> {
        self.in_precision(options.shape(graph, wants)?, options)
    }

    /// Makes a compiled graph ready to run.
    pub(crate) fn start(&self, backend: Backend, graph: Graph, options: &Options) -> Result<Runner> {
        let settings = Settings { may_store_weights: !self.files().is_empty(), ..options.settings() };
        Runner::new(backend.implementation(), graph, &settings)
    }

    /// The last step of [`Self::compile`].
    pub(crate) fn in_precision(&self, graph: Graph, options: &Options) -> Result<Graph> {
        if options.precision == Precision::Fp32 {
            if !options.keep_fp32.is_empty() || !options.samples.is_empty() {
                log::warn!("layers to keep in FP32 and samples matter only with FP16 precision");
            }
            return Ok(graph);
        }
        let samples = Signature::new(self, &graph).arrange_samples(&options.samples)?;
        umiak_passes::to_half(&graph, &HalfOptions { keep_fp32: options.keep_fp32.clone(), samples })
    }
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
