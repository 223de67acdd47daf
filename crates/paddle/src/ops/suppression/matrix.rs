//! Matrix NMS, which lowers the scores of overlapping boxes instead of removing them.

use umiak_ir::{Builder, DType, LoopStep, Op, PadMode, Reduction, Result, Value, operands};

use super::candidates::{Candidates, DROPPED, Order, at_most, limit, without_background};
use super::{box_rows, first_box_of_each_image};
use crate::convert::{Outputs, PaddleOp};
use crate::ops::boxes::suppression_iou;
use crate::ops::rows::{count_true, positions};

/// The most pairs of one image's candidates that are compared all at once.
const MAX_PAIRS: usize = 1 << 24;

struct Decay {
    score_threshold: f32,
    post_threshold: f32,
    /// The factor in the Gaussian's exponent; without it, the decay is linear.
    sigma: Option<f32>,
    pixel_offset: bool,
}

pub(super) fn matrix_nms(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let (boxes, scores) = (box_rows(b, op.input("bboxes")?)?, op.input("scores")?);
    let first_boxes = first_box_of_each_image(b, scores)?;
    let scores = without_background(b, op, scores)?;
    let (is_gaussian, sigma) = (op.attr_or("use_gaussian", false)?, op.attr_or("gaussian_sigma", 2.0)?);
    let decay = Decay {
        score_threshold: op.attr("score_threshold")?,
        post_threshold: op.attr_or("post_threshold", 0.0)?,
        sigma: is_gaussian.then_some(sigma),
        pixel_offset: !op.attr_or("normalized", true)?,
    };

    let per_class = limit(op.attr("nms_top_k")?);
    let count = at_most(b, scores, 2, per_class)?;
    let bound = [per_class, b.known_extent(scores, 2)].into_iter().flatten().min();
    let pairs =
        bound.and_then(|bound| bound.checked_pow(2)?.checked_mul(b.known_extent(scores, 1).unwrap_or(1)));
    let candidates = if pairs.is_some_and(|pairs| pairs <= MAX_PAIRS) {
        let best = Candidates::best(b, scores, count, first_boxes)?;
        decay.apply(b, best, boxes)?
    } else {
        class_by_class(b, &decay, scores, boxes, count)?
    };
    Ok(candidates.into_detections(b, op, boxes, limit(op.attr("keep_top_k")?), Order::Score)?.into_outputs())
}

/// PP-YOLO sets no limit on its tens of thousands of boxes. This compares only those that pass the
/// threshold, at the price of sizes that depend on the data.
fn class_by_class(
    b: &mut Builder,
    decay: &Decay,
    scores: Value,
    boxes: Value,
    count: Value,
) -> Result<Candidates> {
    let (images, classes, boxes_per_image) =
        (b.extent(scores, 0)?, b.extent(scores, 1)?, b.extent(scores, 2)?);
    let (groups, always) = (b.mul(images, classes)?, b.scalar(DType::Bool, 1));
    let scores = b.reshape(scores, &[groups, boxes_per_image])?;
    let results = b.repeat(Some(groups), always, &[], |b, group, _| {
        let (scores, image) = (b.gather(scores, group, 0)?, b.div(group, classes)?);
        let (passes, first_box) = (b.greater(scores, decay.score_threshold)?, b.mul(image, boxes_per_image)?);
        let passing = count_true(b, passes, 0)?;
        let passing = b.clamp(passing, 1, count)?;
        let best = Candidates::best(b, scores, passing, first_box)?;
        let decayed = decay.apply(b, best, boxes)?;

        let missing = b.sub(count, passing)?;
        let pads = b.vector(&operands![0, missing])?;
        let mut padded = |x: Value, fill: f64| {
            let fill = b.scalar(b.dtype(x), fill);
            let padded = b.op(Op::Pad(PadMode::Constant), &[x, pads, fill])?;
            b.reshape(padded, &[count])
        };
        let scanned = vec![padded(decayed.scores, DROPPED)?, padded(decayed.rows, 0.0)?];
        Ok(LoopStep { condition: always, carried: Vec::new(), scanned })
    })?;
    let shape = [images, classes, count];
    Ok(Candidates { scores: b.reshape(results[0], &shape)?, rows: b.reshape(results[1], &shape)? })
}

impl Decay {
    /// Each score shrinks by its box's overlap with a better one, less so where that one is itself
    /// overlapped. The candidates are sorted along their last axis.
    fn apply(&self, b: &mut Builder, candidates: Candidates, boxes: Value) -> Result<Candidates> {
        let Candidates { scores, rows } = candidates;
        let axis = b.rank(scores) - 1;
        let (boxes, better) = (b.gather(boxes, rows, 0)?, positions(b, scores, axis)?);
        let (iou, own) = (suppression_iou(b, boxes, self.pixel_offset)?, b.unsqueeze(better, &[1])?);
        let is_better = b.less(better, own)?;

        // A pair that is masked out gives a factor of 1 or more, and so has no effect.
        let iou = b.select(is_better, iou, 0)?;
        let worst = b.reduce(Reduction::Max, iou, &[axis + 1], false)?;
        let worst = b.unsqueeze(worst, &[axis])?;
        let factor = match self.sigma {
            Some(sigma) => {
                let (allowance, overlap) = (b.mul(worst, worst)?, b.mul(iou, iou)?);
                let exponents = b.sub(allowance, overlap)?;
                let exponent = b.reduce(Reduction::Min, exponents, &[axis + 1], false)?;
                let exponent = b.mul(exponent, sigma)?;
                b.exp(exponent)?
            }
            None => {
                let (free, allowance) = (b.sub(1, iou)?, b.sub(1, worst)?);
                let (ratios, is_duplicate) = (b.div(free, allowance)?, b.equal(allowance, 0)?);
                let is_unrelated = b.not(is_better)?;
                let is_ignored = b.or(is_duplicate, is_unrelated)?;
                let ratios = b.select(is_ignored, 1, ratios)?;
                b.reduce(Reduction::Min, ratios, &[axis + 1], false)?
            }
        };
        let decayed = b.mul(scores, factor)?;
        let (passed_before, passes) =
            (b.greater(scores, self.score_threshold)?, b.greater(decayed, self.post_threshold)?);
        let is_kept = b.and(passed_before, passes)?;
        Ok(Candidates { scores: b.select(is_kept, decayed, DROPPED)?, rows })
    }
}
