//! OpenCV's resizing filters, in floating point.

use std::f64::consts::PI;

use super::image::{Image, Size};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Filter {
    Nearest,
    Linear,
    Cubic,
    Area,
    Lanczos,
}

/// The source positions that make one column or row, and their weights.
type Taps = Vec<(usize, f32)>;

/// The distances, in source pixels, between the columns and between the rows of a resized image.
pub(crate) fn steps_between(source: Size, target: Size) -> [f64; 2] {
    [0, 1].map(|axis| 1.0 / (target[axis] as f64 / source[axis] as f64))
}

/// Resizes without rounding, and passes each value through `finish`.
pub(crate) fn resample<T: Copy + Into<f32>, U>(
    image: &Image<T>,
    size: Size,
    steps: [f64; 2],
    filter: Filter,
    finish: impl Fn(f32) -> U,
) -> Image<U> {
    let shrinks = steps.iter().all(|&step| step >= 1.0);
    let [columns, rows] = [0, 1].map(|axis| -> Vec<Taps> {
        (0..size[axis]).map(|index| taps(index, image.size()[axis], steps[axis], filter, shrinks)).collect()
    });
    let mut pixels = Vec::with_capacity(size[0] * size[1]);
    let mut blend = vec![0.0; image.width() * 3];
    for row in &rows {
        blend.fill(0.0);
        for &(y, weight) in row {
            blend.iter_mut().zip(image.row(y)).for_each(|(sum, &value)| *sum += value.into() * weight);
        }
        let colours = blend.as_chunks::<3>().0;
        let add = |sum: [f32; 3], &(x, weight): &(usize, f32)| {
            let [first, second, third] = colours[x];
            [sum[0] + first * weight, sum[1] + second * weight, sum[2] + third * weight]
        };
        pixels.extend(columns.iter().map(|column| column.iter().fold([0.0; 3], add).map(&finish)));
    }
    Image::new(size, pixels.into_flattened())
}

fn taps(index: usize, extent: usize, step: f64, filter: Filter, shrinks: bool) -> Taps {
    let (start, centre) = (index as f64 * step, (index as f64 + 0.5) * step - 0.5);
    let (whole, fraction) = (centre.floor(), centre - centre.floor());
    let (first, weights): (f64, Vec<f64>) = match filter {
        Filter::Nearest => (start.floor(), vec![1.0]),
        Filter::Linear => (whole, vec![1.0 - fraction, fraction]),
        Filter::Cubic => (whole - 1.0, cubic_weights(fraction as f32).map(f64::from).into()),
        Filter::Lanczos => (whole - 3.0, (-3..5).map(|at| lanczos(f64::from(at) - fraction, 4.0)).collect()),
        Filter::Area if shrinks => {
            let end = (start + step).min(extent as f64);
            let covered = |at: usize| end.min(at as f64 + 1.0) - start.max(at as f64);
            (start.floor(), (start as usize..end.ceil() as usize).map(covered).collect())
        }
        Filter::Area => {
            let overhang = (index as f64 + 1.0 - (start.floor() + 1.0) / step).max(0.0).fract();
            (start.floor(), vec![1.0 - overhang, overhang])
        }
    };
    let total: f64 = weights.iter().sum();
    let inside = |offset: usize| ((first + offset as f64) as usize).min(extent - 1);
    weights.iter().enumerate().map(|(offset, weight)| (inside(offset), (weight / total) as f32)).collect()
}

/// Keys' kernel with a = -0.75, for the four pixels around a point `x` past the second.
pub(super) fn cubic_weights(x: f32) -> [f32; 4] {
    const A: f32 = -0.75;
    let far = ((A * (x + 1.0) - 5.0 * A) * (x + 1.0) + 8.0 * A) * (x + 1.0) - 4.0 * A;
    let [near, next] = [x, 1.0 - x].map(|x| ((A + 2.0) * x - (A + 3.0)) * x * x + 1.0);
    [far, near, next, 1.0 - far - near - next]
}

pub(super) fn lanczos(x: f64, lobes: f64) -> f64 {
    let sinc = |x: f64| if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) };
    if x.abs() < lobes { sinc(x) * sinc(x / lobes) } else { 0.0 }
}
