//! Interpolation as weighted gathers.

use umiak_ir::{
    Border, Builder, Coordinates, DType, GridSample, Interpolation, Op, Result, Value, Window, operands,
};

use super::{extent_as, precise};

/// A whole-numbered float position on one axis, and how much it contributes.
#[derive(Clone, Copy)]
struct Tap {
    position: Value,
    weight: Value,
}

fn nearest_tap(b: &mut Builder, position: Value) -> Vec<Tap> {
    let dtype = b.dtype(position);
    vec![Tap { position, weight: b.scalar(dtype, 1) }]
}

fn linear_taps(b: &mut Builder, coordinate: Value) -> Result<Vec<Tap>> {
    let low = b.floor(coordinate)?;
    let fraction = b.sub(coordinate, low)?;
    Ok(vec![
        Tap { position: low, weight: b.sub(1, fraction)? },
        Tap { position: b.add(low, 1)?, weight: fraction },
    ])
}

fn cubic_taps(b: &mut Builder, coordinate: Value) -> Result<Vec<Tap>> {
    // Keys' kernel for a = -0.75, as polynomials in the distance with the highest power first.
    const NEAR: [f64; 4] = [1.25, -2.25, 0.0, 1.0];
    const FAR: [f64; 4] = [-0.75, 3.75, -6.0, 3.0];
    let low = b.floor(coordinate)?;
    let tap = |(offset, polynomial): (i32, [f64; 4])| {
        let position = b.add(low, offset)?;
        let difference = b.sub(position, coordinate)?;
        let distance = b.abs(difference)?;
        let mut weight = b.operand(polynomial[0], b.dtype(distance));
        for coefficient in &polynomial[1..] {
            let product = b.mul(weight, distance)?;
            weight = b.add(product, *coefficient)?;
        }
        Ok(Tap { position, weight })
    };
    [(-1, FAR), (0, NEAR), (1, NEAR), (2, FAR)].into_iter().map(tap).collect()
}

/// The int64 index nearest to `position` within `0..extent`.
fn clamped_index(b: &mut Builder, position: Value, extent: Value) -> Result<Value> {
    let last = b.sub(extent, 1)?;
    let inside = b.clamp(position, 0, last)?;
    b.cast(inside, DType::I64)
}

fn sum(b: &mut Builder, terms: &[Value]) -> Result<Value> {
    terms[1..].iter().try_fold(terms[0], |total, &term| b.add(total, term))
}

pub fn resize(
    b: &mut Builder,
    x: Value,
    target: Value,
    interpolation: Interpolation,
    coordinates: Coordinates,
) -> Result<Value> {
    let dtype = b.dtype(x);
    let blends = matches!(interpolation, Interpolation::Linear | Interpolation::Cubic);
    let mut image = if blends { b.cast(x, precise(dtype))? } else { x };
    for axis in 2..b.rank(x) {
        let (extent, target) = (extent_as(b, x, axis, DType::F32)?, b.gather(target, axis - 2, 0)?);
        let coordinate = source_coordinates(b, extent, target, coordinates)?;
        let taps = resize_taps(b, coordinate, interpolation)?;
        let mut terms = Vec::new();
        for tap in taps {
            let index = clamped_index(b, tap.position, extent)?;
            let weight = b.cast(tap.weight, b.dtype(image))?;
            let (picked, weight) = (b.gather(image, index, axis)?, b.align_to_axis(weight, image, axis)?);
            terms.push(if blends { b.mul(picked, weight)? } else { picked });
        }
        image = sum(b, &terms)?;
    }
    b.cast(image, dtype)
}

fn resize_taps(b: &mut Builder, coordinate: Value, interpolation: Interpolation) -> Result<Vec<Tap>> {
    let offset = match interpolation {
        Interpolation::Linear => return linear_taps(b, coordinate),
        Interpolation::Cubic => return cubic_taps(b, coordinate),
        Interpolation::NearestFloor => 0.0,
        Interpolation::NearestHalfUp => 0.5,
    };
    let shifted = b.add(coordinate, offset)?;
    let position = b.floor(shifted)?;
    Ok(nearest_tap(b, position))
}

/// Where each output lies on an axis of the float32 `extent`, for a `target` size or scale.
fn source_coordinates(
    b: &mut Builder,
    extent: Value,
    target: Value,
    coordinates: Coordinates,
) -> Result<Value> {
    let (count, step) = if b.dtype(target).is_float() {
        let scaled = b.mul(extent, target)?;
        (b.cast(scaled, DType::I64)?, b.div(1, target)?)
    } else {
        let size = b.cast(target, DType::F32)?;
        (target, b.div(extent, size)?)
    };
    let (outputs, size) = (b.iota(count)?, b.cast(count, DType::F32)?);
    let outputs = b.cast(outputs, DType::F32)?;
    match coordinates {
        Coordinates::Asymmetric => b.mul(outputs, step),
        Coordinates::AlignCorners => {
            let (span, gaps) = (b.sub(extent, 1)?, b.sub(size, 1)?);
            let gaps = b.max(gaps, 1)?;
            let step = b.div(span, gaps)?;
            b.mul(outputs, step)
        }
        Coordinates::HalfPixel | Coordinates::HalfPixelOrZero => {
            let centres = b.add(outputs, 0.5)?;
            let scaled = b.mul(centres, step)?;
            let shifted = b.sub(scaled, 0.5)?;
            let is_single = b.equal(count, 1)?;
            if coordinates == Coordinates::HalfPixel { Ok(shifted) } else { b.select(is_single, 0, shifted) }
        }
    }
}

pub fn grid_sample(b: &mut Builder, x: Value, grid: Value, settings: GridSample) -> Result<Value> {
    let (rank, dtype, real) = (b.rank(x), b.dtype(x), precise(b.dtype(grid)));
    let (batch, channels, spatial) = (b.extent(x, 0)?, b.extent(x, 1)?, b.extents(grid, 1..rank - 1)?);
    let points = b.cast(grid, real)?;
    let points = b.reshape(points, &operands![batch, 1, -1, rank - 2])?;

    // The flat index and the weight of each corner, over the axes so far.
    let mut corners = vec![(b.int(0), b.scalar(real, 1))];
    for axis in 2..rank {
        let (extent, real_extent) = (b.extent(x, axis)?, extent_as(b, x, axis, real)?);
        let normalised = b.gather(points, rank - 1 - axis, 3)?;
        let mut extended = Vec::new();
        for (index, share) in grid_taps(b, normalised, real_extent, settings)? {
            for &(flat, weight) in &corners {
                let row_start = b.mul(flat, extent)?;
                extended.push((b.add(row_start, index)?, b.mul(weight, share)?));
            }
        }
        corners = extended;
    }

    let planes = b.reshape(x, &operands![batch, channels, -1])?;
    let term = |(index, weight): (Value, Value)| {
        let (index, weight) = (b.expand(index, &operands![channels, 1])?, b.cast(weight, dtype)?);
        let picked = b.gather_elements(planes, index, 2)?;
        b.mul(picked, weight)
    };
    let terms = corners.into_iter().map(term).collect::<Result<Vec<_>>>()?;
    let samples = sum(b, &terms)?;
    b.reshape(samples, &[batch, channels, spatial])
}

/// The indices on one axis with their weights, which are zero for what lies outside.
fn grid_taps(
    b: &mut Builder,
    normalised: Value,
    extent: Value,
    settings: GridSample,
) -> Result<Vec<(Value, Value)>> {
    // -1 and 1 stand for `origin` and `origin + span`.
    let last = b.sub(extent, 1)?;
    let (origin, span) = if settings.align_corners { (0.0, last) } else { (-0.5, extent) };
    let (from_zero, half_span) = (b.add(normalised, 1)?, b.mul(span, 0.5)?);
    let mut distance = b.mul(from_zero, half_span)?;
    if settings.border == Border::Reflect {
        distance = reflect(b, distance, span)?;
    }
    let mut coordinate = b.add(distance, origin)?;
    if settings.border != Border::Zeros {
        coordinate = b.clamp(coordinate, 0, last)?;
    }
    let taps = if settings.nearest {
        let position = b.round(coordinate)?;
        nearest_tap(b, position)
    } else {
        linear_taps(b, coordinate)?
    };
    let inside = |tap: Tap| {
        let clamped = b.clamp(tap.position, 0, last)?;
        let is_inside = b.equal(clamped, tap.position)?;
        Ok((b.cast(clamped, DType::I64)?, b.select(is_inside, tap.weight, 0)?))
    };
    taps.into_iter().map(inside).collect()
}

/// Folds `distance` back and forth into `0..=span`.
fn reflect(b: &mut Builder, distance: Value, span: Value) -> Result<Value> {
    let span = b.max(span, 1)?;
    let period = b.mul(span, 2)?;
    let phase = b.modulo(distance, period)?;
    let returning = b.sub(period, phase)?;
    b.min(phase, returning)
}

/// Samples every tap with one `GridSample`, then applies the weights as a 1x1 convolution.
pub fn deform_conv(
    b: &mut Builder,
    [x, weight, offsets]: [Value; 3],
    mask: Option<Value>,
    window: &Window,
    groups: usize,
    offset_groups: usize,
) -> Result<Value> {
    let taps = window.kernel[0] * window.kernel[1];
    let (batch, channels, input_size) = (b.extent(x, 0)?, b.extent(x, 1)?, b.extents(x, 2..4)?);
    let (height, width) = (b.extent(offsets, 2)?, b.extent(offsets, 3)?);
    let (images, rows) = (b.mul(batch, offset_groups)?, b.mul(height, taps)?);

    let offsets = b.cast(offsets, precise(b.dtype(offsets)))?;
    let offsets = b.reshape(offsets, &operands![images, taps, 2, height, width])?;
    let grid = [deformed_axis(b, x, offsets, window, 1)?, deformed_axis(b, x, offsets, window, 0)?];
    let grid = b.stack(&grid, 4)?;
    let grid = b.reshape(grid, &operands![images, rows, width, 2])?;

    let per_group = b.floor_div(channels, offset_groups)?;
    let grouped = b.reshape(x, &[images, per_group, input_size])?;
    let settings = GridSample { nearest: false, border: Border::Zeros, align_corners: false };
    let mut samples = b.op(Op::GridSample(settings), &[grouped, grid])?;
    if let Some(mask) = mask {
        let mask = b.reshape(mask, &operands![images, 1, rows, width])?;
        samples = b.mul(samples, mask)?;
    }

    let (depth, filters) = (b.mul(channels, taps)?, b.extent(weight, 0)?);
    let columns = b.reshape(samples, &[batch, depth, height, width])?;
    let weight = b.reshape(weight, &operands![filters, -1, 1, 1])?;
    b.op(Op::Conv { window: Window::plain(&[1, 1]), groups }, &[columns, weight])
}

/// The normalised coordinates `[images, taps, height, width]` on one spatial axis.
fn deformed_axis(b: &mut Builder, x: Value, offsets: Value, window: &Window, axis: usize) -> Result<Value> {
    let real = b.dtype(offsets);
    let shifts = b.gather(offsets, axis, 2)?;
    let (before, _) = window.pads(axis, 0);
    let tap_starts: Vec<_> = (0..window.kernel[0] * window.kernel[1])
        .map(|tap| if axis == 0 { tap / window.kernel[1] } else { tap % window.kernel[1] })
        .map(|index| (index * window.dilations[axis]) as i64 - before as i64)
        .collect();
    let (tap_starts, outputs) = (b.ints(&tap_starts), super::positions(b, shifts, 2 + axis)?);
    let (tap_starts, strides) =
        (b.align_to_axis(tap_starts, shifts, 1)?, b.mul(outputs, window.strides[axis])?);
    let regular = b.add(tap_starts, strides)?;
    let regular = b.cast(regular, real)?;
    let centres = b.add(regular, 0.5)?;
    let (coordinate, extent) = (b.add(centres, shifts)?, extent_as(b, x, 2 + axis, real)?);
    let half_extent = b.mul(extent, 0.5)?;
    let from_zero = b.div(coordinate, half_extent)?;
    b.sub(from_zero, 1)
}
