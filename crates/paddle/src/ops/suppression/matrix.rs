//! Matrix NMS, which lowers the scores of overlapping boxes instead of removing them.

use umiak_ir::{
    Binary, Builder, Combine, DType, Error, LoopStep, Op, PadMode, Reduction, Result, Value, ensure, operands,
};

use super::candidates::{Candidates, DROPPED, Order, at_most, limit, without_background};
use super::{box_rows, first_box_of_each_image};
use crate::convert::{Outputs, PaddleOp};
use crate::ops::boxes::suppression_iou;
use crate::ops::rows::{Selection, count_true, positions};

/// The most pairs of one image's candidates that are compared all at once.
const MAX_PAIRS: usize = 1 << 24;
/// Otherwise, this many are compared with as many others at a time.
const TILE: usize = 128;

struct Decay {
    score_threshold: f32,
    post_threshold: f32,
    /// The factor in the Gaussian's exponent; without it, the decay is linear.
    sigma: Option<f32>,
    pixel_offset: bool,
}

pub(super) fn matrix_nms(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let (boxes, scores) = (box_rows(b, op.input("bboxes")?)?, op.input("scores")?);
    ensure!(b.known_extent(boxes, 1) == Some(4), Unsupported, "polygons are not supported");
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
/// threshold, in tiles, so that no size depends on the data.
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
        // Either way, those that pass come first.
        let candidates = if count == boxes_per_image {
            let order = Selection::new(b, passes)?.order;
            Candidates { scores: b.gather(scores, order, 0)?, rows: b.add(order, first_box)? }
        } else {
            Candidates::best(b, scores, count, first_box)?
        };
        let scanned = vec![decay.in_tiles(b, &candidates, boxes)?, candidates.rows];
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
        let own = b.unsqueeze(better, &[1])?;
        let is_better = b.less(better, own)?;
        let iou = self.overlaps(b, boxes, boxes, is_better)?;
        let worst = b.reduce(Reduction::Max, iou, &[axis + 1], false)?;
        let factor = self.factor(b, iou, is_better, worst)?;
        Ok(Candidates { scores: self.decayed(b, scores, factor)?, rows })
    }

    /// The same scores for one list of candidates in any order, as long as those that pass the threshold come first.
    fn in_tiles(&self, b: &mut Builder, candidates: &Candidates, boxes: Value) -> Result<Value> {
        let (scores, count) = (candidates.scores, b.extent(candidates.scores, 0)?);
        let passes = b.greater(scores, self.score_threshold)?;
        let passing = count_true(b, passes, 0)?;
        let (tile_scores, tile_rows) = (tiled(b, scores, DROPPED)?, tiled(b, candidates.rows, 0.0)?);
        let used = tile_count(b, passing)?;
        let (pairs, offsets, always) = (b.mul(used, used)?, b.iota(TILE)?, b.scalar(DType::Bool, 1));

        // Folds what `compare` gives for each pair of tiles into one number for each candidate.
        let fold = |b: &mut Builder, initial: f64, kind: Binary, compare: &Comparison| {
            let (dtype, shape) = (b.dtype(scores), b.shape_of(tile_scores)?);
            let initial = b.full(dtype, &[shape], initial)?;
            let folded = b.repeat(Some(pairs), always, &[initial], |b, pair, so_far| {
                let (own, other) = (b.div(pair, used)?, b.modulo(pair, used)?);
                let mut tile = |index: Value| {
                    let (rows, first) = (b.gather(tile_rows, index, 0)?, b.mul(index, TILE)?);
                    Ok::<_, Error>((
                        b.gather(tile_scores, index, 0)?,
                        b.gather(boxes, rows, 0)?,
                        b.add(offsets, first)?,
                    ))
                };
                let ((own_scores, own_boxes, own_places), (scores, boxes, places)) =
                    (tile(own)?, tile(other)?);
                let (own_scores, own_places) =
                    (b.unsqueeze(own_scores, &[1])?, b.unsqueeze(own_places, &[1])?);
                let (is_tied, is_earlier) = (b.equal(scores, own_scores)?, b.less(places, own_places)?);
                let (is_higher, wins_tie) = (b.less(own_scores, scores)?, b.and(is_tied, is_earlier)?);
                let is_better = b.or(is_higher, wins_tie)?;
                let iou = self.overlaps(b, own_boxes, boxes, is_better)?;
                let (earlier, found) = (b.gather(so_far[0], own, 0)?, compare(b, iou, is_better, other)?);
                let (place, row) = (b.reshape(own, &[1])?, b.binary(kind, earlier, found)?);
                let (place, row) = (b.unsqueeze(place, &[0])?, b.unsqueeze(row, &[0])?);
                let carried =
                    vec![b.op(Op::ScatterNd { combine: Combine::Assign }, &[so_far[0], place, row])?];
                Ok(LoopStep { condition: always, carried, scanned: Vec::new() })
            })?;
            Ok::<_, Error>(folded[0])
        };
        let worst = fold(b, 0.0, Binary::Max, &|b, iou, _, _| b.reduce(Reduction::Max, iou, &[1], false))?;
        let factor = fold(b, 1.0, Binary::Min, &|b, iou, is_better, other| {
            let worst = b.gather(worst, other, 0)?;
            self.factor(b, iou, is_better, worst)
        })?;
        let factor = b.flatten(factor)?;
        let factor = b.slice(factor, 0, 0, count)?;
        let factor = b.reshape_like(factor, scores)?;
        self.decayed(b, scores, factor)
    }

    /// Each box's IoU with each better one, and 0 with the rest.
    fn overlaps(&self, b: &mut Builder, own: Value, others: Value, is_better: Value) -> Result<Value> {
        let iou = suppression_iou(b, own, others, self.pixel_offset)?;
        b.select(is_better, iou, 0)
    }

    /// The least over the other boxes, whose own `worst` overlaps are given. A pair that is masked out gives 1 or more,
    /// and so has no effect.
    fn factor(&self, b: &mut Builder, iou: Value, is_better: Value, worst: Value) -> Result<Value> {
        let axis = b.rank(worst) - 1;
        let worst = b.unsqueeze(worst, &[axis])?;
        Ok(match self.sigma {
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
        })
    }

    fn decayed(&self, b: &mut Builder, scores: Value, factor: Value) -> Result<Value> {
        let decayed = b.mul(scores, factor)?;
        let (passed_before, passes) =
            (b.greater(scores, self.score_threshold)?, b.greater(decayed, self.post_threshold)?);
        let is_kept = b.and(passed_before, passes)?;
        b.select(is_kept, decayed, DROPPED)
    }
}

/// From the masked IoU of two tiles, which pairs count, and the other tile's index, to a number for each box.
type Comparison<'a> = dyn Fn(&mut Builder, Value, Value, Value) -> Result<Value> + 'a;

fn tile_count(b: &mut Builder, count: Value) -> Result<Value> {
    let rounded_up = b.add(count, TILE - 1)?;
    b.floor_div(rounded_up, TILE)
}

/// A vector as rows of [`TILE`] elements, the last one filled up.
fn tiled(b: &mut Builder, x: Value, fill: f64) -> Result<Value> {
    let (count, fill) = (b.extent(x, 0)?, b.scalar(b.dtype(x), fill));
    let tiles = tile_count(b, count)?;
    let room = b.mul(tiles, TILE)?;
    let missing = b.sub(room, count)?;
    let pads = b.vector(&operands![0, missing])?;
    let padded = b.op(Op::Pad(PadMode::Constant), &[x, pads, fill])?;
    b.reshape(padded, &operands![tiles, TILE])
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use umiak_ir::{Evaluator, Executor, Tensor};

    use super::*;

    #[test]
    fn tiles_give_the_scores_of_all_pairs_at_once() {
        const COUNT: usize = 3 * TILE + 5;
        let mut rng = fastrand::Rng::with_seed(1);
        let scores = Tensor::new(&[COUNT], (0..COUNT).map(|_| (rng.f32() * 50.0).round() / 50.0).collect());
        let corners = (0..COUNT).map(|_| [rng.f32() * 40.0, rng.f32() * 40.0]);
        let boxes = Tensor::new(&[COUNT, 4], corners.flat_map(|[x, y]| [x, y, x + 9.0, y + 7.0]).collect());
        for sigma in [None, Some(2.0)] {
            let decay = Decay { score_threshold: 0.3, post_threshold: 0.1, sigma, pixel_offset: false };
            let mut b = Builder::new();
            let all = b.input("scores", DType::F32, &[Some(COUNT)]).unwrap();
            let (boxes, count, zero) = (b.tensor(boxes.clone()), b.int(COUNT as i64), b.int(0));
            let best = Candidates::best(&mut b, all, count, zero).unwrap();
            let at_once = decay.apply(&mut b, best, boxes).unwrap();
            let shaped = b.reshape(all, &[1, 1, -1]).unwrap();
            let in_tiles = class_by_class(&mut b, &decay, shaped, boxes, count).unwrap();
            [at_once.rows, at_once.scores, in_tiles.rows, in_tiles.scores]
                .into_iter()
                .for_each(|y| b.output("y", y));
            let results = Evaluator::new(b.finish()).run(std::slice::from_ref(&scores)).unwrap();
            let [expected, actual] = [0, 2].map(|first| {
                BTreeMap::from_iter(results[first].to_i64s().into_iter().zip(results[first + 1].to_f32s()))
            });
            assert!(expected.values().filter(|score| score.is_finite()).count() > TILE);
            assert_eq!(actual, expected);
        }
    }
}
