//! From each class's best boxes to the rows that Paddle returns.

use umiak_ir::{Builder, DType, Result, Value, operands};

use crate::convert::{Outputs, PaddleOp};
use crate::ops::rows::{Selection, Sequences, count_true, positions};

/// The score of a candidate that is out.
pub(super) const DROPPED: f64 = f64::NEG_INFINITY;

/// A limit that Paddle switches off with a negative number.
pub(in crate::ops) fn limit(stated: i64) -> Option<usize> {
    stated.try_into().ok()
}

/// The extent of an axis, or `limit` if that is smaller.
pub(in crate::ops) fn at_most(b: &mut Builder, x: Value, axis: usize, limit: Option<usize>) -> Result<Value> {
    let extent = b.extent(x, axis)?;
    limit.map_or(Ok(extent), |limit| b.min(extent, limit))
}

/// Drops the background class from scores `[images, classes, n]`.
pub(super) fn without_background(b: &mut Builder, op: &PaddleOp, scores: Value) -> Result<Value> {
    let background = op.attr_or("background_label", 0i64)?;
    if background < 0 {
        return Ok(scores);
    }
    let classes = positions(b, scores, 1)?;
    let classes = b.unsqueeze(classes, &[1])?;
    let is_background = b.equal(classes, background)?;
    b.select(is_background, DROPPED, scores)
}

/// Scores, and the positions of their boxes in the list of all boxes. Both are `[images, classes, n]`.
pub(super) struct Candidates {
    pub scores: Value,
    pub rows: Value,
}

/// The order of one image's detections.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    Score,
    ClassThenScore,
    ClassThenBox,
}

pub(super) struct Detections {
    /// Each row has the class, the score and the box.
    pub rows: Value,
    pub total: Value,
    index: Value,
    counts: Value,
}

impl Detections {
    pub fn into_outputs(self) -> Outputs {
        vec![("out", self.rows), ("index", self.index), ("counts", self.counts)]
    }
}

impl Candidates {
    /// The `count` highest scores on the last axis, whose boxes start at `first_box` in the list.
    pub fn best(b: &mut Builder, scores: Value, count: Value, first_box: Value) -> Result<Self> {
        let (scores, positions) = b.top_k(scores, count, b.rank(scores) - 1, true)?;
        Ok(Self { scores, rows: b.add(positions, first_box)? })
    }

    /// Keeps the best of each image, at most `per_image`, and lists them image after image.
    pub fn into_detections(
        self,
        b: &mut Builder,
        op: &PaddleOp,
        boxes: Value,
        per_image: Option<usize>,
        order: Order,
    ) -> Result<Detections> {
        let (images, classes) = (b.extent(self.scores, 0)?, b.extent(self.scores, 1)?);
        let per_class = b.extent(self.scores, 2)?;
        let shape = [images, b.mul(classes, per_class)?];
        let (scores, rows) = (b.reshape(self.scores, &shape)?, b.reshape(self.rows, &shape)?);

        // A slot is a position among one image's candidates.
        let slots = if per_image.is_none() && order == Order::ClassThenScore {
            let slots = b.iota(shape[1])?;
            b.expand(slots, &shape)?
        } else {
            let count = at_most(b, scores, 1, per_image)?;
            let (_, best) = b.top_k(scores, count, 1, true)?;
            match order {
                Order::Score => best,
                Order::ClassThenScore => b.top_k(best, count, 1, false)?.0,
                Order::ClassThenBox => {
                    let (class, row, box_count) =
                        (b.div(best, per_class)?, b.gather_elements(rows, best, 1)?, b.extent(boxes, 0)?);
                    let class_start = b.mul(class, box_count)?;
                    let key = b.add(class_start, row)?;
                    let (_, ranking) = b.top_k(key, count, 1, false)?;
                    b.gather_elements(best, ranking, 1)?
                }
            }
        };
        let (scores, rows) = (b.gather_elements(scores, slots, 1)?, b.gather_elements(rows, slots, 1)?);
        let (is_kept, classes) = (b.greater(scores, DROPPED)?, b.div(slots, per_class)?);
        let counts = count_true(b, is_kept, 1)?;
        let offsets = Sequences::with_lengths(b, counts)?.offsets;
        op.set_offsets("out", Some(offsets));
        op.set_offsets("index", Some(offsets));

        let (classes, index, rows) =
            (b.cast(classes, b.dtype(scores))?, b.cast(rows, DType::I32)?, b.flatten(rows)?);
        let column = operands![b.extent(rows, 0)?, 1];
        let columns = [b.reshape(classes, &column)?, b.reshape(scores, &column)?, b.gather(boxes, rows, 0)?];
        let (table, index) = (b.concat(&columns, 1)?, b.reshape(index, &column)?);
        let kept = Selection::new(b, is_kept)?;
        let counts = b.cast(counts, DType::I32)?;
        Ok(Detections { rows: kept.take(b, table)?, total: kept.count, index: kept.take(b, index)?, counts })
    }
}
