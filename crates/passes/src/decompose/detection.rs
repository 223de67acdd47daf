//! Box operators with fixed-size intermediate results.

use umiak_ir::{Builder, DType, LoopStep, Nms, Reduction, Result, RoiAlign, Value, operands};

use super::{extent_as, positions, precise};

/// An average of bilinear samples is separable, so each box is two matrix products: one with the
/// weights of the rows and one with those of the columns.
pub fn roi_align(
    b: &mut Builder,
    x: Value,
    boxes: Value,
    images: Value,
    settings: RoiAlign,
) -> Result<Value> {
    let dtype = b.dtype(x);
    let [batch, channels, height, width] =
        [b.extent(x, 0)?, b.extent(x, 1)?, b.extent(x, 2)?, b.extent(x, 3)?];
    let (count, bins) = (b.extent(boxes, 0)?, settings.size[0]);
    let boxes = b.cast(boxes, precise(b.dtype(boxes)))?;
    let (rows, columns) =
        (pixel_weights(b, x, boxes, 0, settings)?, pixel_weights(b, x, boxes, 1, settings)?);

    // With the images stacked on the row axis, a box chooses its own by the weights alone.
    let images = b.cast(images, DType::I64)?;
    let (images, all_images) = (b.unsqueeze(images, &[1, 2, 3])?, b.iota(batch)?);
    let (all_images, rows) = (b.unsqueeze(all_images, &[1])?, b.unsqueeze(rows, &[2])?);
    let is_own = b.equal(images, all_images)?;
    let rows = b.select(is_own, rows, 0)?;
    let (all_bins, all_rows, row_length) =
        (b.mul(count, bins)?, b.mul(batch, height)?, b.mul(channels, width)?);
    let (rows, stacked) = (b.reshape(rows, &[all_bins, all_rows])?, b.transpose(x, &[0, 2, 1, 3])?);
    let (rows, stacked) = (b.cast(rows, dtype)?, b.reshape(stacked, &[all_rows, row_length])?);
    let strips = b.matmul(rows, stacked)?;

    let strips = b.reshape(strips, &operands![count, bins, channels, width])?;
    let columns = b.cast(columns, dtype)?;
    let columns = b.transpose_matrix(columns)?;
    let columns = b.unsqueeze(columns, &[1])?;
    let pooled = b.matmul(strips, columns)?;
    b.transpose(pooled, &[0, 2, 1, 3])
}

/// What each pixel of one spatial axis contributes to each bin: `[boxes, bins, extent]`.
fn pixel_weights(b: &mut Builder, x: Value, boxes: Value, axis: usize, settings: RoiAlign) -> Result<Value> {
    let real = b.dtype(boxes);
    let Bins { starts, spacing, samples } = bins(b, boxes, axis, settings)?;
    let (extent, pixels) = (extent_as(b, x, 2 + axis, real)?, b.extent(x, 2 + axis)?);
    let pixels = real_iota(b, pixels, real)?;
    let pixels = b.unsqueeze(pixels, &[1])?;

    let numbers = match settings.samples {
        0 => samples_near(b, pixels, starts, spacing, samples)?,
        fixed => real_iota(b, fixed, real)?,
    };
    let centres = b.add(numbers, 0.5)?;
    let offsets = b.mul(centres, spacing)?;
    let at = b.add(starts, offsets)?;

    // A sample counts as the edge pixel until it is over a pixel outside.
    let (reachable, last) = (b.clamp(at, -1, extent)?, b.sub(extent, 1)?);
    let (is_reachable, exists) = (b.equal(reachable, at)?, b.less(numbers, samples)?);
    let (counts, inside) = (b.and(is_reachable, exists)?, b.clamp(at, 0, last)?);
    let difference = b.sub(inside, pixels)?;
    let distance = b.abs(difference)?;
    let nearness = b.sub(1, distance)?;
    let (weights, divisor) = (b.relu(nearness)?, b.max(samples, 1)?);
    let weights = b.div(weights, divisor)?;
    let weights = b.select(counts, weights, 0)?;
    b.reduce(Reduction::Sum, weights, &[3], false)
}

/// The bins of one axis, shaped to broadcast against `[boxes, bins, pixels, samples]`.
struct Bins {
    starts: Value,
    /// The distance between samples.
    spacing: Value,
    samples: Value,
}

fn bins(b: &mut Builder, boxes: Value, axis: usize, settings: RoiAlign) -> Result<Bins> {
    let real = b.dtype(boxes);
    let scaled = b.mul(boxes, settings.spatial_scale)?;
    let corners = b.sub(scaled, if settings.aligned { 0.5 } else { 0.0 })?;
    let corners = b.unsqueeze(corners, &[1, 2, 3])?;
    let (start, end) = (b.gather(corners, 1 - axis, 4)?, b.gather(corners, 3 - axis, 4)?);
    let mut length = b.sub(end, start)?;
    if !settings.aligned {
        length = b.max(length, 1)?;
    }
    let size = b.div(length, settings.size[axis])?;
    let samples = if settings.samples > 0 { b.operand(settings.samples, real) } else { b.ceil(size)? };
    let (numbers, divisor) = (real_iota(b, settings.size[axis], real)?, b.max(samples, 1)?);
    let numbers = b.unsqueeze(numbers, &[1, 2])?;
    let offsets = b.mul(numbers, size)?;
    Ok(Bins { starts: b.add(start, offsets)?, spacing: b.div(size, divisor)?, samples })
}

/// The numbers of the samples that can touch each pixel, when the boxes decide how many there are.
/// Samples are then over half a pixel apart, so four at most touch one; two more absorb rounding.
fn samples_near(
    b: &mut Builder,
    pixels: Value,
    starts: Value,
    spacing: Value,
    samples: Value,
) -> Result<Value> {
    let (reach, spacing) = (b.sub(pixels, 1)?, b.max(spacing, 0.5)?);
    let distance = b.sub(reach, starts)?;
    let steps = b.div(distance, spacing)?;
    let steps = b.sub(steps, 0.5)?;
    let (first, last) = (b.floor(steps)?, b.sub(samples, 1)?);
    let first = b.min(first, last)?;
    let (first, window) = (b.max(first, 0)?, real_iota(b, 6, b.dtype(pixels))?);
    b.add(first, window)
}

fn real_iota(b: &mut Builder, end: impl Into<umiak_ir::Operand>, real: DType) -> Result<Value> {
    let numbers = b.iota(end)?;
    b.cast(numbers, real)
}

/// Each iteration keeps the best remaining box of every group and drops those that it covers. Memory
/// is linear in the boxes, and the loop ends with the group that keeps the most.
pub fn nms(b: &mut Builder, boxes: Value, candidates: Value, settings: Nms) -> Result<Value> {
    let real = precise(b.dtype(boxes));
    let shape = b.shape_of(candidates)?;
    let boxes = b.cast(boxes, real)?;
    let boxes = b.reshape(boxes, &operands![shape, 4])?;
    let corners =
        [b.gather(boxes, 0, 2)?, b.gather(boxes, 1, 2)?, b.gather(boxes, 2, 2)?, b.gather(boxes, 3, 2)?];
    let (numbers, count) = (positions(b, candidates, 1)?, b.extent(candidates, 1)?);
    let last = b.sub(count, 1)?;

    let limit = settings.limit.map(|limit| b.operand(limit, DType::I64));
    let any = b.reduce_all(Reduction::Max, candidates)?;
    let (none, no_overlap) = (b.full(DType::Bool, &[shape], 0)?, b.full(real, &[shape], 0)?);
    let initial = [none, candidates, no_overlap, b.scalar(DType::F32, settings.threshold)];
    let results = b.repeat(limit, any, &initial, |b, _, carried| {
        let [kept, remaining, worst_overlap, threshold] = [carried[0], carried[1], carried[2], carried[3]];
        let choices = b.select(remaining, numbers, last)?;
        let best = b.reduce(Reduction::Min, choices, &[1], true)?;
        let is_best = b.equal(numbers, best)?;
        let is_best = b.and(is_best, remaining)?;
        let mut best_corners = corners;
        for corner in &mut best_corners {
            *corner = b.gather_elements(*corner, best, 1)?;
        }

        // The threshold may have fallen, so the overlaps with earlier boxes count again.
        let (overlap, threshold) =
            (overlap(b, corners, best_corners, settings)?, lowered(b, threshold, settings.eta)?);
        let (worst_overlap, bound) = (b.max(worst_overlap, overlap)?, b.cast(threshold, real)?);
        let is_covered = b.less(bound, worst_overlap)?;
        let is_done = b.or(is_covered, is_best)?;
        let is_left = b.not(is_done)?;
        let remaining = b.and(remaining, is_left)?;
        let carried = vec![b.or(kept, is_best)?, remaining, worst_overlap, threshold];
        Ok(LoopStep { condition: b.reduce_all(Reduction::Max, remaining)?, carried, scanned: Vec::new() })
    })?;
    Ok(results[0])
}

fn lowered(b: &mut Builder, threshold: Value, eta: f32) -> Result<Value> {
    if eta >= 1.0 {
        return Ok(threshold);
    }
    let (is_high, lower) = (b.less(0.5, threshold)?, b.mul(threshold, eta)?);
    b.select(is_high, lower, threshold)
}

/// Intersection over union.
fn overlap(b: &mut Builder, p: [Value; 4], q: [Value; 4], settings: Nms) -> Result<Value> {
    let offset = if settings.pixel_offset { 1.0 } else { 0.0 };
    let common = [b.max(p[0], q[0])?, b.max(p[1], q[1])?, b.min(p[2], q[2])?, b.min(p[3], q[3])?];
    let shared =
        if settings.empty_boxes_overlap { signed_area(b, common, offset)? } else { area(b, common, offset)? };
    let (p_area, q_area) = (area(b, p, offset)?, area(b, q, offset)?);
    let both = b.add(p_area, q_area)?;
    let union = b.sub(both, shared)?;
    let ratio = b.div(shared, union)?;
    if !settings.empty_boxes_overlap {
        let meets = b.less(0, shared)?;
        return b.select(meets, ratio, 0);
    }
    let mut is_apart = b.less(p[2], q[0])?;
    for (end, start) in [(q[2], p[0]), (p[3], q[1]), (q[3], p[1])] {
        let ends_before = b.less(end, start)?;
        is_apart = b.or(is_apart, ends_before)?;
    }
    let is_undefined = b.equal(union, 0)?;
    let ratio = b.select(is_undefined, f32::MAX, ratio)?;
    b.select(is_apart, 0, ratio)
}

fn area(b: &mut Builder, corners @ [x1, y1, x2, y2]: [Value; 4], offset: f64) -> Result<Value> {
    let (width, height) = (b.sub(x2, x1)?, b.sub(y2, y1)?);
    let shortest = b.min(width, height)?;
    let (is_inverted, area) = (b.less(shortest, 0)?, signed_area(b, corners, offset)?);
    b.select(is_inverted, 0, area)
}

fn signed_area(b: &mut Builder, [x1, y1, x2, y2]: [Value; 4], offset: f64) -> Result<Value> {
    let (width, height) = (b.sub(x2, x1)?, b.sub(y2, y1)?);
    let (width, height) = (b.add(width, offset)?, b.add(height, offset)?);
    b.mul(width, height)
}
