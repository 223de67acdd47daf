//! Building a model as a TensorRT engine.

mod builders;
mod paddle_trt;
mod paddlex;
mod parser;
mod range_files;
mod ranges;

use std::fmt;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use umiak_ir::{Graph, Result, write_atomically};
use umiak_tensorrt::{BuildOptions, Network, Profile, Progress, Scalars};

pub(crate) use self::builders::Builder;
use self::range_files::RangeFile;
#[cfg(feature = "cli")]
pub(crate) use self::ranges::shape_lists;
use crate::outputs::refuse_to_overwrite;
use crate::{Model, Options, Target};

/// The least, the most common and the greatest of an input's shapes, or of its values.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct InputRange {
    /// The input's name.
    pub name: String,
    /// The least.
    pub min: Vec<i64>,
    /// What the engine is tuned for.
    pub opt: Vec<i64>,
    /// The greatest.
    pub max: Vec<i64>,
}

impl InputRange {
    /// The range of the input called `name`.
    pub fn new(name: impl Into<String>, min: &[i64], opt: &[i64], max: &[i64]) -> Self {
        Self { name: name.into(), min: min.to_vec(), opt: opt.to_vec(), max: max.to_vec() }
    }
}

/// Which TensorRT builds an engine. Only the same flavour and version can load it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum EngineBuilder {
    /// The library that Umiak calls itself: TensorRT-RTX or TensorRT 11, by its cargo feature.
    BuiltIn,
    /// The Python module `tensorrt` (8.6 or later) or `tensorrt_rtx`, through ONNX.
    Python,
    /// The program `trtexec` (8.6 or later), through ONNX.
    Trtexec,
}

/// How to build an engine. Start from `EngineOptions::default()` and set fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EngineOptions {
    /// The shapes of dynamic inputs. An input's `n`th range belongs to profile `n`, and an input with
    /// one range has it in all profiles.
    pub shapes: Vec<InputRange>,
    /// In the same way, the values of integer inputs that decide shapes.
    pub values: Vec<InputRange>,
    /// PaddleX's `inference.yml` or Paddle-TRT's `shape_range_info.pbtxt`, for the inputs that have no
    /// range above. Without it, those two are looked for beside the model.
    pub ranges_file: Option<PathBuf>,
    /// The most scratch memory that a layer may use, in bytes.
    pub workspace: Option<u64>,
    /// The GPUs to build for, as in 89 for 8.9. Without any, TensorRT decides.
    pub compute_capabilities: Vec<u32>,
    /// Without one, the first of them that is installed.
    pub builder: Option<EngineBuilder>,
    /// The interpreter for [`EngineBuilder::Python`]. Without one, the active environment's.
    pub python: Option<PathBuf>,
}

/// A serialized engine, which NVIDIA's runtime of the same flavour loads as it is.
pub struct Engine {
    engine: umiak_tensorrt::Engine,
    sources: Vec<PathBuf>,
}

impl Model {
    /// Builds one engine for the whole model. This needs one of the [`EngineBuilder`]s.
    ///
    /// ```no_run
    /// use umiak::{EngineOptions, InputRange, Model, Options};
    ///
    /// let mut engine = EngineOptions::default();
    /// engine.shapes.push(InputRange::new("x", &[1, 3, 48, 16], &[1, 3, 48, 320], &[8, 3, 48, 2000]));
    ///
    /// let model = Model::open("ch_PP-OCRv4_rec_infer")?;
    /// model.build_engine(&Options::default(), &engine)?.save("rec.engine")?;
    /// # Ok::<(), umiak::Error>(())
    /// ```
    pub fn build_engine(&self, options: &Options, engine: &EngineOptions) -> Result<Engine> {
        let network = self.network(options, Scalars::default())?;
        let profiles = self.profiles(network.graph(), engine)?;
        self.build_network(&Builder::find(engine, false)?, &network, profiles, engine, &|_, _, _| ())
    }

    pub(crate) fn network(&self, options: &Options, scalars: Scalars) -> Result<Network> {
        Network::new(&self.compile(options, Target::TensorRt.wants())?, scalars)
    }

    pub(crate) fn profiles(&self, graph: &Graph, options: &EngineOptions) -> Result<Vec<Profile>> {
        let file = match &options.ranges_file {
            Some(path) => Some(RangeFile::open(path)?),
            None => RangeFile::beside(&self.program),
        };
        ranges::profiles(graph, options, file)
    }

    /// The files that building an engine reads.
    pub(crate) fn engine_sources(&self, options: &EngineOptions) -> Vec<PathBuf> {
        let found = RangeFile::beside(&self.program).map(|file| file.path);
        self.files().iter().chain(&options.ranges_file).chain(&found).cloned().collect()
    }

    pub(crate) fn build_network(
        &self,
        builder: &Builder,
        network: &Network,
        profiles: Vec<Profile>,
        options: &EngineOptions,
        progress: &Progress,
    ) -> Result<Engine> {
        let build = BuildOptions {
            profiles,
            workspace: options.workspace,
            compute_capabilities: options.compute_capabilities.clone(),
        };
        Ok(Engine {
            engine: builder.build(network, &build, progress)?,
            sources: self.engine_sources(options),
        })
    }
}

impl Engine {
    /// The contents of the engine file.
    pub fn bytes(&self) -> &[u8] {
        &self.engine.bytes
    }

    /// Writes the file, or leaves an older one whole.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        refuse_to_overwrite(path.as_ref(), &self.sources)?;
        write_atomically(path.as_ref(), |file| Ok(file.write_all(self.bytes())?))
    }

    pub(crate) fn builder_time(&self) -> Duration {
        self.engine.builder_time
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("bytes", &self.bytes().len()).finish()
    }
}
