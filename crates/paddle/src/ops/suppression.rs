//! Non-maximum suppression.
//!
//! Every step works on a fixed number of candidates. A dropped candidate keeps its place, with a score
//! of minus infinity, until the last step trims the rows.

mod candidates;
mod matrix;
mod polygons;

use umiak_ir::{Builder, DType, Nms, Op, Result, Tensor, Value, ensure, operands};

use self::candidates::{Candidates, DROPPED, Order, without_background};
pub(super) use self::candidates::{at_most, limit};
use super::rows::{Selection, Sequences, positions};
use crate::convert::{Operator, Outputs, PaddleOp};

const RECTANGLES: &str = "boxes are rectangles, not polygons";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::multi(
        "multiclass_nms3 multiclass_nms2 multiclass_nms",
        "bboxes scores rois_num -> out index counts|NmsRoisNum",
        multiclass_nms,
    ),
    Operator::multi("matrix_nms", "bboxes scores -> out index counts|RoisNum", matrix::matrix_nms)
        .restricted(RECTANGLES),
    Operator::new("nms", "x|Boxes -> out|KeepBoxesIdxs ; threshold|iou_threshold", nms),
];

/// Scores are `[images, classes, boxes]` with boxes `[images, boxes, 4]`, or `[rows, classes]` with a
/// box for each score.
fn multiclass_nms(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let (boxes, scores) = (op.input("bboxes")?, op.input("scores")?);
    let boxes = box_rows(b, boxes)?;
    let (per_class, per_image) = (limit(op.attr("nms_top_k")?), limit(op.attr("keep_top_k")?));
    let (mut candidates, order) = if b.rank(scores) == 2 {
        let images = Sequences::of_boxes(b, op, "bboxes", "rois_num")?;
        (best_of_own_boxes(b, scores, images, per_class)?, Order::ClassThenBox)
    } else {
        op.optional_input("rois_num")?;
        let (first_boxes, count) = (first_box_of_each_image(b, scores)?, at_most(b, scores, 2, per_class)?);
        (Candidates::best(b, scores, count, first_boxes)?, Order::ClassThenScore)
    };

    let scores = without_background(b, op, candidates.scores)?;
    let is_eligible = b.greater(scores, op.attr::<f32>("score_threshold")?.max(f32::MIN))?;
    let settings = Nms {
        threshold: op.attr_or("nms_threshold", 0.3)?,
        eta: op.attr_or("nms_eta", 1.0)?,
        pixel_offset: !op.attr_or("normalized", true)?,
        empty_boxes_overlap: true,
        limit: per_image.filter(|&limit| limit > 0),
    };
    let sorted_boxes = b.gather(boxes, candidates.rows, 0)?;
    let is_kept = suppress_by_class(b, sorted_boxes, is_eligible, settings)?;
    candidates.scores = b.select(is_kept, scores, DROPPED)?;

    let mut detections = candidates.into_detections(b, op, boxes, per_image, order)?;
    if op.kind() == "multiclass_nms" && !op.wants("index") {
        detections.rows = placeholder_if_empty(b, detections.rows, detections.total)?;
    }
    Ok(detections.into_outputs())
}

/// All boxes as `[count, numbers]`. A position in this list is what Paddle's `Index` result holds.
fn box_rows(b: &mut Builder, boxes: Value) -> Result<Value> {
    ensure!(b.rank(boxes) == 3, Unsupported, "the boxes are {}, but must have three axes", b.ty(boxes));
    let numbers = b.known_extent(boxes, 2).unwrap_or(4);
    ensure!(
        matches!(numbers, 4 | 8 | 16 | 24 | 32),
        Model,
        "a box has 4 numbers, or 8, 16, 24 or 32 as a polygon, not {numbers}"
    );
    let (outer, inner) = (b.extent(boxes, 0)?, b.extent(boxes, 1)?);
    let count = b.mul(outer, inner)?;
    b.reshape(boxes, &operands![count, numbers])
}

/// `[images, 1, 1]`, for scores `[images, classes, boxes]`.
fn first_box_of_each_image(b: &mut Builder, scores: Value) -> Result<Value> {
    ensure!(b.rank(scores) == 3, Model, "the scores must be [images, classes, boxes], not {}", b.ty(scores));
    let (images, boxes_per_image) = (positions(b, scores, 0)?, b.extent(scores, 2)?);
    let first_boxes = b.mul(images, boxes_per_image)?;
    b.unsqueeze(first_boxes, &[1, 2])
}

fn best_of_own_boxes(
    b: &mut Builder,
    scores: Value,
    images: Sequences,
    most: Option<usize>,
) -> Result<Candidates> {
    let (is_member, by_class) = (images.membership(b, scores)?, b.transpose_matrix(scores)?);
    let is_member = b.unsqueeze(is_member, &[1])?;
    let by_image = b.select(is_member, by_class, DROPPED)?;
    let (count, class_count, classes) =
        (at_most(b, by_image, 2, most)?, b.extent(scores, 1)?, positions(b, scores, 1)?);
    let (scores, rows) = b.top_k(by_image, count, 2, true)?;
    let (first_boxes, classes) = (b.mul(rows, class_count)?, b.unsqueeze(classes, &[1])?);
    Ok(Candidates { scores, rows: b.add(first_boxes, classes)? })
}

/// Which of the boxes `[images, classes, candidates, numbers]` are kept.
fn suppress_by_class(b: &mut Builder, boxes: Value, is_eligible: Value, settings: Nms) -> Result<Value> {
    let (images, classes, count) = (b.extent(boxes, 0)?, b.extent(boxes, 1)?, b.extent(boxes, 2)?);
    let (groups, numbers) = (b.mul(images, classes)?, b.known_extent(boxes, 3).unwrap_or(4));
    let grouped =
        [b.reshape(boxes, &operands![groups, count, numbers])?, b.reshape(is_eligible, &[groups, count])?];
    let is_kept = if numbers == 4 {
        b.op(Op::Nms(settings), &grouped)?
    } else {
        polygons::suppress(b, grouped[0], grouped[1], settings)?
    };
    b.reshape_like(is_kept, is_eligible)
}

/// The first version of the operator says "no detections" with the matrix `[[-1]]`.
fn placeholder_if_empty(b: &mut Builder, rows: Value, total: Value) -> Result<Value> {
    let has_rows = b.greater(total, 0)?;
    let placeholder = b.tensor(Tensor::new(&[1, 1], vec![-1.0f32]).cast(b.dtype(rows)));
    Ok(b.branch(has_rows, |_, has_rows| Ok(vec![if has_rows { rows } else { placeholder }]))?[0])
}

/// The positions of the kept boxes, of boxes that come best first.
fn nms(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let boxes = op.input("x")?;
    let settings = Nms::above(op.attr_or("threshold", 1.0)?);
    let count = b.extent(boxes, 0)?;
    let group = [b.unsqueeze(boxes, &[0])?, b.full(DType::Bool, &operands![1, count], 1)?];
    let (is_kept, positions) = (b.op(Op::Nms(settings), &group)?, b.iota(count)?);
    Selection::new(b, is_kept)?.take(b, positions)
}
