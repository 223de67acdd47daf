//! Answering images with any other model.

use std::path::Path;

use umiak_ir::Result;
use umiak_pipelines::{Image, PredictSettings, Prediction, Task};

use super::compiler::BackendCompiler;
use super::{Ocr, PipelineOptions};
use crate::Backend;

/// A model with the steps that its YAML file lists. Several threads can call it at once.
///
/// ```no_run
/// use umiak::{Document, Limits, PipelineOptions, PredictSettings, Prediction, Predictor};
///
/// let predictor = Predictor::open("PP-YOLOE_plus-S", &PipelineOptions::default())?;
/// let photo = Document::open("photo.jpg", &Limits::default())?.decode(0)?;
/// if let Prediction::Boxes(boxes) = predictor.predict(&photo, &PredictSettings::default())? {
///     boxes.iter().for_each(|found| println!("{} at {:?}", found.label, found.coordinate));
/// }
/// # Ok::<(), umiak::Error>(())
/// ```
#[derive(Debug)]
pub struct Predictor {
    pipeline: umiak_pipelines::Predictor,
    backend: Backend,
}

impl Predictor {
    /// Finds and compiles a model, given as a path or as a published model's name.
    pub fn open(model: impl AsRef<Path>, options: &PipelineOptions) -> Result<Self> {
        let compiler = BackendCompiler::new(options)?;
        Ok(Self {
            pipeline: umiak_pipelines::Predictor::open(&compiler, model.as_ref())?,
            backend: compiler.backend,
        })
    }

    /// Also reads the text of a table's cells. Other tasks refuse this.
    pub fn with_ocr(self, ocr: &Ocr) -> Result<Self> {
        Ok(Self { pipeline: self.pipeline.with_ocr(ocr.pipeline.clone())?, ..self })
    }

    /// What the model does.
    pub fn task(&self) -> Task {
        self.pipeline.task()
    }

    /// Answers one image. The result does not depend on what other threads ask.
    pub fn predict(&self, image: &Image, settings: &PredictSettings) -> Result<Prediction> {
        self.pipeline.predict(image, settings)
    }

    /// How many simultaneous callers keep the machine busy.
    pub fn concurrency(&self) -> usize {
        self.pipeline.concurrency()
    }

    /// What runs the model.
    pub fn backend(&self) -> Backend {
        self.backend
    }
}
