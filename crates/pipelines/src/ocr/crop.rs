//! Cutting a line out of its page.

use crate::geometry::{Point, distance, least_rectangle};
use crate::pixels::{Image, warp_to_rectangle};

/// A crop this many times as high as wide holds vertical text.
const UPRIGHT: f64 = 1.5;

/// The line, level, and whether it was turned for being vertical. `None` if the box encloses nothing.
pub(super) fn crop_line(page: &Image, corners: &[Point; 4]) -> Option<(Image, bool)> {
    let (rectangle, _) = least_rectangle(corners)?;
    let [top_left, top_right, bottom_right, bottom_left] = rectangle;
    let width = distance(top_left, top_right).max(distance(bottom_right, bottom_left)) as usize;
    let height = distance(top_left, bottom_left).max(distance(top_right, bottom_right)) as usize;
    if width == 0 || height == 0 {
        return None;
    }
    let line = warp_to_rectangle(page, &rectangle, [width, height])?;
    let is_vertical = height as f64 / width as f64 >= UPRIGHT;
    Some((if is_vertical { line.turned_anticlockwise() } else { line }, is_vertical))
}
