//! Sampling grids.

use umiak_ir::{Border, Builder, GridSample, Op, Result, Value, bail, ensure, operands};

use crate::convert::PaddleOp;
use crate::ops::rounding::round_half_away;

pub(super) fn grid_sample(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, grid) = (op.input("x")?, op.input("grid")?);
    let nearest = match op.attr_or("mode", String::from("bilinear"))?.as_str() {
        "bilinear" => false,
        "nearest" => true,
        other => bail!(Unsupported, "the mode `{other}` is not supported"),
    };
    let border = match op.attr_or("padding_mode", String::from("zeros"))?.as_str() {
        "zeros" => Border::Zeros,
        "border" => Border::Edge,
        "reflection" | "reflect" => Border::Reflect,
        other => bail!(Unsupported, "the padding mode `{other}` is not supported"),
    };
    let settings = GridSample { nearest, border, align_corners: op.attr_or("align_corners", true)? };
    if nearest && op.is_before(3, 2) {
        let grid = snapped_to_pixels(b, x, grid, settings)?;
        let border = if border == Border::Zeros { border } else { Border::Edge };
        return b.op(Op::GridSample(GridSample { nearest, border, align_corners: false }), &[x, grid]);
    }
    b.op(Op::GridSample(settings), &[x, grid])
}

/// Moves each point to the centre of the pixel that Paddle 2 picks, which rounds ties away from zero.
fn snapped_to_pixels(b: &mut Builder, x: Value, grid: Value, settings: GridSample) -> Result<Value> {
    let extents = b.extents(x, (2..b.rank(x)).rev())?;
    let extents = b.cast(extents, b.dtype(grid))?;
    let (span, origin) = if settings.align_corners { (b.sub(extents, 1)?, 0.0) } else { (extents, -0.5) };
    let mut offset = b.add(grid, 1)?;
    if settings.border == Border::Reflect {
        let phase = b.modulo(offset, 4)?;
        let mirrored = b.sub(4, phase)?;
        offset = b.min(phase, mirrored)?;
    }
    let half_span = b.mul(span, 0.5)?;
    let offset = b.mul(offset, half_span)?;
    let position = b.add(offset, origin)?;
    let mut pixel = round_half_away(b, position)?;
    // In a volume, it tests the bounds before it rounds.
    if b.rank(x) == 5 && settings.border == Border::Zeros {
        let last = b.sub(extents, 1)?;
        let nearest_inside = b.clamp(position, 0, last)?;
        let is_inside = b.equal(position, nearest_inside)?;
        pixel = b.select(is_inside, pixel, -1)?;
    }
    pixel_centre(b, pixel, extents)
}

/// The centre of a pixel, on a scale where the image's edges are -1 and 1.
fn pixel_centre(b: &mut Builder, pixel: Value, extent: Value) -> Result<Value> {
    let (centre, half) = (b.add(pixel, 0.5)?, b.mul(extent, 0.5)?);
    let share = b.div(centre, half)?;
    b.sub(share, 1)
}

/// Applies `theta[N, n, n + 1]` to the coordinates `(x, y, [z], 1)` of every output pixel.
pub(super) fn affine_grid(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let theta = op.input("theta")?;
    let Some(axes @ (2 | 3)) = b.known_extent(theta, 1).filter(|_| b.rank(theta) == 3) else {
        bail!(Model, "theta must be [N, 2, 3] or [N, 3, 4], not {}", b.ty(theta));
    };
    let shape = op.int_vector(b, "output_shape")?;
    ensure!(
        !b.shape(shape)[0].contradicts(&(axes + 2).into()),
        Model,
        "the output shape does not suit theta"
    );
    let shape = b.reshape(shape, &[axes + 2])?;
    let sizes = b.slice(shape, 0, 2, axes + 2)?;
    let (dtype, aligns_corners) = (b.dtype(theta), op.attr_or("align_corners", true)?);

    let ones = b.full(dtype, &[sizes], 1)?;
    let mut coordinates = Vec::new();
    for axis in (0..axes).rev() {
        let size = b.gather(sizes, axis, 0)?;
        let pixel = b.iota(size)?;
        let (pixel, size) = (b.cast(pixel, dtype)?, b.cast(size, dtype)?);
        let line =
            if aligns_corners { corner_to_corner(b, pixel, size)? } else { pixel_centre(b, pixel, size)? };
        let line = b.align_to_axis(line, ones, axis)?;
        coordinates.push(b.expand_like(line, ones)?);
    }
    coordinates.push(ones);
    let points = b.stack(&coordinates, axes)?;
    let (points, transform) = (b.reshape(points, &operands![-1, axes + 1])?, b.transpose_matrix(theta)?);
    let (grid, batch) = (b.matmul(points, transform)?, b.extent(theta, 0)?);
    b.reshape(grid, &operands![batch, sizes, axes])
}

fn corner_to_corner(b: &mut Builder, pixel: Value, extent: Value) -> Result<Value> {
    let gaps = b.sub(extent, 1)?;
    let gaps = b.max(gaps, 1)?;
    let step = b.div(2, gaps)?;
    let offset = b.mul(pixel, step)?;
    b.sub(offset, 1)
}
