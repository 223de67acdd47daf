//! Loading and warming up what `umiak serve` serves.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use umiak_ir::{Builder, Context, DType, ErrorKind, Result, ensure, error};
use umiak_pipelines::{Compiler, Image, ModelFiles, Ocr, OcrModels, PredictSettings, Predictor, Task, Usage};
use umiak_runtime::Place;
use umiak_serve::{Port, Probe, ServedModel, Services, TensorModel};

use super::PipelineOptions;
use super::compiler::BackendCompiler;
use crate::{Model, Options, Session, Tensor, TensorInfo};

/// Runs that share a GPU overlap their copies with each other's kernels.
const RUNS_PER_GPU: usize = 4;
const WARM_UP_LIMIT: Duration = Duration::from_secs(60);

/// Each of the `models` is a name for clients, if it was given one, and where to find it.
pub(crate) fn load_services(
    ocr: Option<&OcrModels>,
    models: &[(Option<String>, PathBuf)],
    options: &PipelineOptions,
) -> Result<Services> {
    let compiler = BackendCompiler::new(options)?;
    let hardware = compiler.hardware();
    let ocr = ocr.map(|models| Ocr::open(&compiler, models).map(Arc::new)).transpose()?;
    ocr.iter().try_for_each(|ocr| ocr.warm_up())?;

    let mut served = Vec::<ServedModel>::new();
    for (name, path) in models {
        let files =
            ModelFiles::find(path, &|download| compiler.report(download)).context(|| path.display())?;
        let model = Model::open(files.model()).map_err(|error| files.blame(path, error))?;
        // An archive is unpacked into a folder whose name says nothing.
        let is_unpacked = path.is_file() && files.model() != path;
        let name =
            name.clone().or_else(|| if is_unpacked { archive_name(path) } else { model.default_name() });
        let name = name.ok_or_else(|| error!(Input, "give {} a name, as in NAME=MODEL", path.display()))?;
        let is_taken = name == "ocr_system" || served.iter().any(|other| other.name == name);
        ensure!(
            !is_taken,
            Input,
            "the name `{name}` is taken; give {} another, as in NAME=MODEL",
            path.display()
        );

        let tensors = Arc::new(Sessions::new(&model, &compiler, options).context(|| path.display())?);
        let predictor =
            match has_yaml(files.folder()).then(|| warm_predictor(&compiler, files.model(), ocr.as_ref())) {
                Some(Err(cause)) if matches!(cause.kind(), ErrorKind::Model | ErrorKind::Unsupported) => {
                    log::warn!("`{name}` takes only tensors: {cause}");
                    None
                }
                opened => opened.transpose()?.map(Arc::new),
            };
        served.push(ServedModel { name, tensors, predictor });
    }

    let predictors = served.iter().filter_map(|model| Some(model.predictor.as_ref()?.concurrency()));
    let for_tensors =
        if hardware.gpus > 0 { RUNS_PER_GPU * hardware.gpus } else { hardware.threads.div_ceil(4) + 1 };
    let workers = predictors.chain(ocr.as_ref().map(|ocr| ocr.concurrency())).fold(for_tensors, usize::max);
    let probe = (hardware.gpus > 0).then(|| gpu_probe(&compiler)).transpose()?;
    Ok(Services { ocr, models: served, workers, probe })
}

fn archive_name(path: &Path) -> Option<String> {
    Some(path.file_stem()?.to_str()?.trim_end_matches(".tar").to_owned())
}

fn has_yaml(folder: &Path) -> bool {
    let mut entries = folder.join(".").read_dir().into_iter().flatten().flatten();
    entries.any(|entry| entry.path().extension().is_some_and(|last| last == "yml" || last == "yaml"))
}

fn warm_predictor(compiler: &BackendCompiler, model: &Path, ocr: Option<&Arc<Ocr>>) -> Result<Predictor> {
    let mut predictor = Predictor::open(compiler, model)?;
    if let Some(ocr) = ocr.filter(|_| predictor.task() == Task::Table) {
        predictor = predictor.with_ocr(ocr.clone())?;
    }
    // Only a GPU compiles on its first run.
    if compiler.hardware().gpus > 0 {
        let blank = Image::from_bgr(640, 640, vec![255; 3 * 640 * 640])?;
        predictor.predict(&blank, &PredictSettings::default())?;
    }
    Ok(predictor)
}

/// Runs a trivial kernel on each GPU. After a fault, CUDA fails every later call of the process.
fn gpu_probe(compiler: &BackendCompiler) -> Result<Probe> {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, &[Some(4)])?;
    let doubled = b.add(x, x)?;
    b.output("doubled", doubled);
    let devices = compiler.compile(b.finish(), Usage { threads: 1, suits_fp16: false, is_batched: false })?;
    let probe = move || {
        let ones = [umiak_ir::Tensor::vector(&[1.0f32; 4]).into()];
        devices.iter().try_for_each(|device| device.run_to(&ones, Place::Host).map(drop))
    };
    probe()?;
    Ok(Arc::new(probe))
}

/// A model's session on each device, and how many runs each has now.
struct Sessions(Vec<(Session, AtomicUsize)>);

impl Sessions {
    fn new(model: &Model, compiler: &BackendCompiler, pipeline: &PipelineOptions) -> Result<Self> {
        let mut sessions = Vec::new();
        for &device in &compiler.devices {
            let precision = pipeline.precision.unwrap_or_default();
            let options = Options { device, precision, threads: pipeline.threads, ..Options::default() };
            let session = model.session(compiler.backend, &options)?;
            if compiler.hardware().gpus > 0 {
                // Made-up inputs may not suit the model, or may keep its loop from ending.
                let run = || {
                    model
                        .sample_inputs(&options)?
                        .iter()
                        .take(1)
                        .try_for_each(|feed| session.run(feed).map(drop))
                };
                if let Err(cause) = crate::with_timeout(WARM_UP_LIMIT, run) {
                    log::info!("no warm-up: {cause}");
                }
            }
            sessions.push((session, AtomicUsize::new(0)));
        }
        Ok(Self(sessions))
    }
}

fn ports(infos: &[TensorInfo]) -> Vec<Port> {
    let port = |info: &TensorInfo| Port {
        name: info.name.clone(),
        dtype: info.dtype.stored(),
        shape: info.shape.clone(),
    };
    infos.iter().map(port).collect()
}

impl TensorModel for Sessions {
    fn inputs(&self) -> Vec<Port> {
        ports(self.0[0].0.inputs())
    }

    fn outputs(&self) -> Vec<Port> {
        ports(self.0[0].0.outputs())
    }

    fn run(&self, inputs: Vec<(String, umiak_ir::Tensor)>) -> Result<Vec<umiak_ir::Tensor>> {
        let feed: Vec<_> = inputs.into_iter().map(|(name, tensor)| (name, Tensor(tensor))).collect();
        let least_busy = self.0.iter().min_by_key(|(_, runs)| runs.load(Ordering::Relaxed));
        let (session, runs) = least_busy.expect("there is a device");
        runs.fetch_add(1, Ordering::Relaxed);
        let outputs = session.run(&feed);
        runs.fetch_sub(1, Ordering::Relaxed);
        Ok(outputs?.into_iter().map(|tensor| tensor.0).collect())
    }
}
