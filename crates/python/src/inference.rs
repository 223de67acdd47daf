//! The predictor behind `umiak.inference`.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use umiak_inference::{Config, Gpu, Precision, Source};

use crate::arrays;
use crate::host::{exception, work};

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Request {
    files: (PathBuf, PathBuf),
    contents: Option<(PyBackedBytes, PyBackedBytes)>,
    /// The device and the precision.
    gpu: Option<(usize, i32)>,
    tensorrt: Option<i32>,
    threads: i32,
    shape_ranges: Option<PathBuf>,
}

impl Request {
    fn parse(self) -> umiak::Result<Config> {
        let gpu = |(device, precision)| {
            Precision::from_number(precision).map(|precision| Gpu { device, precision })
        };
        Ok(Config {
            source: match self.contents {
                Some((graph, weights)) => Source::Memory { graph: graph.to_vec(), weights: weights.to_vec() },
                None => Source::from_pair(self.files.0, self.files.1),
            },
            gpu: self.gpu.map(gpu).transpose()?,
            tensorrt: self.tensorrt.map(Precision::from_number).transpose()?,
            threads: self.threads,
            shape_ranges: self.shape_ranges,
        })
    }
}

#[pyclass(frozen, module = "umiak._native")]
pub struct PaddlePredictor(umiak_inference::Predictor);

#[pymethods]
impl PaddlePredictor {
    #[new]
    fn new(py: Python<'_>, request: Request) -> PyResult<Self> {
        let config = request.parse().map_err(exception)?;
        work(py, || umiak_inference::Predictor::new(&config)).map(Self)
    }

    fn sibling(&self) -> Self {
        Self(self.0.sibling())
    }

    fn input_names(&self) -> Vec<&str> {
        self.0.inputs().iter().map(umiak_inference::Handle::name).collect()
    }

    fn output_names(&self) -> Vec<&str> {
        self.0.outputs().iter().map(umiak_inference::Handle::name).collect()
    }

    fn input(&self, name: &str) -> PyResult<Handle> {
        self.0.input(name).map(Handle).map_err(exception)
    }

    fn output(&self, name: &str) -> PyResult<Handle> {
        self.0.output(name).map(Handle).map_err(exception)
    }

    fn run(&self, py: Python<'_>) -> PyResult<()> {
        work(py, || self.0.run())
    }
}

#[pyclass(frozen, module = "umiak._native")]
pub struct Handle(umiak_inference::Handle);

#[pymethods]
impl Handle {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn dtype(&self) -> &'static str {
        self.0.dtype().name()
    }

    fn shape(&self) -> Vec<usize> {
        self.0.shape()
    }

    fn reshape(&self, shape: Vec<i64>) -> PyResult<()> {
        self.0.reshape(&shape).map_err(exception)
    }

    fn set(&self, array: &Bound<'_, PyAny>) -> PyResult<()> {
        arrays::copy(self.0.name(), array).map(|tensor| self.0.set(tensor))
    }

    fn get<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        arrays::to_array(py, &self.0.get().map_err(exception)?)
    }

    fn lod(&self) -> Vec<Vec<usize>> {
        self.0.lod()
    }

    fn set_lod(&self, levels: Vec<Vec<usize>>) -> PyResult<()> {
        self.0.set_lod(levels).map_err(exception)
    }
}

/// The compute capability of each, and the version of CUDA that its driver supports.
#[pyfunction]
pub fn usable_gpus(py: Python<'_>) -> PyResult<Vec<(u32, (u32, u32))>> {
    work(py, || Ok(umiak_inference::usable_gpus().iter().map(|gpu| (gpu.capability, gpu.cuda)).collect()))
}
