//! A model's inputs from a file: tensors as they are, or images through the model's own steps.

use std::cell::OnceCell;
use std::path::Path;

use umiak_ir::{Context, Result, ensure};
use umiak_pipelines::is_image;

use crate::{Document, Feed, ImageSteps, Limits, Model, npy};

pub struct FeedReader<'a> {
    model: &'a Model,
    /// Read for the first image.
    steps: OnceCell<Result<ImageSteps>>,
}

impl<'a> FeedReader<'a> {
    pub fn new(model: &'a Model) -> Self {
        Self { model, steps: OnceCell::new() }
    }

    /// A PDF or a TIFF gives inputs for each page.
    pub fn all(&self, path: &Path) -> Result<Vec<Feed>> {
        self.read(path, usize::MAX)
    }

    pub fn one(&self, path: &Path) -> Result<Feed> {
        Ok(self.read(path, 1)?.remove(0))
    }

    fn read(&self, path: &Path, most_pages: usize) -> Result<Vec<Feed>> {
        if !is_image(path) {
            return Ok(vec![npy::read_feed(path, &self.model.input_names())?]);
        }
        let steps = self.steps.get_or_init(|| self.model.image_steps()).as_ref().map_err(Clone::clone)?;
        let document = Document::open(path, &Limits::default()).context(|| path.display())?;
        let count = document.page_count();
        ensure!(count <= most_pages, Input, "{}: it has {count} pages, and an input is one", path.display());
        (0..count)
            .map(|page| steps.feed(&document.decode(page)?))
            .collect::<Result<_>>()
            .context(|| path.display())
    }
}
