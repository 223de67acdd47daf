//! The rules by which steps choose a size, and the resizing itself.

use umiak_ir::{Result, ensure};

use crate::network::Pixels;
use crate::pixels::{Filter, Image, Size, pillow, resample, resize_bilinear_with, steps_between};

/// A thin strip that is scaled by its short side could otherwise take all memory.
const MAX_PIXELS: usize = 100_000_000;

/// The input of a step. The first one reads the caller's image, which is not copied.
#[derive(Clone, Copy)]
pub(crate) enum Borrowed<'a> {
    Bytes(&'a Image),
    Floats(&'a Image<f32>),
}

impl<'a> Borrowed<'a> {
    pub fn of(pixels: &'a Pixels) -> Self {
        match pixels {
            Pixels::Bytes(image) => Self::Bytes(image),
            Pixels::Floats(image) => Self::Floats(image),
        }
    }

    pub fn size(self) -> Size {
        match self {
            Self::Bytes(image) => image.size(),
            Self::Floats(image) => image.size(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sizing {
    Exactly(Size),
    /// As large as fits in a box of this width and height.
    Within(Size),
    /// The short side gets the first length, unless the long side would then pass the second.
    ShortSide(usize, Option<usize>),
    LongSide(usize),
    /// The long side is brought into this range.
    LongSideBetween(usize, usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Resize {
    pub sizing: Sizing,
    /// Both sides are then rounded up to a multiple of this.
    pub multiple: usize,
    pub filter: Filter,
    pub uses_pillow: bool,
    /// Whether the result is left as floats.
    pub is_unrounded: bool,
    /// Whether pixels are sampled by the scale itself, and not by the ratio of the rounded sizes.
    pub keeps_scale: bool,
}

impl Resize {
    pub fn new(sizing: Sizing) -> Self {
        let filter = Filter::Linear;
        Self { sizing, multiple: 1, filter, uses_pillow: false, is_unrounded: false, keeps_scale: false }
    }

    /// The new size, and the scale on each axis.
    pub fn plan(&self, size: Size) -> (Size, [f64; 2]) {
        let [width, height] = size.map(|extent| extent as f64);
        let (short, long) = (width.min(height), width.max(height));
        let scales = match self.sizing {
            Sizing::Exactly(target) => [target[0] as f64 / width, target[1] as f64 / height],
            Sizing::Within(target) => [(target[0] as f64 / width).min(target[1] as f64 / height); 2],
            Sizing::ShortSide(target, Some(most))
                if (target as f64 / short * long).round_ties_even() > most as f64 =>
            {
                [most as f64 / long; 2]
            }
            Sizing::ShortSide(target, _) => [target as f64 / short; 2],
            Sizing::LongSide(target) => [target as f64 / long; 2],
            Sizing::LongSideBetween(least, most) => [long.max(least as f64).min(most as f64) / long; 2],
        };
        let side = |axis: usize| ((size[axis] as f64 * scales[axis]).round_ties_even() as usize).max(1);
        let target = [0, 1].map(|axis| side(axis).next_multiple_of(self.multiple));
        (
            target,
            if self.keeps_scale { scales } else { [target[0] as f64 / width, target[1] as f64 / height] },
        )
    }

    pub fn apply(&self, source: Borrowed) -> Result<(Pixels, [f64; 2])> {
        let (size, scales) = self.plan(source.size());
        check_size(size)?;
        let steps =
            if self.keeps_scale { scales.map(f64::recip) } else { steps_between(source.size(), size) };
        let pixels = match source {
            Borrowed::Floats(image) => {
                Pixels::Floats(resample(image, size, steps, self.filter, |value| value))
            }
            Borrowed::Bytes(image) if self.is_unrounded => {
                Pixels::Floats(resample(image, size, steps, self.filter, |value| value))
            }
            Borrowed::Bytes(image) => Pixels::Bytes(match self.filter {
                _ if size == image.size() => image.clone(),
                filter if self.uses_pillow => pillow::resize(image, size, filter),
                Filter::Linear => resize_bilinear_with(image, size, steps),
                filter => resample(image, size, steps, filter, to_byte),
            }),
        };
        Ok((pixels, scales))
    }
}

/// Rounds ties to even: adding 2^23 leaves the integer in the low bits.
fn to_byte(value: f32) -> u8 {
    (value.clamp(0.0, 255.0) + (1 << 23) as f32).to_bits() as u8
}

pub(super) fn check_size([width, height]: Size) -> Result<()> {
    ensure!(
        width.saturating_mul(height) <= MAX_PIXELS,
        Input,
        "the model's steps would make it {width} x {height} pixels, and the limit is {MAX_PIXELS}"
    );
    Ok(())
}
