//! Running a model on NumPy arrays or on GPU tensors.

use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyCapsule};
use umiak::Tensor;
use umiak_runtime::{Datum, Place};

use crate::dlpack::{GpuTensor, borrow};
use crate::host::{bad_input, to_python, work};
use crate::options::{NamedArray, feed};

/// A type name, a shape and row-major bytes, which NumPy can use in place and write to.
pub type Array<'py> = (&'static str, Vec<usize>, Bound<'py, PyByteArray>);

pub fn array<'py>(py: Python<'py>, tensor: &Tensor) -> Array<'py> {
    (tensor.dtype().name(), tensor.shape().to_vec(), PyByteArray::new(py, tensor.bytes()))
}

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
        arrays: Vec<NamedArray>,
        timeout: Option<f64>,
    ) -> PyResult<Vec<Array<'py>>> {
        let feed = feed(arrays)?;
        Ok(work_within(py, timeout, || self.0.run(&feed))?.iter().map(|output| array(py, output)).collect())
    }

    fn run_on_gpu(
        &self,
        py: Python<'_>,
        capsules: Vec<(String, Bound<'_, PyCapsule>)>,
        timeout: Option<f64>,
    ) -> PyResult<Vec<GpuTensor>> {
        let device = self.0.runner().executable().device();
        let device =
            device.ok_or_else(|| bad_input("only the cuda back end takes tensors on a GPU".into()))?;
        let feed =
            capsules.iter().map(|(name, capsule)| Ok((name.clone(), borrow(name, capsule, device)?.into())));
        let feed = feed.collect::<PyResult<Vec<_>>>()?;
        let outputs = work_within(py, timeout, || self.0.run_to(&feed, Place::Device))?;
        let on_gpu = |output| match output {
            Datum::Device(tensor) => Ok(GpuTensor { tensor, device }),
            Datum::Host(_) => Err(bad_input("the back end left a result on the host".into())),
        };
        outputs.into_iter().map(on_gpu).collect()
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
