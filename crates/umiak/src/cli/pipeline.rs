//! The arguments that choose the models of a pipeline, and how they run.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use clap::Args;
use indicatif::ProgressBar;

use super::terminal;
use crate::{Backend, Download, OcrModels, PipelineOptions, Precision};

// These structs have plain comments, because clap would show a doc comment as a command's help.

// How the models run.
#[derive(Args)]
pub struct PipelineArguments {
    /// What runs the models [default: cuda if a GPU is usable, else cpu]
    #[arg(long, value_enum, help_heading = "Running")]
    backend: Option<Backend>,
    /// The type to compute in [default: fp16 for OCR on a GPU, else fp32]
    #[arg(long, value_enum, help_heading = "Running")]
    precision: Option<Precision>,
    /// The GPUs that share the work [default: 0]
    #[arg(long, value_name = "N,...", value_delimiter = ',', help_heading = "Running")]
    device: Vec<usize>,
    #[arg(from_global)]
    threads: Option<NonZeroUsize>,
}

impl PipelineArguments {
    pub fn options(&self) -> PipelineOptions {
        PipelineOptions {
            backend: self.backend,
            precision: self.precision,
            devices: self.device.clone(),
            threads: self.threads,
            on_download: Some(show_download),
        }
    }
}

/// Names each file on standard error as it is fetched, with a bar on a terminal.
pub fn show_download(download: &Download) {
    static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);
    let mut bar = BAR.lock().unwrap_or_else(PoisonError::into_inner);
    if bar.as_ref().is_none_or(|bar| bar.message() != download.name) {
        *bar = None;
        terminal::summary(format!("fetching {}", download.name));
        let template = "{wide_bar} {bytes}/{total_bytes} {bytes_per_sec}";
        *bar = Some(terminal::progress_bar(template).with_message(download.name.to_owned()));
    }
    if let Some(bar) = bar.as_ref() {
        bar.set_length(download.total.unwrap_or(download.done));
        bar.set_position(download.done);
        if download.total == Some(download.done) {
            bar.finish_and_clear();
        }
    }
}

// The models that read text.
#[derive(Args)]
pub struct OcrModelArguments {
    /// The text detector: a folder, an archive or a published name [default: PP-OCRv5_mobile_det]
    #[arg(long, value_name = "MODEL", help_heading = "OCR models")]
    det: Option<PathBuf>,
    /// The text recogniser [default: PP-OCRv5_mobile_rec]
    #[arg(long, value_name = "MODEL", help_heading = "OCR models")]
    rec: Option<PathBuf>,
    /// The recogniser's characters, one on each line, if it has no inference.yml
    #[arg(long, visible_alias = "dict", value_name = "FILE", help_heading = "OCR models")]
    characters: Option<PathBuf>,
    /// Turn pages upright with this classifier, such as PP-LCNet_x1_0_doc_ori
    #[arg(long, value_name = "MODEL", help_heading = "OCR models")]
    page_orientation: Option<PathBuf>,
    /// Flatten curved pages with this model, such as UVDoc
    #[arg(long, value_name = "MODEL", help_heading = "OCR models")]
    unwarp: Option<PathBuf>,
    /// Turn lines that are upside down with this classifier, such as PP-LCNet_x1_0_textline_ori
    #[arg(long, visible_alias = "cls", value_name = "MODEL", help_heading = "OCR models")]
    line_orientation: Option<PathBuf>,
}

impl OcrModelArguments {
    pub fn are_given(&self) -> bool {
        let models = [
            &self.det,
            &self.rec,
            &self.characters,
            &self.page_orientation,
            &self.unwarp,
            &self.line_orientation,
        ];
        models.iter().any(|model| model.is_some())
    }

    pub fn models(&self) -> OcrModels {
        let usual = OcrModels::default();
        let mut models = OcrModels::new(
            self.det.clone().unwrap_or(usual.detector),
            self.rec.clone().unwrap_or(usual.recognizer),
        );
        models.characters = self.characters.clone();
        models.page_orientation = self.page_orientation.clone();
        models.unwarping = self.unwarp.clone();
        models.line_orientation = self.line_orientation.clone();
        models
    }
}
