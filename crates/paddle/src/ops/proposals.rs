//! The region proposals of the R-CNN family.

use std::f64::consts::LOG2_E;

use umiak_ir::{Builder, DType, Nms, Op, Reduction, Result, Value, ensure, operands};

use super::boxes::{Corners, width_and_height};
use super::rows::{Selection, Sequences, count_true, positions, true_before};
use super::suppression::{at_most, limit};
use crate::convert::{Operator, Outputs, PaddleOp};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::multi(
        "generate_proposals generate_proposals_v2 legacy_generate_proposals",
        "scores bbox_deltas im_shape|ImInfo anchors variances -> rpn_rois rpn_roi_probs rpn_rois_num",
        generate_proposals,
    ),
    Operator::multi(
        "distribute_fpn_proposals",
        "fpn_rois rois_num -> multi_fpn_rois multi_level_rois_num restore_index",
        distribute_fpn_proposals,
    ),
    Operator::multi(
        "collect_fpn_proposals",
        "multi_level_rois multi_level_scores multi_level_rois_num -> fpn_rois rois_num",
        collect_fpn_proposals,
    ),
];

/// A proposal is at most this many times as wide or high as its anchor.
const MAX_GROWTH: f64 = 1000.0 / 16.0;

/// Each image's proposals, best first: boxes `[N, n, 4]`, scores `[N, n]`, and which are still in.
struct Proposals {
    boxes: Value,
    scores: Value,
    is_kept: Value,
}

fn generate_proposals(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let pixel_offset = op.attr_or("pixel_offset", true)?;
    let (scores, corners) = decode_best(b, op, pixel_offset)?;
    let image_size = width_and_height(b, op.input("im_shape")?)?;
    let image_size = b.unsqueeze(image_size, &[1])?;
    let last_pixel = b.sub(image_size, i64::from(pixel_offset))?;
    let corners = corners.clipped(b, last_pixel)?;

    // The first version measures a box in the pixels of the image before it was scaled.
    let mut span = corners.size(b, false)?;
    if op.is_first_version() {
        let scale = b.gather(op.input("im_shape")?, 2, 1)?;
        let scale = b.unsqueeze(scale, &[1, 2])?;
        span = b.div(span, scale)?;
    }
    let size = b.add(span, i64::from(pixel_offset))?;
    let is_large = b.greater_equal(size, op.attr::<f32>("min_size")?.max(1.0))?;
    let is_kept = b.reduce(Reduction::Min, is_large, &[2], false)?;
    let mut proposals = Proposals { boxes: corners.join(b)?, scores, is_kept };

    let most = limit(op.attr("post_nms_top_n")?).filter(|&most| most > 0);
    let settings = Nms {
        threshold: op.attr("nms_thresh")?,
        eta: op.attr("eta")?,
        pixel_offset,
        empty_boxes_overlap: true,
        limit: most,
    };
    if settings.threshold > 0.0 {
        proposals.is_kept = b.op(Op::Nms(settings), &[proposals.boxes, is_kept])?;
        proposals = proposals.shortened(b, most)?;
    }
    proposals.with_placeholders(b)?.into_outputs(b, op)
}

/// The best scores `[N, n]`, and the anchors that they belong to, moved by their deltas.
fn decode_best(b: &mut Builder, op: &PaddleOp, pixel_offset: bool) -> Result<(Value, Corners)> {
    let (scores, deltas) = (op.input("scores")?, op.input("bbox_deltas")?);
    let images = b.extent(scores, 0)?;
    let (scores, deltas) = (b.move_axis(scores, 1, 3)?, b.move_axis(deltas, 1, 3)?);
    let scores = b.reshape(scores, &operands![images, -1])?;
    let count = at_most(b, scores, 1, limit(op.attr("pre_nms_top_n")?).filter(|&most| most > 0))?;
    let (scores, chosen) = b.top_k(scores, count, 1, true)?;

    let deltas = b.reshape(deltas, &operands![images, -1, 4])?;
    let deltas = take_boxes(b, deltas, chosen)?;
    let (anchors, variances) =
        (b.reshape(op.input("anchors")?, &[-1, 4])?, b.reshape(op.input("variances")?, &[-1, 4])?);
    let (anchors, variances) = (b.gather(anchors, chosen, 0)?, b.gather(variances, chosen, 0)?);
    let deltas = b.mul(variances, deltas)?;
    Ok((scores, Corners::of(b, anchors)?.moved_by(b, deltas, Some(MAX_GROWTH.ln()), pixel_offset)?))
}

/// The boxes `[N, n, 4]` at each image's positions `[N, k]`.
fn take_boxes(b: &mut Builder, boxes: Value, chosen: Value) -> Result<Value> {
    let chosen = b.unsqueeze(chosen, &[2])?;
    let chosen = b.expand(chosen, &[1, 1, 4])?;
    b.gather_elements(boxes, chosen, 1)
}

impl Proposals {
    /// Only `most` places for each image, which hold all that are kept.
    fn shortened(self, b: &mut Builder, most: Option<usize>) -> Result<Self> {
        if most.is_none() {
            return Ok(self);
        }
        let (flags, count) = (b.cast(self.is_kept, DType::F32)?, at_most(b, self.scores, 1, most)?);
        let (flags, chosen) = b.top_k(flags, count, 1, true)?;
        let (boxes, scores) =
            (take_boxes(b, self.boxes, chosen)?, b.gather_elements(self.scores, chosen, 1)?);
        Ok(Self { boxes, scores, is_kept: b.greater(flags, 0)? })
    }

    /// An image without proposals gets one that is all zeros.
    fn with_placeholders(self, b: &mut Builder) -> Result<Self> {
        let (has_any, places) =
            (b.reduce(Reduction::Max, self.is_kept, &[1], true)?, positions(b, self.scores, 1)?);
        let (has_none, is_first) = (b.not(has_any)?, b.equal(places, 0)?);
        let (is_placeholder, has_no_box) = (b.and(has_none, is_first)?, b.unsqueeze(has_none, &[2])?);
        let (boxes, scores) = (b.select(has_no_box, 0, self.boxes)?, b.select(has_none, 0, self.scores)?);
        Ok(Self { boxes, scores, is_kept: b.or(self.is_kept, is_placeholder)? })
    }

    fn into_outputs(self, b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
        let (kept, counts) = (Selection::new(b, self.is_kept)?, count_true(b, self.is_kept, 1)?);
        let offsets = Sequences::with_lengths(b, counts)?.offsets;
        op.set_offsets("rpn_rois", Some(offsets));
        op.set_offsets("rpn_roi_probs", Some(offsets));
        let (boxes, scores) = (b.reshape(self.boxes, &[-1, 4])?, b.reshape(self.scores, &[-1, 1])?);
        Ok(vec![
            ("rpn_rois", kept.take(b, boxes)?),
            ("rpn_roi_probs", kept.take(b, scores)?),
            ("rpn_rois_num", b.cast(counts, DType::I32)?),
        ])
    }
}

/// Sends each box to the pyramid level that suits its size.
fn distribute_fpn_proposals(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let boxes = op.input("fpn_rois")?;
    let (lowest, highest) = (op.attr::<usize>("min_level")?, op.attr::<usize>("max_level")?);
    let is_range = lowest <= highest && highest - lowest + 1 == op.output_count("multi_fpn_rois");
    ensure!(is_range, Model, "the levels {lowest} to {highest} do not match its results");
    let area = Corners::of(b, boxes)?.area(b, op.attr_or("pixel_offset", true)?)?;
    let side = b.sqrt(area)?;
    let ratio = b.div(side, op.attr::<i64>("refer_scale")?)?;
    let ratio = b.add(ratio, 1e-6)?;
    let logarithm = b.log(ratio)?;
    let octaves = b.mul(logarithm, LOG2_E)?;
    let level = b.add(octaves, op.attr::<i64>("refer_level")?)?;
    let level = b.floor(level)?;
    let level = b.clamp(level, lowest, highest)?;
    let is_of_image = Sequences::of_boxes(b, op, "fpn_rois", "rois_num")?.membership(b, boxes)?;

    let (mut outputs, mut offsets) = (Vec::new(), Vec::new());
    // Where each box is once the levels are joined, and how many boxes the levels so far have.
    let (mut places, mut placed) = (b.int(0), b.int(0));
    for number in lowest..=highest {
        let is_here = b.equal(level, number)?;
        let (here, is_here_by_image) = (Selection::new(b, is_here)?, b.and(is_of_image, is_here)?);
        let counts = count_true(b, is_here_by_image, 1)?;
        outputs.extend([
            ("multi_fpn_rois", here.take(b, boxes)?),
            ("multi_level_rois_num", b.cast(counts, DType::I32)?),
        ]);
        offsets.push(Some(Sequences::with_lengths(b, counts)?.offsets));
        let before = true_before(b, is_here, 0)?;
        let place = b.add(before, placed)?;
        (places, placed) = (b.select(is_here, place, places)?, b.add(placed, here.count)?);
    }
    op.set_all_offsets("multi_fpn_rois", offsets);
    if op.output_count("multi_level_rois_num") == 0 {
        outputs.retain(|(name, _)| *name != "multi_level_rois_num");
    }
    let places = b.cast(places, DType::I32)?;
    outputs.push(("restore_index", b.unsqueeze(places, &[1])?));
    Ok(outputs)
}

/// The best boxes of all levels and images, ordered by image and then by score.
fn collect_fpn_proposals(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let (boxes, scores) = (op.inputs("multi_level_rois"), op.inputs("multi_level_scores"));
    let counts =
        op.inputs("multi_level_rois_num").into_iter().map(|counts| Sequences::with_lengths(b, counts));
    let mut levels = counts.collect::<Result<Vec<_>>>()?;
    if levels.is_empty() {
        levels = Sequences::of_each(op, "multi_level_rois")?;
    }
    let is_complete = !boxes.is_empty() && boxes.len() == scores.len() && boxes.len() == levels.len();
    ensure!(is_complete, Model, "each level must have boxes, scores and counts");
    let images = levels
        .iter()
        .zip(&boxes)
        .map(|(level, &boxes)| level.owners(b, boxes))
        .collect::<Result<Vec<_>>>()?;

    let (boxes, scores, images) = (b.concat(&boxes, 0)?, b.concat(&scores, 0)?, b.concat(&images, 0)?);
    let (scores, count) = (b.flatten(scores)?, at_most(b, boxes, 0, Some(op.attr("post_nms_topn")?))?);
    let (_, best) = b.top_k(scores, count, 0, true)?;
    let images = b.gather(images, best, 0)?;
    let (images, ranking) = b.top_k(images, count, 0, false)?;
    let chosen = b.gather(best, ranking, 0)?;

    let starts = levels[0].starts(b)?;
    let all_images = positions(b, starts, 0)?;
    let all_images = b.unsqueeze(all_images, &[1])?;
    let is_of_image = b.equal(all_images, images)?;
    let counts = count_true(b, is_of_image, 1)?;
    op.set_offsets("fpn_rois", Some(Sequences::with_lengths(b, counts)?.offsets));
    Ok(vec![("fpn_rois", b.gather(boxes, chosen, 0)?), ("rois_num", b.cast(counts, DType::I32)?)])
}
