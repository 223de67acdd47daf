//! What is made from a model.

use std::path::PathBuf;

use pyo3::prelude::*;

use crate::host::{to_python, work};
use crate::model::Model;

/// A model converted to ONNX.
#[pyclass(frozen, module = "umiak")]
pub struct Onnx(pub umiak::Onnx);

#[pymethods]
impl Onnx {
    /// The opset that was used.
    #[getter]
    fn opset(&self) -> u32 {
        self.0.opset()
    }

    /// The number of nodes, those in loops and branches included.
    #[getter]
    fn node_count(&self) -> usize {
        self.0.node_count()
    }

    /// The text from which TensorRT 8 and older take INT8 scales, if it was asked for.
    #[getter]
    fn calibration_cache(&self) -> Option<&str> {
        self.0.calibration_cache()
    }

    /// Writes the file, or leaves an older one whole. Returns its path, then that of any external data.
    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<Vec<PathBuf>> {
        work(py, || self.0.save(path))
    }

    /// The contents of the file. A model over 2 GB can only be saved.
    fn to_bytes(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        work(py, || self.0.to_bytes())
    }
}

#[pyclass(frozen, module = "umiak._native")]
pub struct Quantized(pub umiak::Quantized);

#[pymethods]
impl Quantized {
    fn model(&self) -> Model {
        Model(self.0.model().clone())
    }

    fn layers<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_python(py, &self.0.layers())
    }

    fn error(&self) -> f64 {
        self.0.error()
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<PathBuf> {
        work(py, || self.0.save(path))
    }
}
