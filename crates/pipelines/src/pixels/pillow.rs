//! Pillow's resizing, which widens its filter when it shrinks and rounds after each axis.

use super::image::{Image, Size};
use super::resample::{Filter, lanczos};

/// The binary places of a weight.
const PRECISION: u32 = 22;

pub(crate) fn resize(image: &Image, size: Size, filter: Filter) -> Image {
    resize_window(image, image.size().map(|extent| extent as f32), size, filter)
}

/// Shrinks the image to fit in `bounds`, keeping its proportions.
pub(crate) fn thumbnail(image: Image, bounds: Size) -> Image {
    if image.width() <= bounds[0] && image.height() <= bounds[1] {
        return image;
    }
    let aspect = image.width() as f64 / image.height() as f64;
    let closest = |exact: f64, aspect_with: &dyn Fn(f64) -> f64| {
        let error = |extent| (aspect - aspect_with(extent)).abs();
        let is_ceiling = error(exact.ceil()) < error(exact.floor());
        (if is_ceiling { exact.ceil() } else { exact.floor() } as usize).max(1)
    };
    let [width, height] = bounds.map(|extent| extent as f64);
    let size = if width / height >= aspect {
        [closest(height * aspect, &|width| width / height), bounds[1]]
    } else {
        [bounds[0], closest(width / aspect, &|height| width / height)]
    };
    // Blocks are averaged first, as far as leaves twice the final size.
    let factors = [0, 1].map(|axis| (image.size()[axis] / size[axis] / 2).max(1));
    let window = [0, 1].map(|axis| (image.size()[axis] as f64 / factors[axis] as f64) as f32);
    resize_window(&average_blocks(&image, factors), window, size, Filter::Cubic)
}

fn average_blocks(image: &Image, block: Size) -> Image {
    let span = |axis: usize, at: usize| at * block[axis]..((at + 1) * block[axis]).min(image.size()[axis]);
    Image::from_fn([0, 1].map(|axis| image.size()[axis].div_ceil(block[axis])), |x, y| {
        let count = (span(0, x).len() * span(1, y).len()) as u64;
        let reciprocal = ((1 << 24) as f32 / count as f32) as u64;
        [0, 1, 2].map(|channel| {
            let values = span(1, y).flat_map(|y| span(0, x).map(move |x| u64::from(image.at(x, y)[channel])));
            (((values.sum::<u64>() + count / 2) * reciprocal) >> 24) as u8
        })
    })
}

/// Resizes the part from the top left corner to `window`.
fn resize_window(image: &Image, window: [f32; 2], size: Size, filter: Filter) -> Image {
    let [columns, rows] = [0, 1].map(|axis| -> Vec<_> {
        let step = f64::from(window[axis]) / size[axis] as f64;
        (0..size[axis]).map(|index| weights(index, image.size()[axis], step, filter)).collect()
    });
    let across = |image: &Image| {
        Image::from_fn([size[0], image.height()], |x, y| blend(&columns[x], |x| image.at(x, y)))
    };
    let down =
        |image: &Image| Image::from_fn([image.width(), size[1]], |x, y| blend(&rows[y], |y| image.at(x, y)));
    // The order changes the rounding. This is Pillow 13's.
    let [narrowing, lowering] = [0, 1].map(|axis| image.size()[axis].saturating_sub(size[axis]));
    if lowering > 2 * narrowing { across(&down(image)) } else { down(&across(image)) }
}

fn blend((first, weights): &(usize, Vec<i32>), pixel: impl Fn(usize) -> [u8; 3]) -> [u8; 3] {
    let mut sums = [1 << (PRECISION - 1); 3];
    for (offset, weight) in weights.iter().enumerate() {
        sums.iter_mut().zip(pixel(first + offset)).for_each(|(sum, value)| *sum += i32::from(value) * weight);
    }
    sums.map(|sum| (sum >> PRECISION).clamp(0, 255) as u8)
}

/// The first source position that makes result `index`, and the weights from there on.
fn weights(index: usize, extent: usize, step: f64, filter: Filter) -> (usize, Vec<i32>) {
    let centre = (index as f64 + 0.5) * step;
    let (radius, kernel): (f64, fn(f64) -> f64) = match filter {
        Filter::Nearest => return ((centre as usize).min(extent - 1), vec![1 << PRECISION]),
        Filter::Area => (0.5, |x| f64::from(x > -0.5 && x <= 0.5)),
        Filter::Linear => (1.0, |x| (1.0 - x.abs()).max(0.0)),
        Filter::Cubic => (2.0, cubic),
        Filter::Lanczos => (3.0, |x| lanczos(x, 3.0)),
    };
    let widening = step.max(1.0);
    let [first, end] =
        [-radius, radius].map(|reach| ((centre + reach * widening + 0.5) as usize).min(extent));
    let weights: Vec<_> = (first..end).map(|at| kernel((at as f64 - centre + 0.5) / widening)).collect();
    let total: f64 = weights.iter().sum();
    (
        first,
        weights.iter().map(|weight| (weight / total * f64::from(1 << PRECISION)).round() as i32).collect(),
    )
}

/// Keys' kernel with a = -0.5.
fn cubic(x: f64) -> f64 {
    match x.abs() {
        x if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
        x if x < 2.0 => (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5,
        _ => 0.0,
    }
}
