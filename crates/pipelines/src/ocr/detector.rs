//! Finding the lines of text on a page.

use std::borrow::Cow;

use umiak_ir::{Context, DType, Result, Tensor, bail, ensure};

use super::boxes::{BoxRules, ProbabilityMap};
use super::settings::{OcrSettings, SideLimit};
use crate::geometry::Point;
use crate::models::{Config, ModelFiles};
use crate::network::{Batching, Compiler, Network, Normalization, Pixels, Sample, Source};
use crate::pixels::{Image, Size, resize_bilinear};
use crate::steps::Recipe;

/// The network halves its input five times.
const STRIDE: usize = 32;

pub(crate) struct Detector {
    network: Network,
    steps: DetectorSteps,
}

/// What the model's file says, or what PaddleOCR assumes of a model without one.
pub(crate) struct DetectorSteps {
    pub recipe: Recipe,
    /// A fixed height and width, and whether the width follows the page's proportions instead.
    fixed_size: Option<(Size, bool)>,
    rules: BoxRules,
    /// The settings for using the model alone. A pipeline has its own.
    pub settings: OcrSettings,
}

impl DetectorSteps {
    pub fn read(config: Option<&Config>) -> Result<Self> {
        let Some(config) = config else {
            let recipe = Recipe::new(false, Vec::new(), Normalization::imagenet());
            return Ok(Self {
                recipe,
                fixed_size: None,
                rules: BoxRules::default(),
                settings: OcrSettings::default(),
            });
        };
        Self::from_file(config).context(|| config.file_name)
    }

    fn from_file(config: &Config) -> Result<Self> {
        let after = config.fields().get("PostProcess");
        match after.get("name").text()?.as_deref() {
            Some("DBPostProcess" | "DistillationDBPostProcess") => {}
            Some(name) => {
                bail!(Unsupported, "it ends in `{name}`, and a text detector ends in `DBPostProcess`")
            }
            None => bail!(Input, "it is not a text detector's, which ends in `DBPostProcess`"),
        }
        let recipe = Recipe::read(config, &["DetResizeForTest"])?;
        ensure!(
            recipe.only_normalizes(),
            Unsupported,
            "a text detector can resize only by `DetResizeForTest`"
        );
        let resize = config.steps()?.into_iter().find(|step| step.name == "DetResizeForTest");
        let resize = resize.unwrap_or(after.get("DetResizeForTest"));
        let shrinks = config.model_name().starts_with("PP-OCRv") && !config.model_name().contains("seal");
        let side = resize.get("resize_long").count()?.or(resize.get("limit_side_len").count()?);
        let settings = OcrSettings {
            limit_side_len: side.unwrap_or(if shrinks { 960 } else { 736 }),
            limit_type: match resize.get("limit_type").text()?.as_deref() {
                Some("resize_long") => SideLimit::ResizeLong,
                kind if kind.map_or(shrinks, |kind| kind == "max") => SideLimit::Max,
                _ => SideLimit::Min,
            },
            thresh: after.get("thresh").number()?.unwrap_or(0.3),
            box_thresh: after.get("box_thresh").number()?.unwrap_or(0.6),
            unclip_ratio: after.get("unclip_ratio").number()?.unwrap_or(2.0),
            ..OcrSettings::default()
        };
        let keeps_ratio = resize.get("keep_ratio").flag()?.unwrap_or(false);
        let fixed_size =
            resize.get("image_shape").pair()?.map(|[height, width]| ([width, height], keeps_ratio));
        Ok(Self { recipe, fixed_size, rules: BoxRules::read(after)?, settings })
    }

    pub fn sample(&self, page: &Image, settings: &OcrSettings) -> Sample {
        let page = padded_if_tiny(page);
        let size = match self.fixed_size {
            Some((size, false)) => size,
            Some(([_, height], true)) => {
                let width = (page.width() * height).div_ceil(page.height()).min(settings.max_side_limit);
                [width.next_multiple_of(STRIDE), height]
            }
            None => limited_size(page.size(), settings),
        };
        Sample::new(self.recipe.in_channel_order(Pixels::Bytes(resize_bilinear(&page, size))), size)
    }
}

fn is_tiny(page: &Image) -> bool {
    page.width() + page.height() < 2 * STRIDE
}

fn padded_size(page: &Image) -> Size {
    if is_tiny(page) { page.size().map(|extent| extent.max(STRIDE)) } else { page.size() }
}

fn padded_if_tiny(page: &Image) -> Cow<'_, Image> {
    if is_tiny(page) { Cow::Owned(page.placed([0, 0], padded_size(page), 0)) } else { Cow::Borrowed(page) }
}

fn limited_size(size: Size, settings: &OcrSettings) -> Size {
    let scaled = |size: Size, ratio: f64| size.map(|extent| (extent as f64 * ratio) as usize);
    let to_limit = |side: usize| settings.limit_side_len as f64 / side as f64;
    let (short, long) = (size[0].min(size[1]), size[0].max(size[1]));
    let ratio = match settings.limit_type {
        SideLimit::Min => to_limit(short).max(1.0),
        SideLimit::Max => to_limit(long).min(1.0),
        SideLimit::ResizeLong => to_limit(long),
    };
    let size = scaled(size, ratio);
    let size = scaled(size, (settings.max_side_limit as f64 / size[0].max(size[1]) as f64).min(1.0));
    size.map(|extent| ((extent as f64 / STRIDE as f64).round_ties_even() as usize).max(1) * STRIDE)
}

impl Detector {
    pub fn open(compiler: &dyn Compiler, files: &ModelFiles, config: Option<&Config>) -> Result<Self> {
        let steps = DetectorSteps::read(config)?;
        let size = steps.fixed_size.filter(|&(_, keeps_ratio)| !keeps_ratio).map(|(size, _)| size);
        let source = Source::import_for(compiler, files.model(), size)?;
        let halves = compiler.computes_in_fp16(true);
        let graph = source.wrap(&steps.recipe.form(), |b, outputs| {
            let is_map = b.rank(outputs[0]) == 4 && b.dtype(outputs[0]).is_float();
            ensure!(is_map, Input, "it is not a text detector: it gives {}, not a map", b.ty(outputs[0]));
            let map = b.slice(outputs[0], 1, 0, 1)?;
            Ok(vec![b.cast(map, if halves { DType::F16 } else { DType::F32 })?])
        })?;
        let batching = Batching { suits_fp16: true, ..Batching::ONE_AT_A_TIME };
        Ok(Self { network: Network::new(compiler, graph, batching)?, steps })
    }

    pub fn steps(&self) -> &DetectorSteps {
        &self.steps
    }

    /// The probability that each pixel is text.
    pub fn run(&self, sample: Sample) -> Result<Tensor> {
        Ok(self.network.run(sample)?.remove(0))
    }

    /// The boxes and their scores, from the bottom of the page up.
    pub fn boxes(&self, map: &Tensor, page: &Image, settings: &OcrSettings) -> Vec<([Point; 4], f64)> {
        ProbabilityMap::new(map).boxes(self.steps.rules, settings, page.size())
    }
}
