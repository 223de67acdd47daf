//! Interpolation as gathers and weights, for the forms that the IR's `Resize` would get wrong.

use umiak_ir::{Builder, Coordinates, DType, Interpolation, Result, Value};

use crate::ops::rounding::round_half_away;
use crate::ops::special::polynomial;

/// The free parameter of Keys' cubic kernel.
const CUBIC: f64 = -0.75;

/// Resizes one axis to `size`, with samples `1 / scale` apart if there is a scale.
pub(super) fn resize_axis(
    b: &mut Builder,
    x: Value,
    axis: usize,
    size: Value,
    scale: Option<Value>,
    (interpolation, coordinates): (Interpolation, Coordinates),
) -> Result<Value> {
    let extent = b.extent(x, axis)?;
    let position = positions(b, extent, size, scale, coordinates)?;
    let last = b.sub(extent, 1)?;
    let read = |b: &mut Builder, index: Value| {
        let index = b.cast(index, DType::I64)?;
        let index = b.clamp(index, 0, last)?;
        b.gather(x, index, axis)
    };
    let before = b.floor(position)?;
    let offsets = match interpolation {
        Interpolation::NearestFloor => return read(b, before),
        Interpolation::NearestHalfUp => return round_half_away(b, position).and_then(|index| read(b, index)),
        Interpolation::Linear => 0..=1,
        Interpolation::Cubic => -1..=2,
    };
    let mut sum = b.scalar(b.dtype(x), 0.0);
    for offset in offsets {
        let index = b.add(before, offset)?;
        let difference = b.sub(position, index)?;
        let distance = b.abs(difference)?;
        let weight = match (interpolation, offset) {
            (Interpolation::Linear, _) => b.sub(1, distance)?,
            (_, 0 | 1) => polynomial(b, distance, &[CUBIC + 2.0, -CUBIC - 3.0, 0.0, 1.0])?,
            _ => polynomial(b, distance, &[CUBIC, -5.0 * CUBIC, 8.0 * CUBIC, -4.0 * CUBIC])?,
        };
        let weight = b.cast(weight, b.dtype(x))?;
        let (tap, weight) = (read(b, index)?, b.align_to_axis(weight, x, axis)?);
        let term = b.mul(tap, weight)?;
        sum = b.add(sum, term)?;
    }
    Ok(sum)
}

/// Where each output lies in the input, in float32 and in Paddle's order of operations.
fn positions(
    b: &mut Builder,
    extent: Value,
    size: Value,
    scale: Option<Value>,
    at: Coordinates,
) -> Result<Value> {
    let index = b.iota(size)?;
    let (index, extent, size) =
        (b.cast(index, DType::F32)?, b.cast(extent, DType::F32)?, b.cast(size, DType::F32)?);
    let ratio = match (at, scale) {
        (Coordinates::AlignCorners, _) => {
            let (span, gaps) = (b.sub(extent, 1)?, b.sub(size, 1)?);
            let gaps = b.max(gaps, 1)?;
            b.div(span, gaps)?
        }
        (_, Some(scale)) => b.div(1, scale)?,
        (_, None) => b.div(extent, size)?,
    };
    if matches!(at, Coordinates::Asymmetric | Coordinates::AlignCorners) {
        return b.mul(index, ratio);
    }
    let (centre, has_many) = (b.add(index, 0.5)?, b.greater(size, 1)?);
    let ratio = b.select(has_many, ratio, 0)?;
    let centre = b.mul(centre, ratio)?;
    b.sub(centre, 0.5)
}
