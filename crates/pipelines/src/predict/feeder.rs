//! The tensors that a model's own steps make of an image, for commands that take tensors.

use std::fmt;
use std::path::Path;

use umiak_ir::{Builder, Context, DType, Evaluator, Executor, Graph, Result, Tensor};

use super::inputs::OtherInputs;
use super::task::Task;
use crate::models::Config;
use crate::network::{InputForm, Source, stack};
use crate::ocr::{DetectorSteps, RecognizerSteps};
use crate::pixels::Image;
use crate::steps::Recipe;

/// Turns images into the inputs of one model.
pub struct Feeder {
    steps: Steps,
    others: OtherInputs,
    /// The image's, then the others'.
    names: Vec<String>,
    image_dtype: DType,
    is_padded: bool,
    /// The steps that a pipeline puts into the model's graph.
    first_steps: Evaluator,
}

enum Steps {
    Listed(Recipe),
    TextDetector(DetectorSteps),
    TextRecognizer(RecognizerSteps),
}

impl Feeder {
    /// Takes a model's graph, and the folder with its YAML file.
    pub fn new(graph: Graph, folder: &Path) -> Result<Self> {
        let config = Config::require(folder)?;
        let steps = match Task::of(&config) {
            Ok(Task::TextDetection) => Steps::TextDetector(DetectorSteps::read(Some(&config))?),
            Ok(Task::TextRecognition) => {
                Steps::TextRecognizer(RecognizerSteps::read(&config).context(|| config.file_name)?)
            }
            // What comes after the network does not matter here.
            _ => Steps::Listed(Recipe::read(&config, &[]).context(|| config.file_name)?),
        };
        let form: InputForm = match &steps {
            Steps::Listed(recipe) => recipe.form(),
            Steps::TextDetector(steps) => steps.recipe.form(),
            Steps::TextRecognizer(steps) => steps.form(),
        };
        let (source, mut b) = (Source::of(graph)?, Builder::new());
        let image = form.declare(&mut b, [Some(1), source.shape()[1], None, None])?;
        b.output("image", image);
        Ok(Self {
            steps,
            others: OtherInputs::of(&source)?,
            names: [source.image()]
                .into_iter()
                .chain(source.other_inputs())
                .map(|port| port.name.clone())
                .collect(),
            image_dtype: source.graph.dtype(source.image().value),
            is_padded: form.padding.is_some(),
            first_steps: Evaluator::new(b.finish()),
        })
    }

    /// Each input under its name, with a batch of one.
    pub fn feed(&self, image: &Image) -> Result<Vec<(String, Tensor)>> {
        let (sample, others) = match &self.steps {
            Steps::Listed(recipe) => {
                let prepared = recipe.prepare(image)?;
                let others = self.others.tensors(image.size(), &prepared);
                (prepared.sample, others)
            }
            Steps::TextDetector(steps) => (steps.sample(image, &steps.settings), Vec::new()),
            Steps::TextRecognizer(steps) => (steps.sample(image), Vec::new()),
        };
        let image =
            self.first_steps.run(&stack(&[&sample], 1, self.is_padded)?)?.remove(0).cast(self.image_dtype);
        Ok(self.names.iter().cloned().zip([image].into_iter().chain(others)).collect())
    }
}

impl fmt::Debug for Feeder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feeder").field("inputs", &self.names).finish_non_exhaustive()
    }
}
