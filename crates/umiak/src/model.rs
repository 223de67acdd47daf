//! A Paddle model, and the pipeline that turns it into a graph for a back end.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use umiak_ir::{Context, Graph, Result, ensure, error};
use umiak_paddle::{CustomOp, ImportOptions, Program};
use umiak_passes::HalfOptions;
use umiak_pipelines::ModelFiles;
use umiak_runtime::{Compiled, Runner, Settings, Wants};

use crate::quantize::{self, Quantization};
use crate::signature::Signature;
use crate::{Backend, Feed, Options, Precision, Tensor, samples, uint8};

/// A Paddle inference model of any era. It holds its own copy of the weights, so its files may change
/// while it and its sessions live. Clones share the weights.
#[derive(Clone, Debug)]
pub struct Model {
    pub(crate) program: Program,
    /// Present if Umiak has quantized the program.
    pub(crate) quantization: Option<Arc<Quantization>>,
    /// The compressed archive that the program was unpacked from.
    pub(crate) archive: Option<PathBuf>,
}

impl Model {
    /// Opens a graph file, a path prefix, a folder with one model at any depth, a `.tar`, `.tar.gz` or `.zip`
    /// archive, or a saved [`Quantized`](crate::Quantized).
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        match quantize::open(path.as_ref())? {
            Some(quantized) => Ok(quantized),
            None => Self::from_files(path, None),
        }
    }

    /// Opens a Paddle model, named as for [`Self::open`], with `weights` in place of those beside its graph.
    pub fn from_files(graph: impl AsRef<Path>, weights: Option<&Path>) -> Result<Self> {
        let mapped = Self::map_files(graph.as_ref(), weights)?;
        Ok(Self { program: mapped.program.into_owned()?, ..mapped })
    }

    /// As [`Self::open`] or [`Self::from_files`], but the files stay mapped, which is only for a command that
    /// reads them once and ends.
    pub(crate) fn open_mapped(path: &Path, weights: Option<&Path>) -> Result<Self> {
        match weights.map_or_else(|| quantize::open(path), |_| Ok(None))? {
            Some(quantized) => Ok(quantized),
            None => Self::map_files(path, weights),
        }
    }

    fn map_files(graph: &Path, weights: Option<&Path>) -> Result<Self> {
        ensure!(
            !quantize::is_stored_model(graph),
            Input,
            "{} is a quantized model, which holds its own weights; name it alone",
            graph.display()
        );
        if ModelFiles::is_compressed(graph) {
            let unpacked = ModelFiles::on_disk(graph).context(|| graph.display())?;
            let program = Program::from_files(unpacked.model(), weights).and_then(Program::into_owned);
            let program = program.map_err(|error| unpacked.blame(graph, error))?;
            return Ok(Self { archive: Some(graph.to_owned()), ..Self::of(program) });
        }
        let look_deeper = |error| match graph.is_dir().then(|| ModelFiles::on_disk(graph)) {
            Some(Ok(deeper)) if deeper.model() != graph => Program::from_files(deeper.model(), weights),
            _ => Err(error),
        };
        Program::from_files(graph, weights).or_else(look_deeper).map(Self::of)
    }

    /// Takes the contents of a graph file and of its combined weights file.
    pub fn from_bytes(graph: Vec<u8>, weights: Option<Vec<u8>>) -> Result<Self> {
        Program::from_bytes(graph.into(), weights.map(Bytes::from)).map(Self::of)
    }

    fn of(program: Program) -> Self {
        Self { program, quantization: None, archive: None }
    }

    /// The files that the model was read from.
    pub fn files(&self) -> &[PathBuf] {
        match (&self.quantization, &self.archive) {
            (Some(quantization), _) => &quantization.files,
            (None, Some(archive)) => std::slice::from_ref(archive),
            (None, None) => self.program.files(),
        }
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
        let importing = import_options(options)?;
        let graph = match &self.quantization {
            Some(quantization) => quantization.apply(&self.program, &importing)?,
            None => umiak_paddle::import(&self.program, &importing)?,
        };
        uint8::prepend(graph, &options.uint8_inputs, &self.input_names())
    }

    /// The graph that a back end takes.
    pub(crate) fn compile(&self, options: &Options, wants: Wants) -> Result<Graph> {
        self.prepare(self.import(options)?, options, wants)
    }

    /// The steps of [`Self::compile`] that follow the import.
    pub(crate) fn prepare(&self, graph: Graph, options: &Options, wants: Wants) -> Result<Graph> {
        self.in_precision(options.shape(graph, wants)?, options)
    }

    /// Makes an imported graph, or one built around that, ready to run as a session does.
    pub(crate) fn load(&self, backend: Backend, imported: Graph, options: &Options) -> Result<Compiled> {
        let graph = options.shape(imported, backend.wants())?;
        let half = self.half_options(&graph, options)?;
        Compiled::new(backend.implementation(), graph, half.as_ref(), &self.settings(options))
    }

    /// Makes a compiled graph ready to run just as it is, even if its FP16 overflows.
    pub(crate) fn start(&self, backend: Backend, graph: Graph, options: &Options) -> Result<Runner> {
        Runner::new(backend.implementation(), graph, &self.settings(options))
    }

    fn settings(&self, options: &Options) -> Settings {
        Settings { may_store_weights: !self.files().is_empty(), ..options.settings() }
    }

    /// The last step of [`Self::compile`].
    pub(crate) fn in_precision(&self, graph: Graph, options: &Options) -> Result<Graph> {
        match self.half_options(&graph, options)? {
            Some(half) => umiak_passes::to_half(&graph, &half),
            None => Ok(graph),
        }
    }

    fn half_options(&self, graph: &Graph, options: &Options) -> Result<Option<HalfOptions>> {
        if options.precision != Precision::Fp16 && !options.samples.is_empty() {
            log::warn!("samples matter only with FP16 precision");
        }
        let Some(format) = options.precision.half_format() else {
            if !options.keep_fp32.is_empty() {
                log::warn!("layers to keep in FP32 matter only with FP16 or BF16 precision");
            }
            return Ok(None);
        };
        let samples = Signature::new(self, graph).arrange_samples(&options.samples)?;
        Ok(Some(HalfOptions { format, keep_fp32: options.keep_fp32.clone(), samples }))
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
    let mut input_shapes = options.input_shapes.clone();
    for (name, shape) in &mut input_shapes {
        if let Some(input) = options.uint8_inputs.iter().find(|input| input.name == *name) {
            input.to_model_order(shape);
        }
    }
    Ok(ImportOptions {
        input_shapes,
        outputs: options.outputs.clone(),
        custom_ops: options.custom_ops.iter().map(custom_op).collect::<Result<_>>()?,
        seeded_weights: options.seeded_weights,
    })
}
