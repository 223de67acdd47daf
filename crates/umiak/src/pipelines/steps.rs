//! Images as the inputs of a model, for what takes tensors.

use umiak_ir::{Context, Result, error};
use umiak_pipelines::{Feeder, Image, ModelFiles};

use crate::{Feed, Model, Options, Tensor};

/// The steps before a model's network, from the YAML file beside it.
#[derive(Debug)]
pub struct ImageSteps(Feeder);

impl Model {
    /// The steps that make this model's inputs of an image, for calibrating, verifying or timing it.
    pub fn image_steps(&self) -> Result<ImageSteps> {
        let file = self
            .files()
            .first()
            .ok_or_else(|| error!(Input, "a model from bytes has no YAML file with its steps"))?;
        let files = ModelFiles::on_disk(file).context(|| file.display())?;
        Feeder::new(self.import(&Options::default())?, files.folder())
            .map(ImageSteps)
            .context(|| file.display())
    }
}

impl ImageSteps {
    /// Each input under its name, with a batch of one.
    pub fn feed(&self, image: &Image) -> Result<Feed> {
        Ok(self.0.feed(image)?.into_iter().map(|(name, tensor)| (name, Tensor(tensor))).collect())
    }
}
