//! Images in memory, and the arithmetic that OpenCV and Pillow do on them.
//!
//! A model's answers change with the last bit of its input, so these give the same pixels, not similar ones.

mod bilinear;
mod image;
pub(crate) mod pillow;
mod resample;
mod warp;

pub(crate) use self::bilinear::{resize_bilinear, resize_bilinear_with};
pub use self::image::Image;
pub(crate) use self::image::{Size, luma};
pub(crate) use self::resample::{Filter, resample, steps_between};
pub(crate) use self::warp::{Quad, warp_to_rectangle};
