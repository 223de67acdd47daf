//! The steps of the formula models.

use umiak_ir::Result;

use super::sizing::check_size;
use crate::network::Pixels;
use crate::pixels::{Filter, Image, Size, luma, pillow};

/// The channels as the model's steps see them.
fn seen([blue, green, red]: [u8; 3], is_rgb: bool) -> [u8; 3] {
    if is_rgb { [red, green, blue] } else { [blue, green, red] }
}

/// Grey levels, stretched to cover 0 to 255. `None` if all are equal.
fn stretched(image: &Image, is_rgb: bool) -> Option<Vec<f64>> {
    let levels: Vec<_> = image.colours().iter().map(|&colour| luma(seen(colour, is_rgb))).collect();
    let (&least, &most) = (levels.iter().min()?, levels.iter().max()?);
    let stretch = |&level: &u8| f64::from(level - least) / f64::from(most - least) * 255.0;
    (least < most).then(|| levels.iter().map(stretch).collect())
}

/// The corner and size of the box around the levels below `limit`, of which there is at least one.
fn ink(levels: &[f64], width: usize, limit: f64) -> ([usize; 2], Size) {
    let (mut first, mut last) = ([usize::MAX; 2], [0; 2]);
    for (index, _) in levels.iter().enumerate().filter(|&(_, &level)| level < limit) {
        let place = [index % width, index / width];
        first = [0, 1].map(|axis| first[axis].min(place[axis]));
        last = [0, 1].map(|axis| last[axis].max(place[axis]));
    }
    (first, [0, 1].map(|axis| last[axis] + 1 - first[axis]))
}

/// For UniMERNet and PP-FormulaNet.
pub(super) fn centre(image: &Image, canvas: Size, is_rgb: bool) -> Result<Image> {
    let whole = ([0, 0], image.size());
    let (corner, size) = stretched(image, is_rgb).map_or(whole, |levels| ink(&levels, image.width(), 200.0));
    let (short, target) = (size[0].min(size[1]), canvas[0].min(canvas[1]));
    let enlarged = size.map(|extent| extent * target / short);
    check_size(enlarged)?;
    let fitted =
        pillow::thumbnail(pillow::resize(&image.cropped(corner, size), enlarged, Filter::Linear), canvas);
    Ok(fitted.placed([0, 1].map(|axis| (canvas[axis] - fitted.size()[axis]) / 2), canvas, 0))
}

/// For LaTeX-OCR. An image whose size is out of range becomes dark ink on white, cropped and shrunk.
pub(super) fn bound(image: &Image, least: Size, most: Size, is_rgb: bool) -> Image {
    const MIDDLE: f64 = 128.0;
    if (0..2).all(|axis| (least[axis]..=most[axis]).contains(&image.size()[axis])) {
        return image.clone();
    }
    let Some(mut levels) = stretched(image, is_rgb) else { return Image::filled(least, 255) };
    let mut limit = MIDDLE;
    if levels.iter().sum::<f64>() <= MIDDLE * levels.len() as f64 {
        levels.iter_mut().for_each(|level| *level = 255.0 - *level);
        limit = 255.0 - MIDDLE;
    }
    let ([left, top], size) = ink(&levels, image.width(), limit);
    let cropped = Image::from_fn(size, |x, y| [levels[(top + y) * image.width() + left + x] as f32 as u8; 3]);
    let mut result = cropped.placed([0, 0], size.map(|extent| extent.next_multiple_of(32)), 255);
    let excess = (result.width() as f64 / most[0] as f64).max(result.height() as f64 / most[1] as f64);
    if excess > 1.0 {
        // Python's floor division, which is not the floor of the rounded quotient.
        let shrunk = |extent: f64| (((extent - extent % excess) / excess).round() as usize).max(1);
        result = pillow::resize(&result, result.size().map(|extent| shrunk(extent as f64)), Filter::Linear);
    }
    result.placed([0, 0], [0, 1].map(|axis| result.size()[axis].max(least[axis])), 255)
}

/// OpenCV's grey. It takes the first channel for blue, whatever that holds.
pub(super) fn grey(image: &Image, is_rgb: bool, is_unrounded: bool) -> Pixels {
    if is_unrounded {
        Pixels::Floats(image.map(|colour| {
            let [first, second, third] = seen(colour, is_rgb).map(f32::from);
            [first * 0.114 + second * 0.587 + third * 0.299; 3]
        }))
    } else {
        Pixels::Bytes(image.map(|colour| {
            let [first, second, third] = seen(colour, is_rgb).map(u32::from);
            [((first * 3735 + second * 19235 + third * 9798 + (1 << 14)) >> 15) as u8; 3]
        }))
    }
}
