//! Models, and the requests that their methods take.

use std::path::PathBuf;

use pyo3::prelude::*;
use umiak::{EngineOptions, InputRange, OnnxOptions, QuantizeOptions, VerifyOptions};
use umiak_ir::threads::Threads;

use crate::arrays::to_arrays;
use crate::host::{to_python, work};
use crate::options::{NamedArray, Options, choice, feed};
use crate::pipelines::ImageSteps;
use crate::products::{Onnx, Quantized};
use crate::session::Session;

#[pyclass(frozen, module = "umiak._native")]
pub struct Model(pub umiak::Model);

#[pymethods]
impl Model {
    #[staticmethod]
    fn open(py: Python<'_>, path: PathBuf, weights: Option<PathBuf>) -> PyResult<Self> {
        let open = || match &weights {
            Some(weights) => umiak::Model::from_files(&path, Some(weights)),
            None => umiak::Model::open(&path),
        };
        work(py, open).map(Self)
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, graph: &[u8], weights: Option<&[u8]>) -> PyResult<Self> {
        work(py, || umiak::Model::from_bytes(graph.to_vec(), weights.map(<[u8]>::to_vec))).map(Self)
    }

    fn files(&self) -> Vec<PathBuf> {
        self.0.files().to_vec()
    }

    fn image_steps(&self, py: Python<'_>) -> PyResult<ImageSteps> {
        work(py, || self.0.image_steps()).map(ImageSteps)
    }

    fn input_names(&self) -> Vec<String> {
        self.0.input_names()
    }

    fn inspect<'py>(&self, py: Python<'py>, options: Options) -> PyResult<Bound<'py, PyAny>> {
        let options = options.parse()?;
        to_python(py, &work(py, || self.0.inspect(&options))?)
    }

    fn to_onnx(&self, py: Python<'_>, options: Options, request: OnnxRequest) -> PyResult<Onnx> {
        let (options, mut onnx) = (options.parse()?, OnnxOptions::default());
        onnx.opset = request.opset;
        onnx.raise_opset = request.raise_opset;
        onnx.target = choice("target", &request.target)?;
        onnx.external_data = request.external_data;
        onnx.calibration_cache = request.calibration_cache;
        work(py, || self.0.to_onnx(&options, &onnx)).map(Onnx)
    }

    fn session(&self, py: Python<'_>, options: Options, backend: &str) -> PyResult<Session> {
        let (backend, options) = (choice("backend", backend)?, options.parse()?);
        work(py, || self.0.session(backend, &options)).map(Session)
    }

    fn schedule(&self, py: Python<'_>, options: Options, backend: &str) -> PyResult<String> {
        let (backend, options) = (choice("backend", backend)?, options.parse()?);
        work(py, || self.0.schedule(backend, &options))
    }

    /// Saves the engine, or without a path gives its bytes.
    fn build_engine(
        &self,
        py: Python<'_>,
        options: Options,
        request: EngineRequest,
    ) -> PyResult<Option<Vec<u8>>> {
        let range = |(name, min, opt, max): &Range| InputRange::new(name, min, opt, max);
        let (options, mut settings) = (options.parse()?, EngineOptions::default());
        settings.shapes = request.shapes.iter().map(range).collect();
        settings.values = request.values.iter().map(range).collect();
        settings.ranges_file = request.ranges_file;
        settings.workspace = request.workspace;
        settings.compute_capabilities = request.compute_capabilities;
        settings.builder = request.builder.map(|name| choice("builder", &name)).transpose()?;
        settings.python = request.python;
        work(py, || {
            let engine = self.0.build_engine(&options, &settings)?;
            match &request.path {
                Some(path) => engine.save(path).map(|()| None),
                None => Ok(Some(engine.bytes().to_vec())),
            }
        })
    }

    fn quantize(&self, py: Python<'_>, request: QuantizeRequest) -> PyResult<Quantized> {
        let samples = request.samples.into_iter().map(feed).collect::<PyResult<Vec<_>>>()?;
        let mut settings = QuantizeOptions::default();
        if let Some(calibration) = request.calibration {
            settings.calibration = choice("calibration", &calibration)?;
        }
        settings.percentile = request.percentile.unwrap_or(settings.percentile);
        settings.max_error = request.max_error;
        work(py, || self.0.quantize(&samples, &settings, |_, _, _| ())).map(Quantized)
    }

    fn sample_inputs<'py>(&self, py: Python<'py>, options: Options) -> PyResult<Vec<Vec<Bound<'py, PyAny>>>> {
        let options = options.parse()?;
        let feeds = work(py, || self.0.sample_inputs(&options))?;
        feeds.into_iter().map(|feed| to_arrays(py, feed.into_iter().map(|(_, x)| x).collect(), &[])).collect()
    }

    fn verify<'py>(
        &self,
        py: Python<'py>,
        options: Options,
        request: VerifyRequest,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (options, mut settings) = (options.parse()?, VerifyOptions::default());
        settings.backend = choice("backend", &request.backend)?;
        settings.inputs = feed(request.inputs)?;
        settings.expected = feed(request.expected)?;
        settings.tolerance = request.tolerance;
        to_python(
            py,
            &work(py, || Threads::new(options.threads).serve(|| self.0.verify(&options, &settings)))?,
        )
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct OnnxRequest {
    opset: Option<u32>,
    raise_opset: bool,
    target: String,
    external_data: bool,
    calibration_cache: bool,
}

/// An input's name, then its least, usual and greatest shape or values.
type Range = (String, Vec<i64>, Vec<i64>, Vec<i64>);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct EngineRequest {
    path: Option<PathBuf>,
    shapes: Vec<Range>,
    values: Vec<Range>,
    ranges_file: Option<PathBuf>,
    workspace: Option<u64>,
    compute_capabilities: Vec<u32>,
    builder: Option<String>,
    python: Option<PathBuf>,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct VerifyRequest {
    backend: String,
    inputs: Vec<NamedArray>,
    expected: Vec<NamedArray>,
    tolerance: Option<f64>,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct QuantizeRequest {
    samples: Vec<Vec<NamedArray>>,
    calibration: Option<String>,
    percentile: Option<f64>,
    max_error: Option<f64>,
}
