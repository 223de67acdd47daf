//! Kernels on bounding boxes.

use super::number::{Real, product, stored};
use super::sampling::bilinear;
use crate::{Nms, Result, RoiAlign, Tensor, ensure};

/// Bounds the work that one absurd box can cause.
const MAX_SAMPLES: usize = 4096;

pub fn roi_align(
    x: &Tensor,
    boxes: &Tensor,
    images: &Tensor,
    settings: RoiAlign,
    shape: &[usize],
) -> Result<Tensor> {
    on_real!(x.dtype(), align(x, boxes, images, settings, shape))
}

fn align<T: Real>(
    x: &Tensor,
    boxes: &Tensor,
    images: &Tensor,
    settings: RoiAlign,
    shape: &[usize],
) -> Result<Tensor> {
    let (values, channels, extents) = (x.values::<T>(), x.shape()[1], [x.shape()[2], x.shape()[3]]);
    let mut results = Vec::with_capacity(product(shape));
    for (corners, &image) in boxes.values::<T>().chunks(4).zip(images.values::<i64>().iter()) {
        let count = x.shape()[0];
        ensure!(
            (0..count as i64).contains(&image),
            Input,
            "a box belongs to image {image} of a batch of {count}"
        );
        let rows = bin_samples(corners[1], corners[3], settings.size[0], extents[0], settings)?;
        let columns = bin_samples(corners[0], corners[2], settings.size[1], extents[1], settings)?;
        for channel in (image as usize * channels..).take(channels) {
            let plane = &values[channel * product(&extents)..];
            for (ys, xs) in rows.iter().flat_map(|ys| columns.iter().map(move |xs| (ys, xs))) {
                let mut sum = T::zero();
                for &y in ys.iter().flatten() {
                    xs.iter().flatten().for_each(|&x| sum += bilinear(plane, extents, y, x));
                }
                results.push(sum / T::from_i64((ys.len() * xs.len()).max(1) as i64));
            }
        }
    }
    Ok(stored(x.dtype(), shape, results))
}

/// For each bin on one axis, its sample coordinates; `None` where a sample is over a pixel outside.
fn bin_samples<T: Real>(
    start: T,
    end: T,
    bins: usize,
    extent: usize,
    settings: RoiAlign,
) -> Result<Vec<Vec<Option<T>>>> {
    let number = |n: usize| T::from_i64(n as i64);
    let shift = T::of(if settings.aligned { 0.5 } else { 0.0 });
    let [start, end] = [start, end].map(|corner| corner * T::of(settings.spatial_scale) - shift);
    let length = if settings.aligned { end - start } else { (end - start).max(T::one()) };
    let bin = length / number(bins);
    let samples = if settings.samples > 0 { settings.samples } else { bin.ceil().widened() as usize };
    ensure!(
        samples <= MAX_SAMPLES,
        Input,
        "a box needs {samples} samples in a bin, past the limit of {MAX_SAMPLES}"
    );
    let sample = |position: usize, index: usize| {
        let at = start + number(position) * bin + (number(index) + T::of(0.5)) * bin / number(samples);
        (at >= -T::one() && at <= number(extent)).then(|| at.max(T::zero()).min(number(extent) - T::one()))
    };
    Ok((0..bins).map(|position| (0..samples).map(|index| sample(position, index)).collect()).collect())
}

pub fn nms(boxes: &Tensor, candidates: &Tensor, settings: Nms) -> Tensor {
    on_real!(boxes.dtype(), suppress(boxes, candidates, settings))
}

fn suppress<T: Real>(boxes: &Tensor, candidates: &Tensor, settings: Nms) -> Tensor {
    let count = candidates.shape()[1];
    let mut keep = Vec::with_capacity(candidates.len());
    for (boxes, candidates) in boxes.values::<T>().chunks(4 * count).zip(candidates.bytes().chunks(count)) {
        let mut kept: Vec<&[T]> = Vec::new();
        let mut threshold = settings.threshold;
        for (corners, &is_candidate) in boxes.chunks(4).zip(candidates) {
            let has_room = is_candidate != 0 && kept.len() < settings.limit.unwrap_or(usize::MAX);
            let survives =
                has_room && kept.iter().all(|other| overlap(corners, other, settings) <= T::of(threshold));
            keep.push(survives);
            if survives {
                kept.push(corners);
                if settings.eta < 1.0 && threshold > 0.5 {
                    threshold *= settings.eta;
                }
            }
        }
    }
    Tensor::from_bools(candidates.shape(), keep)
}

/// Intersection over union.
fn overlap<T: Real>(a: &[T], b: &[T], settings: Nms) -> T {
    let offset = if settings.pixel_offset { T::one() } else { T::zero() };
    let signed_area = |[x1, y1, x2, y2]: [T; 4]| (x2 - x1 + offset) * (y2 - y1 + offset);
    let area = |corners @ [x1, y1, x2, y2]: [T; 4]| {
        if x2 < x1 || y2 < y1 { T::zero() } else { signed_area(corners) }
    };
    let common = [a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])];
    let both = area([a[0], a[1], a[2], a[3]]) + area([b[0], b[1], b[2], b[3]]);
    let ratio = |shared: T| shared / (both - shared);
    if settings.empty_boxes_overlap {
        let is_apart = b[0] > a[2] || a[0] > b[2] || b[1] > a[3] || a[1] > b[3];
        return if is_apart { T::zero() } else { ratio(signed_area(common)) };
    }
    if area(common) > T::zero() { ratio(area(common)) } else { T::zero() }
}
