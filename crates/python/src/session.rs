//! Running a model on NumPy arrays or on GPU tensors.

use std::ops::Range;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use umiak::{Buffer, DeviceTensor, Place, Value};

use crate::arrays::{self, Elements, addresses, overlap};
use crate::dlpack::{self, GpuTensor};
use crate::host::{bad_input, exception, to_python, work};

/// Each tensor is an array, a DLPack capsule or a `GpuTensor`.
type Feed<'py> = Vec<(String, Bound<'py, PyAny>)>;

#[pyclass(frozen, module = "umiak._native")]
pub struct Session(pub umiak::Session);

#[pymethods]
impl Session {
    /// The inputs and the outputs.
    fn signature<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_python(py, &[self.0.inputs(), self.0.outputs()])
    }

    fn run<'py>(
        &self,
        py: Python<'py>,
        feed: Feed<'py>,
        on_gpu: Option<bool>,
        timeout: Option<f64>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let feed = borrow(feed)?;
        let on_gpu =
            on_gpu.unwrap_or_else(|| feed.iter().any(|(_, value)| matches!(value, Value::Device(_))));
        let place = if on_gpu { Place::Device } else { Place::Host };
        let outputs = work_within(py, timeout, || self.0.run_to(&feed, place))?;
        if on_gpu {
            let wrap = |output| match output {
                Value::Device(tensor) => Ok(Bound::new(py, GpuTensor { tensor })?.into_any()),
                Value::Host(_) => Err(bad_input("only the cuda back end leaves results on a GPU".into())),
            };
            return outputs.into_iter().map(wrap).collect();
        }
        let outputs = outputs.iter().map(|output| self.0.download(output)).collect::<Result<_, _>>();
        let inputs: Vec<_> = feed.iter().map(|(_, input)| memory(input)).collect();
        arrays::to_arrays(py, outputs.map_err(exception)?, &inputs)
    }

    fn run_into(
        &self,
        py: Python<'_>,
        feed: Feed,
        out: Vec<Bound<PyAny>>,
        timeout: Option<f64>,
    ) -> PyResult<()> {
        let feed = borrow(feed)?;
        let mut taken: Vec<_> = feed.iter().map(|(_, input)| memory(input)).collect();
        let mut targets = Vec::new();
        for (index, given) in out.iter().enumerate() {
            let target = Target::of(&format!("out[{index}]"), given)?;
            if taken.iter().any(|other| overlap(other, &target.memory())) {
                return Err(bad_input(format!(
                    "`out[{index}]` shares memory with an input or another output"
                )));
            }
            taken.push(target.memory());
            targets.push(target);
        }
        // SAFETY: the targets are writable, and overlap nothing else in this call.
        let mut buffers: Vec<_> = targets.iter_mut().map(|target| unsafe { target.buffer() }).collect();
        let shapes = work_within(py, timeout, || self.0.run_into(&feed, &mut buffers))?;
        match shapes.iter().zip(&targets).position(|(shape, target)| shape != target.shape()) {
            None => Ok(()),
            Some(index) => Err(bad_input(format!(
                "`out[{index}]` has shape {:?}, but that output has {:?}",
                targets[index].shape(),
                shapes[index]
            ))),
        }
    }
}

fn on_gpu(name: &str, given: &Bound<'_, PyAny>) -> PyResult<Option<DeviceTensor>> {
    match (given.cast::<PyCapsule>(), given.cast::<GpuTensor>()) {
        (Ok(capsule), _) => dlpack::borrow(name, capsule).map(Some),
        (_, Ok(ours)) => {
            let ours = &ours.get().tensor;
            // As a foreign tensor, because a library that it was lent to may be writing to it.
            // SAFETY: the clone keeps that very tensor alive.
            Ok(Some(unsafe {
                DeviceTensor::from_raw(
                    ours.dtype(),
                    ours.shape(),
                    ours.address(),
                    ours.device(),
                    ours.clone(),
                )
            }))
        }
        _ => Ok(None),
    }
}

fn borrow(feed: Feed) -> PyResult<Vec<(String, Value)>> {
    let value = |(name, given): (String, Bound<PyAny>)| {
        let value = match on_gpu(&name, &given)? {
            Some(tensor) => tensor.into(),
            None => arrays::borrow(&name, &given)?.into(),
        };
        Ok((name, value))
    };
    feed.into_iter().map(value).collect()
}

/// Host and GPU memory share one address space.
fn memory(value: &Value) -> Range<usize> {
    match value {
        Value::Host(tensor) => addresses(tensor.bytes()),
        Value::Device(tensor) => device_memory(tensor),
    }
}

fn device_memory(tensor: &DeviceTensor) -> Range<usize> {
    let start = tensor.address() as usize;
    start..start + tensor.shape().iter().product::<usize>() * tensor.dtype().size()
}

/// What an output is written to.
enum Target {
    Array(Elements),
    OnGpu(DeviceTensor),
}

impl Target {
    fn of(name: &str, given: &Bound<'_, PyAny>) -> PyResult<Self> {
        on_gpu(name, given)?
            .map_or_else(|| Elements::writable(name, given).map(Self::Array), |x| Ok(Self::OnGpu(x)))
    }

    fn shape(&self) -> &[usize] {
        match self {
            Self::Array(elements) => &elements.shape,
            Self::OnGpu(tensor) => tensor.shape(),
        }
    }

    fn memory(&self) -> Range<usize> {
        match self {
            Self::Array(elements) => addresses(elements.as_ref()),
            Self::OnGpu(tensor) => device_memory(tensor),
        }
    }

    /// # Safety
    /// Nothing else may use the memory while the buffer lives.
    unsafe fn buffer(&mut self) -> Buffer<'_> {
        // SAFETY: an array was found writable, a GPU tensor has this much memory, and the caller vouches for the rest.
        unsafe {
            match self {
                Self::Array(elements) => Buffer::from_bytes(elements.dtype, elements.bytes_mut()),
                Self::OnGpu(x) => {
                    Buffer::on_device(x.dtype(), x.address(), device_memory(x).len(), x.device())
                }
            }
        }
    }
}

/// `timeout` is in seconds.
fn work_within<T: Send>(
    py: Python<'_>,
    timeout: Option<f64>,
    job: impl FnOnce() -> umiak::Result<T> + Send,
) -> PyResult<T> {
    let Some(seconds) = timeout else { return work(py, job) };
    let limit = Duration::try_from_secs_f64(seconds)
        .map_err(|_| bad_input(format!("timeout must be a number of seconds, not {seconds}")))?;
    work(py, || umiak::with_timeout(limit, job))
}
