//! From a network's outputs to boxes, and back.

use umiak_ir::{Builder, Result, Value, bail, ensure, operands};

use super::anchors::{cell_indices, map_size};
use crate::convert::{Outputs, PaddleOp};
use crate::ops::boxes::{Corners, pairwise_iou, table, width_and_height};
use crate::ops::rounding::round_half_away;
use crate::ops::rows::{Sequences, positions};

/// Decodes a YOLOv3 head. Boxes and scores are zero where the confidence is below the threshold.
pub(super) fn yolo_box(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let x = op.input("x")?;
    let (anchors, classes) = (op.attr::<Vec<f32>>("anchors")?, op.attr::<usize>("class_num")?);
    ensure!(b.rank(x) == 4, Model, "{} is not a feature map", b.ty(x));
    ensure!(
        !anchors.is_empty() && anchors.len() % 2 == 0,
        Model,
        "the anchors must be pairs of width and height"
    );
    let count = anchors.len() / 2;
    let (iou_channels, iou_weight) =
        (count * usize::from(op.attr_or("iou_aware", false)?), op.attr_or("iou_aware_factor", 0.5)?);

    // Each part becomes [N, anchors, H, W, numbers].
    let (batch, extents) = (b.extent(x, 0)?, b.extents(x, [2, 3])?);
    let per_anchor = |b: &mut Builder, start: usize, numbers: usize| {
        let channels = b.slice(x, 1, start, start + count * numbers)?;
        let grouped = b.reshape(channels, &operands![batch, count, numbers, extents])?;
        b.move_axis(grouped, 2, 4)
    };
    let channels = iou_channels + count * (5 + classes);
    ensure!(!b.shape(x)[1].contradicts(&channels.into()), Model, "{} must have {channels} channels", b.ty(x));
    let predictions = per_anchor(b, iou_channels, 5 + classes)?;
    let parts = b.split(predictions, 4, &[2, 2, 1, classes])?;

    let mut confidence = b.sigmoid(parts[2])?;
    if iou_channels > 0 {
        let iou = per_anchor(b, 0, 1)?;
        let iou = b.sigmoid(iou)?;
        let (own_share, iou_share) = (b.pow(confidence, 1.0 - iou_weight)?, b.pow(iou, iou_weight)?);
        confidence = b.mul(own_share, iou_share)?;
    }
    let is_dropped = b.less(confidence, op.attr_or("conf_thresh", 0.01f32)?)?;
    let (confidence, class_scores) = (b.select(is_dropped, 0, confidence)?, b.sigmoid(parts[3])?);
    let scores = b.mul(class_scores, confidence)?;

    let anchors = table(b, x, &[count, 1, 1, 2], &anchors)?;
    let boxes = yolo_corners(b, op, parts[0], parts[1], anchors)?.join(b)?;
    let boxes = b.select(is_dropped, 0, boxes)?;
    let (height, width) = (b.extent(x, 2)?, b.extent(x, 3)?);
    let cells = b.mul(height, width)?;
    let total = b.mul(cells, count)?;
    Ok(vec![
        ("boxes", b.reshape(boxes, &operands![batch, total, 4])?),
        ("scores", b.reshape(scores, &operands![batch, total, classes])?),
    ])
}

fn yolo_corners(
    b: &mut Builder,
    op: &PaddleOp,
    shift: Value,
    growth: Value,
    anchors: Value,
) -> Result<Corners> {
    let x = op.input("x")?;
    let image_size = width_and_height(b, op.input("img_size")?)?;
    let image_size = b.cast(image_size, b.dtype(x))?;
    let image_size = b.unsqueeze(image_size, &[1, 2, 3])?;
    let (cells, cell_counts) = (cell_indices(b, x)?, map_size(b, x, x)?);
    let cell_size = b.div(image_size, cell_counts)?;

    let stretch = op.attr_or("scale_x_y", 1.0f32)?;
    let (shift, cells) = (b.sigmoid(shift)?, b.add(cells, 0.5 * (1.0 - stretch))?);
    let shift = b.mul(shift, stretch)?;
    let centre = b.add(shift, cells)?;
    let centre = b.mul(centre, cell_size)?;

    let (growth, anchors) = (b.exp(growth)?, b.div(anchors, op.attr_or("downsample_ratio", 32i64)?)?);
    let anchors = b.mul(anchors, cell_size)?;
    let size = b.mul(growth, anchors)?;
    let corners = Corners::around(b, centre, size, false)?;
    if !op.attr_or("clip_bbox", true)? {
        return Ok(corners);
    }
    let last_pixel = b.sub(image_size, 1)?;
    Ok(Corners { start: b.max(corners.start, 0)?, end: b.min(corners.end, last_pixel)? })
}

/// Converts between boxes and their offsets from prior boxes.
pub(super) fn box_coder(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (priors, targets) = (op.input("prior_box")?, op.input("target_box")?);
    let pixel_offset = !op.attr_or("box_normalized", true)?;
    let priors_are_rows = op.attr_or("axis", 0i64)? == 1;
    let variances = match (op.optional_input("prior_box_var")?, op.attr_or("variance", Vec::<f32>::new())?) {
        (Some(variances), _) => variances,
        (None, stated) if stated.is_empty() => table(b, targets, &[1, 1], &[1.0])?,
        (None, stated) => table(b, targets, &[1, 4], &stated)?,
    };
    op.set_offsets("output_box", op.offsets("target_box"));
    match op.attr_or("code_type", String::from("encode_center_size"))?.as_str() {
        "encode_center_size" => {
            let deltas = encode(b, priors, targets, pixel_offset)?;
            b.div(deltas, variances)
        }
        "decode_center_size" => {
            let spread_axis = usize::from(priors_are_rows);
            let (priors, variances) =
                (b.unsqueeze(priors, &[spread_axis])?, b.unsqueeze(variances, &[spread_axis])?);
            let deltas = b.mul(targets, variances)?;
            Corners::of(b, priors)?.moved_by(b, deltas, None, pixel_offset)?.join(b)
        }
        other => bail!(Unsupported, "the code type `{other}` is not supported"),
    }
}

/// The offsets `[targets, priors, 4]` of every target from every prior.
fn encode(b: &mut Builder, priors: Value, targets: Value, pixel_offset: bool) -> Result<Value> {
    let targets = b.unsqueeze(targets, &[1])?;
    let (priors, targets) = (Corners::of(b, priors)?, Corners::of(b, targets)?);
    let (prior_size, target_size) = (priors.size(b, pixel_offset)?, targets.size(b, pixel_offset)?);
    // Paddle leaves the pixel offset out of the target's centre.
    let (prior_centre, target_centre) = (priors.centre(b, pixel_offset)?, targets.centre(b, false)?);
    let (distance, ratio) = (b.sub(target_centre, prior_centre)?, b.div(target_size, prior_size)?);
    let (shift, ratio) = (b.div(distance, prior_size)?, b.abs(ratio)?);
    let growth = b.log(ratio)?;
    b.concat(&[shift, growth], 2)
}

/// Clips each image's boxes to its size before scaling. A row of `im_info` is (height, width, scale).
pub(super) fn box_clip(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (boxes, info) = (op.input("input")?, op.input("im_info")?);
    let (scaled_size, scale) = (width_and_height(b, info)?, b.slice(info, 1, 2, 3)?);
    let size = b.div(scaled_size, scale)?;
    let size = round_half_away(b, size)?;
    let last_pixels = b.sub(size, 1)?;
    let images = Sequences::of(op, "input")?.owners(b, boxes)?;
    let limit = b.gather(last_pixels, images, 0)?;
    let limit = b.unsqueeze(limit, &Vec::from_iter(1..b.rank(boxes) - 1))?;
    Corners::of(b, boxes)?.clipped(b, limit)?.join(b)
}

pub(super) fn iou_similarity(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    pairwise_iou(b, op.input("x")?, op.input("y")?, !op.attr_or("box_normalized", true)?)
}

/// EAST's head: its channels are pairs of distances from each cell, which is four pixels wide, to a corner.
pub(super) fn polygon_corners(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("input")?;
    let (cells, channels) = (cell_indices(b, x)?, positions(b, x, 1)?);
    let (pixels, coordinate) = (b.mul(cells, 4)?, b.modulo(channels, 2)?);
    let pixels = b.move_axis(pixels, 2, 0)?;
    let by_channel = b.gather(pixels, coordinate, 0)?;
    b.sub(by_channel, x)
}
