//! OCR, and the other models that answer images.

use std::path::PathBuf;

use numpy::{PyArray1, PyArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use serde::de::DeserializeOwned;
use umiak::{Image, OcrModels, OcrSettings, PipelineOptions, PredictSettings, Prediction};

use crate::arrays;
use crate::host::{bad_input, exception, to_python, work};
use crate::images::{Source, to_array};
use crate::options::{choice, thread_count};

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Running {
    backend: Option<String>,
    precision: Option<String>,
    devices: Vec<usize>,
    threads: Option<i64>,
}

impl Running {
    fn parse(self) -> PyResult<PipelineOptions> {
        let mut options = PipelineOptions::default();
        options.backend = self.backend.map(|name| choice("backend", &name)).transpose()?;
        options.precision = self.precision.map(|name| choice("precision", &name)).transpose()?;
        options.devices = self.devices;
        options.threads = self.threads.map(thread_count).transpose()?;
        options.on_download = Some(umiak::cli::show_download);
        Ok(options)
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Models {
    det: Option<PathBuf>,
    rec: Option<PathBuf>,
    characters: Option<PathBuf>,
    page_orientation: Option<PathBuf>,
    unwarping: Option<PathBuf>,
    line_orientation: Option<PathBuf>,
}

/// Settings cross as JSON.
fn settings<T: DeserializeOwned>(json: &str) -> PyResult<T> {
    let parsed = serde_json::from_str(json).and_then(serde_json::from_value);
    parsed.map_err(|cause| bad_input(format!("a setting is wrong: {cause}")))
}

fn with_drawing<'py>(fields: Bound<'py, PyAny>, drawing: Option<Image>) -> PyResult<Bound<'py, PyAny>> {
    if let Some(drawing) = drawing {
        fields.set_item("drawing", to_array(fields.py(), drawing)?)?;
    }
    Ok(fields)
}

#[pyclass(frozen, module = "umiak._native")]
pub struct Ocr(umiak::Ocr);

#[pymethods]
impl Ocr {
    #[new]
    fn new(py: Python<'_>, given: Models, running: Running) -> PyResult<Self> {
        let (usual, options) = (OcrModels::default(), running.parse()?);
        let mut models =
            OcrModels::new(given.det.unwrap_or(usual.detector), given.rec.unwrap_or(usual.recognizer));
        models.characters = given.characters;
        models.page_orientation = given.page_orientation;
        models.unwarping = given.unwarping;
        models.line_orientation = given.line_orientation;
        work(py, || umiak::Ocr::open(&models, &options)).map(Self)
    }

    fn backend(&self) -> &'static str {
        self.0.backend().name()
    }

    fn concurrency(&self) -> usize {
        self.0.concurrency()
    }

    fn check(&self, json: &str) -> PyResult<()> {
        settings::<OcrSettings>(json)?.validate().map_err(exception)
    }

    fn answer<'py>(
        &self,
        source: &Bound<'py, PyAny>,
        page: usize,
        json: &str,
        draws: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, source, settings) = (source.py(), Source::of(source, page)?, settings(json)?);
        let (page, drawing) = work(py, || {
            let image = source.image()?;
            let page = self.0.read(&image, &settings)?;
            let drawing = draws.then(|| page.draw(&image));
            Ok((page, drawing))
        })?;
        with_drawing(to_python(py, &page)?, drawing)
    }
}

#[pyclass(frozen, module = "umiak._native")]
pub struct Predictor(umiak::Predictor);

#[pymethods]
impl Predictor {
    #[new]
    fn new(py: Python<'_>, model: PathBuf, ocr: Option<Py<Ocr>>, running: Running) -> PyResult<Self> {
        let options = running.parse()?;
        let predictor = work(py, || umiak::Predictor::open(&model, &options))?;
        match ocr {
            Some(ocr) => predictor.with_ocr(&ocr.get().0).map(Self).map_err(exception),
            None => Ok(Self(predictor)),
        }
    }

    fn task(&self) -> String {
        self.0.task().to_string()
    }

    fn backend(&self) -> &'static str {
        self.0.backend().name()
    }

    fn concurrency(&self) -> usize {
        self.0.concurrency()
    }

    fn check(&self, json: &str) -> PyResult<()> {
        settings::<PredictSettings>(json)?.validate().map_err(exception)
    }

    fn answer<'py>(
        &self,
        source: &Bound<'py, PyAny>,
        page: usize,
        json: &str,
        draws: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, source, settings) = (source.py(), Source::of(source, page)?, settings(json)?);
        let (prediction, drawing) = work(py, || {
            let image = source.image()?;
            let prediction = self.0.predict(&image, &settings)?;
            let drawing = draws.then(|| prediction.draw(&image));
            Ok((prediction, drawing))
        })?;
        let Prediction::Segments(labels) = prediction else {
            return with_drawing(to_python(py, &prediction)?, drawing);
        };
        let (fields, shape) = (PyDict::new(py), [1, labels.height, labels.width]);
        fields.set_item("pred", PyArray1::from_vec(py, labels.classes).reshape(shape)?)?;
        with_drawing(fields.into_any(), drawing)
    }
}

#[pyclass(frozen, module = "umiak._native")]
pub struct ImageSteps(pub umiak::ImageSteps);

#[pymethods]
impl ImageSteps {
    fn feed<'py>(
        &self,
        source: &Bound<'py, PyAny>,
        page: usize,
    ) -> PyResult<Vec<(String, Bound<'py, PyAny>)>> {
        let (py, source) = (source.py(), Source::of(source, page)?);
        let feed = work(py, || self.0.feed(&*source.image()?))?;
        feed.into_iter().map(|(name, tensor)| Ok((name, arrays::to_array(py, &tensor)?))).collect()
    }
}
