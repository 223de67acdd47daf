//! Selecting rows, and splitting them into sequences, with tensors of fixed size.
//!
//! Offsets are an int64 vector that starts at 0 and has the end of each sequence: Paddle's LoD.

use umiak_ir::{Builder, Combine, DType, Op, Reduction, Result, Value, error, operands};

use crate::convert::PaddleOp;

/// What the refusal of an operand that is not split into sequences says.
pub(crate) const NEEDS_OFFSETS: &str = "needs sequence offsets (LoD)";

/// The rows that a mask keeps.
pub(super) struct Selection {
    /// All the rows' positions, the kept ones first, each part in its old order.
    pub order: Value,
    pub count: Value,
}

impl Selection {
    /// `keep` is a bool tensor, whose elements in row-major order stand for the rows.
    pub fn new(b: &mut Builder, keep: Value) -> Result<Self> {
        let keep = b.flatten(keep)?;
        let count = count_true(b, keep, 0)?;
        let (kept_before, position) = (true_before(b, keep, 0)?, positions(b, keep, 0)?);
        let dropped_before = b.sub(position, kept_before)?;
        let behind_kept = b.add(dropped_before, count)?;
        let destination = b.select(keep, kept_before, behind_kept)?;
        let scatter = Op::ScatterElements { axis: 0, combine: Combine::Assign };
        Ok(Self { order: b.op(scatter, &[position, destination, position])?, count })
    }

    /// The kept rows of `x`. This is the only step whose size depends on the data.
    pub fn take(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let ordered = b.gather(x, self.order, 0)?;
        b.trim(ordered, self.count)
    }
}

/// `0..extent` for an axis of `x`.
pub(super) fn positions(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    let extent = b.extent(x, axis)?;
    b.iota(extent)
}

pub(super) fn count_true(b: &mut Builder, mask: Value, axis: usize) -> Result<Value> {
    let ones = b.cast(mask, DType::I64)?;
    b.reduce(Reduction::Sum, ones, &[axis], false)
}

/// For each element, how many earlier ones along `axis` are true.
pub(super) fn true_before(b: &mut Builder, mask: Value, axis: usize) -> Result<Value> {
    let ones = b.cast(mask, DType::I64)?;
    let so_far = b.cumsum(ones, axis)?;
    b.sub(so_far, ones)
}

/// The largest of a vector of counts, or `least` if that is more or the vector is empty.
pub(super) fn largest_count(b: &mut Builder, counts: Value, least: i64) -> Result<Value> {
    let counts = b.vector(&operands![counts, least])?;
    b.reduce_all(Reduction::Max, counts)
}

/// Rows split into consecutive sequences, such as the boxes of each image.
#[derive(Clone, Copy)]
pub(super) struct Sequences {
    pub offsets: Value,
}

impl Sequences {
    pub fn with_lengths(b: &mut Builder, lengths: Value) -> Result<Self> {
        let lengths = b.cast(lengths, DType::I64)?;
        let lengths = b.flatten(lengths)?;
        let ends = b.cumsum(lengths, 0)?;
        Ok(Self { offsets: b.vector(&operands![0, ends])? })
    }

    /// The sequences that an earlier operator has split an operand into.
    pub fn of(op: &PaddleOp, operand: &str) -> Result<Self> {
        Self::required(op.offsets(operand), operand)
    }

    /// The same for each tensor of a list.
    pub fn of_each(op: &PaddleOp, operand: &str) -> Result<Vec<Self>> {
        op.all_offsets(operand).into_iter().map(|offsets| Self::required(offsets, operand)).collect()
    }

    fn required(offsets: Option<Value>, operand: &str) -> Result<Self> {
        let missing = || {
            error!(Unsupported, "`{operand}` {NEEDS_OFFSETS}, but comes from no input with one level of them")
        };
        offsets.map(|offsets| Self { offsets }).ok_or_else(missing)
    }

    /// How the `boxes` operand divides among images: by the `counts` operand, or else by its offsets.
    pub fn of_boxes(b: &mut Builder, op: &PaddleOp, boxes: &str, counts: &str) -> Result<Self> {
        op.optional_input(counts)?.map_or_else(|| Self::of(op, boxes), |counts| Self::with_lengths(b, counts))
    }

    pub fn starts(self, b: &mut Builder) -> Result<Value> {
        b.slice(self.offsets, 0, 0, -1)
    }

    pub fn ends(self, b: &mut Builder) -> Result<Value> {
        b.slice(self.offsets, 0, 1, i64::MAX)
    }

    pub fn lengths(self, b: &mut Builder) -> Result<Value> {
        let (starts, ends) = (self.starts(b)?, self.ends(b)?);
        b.sub(ends, starts)
    }

    /// The sequence that each of the int64 row positions `[rows]` lies in.
    pub fn containing(self, b: &mut Builder, rows: Value) -> Result<Value> {
        let (rows, inner_ends) = (b.unsqueeze(rows, &[1])?, b.slice(self.offsets, 0, 1, -1)?);
        let inner_ends = b.unsqueeze(inner_ends, &[0])?;
        let is_past = b.greater_equal(rows, inner_ends)?;
        count_true(b, is_past, 1)
    }

    /// The sequence of each row of `x`.
    pub fn owners(self, b: &mut Builder, x: Value) -> Result<Value> {
        let rows = positions(b, x, 0)?;
        self.containing(b, rows)
    }

    /// The bool matrix `[sequences, rows]` of which rows of `x` each sequence has.
    pub fn membership(self, b: &mut Builder, x: Value) -> Result<Value> {
        let (starts, ends, rows) = (self.starts(b)?, self.ends(b)?, positions(b, x, 0)?);
        let (starts, ends) = (b.unsqueeze(starts, &[1])?, b.unsqueeze(ends, &[1])?);
        let (has_begun, has_not_ended) = (b.greater_equal(rows, starts)?, b.less(rows, ends)?);
        b.and(has_begun, has_not_ended)
    }

    /// Rows `[rows, ...]` as `[sequences, length, ...]`, padded with `fill`. Without a `length`, it is
    /// that of the longest sequence.
    pub fn pad(self, b: &mut Builder, x: Value, length: Option<Value>, fill: Value) -> Result<Value> {
        let (starts, lengths) = (self.starts(b)?, self.lengths(b)?);
        let length = length.map_or_else(|| largest_count(b, lengths, 1), Ok)?;
        let (is_inside, steps) = (within_lengths(b, lengths, length)?, b.iota(length)?);
        let starts = b.unsqueeze(starts, &[1])?;
        let rows = b.add(starts, steps)?;
        let rows = b.select(is_inside, rows, 0)?;
        let padded = b.gather(x, rows, 0)?;
        let is_inside = b.align_to_axis(is_inside, padded, 0)?;
        b.select(is_inside, padded, fill)
    }

    /// The inverse of [`Self::pad`], with as many rows as `like`.
    pub fn unpad(self, b: &mut Builder, padded: Value, like: Value) -> Result<Value> {
        let (owners, rows) = (self.owners(b, like)?, positions(b, like, 0)?);
        let starts = b.gather(self.offsets, owners, 0)?;
        let steps = b.sub(rows, starts)?;
        let places = b.stack(&[owners, steps], 1)?;
        b.op(Op::GatherNd, &[padded, places])
    }
}

/// The bool matrix `[sequences, steps]` that is true before the end of each sequence.
pub(super) fn within_lengths(b: &mut Builder, lengths: Value, steps: Value) -> Result<Value> {
    let lengths = b.cast(lengths, DType::I64)?;
    let (lengths, steps) = (b.reshape(lengths, &[-1, 1])?, b.iota(steps)?);
    b.less(steps, lengths)
}
