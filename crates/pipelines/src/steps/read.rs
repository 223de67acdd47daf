//! Reads the steps of a YAML file. Each suite gives the same names its own meaning and defaults.

use umiak_ir::{Context, Result, bail, ensure};

use super::recipe::{Canvas, Recipe, Step};
use super::sizing::{Resize, Sizing};
use crate::models::{Config, Fields, Suite};
use crate::network::Normalization;
use crate::pixels::{Filter, Size};

const IMAGENET_MEAN: [f64; 3] = [0.485, 0.456, 0.406];
const IMAGENET_STD: [f64; 3] = [0.229, 0.224, 0.225];

impl Normalization {
    pub fn imagenet() -> Self {
        Self::new(1.0 / 255.0, IMAGENET_MEAN, IMAGENET_STD)
    }

    /// To the range from -1 to 1.
    pub fn symmetric() -> Self {
        Self::new(1.0 / 255.0, [0.5; 3], [0.5; 3])
    }
}

impl Recipe {
    /// The steps named in `handled` are left to the caller. Any other that is not known is an error.
    pub fn read(config: &Config, handled: &[&str]) -> Result<Self> {
        let (root, suite) = (config.fields(), config.suite());
        let is_rgb = suite != Suite::PaddleX1 || root.get("TransformsMode").text()?.as_deref() == Some("RGB");
        let mut reader = Reader {
            recipe: Self::new(is_rgb, Vec::new(), Normalization::NONE),
            config,
            suite,
            is_segmenter: root.has("Deploy")
                || root.get("_Attributes").get("model_type").text()?.as_deref() == Some("segmenter"),
            holds_floats: matches!(suite, Suite::PaddleX1 | Suite::PaddleSeg),
        };
        for step in config.steps()?.into_iter().filter(|step| !handled.contains(&step.name)) {
            reader.add(step).context(|| format!("the step `{}`", step.name))?;
        }
        Ok(reader.recipe)
    }
}

struct Reader<'a> {
    recipe: Recipe,
    config: &'a Config,
    suite: Suite,
    is_segmenter: bool,
    /// Whether the suite's own image would be floats by now, which a resize does not round.
    holds_floats: bool,
}

impl Reader<'_> {
    fn add(&mut self, step: Fields) -> Result<()> {
        let size = |key| step.get(key).needed(Fields::pair);
        let count = |key| step.get(key).needed(Fields::count);
        match step.name {
            "DecodeImage" => self.decode(step),
            "Resize" => self.resize(step),
            "ResizeImage" => match step.get("resize_short").count()? {
                Some(short) => self.add_resize(step, Resize::new(Sizing::ShortSide(short, None))),
                None => self.add_resize(step, Resize::new(Sizing::Exactly(size("size")?))),
            },
            "ResizeByShort" => {
                let sizing = Sizing::ShortSide(count("short_size")?, limit(step.get("max_size"))?);
                self.add_resize(step, Resize::new(sizing))
            }
            "ResizeByLong" => self.add_resize(step, Resize::new(Sizing::LongSide(count("long_size")?))),
            "ResizeTableImage" => self.add_resize(step, Resize::new(Sizing::LongSide(count("max_len")?))),
            "LimitLong" => {
                let (least, most) = (step.get("min_long").count()?, step.get("max_long").count()?);
                let sizing = Sizing::LongSideBetween(least.unwrap_or(0), most.unwrap_or(usize::MAX));
                self.add_resize(step, Resize::new(sizing))
            }
            "CropImage" => self.push(Step::CentreCrop(step.get("size").pair()?.unwrap_or([224; 2]))),
            "CenterCrop" => self.push(Step::CentreCrop(size("crop_size")?)),
            "Normalize" | "NormalizeImage" => self.normalize(step),
            "Permute" => self.permute(step),
            "PadStride" => match limit(step.get("stride"))? {
                Some(stride) => self.pad(Canvas::MultipleOf(stride), [0.0; 3]),
                None => Ok(()),
            },
            "Pad" => {
                let value = step.get("fill_value").numbers()?.unwrap_or([114.0; 3]);
                self.pad(Canvas::AtLeast(swapped(size("size")?)), value)
            }
            "Padding" => self.padding(step),
            "PaddingTableImage" => self.pad(Canvas::AtLeast([size("size")?[0]; 2]), [0.0; 3]),
            "UniMERNetImgDecode" => self.push(Step::CentreFormula(swapped(size("input_size")?))),
            "MinMaxResize" => self.push(Step::BoundFormula(size("min_dimensions")?, size("max_dimensions")?)),
            "LatexTestTransform" => self.push(Step::Grey { is_unrounded: false }),
            "UniMERNetTestTransform" => {
                self.apply(Normalization::new(1.0 / 255.0, [0.7931; 3], [0.1738; 3]));
                self.push(Step::Grey { is_unrounded: true })
            }
            "LatexImageFormat" => self.pad(Canvas::MultipleOf(16), [1.0; 3]),
            "UniMERNetImageFormat" => self.pad(Canvas::MultipleOf(32), [1.0; 3]),
            // The graph always gets channels first, and the rest concern only training.
            "ToCHWImage" | "KeepKeys" => Ok(()),
            name if name.ends_with("Encode") || name.starts_with("Arrange") => Ok(()),
            _ => bail!(
                Unsupported,
                "Umiak does not know it; prepare the tensors yourself, and use `umiak run`"
            ),
        }
    }

    fn push(&mut self, step: Step) -> Result<()> {
        ensure!(self.recipe.padding.is_none(), Unsupported, "it comes after padding, which Umiak does last");
        self.recipe.steps.push(step);
        Ok(())
    }

    fn decode(&mut self, step: Fields) -> Result<()> {
        self.recipe.is_rgb = match step.get("img_mode").text()?.as_deref() {
            Some("BGR") => false,
            Some("RGB") => true,
            None => step.get("to_rgb").flag()?.unwrap_or(true),
            Some(other) => bail!(Unsupported, "its `img_mode` is `{other}`, and only BGR and RGB are known"),
        };
        Ok(())
    }

    fn resize(&mut self, step: Fields) -> Result<()> {
        use Suite::*;
        let target = step.get("target_size");
        if !target.is_list() && target.number()? == Some(-1.0) {
            return Ok(());
        }
        let size = target.needed(Fields::pair)?;
        let is_width_first = self.suite == PaddleX1 || self.is_segmenter && self.suite != PaddleX2;
        let size = if is_width_first { size } else { swapped(size) };
        let (short, long) = (size[0].min(size[1]), size[0].max(size[1]));
        let is_paddlex_segmenter = self.suite == PaddleX3 && self.is_segmenter;
        // PaddleDetection 1.x has `max_size` in place of `keep_ratio`.
        let is_early = step.has("max_size");
        let by_default = is_paddlex_segmenter || self.suite == PaddleDetection && !is_early;
        let sizing =
            match (limit(step.get("max_size"))?, step.get("keep_ratio").flag()?.unwrap_or(by_default)) {
                (Some(most), _) => Sizing::ShortSide(short, Some(most)),
                (None, false) => Sizing::Exactly(size),
                (None, true) if self.suite == PaddleX2 => Sizing::Within(size),
                (None, true) => Sizing::ShortSide(short, Some(long)),
            };
        let resize = Resize {
            multiple: step.get("size_divisor").count()?.unwrap_or(if is_paddlex_segmenter { 32 } else { 1 }),
            filter: if self.suite == PaddleX3 && !self.is_segmenter { Filter::Cubic } else { Filter::Linear },
            keeps_scale: self.suite == PaddleDetection,
            ..Resize::new(sizing)
        };
        self.add_resize(step, resize)
    }

    fn add_resize(&mut self, step: Fields, resize: Resize) -> Result<()> {
        let named = step.get("interp").text()?.or(step.get("interpolation").text()?);
        let filter = match named.map(|name| name.to_uppercase()).as_deref() {
            None => resize.filter,
            Some("0" | "NEAREST") => Filter::Nearest,
            // A random choice is for training.
            Some("1" | "LINEAR" | "BILINEAR" | "RANDOM") => Filter::Linear,
            Some("2" | "CUBIC" | "BICUBIC") => Filter::Cubic,
            Some("3" | "AREA" | "BOX") => Filter::Area,
            Some("4" | "LANCZOS" | "LANCZOS4") => Filter::Lanczos,
            Some(other) => bail!(Unsupported, "the interpolation `{other}` is not known"),
        };
        let uses_pillow = step.get("backend").text()?.is_some_and(|name| name.eq_ignore_ascii_case("pil"));
        self.push(Step::Resize(Resize { filter, uses_pillow, is_unrounded: self.holds_floats, ..resize }))
    }

    fn normalize(&mut self, step: Fields) -> Result<()> {
        let (mean, std) =
            if self.is_segmenter { ([0.5; 3], [0.5; 3]) } else { (IMAGENET_MEAN, IMAGENET_STD) };
        let (mean, std) =
            (step.get("mean").numbers()?.unwrap_or(mean), step.get("std").numbers()?.unwrap_or(std));
        // PaddleX 1 and 2 have the range of the pixels, and always scale by it.
        let least = step.get("min_val").numbers::<3>()?.unwrap_or([0.0; 3]);
        let most = step.get("max_val").numbers::<3>()?.unwrap_or([255.0; 3]);
        let range = [0, 1, 2].map(|channel| most[channel] - least[channel]);
        ensure!(!std.contains(&0.0) && !range.contains(&0.0), Model, "it divides by zero");
        if let Some(scale) = step.get("scale").number()? {
            self.apply(Normalization::new(scale, [0.0; 3], [1.0; 3]));
        } else if step.has("max_val") || step.get("is_scale").flag()?.unwrap_or(true) {
            self.apply(Normalization::new(1.0, least, range));
        }
        let skips_statistics = match step.get("norm_type").text()?.as_deref() {
            None | Some("mean_std") => false,
            Some("none") => self.suite == Suite::PaddleDetection,
            Some(_) => true,
        };
        if !skips_statistics {
            self.apply(Normalization::new(1.0, mean, std));
        }
        Ok(())
    }

    fn apply(&mut self, normalization: Normalization) {
        self.holds_floats = true;
        self.recipe.normalization = self.recipe.normalization.then(&normalization);
        if let Some((_, value)) = &mut self.recipe.padding {
            *value = normalization.apply(*value);
        }
    }

    fn permute(&mut self, step: Fields) -> Result<()> {
        if step.get("to_bgr").flag()? == Some(true) {
            let recipe = &mut self.recipe;
            recipe.is_rgb = !recipe.is_rgb;
            recipe.normalization.scale.reverse();
            recipe.normalization.offset.reverse();
            recipe.padding.iter_mut().for_each(|(_, value)| value.reverse());
        }
        Ok(())
    }

    /// The step of PaddleSeg, and of PaddleX 1 and 2.
    fn padding(&mut self, step: Fields) -> Result<()> {
        let is_at_corner = step.get("pad_mode").number()?.is_none_or(|mode| mode == 0.0);
        ensure!(is_at_corner, Unsupported, "only `pad_mode` 0, at the right and bottom, is known");
        let stride = step.get("coarsest_stride").count()?;
        let canvas = match step.get("target_size").pair()? {
            Some(size) => Canvas::AtLeast(if self.suite == Suite::PaddleX2 { swapped(size) } else { size }),
            None => Canvas::MultipleOf(stride.or(step.get("size_divisor").count()?).unwrap_or(32)),
        };
        let usual = if step.has("coarsest_stride") { 0.0 } else { 127.5 };
        self.pad(canvas, step.get("im_padding_value").numbers()?.unwrap_or([usual; 3]))
    }

    fn pad(&mut self, canvas: Canvas, value: [f64; 3]) -> Result<()> {
        match (self.recipe.padding, canvas) {
            (None, _) => self.recipe.padding = Some((canvas, value)),
            (Some((Canvas::AtLeast(size), _)), Canvas::MultipleOf(multiple))
                if size.iter().all(|extent| extent % multiple == 0) => {}
            _ => bail!(Unsupported, "{} pads twice, which Umiak does not do", self.config.file_name),
        }
        Ok(())
    }
}

/// A limit that 0 or -1 turns off.
fn limit(field: Fields) -> Result<Option<usize>> {
    if field.number()?.is_some_and(|number| number > 0.0) { field.count() } else { Ok(None) }
}

fn swapped([first, second]: Size) -> Size {
    [second, first]
}
