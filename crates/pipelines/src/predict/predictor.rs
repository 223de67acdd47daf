//! One model with the steps before and after it.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use umiak_ir::{Context, Result, ensure};

use super::classes::ClassRules;
use super::detections::DetectionRules;
use super::inputs::OtherInputs;
use super::prediction::Prediction;
use super::segments::LabelMap;
use super::settings::PredictSettings;
use super::table::TableRules;
use super::task::{Labels, Task};
use super::vocabulary::Vocabulary;
use crate::models::{Config, ModelFiles};
use crate::network::{Batching, Compiler, Crew, Hardware, Network, Source, keep_outputs};
use crate::ocr::{Detector, Ocr, OcrSettings, Recognizer};
use crate::pixels::Image;
use crate::steps::Recipe;

/// On a GPU, a classifier's batch has about this many pixels.
const BATCH_PIXELS: usize = 8 * 224 * 224;

/// Answers images with one model, for any number of threads at once.
pub struct Predictor {
    task: Task,
    model: Kind,
    /// Reads the cells of tables.
    ocr: Option<Arc<Ocr>>,
    hardware: Hardware,
    crew: Crew,
}

enum Kind {
    Listed(Listed),
    TextDetector(Detector),
    TextRecognizer(Recognizer),
}

/// A model whose steps are all in its file's list.
struct Listed {
    recipe: Recipe,
    others: OtherInputs,
    network: Network,
    ending: Ending,
}

enum Ending {
    Classes(ClassRules),
    Boxes(DetectionRules),
    Segments(Labels),
    Table(TableRules),
    Formula(Vocabulary),
}

impl Predictor {
    /// Finds and compiles a model, given as a path or a published name.
    pub fn open(compiler: &dyn Compiler, name: &Path) -> Result<Self> {
        let files =
            ModelFiles::find(name, &|download| compiler.report(download)).context(|| name.display())?;
        Self::from_files(compiler, &files).map_err(|error| files.blame(name, error))
    }

    fn from_files(compiler: &dyn Compiler, files: &ModelFiles) -> Result<Self> {
        // What is no model at all is better explained by the reader of models.
        let config = Config::require(files.folder())
            .or_else(|missing| compiler.import(files.model(), &[]).and(Err(missing)))?;
        let task = Task::of(&config).context(|| config.file_name)?;
        let model = match task {
            Task::TextDetection => Kind::TextDetector(Detector::open(compiler, files, Some(&config))?),
            Task::TextRecognition => {
                Kind::TextRecognizer(Recognizer::open(compiler, files, Some(&config), None)?)
            }
            _ => Kind::Listed(Listed::open(compiler, files, &config, task)?),
        };
        let hardware = compiler.hardware();
        Ok(Self { task, model, ocr: None, hardware, crew: Crew::new(hardware.threads) })
    }

    /// Also reads the text of a table's cells. Other tasks refuse this.
    pub fn with_ocr(self, ocr: Arc<Ocr>) -> Result<Self> {
        ensure!(
            self.task == Task::Table,
            Input,
            "OCR models serve only tables, and this model's task is {}",
            self.task
        );
        Ok(Self { ocr: Some(ocr), ..self })
    }

    /// What the model does.
    pub fn task(&self) -> Task {
        self.task
    }

    /// How many simultaneous callers keep the machine busy.
    pub fn concurrency(&self) -> usize {
        self.hardware.concurrency()
    }

    /// Answers one image. It may share a batch with those of other callers, which never changes the result.
    pub fn predict(&self, image: &Image, settings: &PredictSettings) -> Result<Prediction> {
        settings.validate()?;
        let mut prediction = self.crew.serve(|| match &self.model {
            Kind::Listed(model) => model.predict(image, settings),
            Kind::TextDetector(detector) => {
                let own = &detector.steps().settings;
                let settings =
                    OcrSettings { box_thresh: settings.threshold.unwrap_or(own.box_thresh), ..own.clone() };
                settings.validate()?;
                let map = detector.run(detector.steps().sample(image, &settings))?;
                Ok(Prediction::TextBoxes(detector.boxes(&map, image, &settings)))
            }
            Kind::TextRecognizer(recognizer) => {
                recognizer.read_alone(image).map(|line| Prediction::Text(line.text, line.score))
            }
        })?;
        if let (Prediction::Table(table), Some(ocr)) = (&mut prediction, &self.ocr) {
            // The cells refer to the image as it is.
            let settings = OcrSettings {
                page_orientation: Some(false),
                unwarping: Some(false),
                ..OcrSettings::default()
            };
            table.fill(&ocr.read(image, &settings)?);
        }
        Ok(prediction)
    }
}

impl Listed {
    fn open(compiler: &dyn Compiler, files: &ModelFiles, config: &Config, task: Task) -> Result<Self> {
        let recipe = Recipe::read(config, &[]).context(|| config.file_name)?;
        let source = Source::import_for(compiler, files.model(), recipe.fixed_canvas())?;
        let others = OtherInputs::of(&source)?;
        let graph = source.wrap(
            &recipe.form(),
            match task {
                Task::Detection => DetectionRules::select_outputs,
                Task::Segmentation => LabelMap::select_output,
                _ => keep_outputs,
            },
        )?;
        let ending = match task {
            Task::Detection => DetectionRules::read(config, !others.is_empty()).map(Ending::Boxes),
            Task::Segmentation => Labels::read(config).map(Ending::Segments),
            Task::Table => TableRules::read(config).map(Ending::Table),
            Task::Formula => Vocabulary::read(config).map(Ending::Formula),
            _ => ClassRules::read(config).map(Ending::Classes),
        };
        let ending = ending.context(|| config.file_name)?;
        let batches = task == Task::Classification && others.is_empty() && recipe.fixed_canvas().is_some();
        let batching = Batching { pixels: if batches { BATCH_PIXELS } else { 0 }, ..Batching::ONE_AT_A_TIME };
        Ok(Self { network: Network::new(compiler, graph, batching)?, recipe, others, ending })
    }

    fn predict(&self, image: &Image, settings: &PredictSettings) -> Result<Prediction> {
        let announcement = self.network.announce()?;
        let mut prepared = self.recipe.prepare(image)?;
        prepared.sample.others = self.others.tensors(image.size(), &prepared);
        let canvas = prepared.sample.canvas;
        let outputs = announcement.run(vec![prepared.sample])?.remove(0);
        Ok(match &self.ending {
            Ending::Classes(rules) => Prediction::Classes(rules.apply(&outputs[0], settings)),
            Ending::Boxes(rules) => Prediction::Boxes(rules.apply(&outputs, image.size(), settings)),
            Ending::Segments(labels) => {
                Prediction::Segments(LabelMap::new(&outputs[0], prepared.size, canvas, image.size(), labels)?)
            }
            Ending::Table(rules) => Prediction::Table(rules.apply(&outputs, image.size())?),
            Ending::Formula(vocabulary) => Prediction::Formula(vocabulary.formula(&outputs[0].to_i64s())),
        })
    }
}

impl fmt::Debug for Predictor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Predictor")
            .field("task", &self.task)
            .field("hardware", &self.hardware)
            .finish_non_exhaustive()
    }
}
