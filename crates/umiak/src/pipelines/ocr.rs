//! Reading text.

use umiak_ir::Result;
use umiak_pipelines::{Image, OcrModels, OcrPage, OcrSettings};

use super::PipelineOptions;
use super::compiler::BackendCompiler;
use crate::Backend;

/// Reads the text of pages, as PaddleOCR does. Threads that call one `Ocr` share its batches.
///
/// ```no_run
/// use umiak::{Document, Limits, Ocr, OcrModels, OcrSettings, PipelineOptions};
///
/// let ocr = Ocr::open(&OcrModels::default(), &PipelineOptions::default())?;
/// let settings = OcrSettings::default();
///
/// let scan = Document::open("scan.jpg", &Limits::default())?.decode(0)?;
/// print!("{}", ocr.read(&scan, &settings)?.text());
///
/// // Many files, side by side, and in order.
/// let read = |image: &umiak::Image| ocr.read(image, &settings);
/// umiak::for_each_page(&["report.pdf", "photos"], &Limits::default(), ocr.concurrency(), read, |result| {
///     let (page, text) = result?;
///     println!("{}: {} lines", page.path.display(), text.lines.len());
///     Ok(())
/// })?;
/// # Ok::<(), umiak::Error>(())
/// ```
#[derive(Debug)]
pub struct Ocr {
    pub(super) pipeline: std::sync::Arc<umiak_pipelines::Ocr>,
    backend: Backend,
}

impl Ocr {
    /// Finds and compiles the models. A published one that is not in the Hugging Face cache is fetched.
    pub fn open(models: &OcrModels, options: &PipelineOptions) -> Result<Self> {
        let compiler = BackendCompiler::new(options)?;
        Ok(Self {
            pipeline: umiak_pipelines::Ocr::open(&compiler, models)?.into(),
            backend: compiler.backend,
        })
    }

    /// Reads a page. The result does not depend on what other threads are reading.
    pub fn read(&self, page: &Image, settings: &OcrSettings) -> Result<OcrPage> {
        self.pipeline.read(page, settings)
    }

    /// How many simultaneous callers keep the machine busy.
    pub fn concurrency(&self) -> usize {
        self.pipeline.concurrency()
    }

    /// Runs every model once, so that the first callers do not wait for kernels to be compiled.
    pub fn warm_up(&self) -> Result<()> {
        self.pipeline.warm_up()
    }

    /// What runs the models.
    pub fn backend(&self) -> Backend {
        self.backend
    }
}
