//! The ONNX Runtime back end. Its library is loaded when first needed.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;
use std::{slice, thread};

use ort::environment::Environment;
use ort::logging::LogLevel;
use ort::session::{RunOptions, Session, SessionInputValue};
use ort::value::{DynTensor, DynTensorValueType, DynValue, TensorElementType};
use umiak_ir::{DType, Error, Executor, Graph, Result, Tensor, error, interrupt, libraries};

use crate::{Model, Opset, Target, export};

/// How often a run looks for an interruption.
const POLL: Duration = Duration::from_millis(50);

/// A graph, converted to ONNX and loaded into ONNX Runtime's CPU provider.
pub struct Runtime {
    session: Mutex<Session>,
    outputs: Vec<(String, DType)>,
}

/// The ONNX Runtime library that is used, or what to install.
pub fn availability() -> Result<String> {
    environment().map(|_| library().display().to_string())
}

fn library() -> PathBuf {
    let stem = format!("{DLL_PREFIX}onnxruntime");
    libraries::find(&format!("{stem}."), &["onnxruntime/capi"])
        .unwrap_or_else(|| format!("{stem}{DLL_SUFFIX}").into())
}

fn environment() -> Result<&'static Environment> {
    static ENVIRONMENT: OnceLock<Result<Environment>> = OnceLock::new();
    let missing = |cause| {
        error!(
            Unavailable,
            "ONNX Runtime is not available ({cause}); run `pip install onnxruntime` in the active environment, \
             or put its library's folder in UMIAK_LIBRARY_PATH"
        )
    };
    let load = || ort::init_from(library()).map_err(missing)?.with_telemetry(false).build().map_err(failure);
    ENVIRONMENT.get_or_init(load).as_ref().map_err(Error::clone)
}

fn failure(cause: impl std::fmt::Display) -> Error {
    error!(Runtime, "ONNX Runtime: {cause}")
}

impl Runtime {
    pub fn new(graph: &Graph) -> Result<Self> {
        environment()?;
        Self::load(&export(graph, Opset::default(), Target::OnnxRuntime)?, graph)
    }

    /// Loads `model`, which was exported from `graph`.
    pub fn load(model: &Model, graph: &Graph) -> Result<Self> {
        let builder = Session::builder(environment()?).map_err(failure)?;
        // Failures come back as errors, so they need not be printed too.
        let mut builder = builder.with_log_level(LogLevel::Fatal).map_err(failure)?;
        let session = match model.to_bytes() {
            Ok(bytes) => builder.commit_from_memory(&bytes),
            Err(_too_large) => {
                let folder = tempfile::tempdir()?;
                builder.commit_from_file(&model.save(&folder.path().join("model.onnx"), true)?[0])
            }
        };
        let outputs =
            graph.outputs().iter().map(|port| (port.name.clone(), graph.dtype(port.value))).collect();
        Ok(Self { session: Mutex::new(session.map_err(failure)?), outputs })
    }
}

impl Executor for Runtime {
    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut session = self.session.lock().unwrap_or_else(PoisonError::into_inner);
        let values = inputs.iter().map(|input| Ok(to_value(&session, input)?.into()));
        let values: Vec<SessionInputValue> = values.collect::<Result<_>>()?;
        let options = Arc::new(RunOptions::new().map_err(failure)?);
        let results = interruptible(&options, || session.run_with_options(&values[..], &options));
        interrupt::check()?;
        let results = results.map_err(failure)?;
        self.outputs.iter().map(|(name, dtype)| to_tensor(&results[name.as_str()], *dtype)).collect()
    }
}

/// Passes an interruption of this thread on to ONNX Runtime.
fn interruptible<T>(options: &Arc<RunOptions>, run: impl FnOnce() -> T) -> T {
    let Some(flag) = interrupt::current() else { return run() };
    let (_finished, waiting) = mpsc::channel::<()>();
    let options = options.clone();
    thread::spawn(move || {
        while waiting.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
            if flag.load(Ordering::Relaxed) && options.terminate().is_ok() {
                break;
            }
        }
    });
    run()
}

fn to_value(session: &Session, tensor: &Tensor) -> Result<DynTensor> {
    let element = match tensor.dtype() {
        DType::Bool => TensorElementType::Bool,
        DType::I8 => TensorElementType::Int8,
        DType::U8 => TensorElementType::Uint8,
        DType::I32 => TensorElementType::Int32,
        DType::I64 => TensorElementType::Int64,
        DType::F16 => TensorElementType::Float16,
        DType::F32 => TensorElementType::Float32,
        DType::F64 => TensorElementType::Float64,
    };
    let mut value = DynTensor::new(session.allocator(), element, tensor.shape()).map_err(failure)?;
    if !tensor.is_empty() {
        // SAFETY: the value was just allocated in host memory, with the tensor's type and shape.
        unsafe { value.data_ptr_mut().cast::<u8>().copy_from(tensor.bytes().as_ptr(), tensor.bytes().len()) };
    }
    Ok(value)
}

fn to_tensor(value: &DynValue, dtype: DType) -> Result<Tensor> {
    let value = value.view().downcast::<DynTensorValueType>().map_err(failure)?;
    let shape: Vec<_> = value.shape().iter().map(|&extent| extent as usize).collect();
    let bytes = match value.data_type().byte_size(shape.iter().product()) {
        None | Some(0) => &[],
        // SAFETY: the CPU provider's results are dense and in host memory, and `value` outlives the slice.
        Some(length) => unsafe { slice::from_raw_parts(value.data_ptr().cast::<u8>(), length) },
    };
    Tensor::from_bytes(dtype, &shape, bytes.to_vec())
}
