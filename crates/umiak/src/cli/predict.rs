//! `umiak predict`

use std::path::PathBuf;
use std::time::Instant;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use umiak_ir::{Result, ensure};

use super::pages::{Answer, PageArguments};
use super::pipeline::{OcrModelArguments, PipelineArguments};
use crate::{Image, MergeMode, Ocr, PredictSettings, Prediction, Predictor, Task};

const EXAMPLES: &str = "\
Examples:
  umiak predict PP-DocLayout-S page.png --draw out
  umiak predict ppyolo_tiny.zip photos/ --threshold 0.3 --json
  umiak predict SLANet table.jpg --det PP-OCRv5_mobile_det --rec PP-OCRv5_mobile_rec > table.html

The task and the steps come from the model's inference.yml, infer_cfg.yml, deploy.yaml or model.yml.";

/// Classify images, or find their objects, layout, segments, table or formula
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A folder or an archive with the model and its YAML file, or a published name
    #[arg(value_name = "MODEL")]
    model: PathBuf,
    #[command(flatten)]
    pages: PageArguments,
    /// How many classes to give [default: the model's]
    #[arg(long, value_name = "N", help_heading = "Answers")]
    top_k: Option<usize>,
    /// The score above which a box or a class is kept [default: the model's]
    #[arg(long, value_name = "P", help_heading = "Answers")]
    threshold: Option<f64>,
    /// Drop boxes that overlap better ones
    #[arg(long, help_heading = "Answers")]
    layout_nms: bool,
    /// Multiply the width and the height of each box by this
    #[arg(long, value_name = "R", help_heading = "Answers")]
    layout_unclip_ratio: Option<f64>,
    /// Of a box and one inside it, keep both, the outer or the inner
    #[arg(long, value_name = "MODE", value_parser = merge_mode(), help_heading = "Answers")]
    layout_merge: Option<MergeMode>,
    #[command(flatten)]
    ocr: OcrModelArguments,
    #[command(flatten)]
    pipeline: PipelineArguments,
}

fn merge_mode() -> impl TypedValueParser<Value = MergeMode> {
    PossibleValuesParser::new(["union", "large", "small"]).try_map(|name| serde_json::from_value(name.into()))
}

pub fn run(arguments: Arguments) -> Result<()> {
    let start = Instant::now();
    let mut settings = PredictSettings::default();
    settings.top_k = arguments.top_k;
    settings.threshold = arguments.threshold;
    settings.layout_nms = arguments.layout_nms.then_some(true);
    settings.layout_unclip_ratio = arguments.layout_unclip_ratio.map(|ratio| [ratio; 2]);
    settings.layout_merge = arguments.layout_merge;
    settings.validate()?;
    arguments.pages.check()?;

    let options = arguments.pipeline.options();
    let mut predictor = Predictor::open(&arguments.model, &options)?;
    if arguments.ocr.are_given() {
        let task = predictor.task();
        ensure!(task == Task::Table, Input, "OCR models serve only tables, and this model's task is {task}");
        predictor = predictor.with_ocr(&Ocr::open(&arguments.ocr.models(), &options)?)?;
    }
    arguments.pages.answer_each(start, predictor.concurrency(), |image| predictor.predict(image, &settings))
}

impl Answer for Prediction {
    const COMMAND: &str = "predict";

    fn text(&self) -> String {
        self.to_string()
    }

    fn draw(&self, page: &Image) -> Image {
        self.draw(page)
    }
}
