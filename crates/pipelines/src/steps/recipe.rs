//! A model's steps as data, and running them on an image.

use umiak_ir::{DType, Result, bail, ensure};

use super::formula;
use super::sizing::{Borrowed, Resize, Sizing, check_size};
use crate::network::{InputForm, Normalization, Pixels, Sample};
use crate::pixels::{Image, Size};

/// A step on the host. It sees blue, green and red, whatever order the model takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Step {
    Resize(Resize),
    CentreCrop(Size),
    /// Crops a formula to its ink, and centres it on black.
    CentreFormula(Size),
    /// Brings a formula between a least and a most size.
    BoundFormula(Size, Size),
    Grey {
        is_unrounded: bool,
    },
}

/// How the canvas grows at the right and bottom.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Canvas {
    AtLeast(Size),
    MultipleOf(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Recipe {
    pub is_rgb: bool,
    pub steps: Vec<Step>,
    pub normalization: Normalization,
    /// With the value of the new pixels, after normalising.
    pub(super) padding: Option<(Canvas, [f64; 3])>,
}

pub(crate) struct Prepared {
    pub sample: Sample,
    /// The size before padding.
    pub size: Size,
    /// Of the width and the height.
    pub scales: [f64; 2],
}

impl Recipe {
    pub fn new(is_rgb: bool, steps: Vec<Step>, normalization: Normalization) -> Self {
        Self { is_rgb, steps, normalization, padding: None }
    }

    pub fn only_normalizes(&self) -> bool {
        self.steps.is_empty() && self.padding.is_none()
    }

    pub fn form(&self) -> InputForm {
        let gives_floats = |step: &Step| {
            matches!(
                step,
                Step::Resize(Resize { is_unrounded: true, .. }) | Step::Grey { is_unrounded: true }
            )
        };
        InputForm {
            dtype: if self.steps.iter().any(gives_floats) { DType::F32 } else { DType::U8 },
            normalization: self.normalization,
            padding: self.padding.map(|(_, value)| value),
        }
    }

    /// The canvas, if it is the same for all images.
    pub fn fixed_canvas(&self) -> Option<Size> {
        let mut fixed = None;
        for step in &self.steps {
            fixed = match *step {
                Step::Resize(resize @ Resize { sizing: Sizing::Exactly(size), .. }) => {
                    Some(resize.plan(size).0)
                }
                Step::Resize(resize) => fixed.map(|size| resize.plan(size).0),
                Step::CentreCrop(size) | Step::CentreFormula(size) => Some(size),
                Step::BoundFormula(..) => None,
                Step::Grey { .. } => fixed,
            };
        }
        match (self.padding, self.steps.last()) {
            // The suites pad to a size that the resized image fits in.
            (Some((Canvas::AtLeast(size), _)), Some(_)) if fixed.is_none() => Some(size),
            _ => fixed.map(|size| self.canvas(size)),
        }
    }

    fn canvas(&self, size: Size) -> Size {
        match self.padding {
            Some((Canvas::AtLeast(least), _)) => [0, 1].map(|axis| size[axis].max(least[axis])),
            Some((Canvas::MultipleOf(multiple), _)) => size.map(|extent| extent.next_multiple_of(multiple)),
            None => size,
        }
    }

    pub fn prepare(&self, image: &Image) -> Result<Prepared> {
        let (mut pixels, mut scales) = (None, [1.0; 2]);
        for step in &self.steps {
            let source = pixels.as_ref().map_or(Borrowed::Bytes(image), Borrowed::of);
            let (result, [x, y]) = self.apply(step, source)?;
            (pixels, scales) = (Some(result), [scales[0] * x, scales[1] * y]);
        }
        let pixels = self.in_channel_order(pixels.unwrap_or_else(|| Pixels::Bytes(image.clone())));
        let (size, canvas) = (pixels.size(), self.canvas(pixels.size()));
        check_size(canvas)?;
        Ok(Prepared { sample: Sample::new(pixels, canvas), size, scales })
    }

    pub fn in_channel_order(&self, pixels: Pixels) -> Pixels {
        match pixels {
            Pixels::Bytes(image) if self.is_rgb => Pixels::Bytes(image.with_channels_reversed()),
            Pixels::Floats(image) if self.is_rgb => Pixels::Floats(image.with_channels_reversed()),
            _ => pixels,
        }
    }

    fn apply(&self, step: &Step, source: Borrowed) -> Result<(Pixels, [f64; 2])> {
        let pixels = match (*step, source) {
            (Step::Resize(resize), _) => return resize.apply(source),
            (Step::CentreCrop(size), _) => centre_crop(source, size)?,
            (Step::CentreFormula(size), Borrowed::Bytes(image)) => {
                Pixels::Bytes(formula::centre(image, size, self.is_rgb)?)
            }
            (Step::BoundFormula(least, most), Borrowed::Bytes(image)) => {
                Pixels::Bytes(formula::bound(image, least, most, self.is_rgb))
            }
            (Step::Grey { is_unrounded }, Borrowed::Bytes(image)) => {
                formula::grey(image, self.is_rgb, is_unrounded)
            }
            (_, Borrowed::Floats(_)) => bail!(Unsupported, "a step for formulas comes after normalising"),
        };
        Ok((pixels, [1.0; 2]))
    }
}

fn centre_crop(source: Borrowed, size: Size) -> Result<Pixels> {
    let [width, height] = source.size();
    ensure!(
        width >= size[0] && height >= size[1],
        Input,
        "it is {width} x {height} pixels, and the model crops {} x {} out of it",
        size[0],
        size[1]
    );
    let corner = [(width - size[0]) / 2, (height - size[1]) / 2];
    Ok(match source {
        Borrowed::Bytes(image) => Pixels::Bytes(image.cropped(corner, size)),
        Borrowed::Floats(image) => Pixels::Floats(image.cropped(corner, size)),
    })
}
