//! Writing a model repository for Triton Inference Server.

mod batching;
mod config;

use std::io::Write;
use std::path::{Path, PathBuf};

use umiak_ir::{Graph, Result, ensure, write_atomically};
use umiak_tensorrt::Profile;

use crate::{EngineOptions, Model, OnnxOptions, Options, Target};

/// What Triton runs the model with.
pub(crate) enum Runtime {
    OnnxRuntime,
    TensorRt(EngineOptions),
}

pub(crate) struct Package {
    /// The model's folder in the repository.
    pub name: String,
    pub runtime: Runtime,
    /// 0 turns dynamic batching off.
    pub max_batch_size: usize,
}

impl Model {
    /// Writes version 1 of the model and its config. Gives the model's folder, and the batch size that
    /// the config allows.
    pub(crate) fn package(
        &self,
        repository: &Path,
        options: &Options,
        package: &Package,
    ) -> Result<(PathBuf, usize)> {
        let name = &package.name;
        let is_plain =
            Path::new(name).file_name().is_some_and(|last| last == name.as_str()) && !name.starts_with('.');
        ensure!(is_plain, Input, "`{name}` cannot name a folder in the repository; give another --name");
        let folder = repository.join(name);

        let (platform, graph, max_batch_size) = match &package.runtime {
            Runtime::OnnxRuntime => {
                let graph = self.compile(options, Some(Target::OnnxRuntime))?;
                let onnx = self.to_onnx(options, &OnnxOptions::default())?;
                let max_batch_size = allowed_batch(&graph, package.max_batch_size)?;
                onnx.save(folder.join("1/model.onnx"))?;
                ("onnxruntime_onnx", graph, max_batch_size)
            }
            Runtime::TensorRt(engine) => {
                ensure!(
                    cfg!(feature = "tensorrt-enterprise"),
                    Unavailable,
                    "Triton cannot load TensorRT-RTX engines; build Umiak with the cargo feature \
                     tensorrt-enterprise, or use --backend onnxruntime"
                );
                let plan = self.layer_plan(options)?;
                let graph = plan.graph()?;
                let in_profile = self.profiles(&plan, engine)?.first().map_or(0, largest_batch);
                let max_batch_size = allowed_batch(&graph, package.max_batch_size.min(in_profile))?;
                self.build_plan(&plan, engine, &|_, _, _| ())?.save(folder.join("1/model.plan"))?;
                ("tensorrt_plan", graph, max_batch_size)
            }
        };
        let text = config::text(name, platform, max_batch_size, &graph);
        write_atomically(&folder.join("config.pbtxt"), |file| Ok(file.write_all(text.as_bytes())?))?;
        Ok((folder, max_batch_size))
    }
}

fn allowed_batch(graph: &Graph, wanted: usize) -> Result<usize> {
    if wanted > 0
        && let Some(reason) = batching::obstacle(graph)?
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
