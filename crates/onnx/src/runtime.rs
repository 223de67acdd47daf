//! Calls into ONNX Runtime, whose library is loaded when first needed.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ffi::{CString, c_void};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::{ptr, slice};

use ort::environment::Environment;
use ort::logging::LogLevel;
use ort::memory::MemoryInfo;
use ort::session::{RunOptions, Session};
use ort::sys::{ONNXTensorElementDataType as ElementType, OrtStatusPtr, OrtValue};
use ort::{AsPointer, api};
use umiak_ir::{DType, Error, Executor, Graph, Result, Tensor, error, libraries, threads};

use crate::Model;

/// An ONNX model in ONNX Runtime's CPU provider. Several threads can run it at once.
pub struct Runtime {
    session: Session,
    inputs: Vec<CString>,
    outputs: Vec<(CString, DType)>,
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

/// Takes over a status that the C interface returned.
fn checked(status: OrtStatusPtr) -> Result<()> {
    // SAFETY: the status is null or fresh from ONNX Runtime, and is not used again.
    unsafe { ort::Error::result_from_status(status) }.map_err(failure)
}

impl Runtime {
    /// Loads `model`, which was exported from `graph`.
    pub fn load(model: &Model, graph: &Graph) -> Result<Self> {
        Self::with_threads(model, graph, threads::available())
    }

    /// The count is always given, because ONNX Runtime's own default ignores a container's quota.
    pub(crate) fn with_threads(model: &Model, graph: &Graph, threads: usize) -> Result<Self> {
        let builder = Session::builder(environment()?).map_err(failure)?;
        // Failures come back as errors, so they need not be printed too.
        let builder = builder.with_log_level(LogLevel::Fatal).map_err(failure)?;
        let mut builder = builder.with_intra_threads(threads).map_err(failure)?;
        let session = match model.to_bytes() {
            Ok(bytes) => builder.commit_from_memory(&bytes),
            Err(_too_large) => {
                let folder = tempfile::tempdir()?;
                builder.commit_from_file(&model.save(&folder.path().join("model.onnx"), true)?[0])
            }
        };
        let session = session.map_err(failure)?;
        let name = |name: &str| CString::new(name).map_err(failure);
        let inputs = session.inputs().iter().map(|input| name(input.name())).collect::<Result<_>>()?;
        let outputs = graph.outputs().iter().map(|port| Ok((name(&port.name)?, graph.dtype(port.value))));
        Ok(Self { inputs, outputs: outputs.collect::<Result<_>>()?, session })
    }

    /// This goes through the C interface, because `ort` would let only one thread run at a time.
    pub(crate) fn run_until(&self, inputs: &[Tensor], stopper: &Stopper) -> Result<Vec<Tensor>> {
        let inputs: Vec<_> = inputs.iter().map(aligned).collect::<Result<_>>()?;
        let values: Vec<_> = inputs.iter().map(Value::borrowing).collect::<Result<_>>()?;
        let pointers: Vec<_> = values.iter().map(|value| value.0.cast_const()).collect();
        let input_names: Vec<_> = self.inputs.iter().map(|name| name.as_ptr()).collect();
        let output_names: Vec<_> = self.outputs.iter().map(|(name, _)| name.as_ptr()).collect();
        let mut results = vec![ptr::null_mut(); output_names.len()];
        // SAFETY: each list has at least the length given for it, and `inputs` outlives the values that borrow it.
        // The CPU provider allows concurrent calls of `Run` on one session.
        let status = unsafe {
            (api().Run)(
                self.session.ptr().cast_mut(),
                stopper.0.ptr(),
                input_names.as_ptr(),
                pointers.as_ptr(),
                pointers.len().min(input_names.len()),
                output_names.as_ptr(),
                output_names.len(),
                results.as_mut_ptr(),
            )
        };
        let results: Vec<_> = results.into_iter().map(Value).collect();
        checked(status)?;
        results.into_iter().zip(&self.outputs).map(|(value, &(_, dtype))| value.into_tensor(dtype)).collect()
    }
}

impl Executor for Runtime {
    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.run_until(inputs, &Stopper::new()?)
    }
}

/// Lets another thread end a run, between two operators.
pub(crate) struct Stopper(RunOptions);

impl Stopper {
    pub fn new() -> Result<Self> {
        RunOptions::new().map(Self).map_err(failure)
    }

    pub fn stop(&self) {
        // A run that cannot be stopped is waited for.
        let _ = self.0.terminate();
    }
}

/// ONNX Runtime reads elements in place, so they must be aligned.
fn aligned(tensor: &Tensor) -> Result<Tensor> {
    let is_aligned = tensor.bytes().as_ptr().addr().is_multiple_of(tensor.dtype().size());
    if is_aligned { Ok(tensor.clone()) } else { tensor.copied() }
}

/// An `OrtValue` that we own, or null.
struct Value(*mut OrtValue);

impl Value {
    /// The value must be dropped before the tensor.
    fn borrowing(tensor: &Tensor) -> Result<Self> {
        let element = match tensor.dtype() {
            DType::Bool => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL,
            DType::I8 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8,
            DType::U8 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8,
            DType::I32 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32,
            DType::I64 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64,
            DType::F16 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16,
            DType::BF16 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16,
            DType::F32 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
            DType::F64 => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE,
        };
        let shape: Vec<_> = tensor.shape().iter().map(|&extent| extent as i64).collect();
        let (memory, bytes, mut value) = (MemoryInfo::default(), tensor.bytes(), Self(ptr::null_mut()));
        // SAFETY: the bytes fill the shape, and ONNX Runtime never writes to an input.
        checked(unsafe {
            (api().CreateTensorWithDataAsOrtValue)(
                memory.ptr(),
                bytes.as_ptr().cast_mut().cast(),
                bytes.len(),
                shape.as_ptr(),
                shape.len(),
                element,
                &mut value.0,
            )
        })?;
        Ok(value)
    }

    /// A copy, because a result can be one of the session's constants, and would keep its whole arena alive.
    fn into_tensor(self, dtype: DType) -> Result<Tensor> {
        let (mut info, mut rank, mut data) = (ptr::null_mut(), 0, ptr::null_mut::<c_void>());
        // SAFETY: the value is a tensor, `extents` has room for its rank, and `info` is released once.
        let extents = unsafe {
            checked((api().GetTensorMutableData)(self.0, &mut data))?;
            checked((api().GetTensorTypeAndShape)(self.0, &mut info))?;
            let counted = checked((api().GetDimensionsCount)(info, &mut rank));
            let mut extents = vec![0; rank];
            let read = checked((api().GetDimensions)(info, extents.as_mut_ptr(), rank));
            (api().ReleaseTensorTypeAndShapeInfo)(info);
            counted.and(read).map(|()| extents)?
        };
        let shape: Vec<_> = extents.into_iter().map(|extent| extent as usize).collect();
        let length = shape.iter().product::<usize>() * dtype.size();
        if length == 0 {
            return Ok(Tensor::zeros(dtype, &shape));
        }
        // SAFETY: the CPU provider's results are dense and in host memory, and `self` outlives the slice.
        let bytes = unsafe { slice::from_raw_parts(data.cast::<u8>(), length) };
        Tensor::copy_of(dtype, &shape, bytes)
    }
}

impl Drop for Value {
    fn drop(&mut self) {
        // SAFETY: the value is ours, and null is allowed.
        unsafe { (api().ReleaseValue)(self.0) }
    }
}
