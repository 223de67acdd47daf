//! `umiak ocr`

use std::time::{Duration, Instant};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use umiak_ir::Result;

use super::pages::{Answer, PageArguments};
use super::pipeline::{OcrModelArguments, PipelineArguments};
use crate::{Image, Ocr, OcrPage, OcrSettings, SideLimit};

const EXAMPLES: &str = "\
Examples:
  umiak ocr scan.jpg report.pdf photos/
  umiak ocr scans/ --det PP-OCRv5_server_det --rec PP-OCRv5_server_rec --json > pages.jsonl
  umiak ocr receipt.png --det ch_PP-OCRv4_det_infer --rec ch_PP-OCRv4_rec_infer --characters ppocr_keys_v1.txt

A file that cannot be read is reported, the rest are read, and the exit status is 1.";

/// Read the text of images and PDFs
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    pages: PageArguments,
    #[command(flatten)]
    models: OcrModelArguments,
    /// Also give each word and its box, in the JSON and the drawings
    #[arg(long, help_heading = "Reading")]
    word_boxes: bool,
    /// The length in pixels that --limit-type applies
    #[arg(long, value_name = "N", default_value_t = OcrSettings::default().limit_side_len, help_heading = "Reading")]
    limit_side_len: usize,
    /// Enlarge a page's short side to that length, shrink its long side to it, or make its long side that long
    #[arg(long, value_name = "TYPE", default_value = "min", value_parser = side_limit(), help_heading = "Reading")]
    limit_type: SideLimit,
    /// The longest side that the detector sees
    #[arg(long, value_name = "N", default_value_t = OcrSettings::default().max_side_limit, help_heading = "Reading")]
    max_side_limit: usize,
    /// The probability above which a pixel is text
    #[arg(long, value_name = "P", default_value_t = OcrSettings::default().thresh, help_heading = "Reading")]
    thresh: f64,
    /// The least mean probability of a box
    #[arg(long, value_name = "P", default_value_t = OcrSettings::default().box_thresh, help_heading = "Reading")]
    box_thresh: f64,
    /// How far a box is grown
    #[arg(long, value_name = "R", default_value_t = OcrSettings::default().unclip_ratio, help_heading = "Reading")]
    unclip_ratio: f64,
    /// The least score of a line that is kept
    #[arg(long, value_name = "P", default_value_t = OcrSettings::default().rec_score_thresh, help_heading = "Reading")]
    rec_score_thresh: f64,
    #[command(flatten)]
    pipeline: PipelineArguments,
}

fn side_limit() -> impl TypedValueParser<Value = SideLimit> {
    PossibleValuesParser::new(["min", "max", "resize_long"])
        .try_map(|name| serde_json::from_value(name.into()))
}

pub fn run(arguments: Arguments) -> Result<()> {
    let start = Instant::now();
    let mut settings = OcrSettings::default();
    settings.word_boxes = arguments.word_boxes;
    settings.limit_side_len = arguments.limit_side_len;
    settings.limit_type = arguments.limit_type;
    settings.max_side_limit = arguments.max_side_limit;
    settings.thresh = arguments.thresh;
    settings.box_thresh = arguments.box_thresh;
    settings.unclip_ratio = arguments.unclip_ratio;
    settings.rec_score_thresh = arguments.rec_score_thresh;
    settings.validate()?;
    arguments.pages.check()?;
    let ocr = Ocr::open(&arguments.models.models(), &arguments.pipeline.options())?;
    arguments.pages.answer_each(start, ocr.concurrency(), |page| ocr.read(page, &settings))
}

impl Answer for OcrPage {
    const COMMAND: &str = "ocr";

    fn text(&self) -> String {
        self.text()
    }

    fn draw(&self, page: &Image) -> Image {
        self.draw(page)
    }

    fn stages(&self) -> Vec<(&'static str, Duration)> {
        let timings = self.timings;
        vec![
            ("straightening", timings.straightening),
            ("resizing", timings.resizing),
            ("detection", timings.detection),
            ("boxes", timings.boxes),
            ("cropping", timings.cropping),
            ("recognition", timings.recognition),
        ]
    }
}
