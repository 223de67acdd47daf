//! Writing a model repository for Triton Inference Server.

mod accelerator;
mod config;
mod edits;
mod name;

use std::fs;
use std::path::{Path, PathBuf};

use umiak_ir::{AtomicFile, Graph, Result, ensure};
use umiak_tensorrt::{Profile, Scalars};

use crate::engine::Builder;
use crate::outputs::{refuse_to_overwrite, stage};
use crate::{Engine, EngineOptions, Model, Onnx, OnnxOptions, Options, Target};

/// What Triton runs the model with.
pub(crate) enum Runtime {
    Onnx,
    /// ONNX Runtime, which hands TensorRT what that can build.
    Accelerated(EngineOptions),
    TensorRt(EngineOptions),
}

pub(crate) struct Package {
    /// The model's folder in the repository.
    pub name: String,
    pub runtime: Runtime,
    /// 0 turns dynamic batching off.
    pub max_batch_size: usize,
    /// The files that were read, which must not be replaced.
    pub sources: Vec<PathBuf>,
}

impl Model {
    /// Writes version 1 of the model and its config. Gives the model's folder, and the batch size that
    /// the config allows, which is `None` if an edited config was kept.
    pub(crate) fn package(
        &self,
        repository: &Path,
        options: &Options,
        package: &Package,
    ) -> Result<(PathBuf, Option<usize>)> {
        let name = &package.name;
        let is_plain =
            Path::new(name).file_name().is_some_and(|last| last == name.as_str()) && !name.starts_with('.');
        ensure!(is_plain, Input, "`{name}` cannot name a folder in the repository; give another --name");
        let folder = repository.join(name);
        let (platform, file_name) = match package.runtime {
            Runtime::Onnx | Runtime::Accelerated(_) => ("onnxruntime_onnx", "model.onnx"),
            Runtime::TensorRt(_) => ("tensorrt_plan", "model.plan"),
        };
        let (config_path, model_path) = (folder.join("config.pbtxt"), folder.join("1").join(file_name));
        refuse_to_overwrite(&config_path, &package.sources)?;
        refuse_to_overwrite(&model_path, &package.sources)?;

        let (graph, max_batch_size, product) = match &package.runtime {
            Runtime::Onnx => self.for_onnx_runtime(options, package.max_batch_size)?,
            Runtime::Accelerated(engine) => self.for_accelerator(options, engine, package.max_batch_size)?,
            Runtime::TensorRt(engine) => self.for_tensorrt(options, engine, package.max_batch_size)?,
        };
        let shape_inputs = match &package.runtime {
            Runtime::Onnx | Runtime::Accelerated(_) => Vec::new(),
            Runtime::TensorRt(engine) => engine.values.iter().map(|range| &range.name).collect(),
        };
        let mut generated = config::text(name, platform, max_batch_size, &graph, &shape_inputs);
        if let Product::Accelerated(_, settings) = &product {
            generated += settings;
        }
        let text = edits::config_to_write(&config_path, &generated)?;
        // The config is staged first, so that a full disk cannot pair a new model with an old config.
        let config = text.as_ref().map(|text| stage(&config_path, text)).transpose();
        let written = config.and_then(|config| {
            product.save(&model_path)?;
            config.map_or(Ok(()), AtomicFile::commit)
        });
        if written.is_err() {
            // Triton does not start with a model's folder that is empty. Only empty ones can be removed.
            let _ = fs::remove_dir(folder.join("1"));
            let _ = fs::remove_dir(&folder);
        }
        written.map(|()| (folder, text.map(|_| max_batch_size)))
    }

    /// The graph whose inputs and outputs Triton sees, the batch size that it allows, and the file.
    fn for_onnx_runtime(&self, options: &Options, wanted_batch: usize) -> Result<(Graph, usize, Product)> {
        // Triton needs each output to have one rank.
        let graph = self.compile(options, Target::OnnxRuntime.wants())?.with_fixed_ranks();
        let onnx = self.export(&graph, &OnnxOptions::default())?;
        let batch = allowed_batch(&graph, wanted_batch)?;
        Ok((graph, batch, Product::Onnx(onnx)))
    }

    /// As [`Self::for_onnx_runtime`].
    fn for_tensorrt(
        &self,
        options: &Options,
        engine: &EngineOptions,
        wanted_batch: usize,
    ) -> Result<(Graph, usize, Product)> {
        let builder = Builder::find(engine, true)?;
        let network = self.network(options, Scalars::WithOneAxis)?;
        let (graph, profiles) = (network.graph().clone(), self.profiles(network.graph(), engine)?);
        let batch = allowed_batch(&graph, wanted_batch.min(profiles.first().map_or(0, largest_batch)))?;
        Ok((
            graph,
            batch,
            Product::Engine(self.build_network(&builder, &network, profiles, engine, &|_, _, _| ())?),
        ))
    }

    /// As [`Self::for_onnx_runtime`]. Ranges are optional here.
    fn for_accelerator(
        &self,
        options: &Options,
        engine: &EngineOptions,
        wanted_batch: usize,
    ) -> Result<(Graph, usize, Product)> {
        ensure!(
            engine.compute_capabilities.is_empty() && engine.builder.is_none(),
            Input,
            "with this back end, Triton builds the engine itself, for its own GPU"
        );
        let graph = self.compile(options, Target::TensorRt.wants())?;
        let onnx =
            self.export(&graph, &OnnxOptions { target: Target::TensorRt, ..OnnxOptions::default() })?;
        let profiles = match self.profiles(&graph, engine) {
            Err(_)
                if engine.shapes.is_empty() && engine.values.is_empty() && engine.ranges_file.is_none() =>
            {
                Vec::new()
            }
            profiles => profiles?,
        };
        let batch =
            allowed_batch(&graph, wanted_batch.min(profiles.first().map_or(usize::MAX, largest_batch)))?;
        let settings = accelerator::text(&graph, &profiles, engine.workspace)?;
        Ok((graph, batch, Product::Accelerated(onnx, settings)))
    }
}

enum Product {
    Onnx(Onnx),
    /// With the settings that the config needs.
    Accelerated(Onnx, String),
    Engine(Engine),
}

impl Product {
    fn save(&self, path: &Path) -> Result<()> {
        match self {
            Self::Onnx(onnx) | Self::Accelerated(onnx, _) => onnx.save(path).map(drop),
            Self::Engine(engine) => engine.save(path),
        }
    }
}

fn allowed_batch(graph: &Graph, wanted: usize) -> Result<usize> {
    if wanted > 0
        && let Some(reason) = umiak_passes::batching_obstacle(graph)?
    {
        log::warn!("dynamic batching is off: {reason}");
        return Ok(0);
    }
    Ok(wanted)
}

/// Triton uses an engine's first profile, which must take every batch size from 1 up.
fn largest_batch(profile: &Profile) -> usize {
    let largest = profile.shapes.values().map(|bounds| match (bounds.min.first(), bounds.max.first()) {
        (Some(..=1), Some(&most)) => most as usize,
        _ => 0,
    });
    largest.min().unwrap_or(0)
}
