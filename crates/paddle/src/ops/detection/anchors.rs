//! Boxes laid out on the cells of a feature map.

use umiak_ir::{Builder, Result, Value, ensure};

use crate::convert::{Outputs, PaddleOp};
use crate::ops::boxes::{Corners, table, x_and_y};
use crate::ops::rows::positions;

/// The most boxes on one cell. Real models have fewer than a hundred.
const MAX_BOXES_PER_CELL: usize = 1 << 14;

/// The `(x, y)` index of each cell of `map[N, C, H, W]`, as floats `[H, W, 2]`.
pub(super) fn cell_indices(b: &mut Builder, map: Value) -> Result<Value> {
    ensure!(b.rank(map) == 4 && b.dtype(map).is_float(), Model, "{} is not a feature map", b.ty(map));
    let (columns, rows, extents) = (positions(b, map, 3)?, positions(b, map, 2)?, b.extents(map, [2, 3])?);
    let rows = b.unsqueeze(rows, &[1])?;
    let planes = [b.expand(columns, &[extents])?, b.expand(rows, &[extents])?];
    let indices = b.stack(&planes, 2)?;
    b.cast(indices, b.dtype(map))
}

/// `(W, H)` of `map[N, C, H, W]`, with the element type of `like`.
pub(super) fn map_size(b: &mut Builder, map: Value, like: Value) -> Result<Value> {
    let extents = b.extents(map, [3, 2])?;
    b.cast(extents, b.dtype(like))
}

/// SSD's priors, as shares of the image's size.
pub(super) fn prior_box(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let cells = Cells::new(b, op)?;
    let sizes = prior_sizes(op)?;
    let sizes = table(b, cells.centres, &[sizes.len(), 2], sizes.as_flattened())?;
    let corners = Corners::around(b, cells.centres, sizes, false)?;
    let boxes = cells.relative(b, corners)?.join(b)?;
    let boxes = if op.attr_or("clip", true)? { b.clamp(boxes, 0, 1)? } else { boxes };
    Ok(vec![("boxes", boxes), ("variances", variances(b, op, boxes)?)])
}

/// The width and height of each prior, in Paddle's order.
fn prior_sizes(op: &PaddleOp) -> Result<Vec<[f32; 2]>> {
    let (least, greatest) = (op.attr::<Vec<f32>>("min_sizes")?, op.attr_or("max_sizes", Vec::<f32>::new())?);
    ensure!(
        greatest.is_empty() || greatest.len() == least.len(),
        Model,
        "min_sizes and max_sizes differ in length"
    );
    let (stated, flips) = (op.attr_or("aspect_ratios", Vec::<f32>::new())?, op.attr_or("flip", true)?);
    check_count(least.len().max(1) * (2 * stated.len() + 2))?;
    let mut ratios = vec![1.0f32];
    for ratio in stated {
        if ratios.iter().all(|seen| (ratio - seen).abs() >= 1e-6) {
            ratios.push(ratio);
            ratios.extend(flips.then_some(1.0 / ratio));
        }
    }
    let large_square_is_second = op.attr_or("min_max_aspect_ratios_order", false)?;
    let mut sizes = Vec::new();
    for (position, &side) in least.iter().enumerate() {
        let mut group: Vec<_> =
            ratios.iter().map(|ratio| [side * ratio.sqrt(), side / ratio.sqrt()]).collect();
        if let Some(greatest) = greatest.get(position) {
            group.insert(if large_square_is_second { 1 } else { group.len() }, [(side * greatest).sqrt(); 2]);
        }
        sizes.extend(group);
    }
    Ok(sizes)
}

/// Priors that repeat on a finer grid inside each cell.
pub(super) fn density_prior_box(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let cells = Cells::new(b, op)?;
    let (sides, ratios) = (op.attr::<Vec<f32>>("fixed_sizes")?, op.attr::<Vec<f32>>("fixed_ratios")?);
    let densities = op.attr::<Vec<usize>>("densities")?;
    ensure!(sides.len() == densities.len(), Model, "fixed_sizes and densities differ in length");
    let (mut sizes, mut places, mut divisions) = (Vec::new(), Vec::new(), Vec::new());
    for (side, density) in sides.into_iter().zip(densities) {
        check_count((density * density).saturating_mul(ratios.len()).saturating_add(divisions.len()))?;
        for (ratio, place) in
            ratios.iter().flat_map(|ratio| (0..density * density).map(move |place| (ratio, place)))
        {
            sizes.extend([side * ratio.sqrt(), side / ratio.sqrt()]);
            places.extend([(place % density) as f32 + 0.5, (place / density) as f32 + 0.5]);
            divisions.push(density as f32);
        }
    }
    let count = divisions.len();
    let (sizes, places) =
        (table(b, cells.step, &[count, 2], &sizes)?, table(b, cells.step, &[count, 2], &places)?);
    let divisions = table(b, cells.step, &[count, 1], &divisions)?;

    // Paddle rounds the cell's side, and the spacing in it, down to whole pixels.
    let [step_x, step_y] = x_and_y(b, cells.step)?;
    let both_steps = b.add(step_x, step_y)?;
    let side = b.floor_div(both_steps, 2)?;
    let (spacing, half_side) = (b.floor_div(side, divisions)?, b.mul(side, 0.5)?);
    let (shifts, cell_corners) = (b.mul(places, spacing)?, b.sub(cells.centres, half_side)?);
    let centres = b.add(cell_corners, shifts)?;
    let corners = Corners::around(b, centres, sizes, false)?;
    let corners = cells.relative(b, corners)?;
    let boxes = Corners { start: b.max(corners.start, 0)?, end: b.min(corners.end, 1)? }.join(b)?;
    let boxes = if op.attr_or("clip", true)? { b.clamp(boxes, 0, 1)? } else { boxes };
    let boxes = if op.attr_or("flatten_to_2d", false)? { b.reshape(boxes, &[-1, 4])? } else { boxes };
    Ok(vec![("boxes", boxes), ("variances", variances(b, op, boxes)?)])
}

/// Faster R-CNN's anchors, in pixels.
pub(super) fn anchor_generator(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let map = op.input("input")?;
    let (sides, ratios) = (op.attr::<Vec<f32>>("anchor_sizes")?, op.attr::<Vec<f32>>("aspect_ratios")?);
    let (stride, offset) = (op.attr_or("stride", vec![16.0f32; 2])?, op.attr_or("offset", 0.5f32)?);
    ensure!(stride.len() == 2, Model, "the stride must have two numbers, not {}", stride.len());
    check_count(sides.len() * ratios.len())?;
    let mut spans = Vec::new();
    for ratio in ratios {
        let width = (stride[0] * stride[1] / ratio).sqrt().round();
        let height = (width * ratio).round();
        spans.extend(
            sides.iter().map(|side| [side / stride[0] * width - 1.0, side / stride[1] * height - 1.0]),
        );
    }
    let indices = cell_indices(b, map)?;
    let first_centre = table(b, map, &[2], &[offset * (stride[0] - 1.0), offset * (stride[1] - 1.0)])?;
    let (stride, spans) =
        (table(b, map, &[2], &stride)?, table(b, map, &[spans.len(), 2], spans.as_flattened())?);
    let shifts = b.mul(indices, stride)?;
    let centres = b.add(shifts, first_centre)?;
    let centres = b.unsqueeze(centres, &[2])?;
    let anchors = Corners::around(b, centres, spans, false)?.join(b)?;
    Ok(vec![("anchors", anchors), ("variances", variances(b, op, anchors)?)])
}

/// The cells of a feature map, in the pixels of its image.
struct Cells {
    /// `[H, W, 1, 2]`
    centres: Value,
    step: Value,
    image_size: Value,
}

impl Cells {
    fn new(b: &mut Builder, op: &PaddleOp) -> Result<Self> {
        let map = op.input("input")?;
        let indices = cell_indices(b, map)?;
        let (image_size, cell_counts) = (map_size(b, op.input("image")?, map)?, map_size(b, map, map)?);
        let stated = [op.attr_or("step_w", 0.0f32)?, op.attr_or("step_h", 0.0)?];
        let step = if stated.contains(&0.0) {
            b.div(image_size, cell_counts)?
        } else {
            table(b, map, &[2], &stated)?
        };
        let centres = b.add(indices, op.attr_or("offset", 0.5f32)?)?;
        let centres = b.mul(centres, step)?;
        Ok(Self { centres: b.unsqueeze(centres, &[2])?, step, image_size })
    }

    fn relative(&self, b: &mut Builder, corners: Corners) -> Result<Corners> {
        Ok(Corners {
            start: b.div(corners.start, self.image_size)?,
            end: b.div(corners.end, self.image_size)?,
        })
    }
}

fn variances(b: &mut Builder, op: &PaddleOp, boxes: Value) -> Result<Value> {
    let stated = op.attr::<Vec<f32>>("variances")?;
    ensure!(stated.len() == 4, Model, "there must be four variances, not {}", stated.len());
    let variances = table(b, boxes, &[4], &stated)?;
    b.expand_like(variances, boxes)
}

fn check_count(boxes: usize) -> Result<()> {
    ensure!(boxes <= MAX_BOXES_PER_CELL, Model, "it has more than {MAX_BOXES_PER_CELL} boxes on each cell");
    Ok(())
}
