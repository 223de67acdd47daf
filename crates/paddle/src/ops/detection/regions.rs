//! Pooling the features inside boxes to a fixed size.

use umiak_ir::{Builder, DType, LoopStep, Op, Reduction, Result, RoiAlign, Value, ensure, operands};

use crate::convert::PaddleOp;
use crate::ops::axes::extent_product;
use crate::ops::boxes::{Corners, x_and_y};
use crate::ops::rounding::round_half_away;
use crate::ops::rows::{Sequences, largest_count, positions};

pub(super) fn roi_align(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let settings = RoiAlign {
        size: pooled_size(op)?,
        spatial_scale: op.attr_or("spatial_scale", 1.0)?,
        samples: op.attr_or("sampling_ratio", -1i64)?.try_into().unwrap_or(0),
        aligned: op.attr_or("aligned", false)?,
    };
    let operands = [op.input("x")?, op.input("boxes")?, image_of_each_box(b, op)?];
    b.op(Op::RoiAlign(settings), &operands)
}

/// The maximum of each bin, or zero for an empty one. Bins differ in size, so a loop visits one
/// position of all bins at a time, and a smaller bin repeats its last row or column.
pub(super) fn roi_pool(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, boxes) = (op.input("x")?, op.input("boxes")?);
    ensure!(
        b.rank(x) == 4 && b.rank(boxes) == 2,
        Model,
        "it cannot pool {} in boxes {}",
        b.ty(x),
        b.ty(boxes)
    );
    let [height, width] = pooled_size(op)?;
    let scaled = b.mul(boxes, op.attr_or("spatial_scale", 1.0f32)?)?;
    let scaled = round_half_away(b, scaled)?;
    let corners = Corners::of(b, scaled)?;
    let size = corners.size(b, true)?;
    let size = b.max(size, 1)?;
    let ([left, top], [box_width, box_height]) = (x_and_y(b, corners.start)?, x_and_y(b, size)?);
    let rows = Bins::new(b, top, box_height, height, (x, 2))?;
    let columns = Bins::new(b, left, box_width, width, (x, 3))?;

    let (image_height, image_width, channels) = (b.extent(x, 2)?, b.extent(x, 3)?, b.extent(x, 1)?);
    let pixels = b.move_axis(x, 1, 3)?;
    let pixels = b.reshape(pixels, &operands![-1, channels])?;
    let images = image_of_each_box(b, op)?;
    let first_rows = b.mul(images, image_height)?;
    let first_rows = b.unsqueeze(first_rows, &[1])?;
    let read = |b: &mut Builder, step: Value| {
        let (down, across) = (b.div(step, columns.longest)?, b.modulo(step, columns.longest)?);
        let (row, column) = (rows.position(b, down)?, columns.position(b, across)?);
        let row = b.add(row, first_rows)?;
        let row_start = b.mul(row, image_width)?;
        let (row_start, column) = (b.unsqueeze(row_start, &[2])?, b.unsqueeze(column, &[1])?);
        let pixel = b.add(row_start, column)?;
        b.gather(pixels, pixel, 0)
    };

    let (steps, first_step, always) =
        (b.mul(rows.longest, columns.longest)?, b.int(0), b.scalar(DType::Bool, 1));
    let first = read(b, first_step)?;
    let largest = b.repeat(Some(steps), always, &[first], |b, step, largest| {
        let next = read(b, step)?;
        Ok(LoopStep { condition: always, carried: vec![b.max(largest[0], next)?], scanned: Vec::new() })
    })?[0];
    let (no_rows, no_columns) =
        (b.unsqueeze(rows.is_empty, &[2, 3])?, b.unsqueeze(columns.is_empty, &[1, 3])?);
    let is_empty = b.or(no_rows, no_columns)?;
    let pooled = b.select(is_empty, 0, largest)?;
    b.move_axis(pooled, 3, 1)
}

/// The mean of each bin, which has channels of its own. Each bin's masks of pixels make one matrix product.
pub(super) fn position_sensitive_pool(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, boxes, [height, width]) = (op.input("x")?, op.input("boxes")?, pooled_size(op)?);
    ensure!(
        b.rank(x) == 4 && b.rank(boxes) == 2,
        Model,
        "it cannot pool {} in boxes {}",
        b.ty(x),
        b.ty(boxes)
    );
    let (whole, scale) = (round_half_away(b, boxes)?, op.attr_or("spatial_scale", 1.0f32)?);
    let corners = Corners::of(b, whole)?;
    let past_end = b.add(corners.end, 1)?;
    let (start, end) = (b.mul(corners.start, scale)?, b.mul(past_end, scale)?);
    let size = b.sub(end, start)?;
    let size = b.max(size, 0.1)?;
    let ([left, top], [box_width, box_height]) = (x_and_y(b, start)?, x_and_y(b, size)?);
    let (rows, columns) =
        (bin_shares(b, top, box_height, height, (x, 2))?, bin_shares(b, left, box_width, width, (x, 3))?);
    let (images, owners) = (positions(b, x, 0)?, image_of_each_box(b, op)?);
    let (images, owners) = (b.unsqueeze(images, &[1, 2])?, b.unsqueeze(owners, &[1, 2, 3])?);
    let (is_own, rows, columns) =
        (b.equal(owners, images)?, b.unsqueeze(rows, &[1, 3, 5])?, b.unsqueeze(columns, &[0, 3, 4])?);
    let rows = b.select(is_own, rows, 0)?;
    // [height, width, boxes, images, rows, columns]
    let shares = b.mul(rows, columns)?;

    let (count, batch, image, pixels) =
        (b.extent(boxes, 0)?, b.extent(x, 0)?, b.extents(x, [2, 3])?, extent_product(b, x, [0, 2, 3])?);
    let channels: usize = op.attr("output_channels")?;
    let by_bin = b.reshape(x, &operands![batch, channels, height, width, image])?;
    let by_bin = b.transpose(by_bin, &[2, 3, 0, 4, 5, 1])?;
    let (shares, by_bin) = (
        b.reshape(shares, &operands![height, width, count, pixels])?,
        b.reshape(by_bin, &operands![height, width, pixels, channels])?,
    );
    let means = b.matmul(shares, by_bin)?;
    b.transpose(means, &[2, 3, 0, 1])
}

/// What each pixel on one axis counts for in a bin's mean: `[bins, boxes, pixels]`.
fn bin_shares(
    b: &mut Builder,
    origin: Value,
    length: Value,
    count: usize,
    (x, axis): (Value, usize),
) -> Result<Value> {
    let (index, pixels, bin_length) = (b.iota(count + 1)?, positions(b, x, axis)?, b.div(length, count)?);
    let (index, pixels) = (b.cast(index, b.dtype(length))?, b.cast(pixels, b.dtype(length))?);
    let index = b.unsqueeze(index, &[1])?;
    let offsets = b.mul(index, bin_length)?;
    let edges = b.add(offsets, origin)?;
    let edges = b.unsqueeze(edges, &[2])?;
    let (starts, ends) = (b.slice(edges, 0, 0, count)?, b.slice(edges, 0, 1, count + 1)?);
    let (starts, ends) = (b.floor(starts)?, b.ceil(ends)?);
    let (has_begun, has_not_ended) = (b.less_equal(starts, pixels)?, b.less(pixels, ends)?);
    let is_inside = b.and(has_begun, has_not_ended)?;
    let ones = b.cast(is_inside, b.dtype(x))?;
    let total = b.reduce(Reduction::Sum, ones, &[2], true)?;
    let total = b.max(total, 1)?;
    b.div(ones, total)
}

/// The bins of all boxes on one axis, as `[boxes, bins]` matrices.
struct Bins {
    start: Value,
    last: Value,
    is_empty: Value,
    /// A scalar.
    longest: Value,
}

impl Bins {
    fn new(
        b: &mut Builder,
        origin: Value,
        length: Value,
        count: usize,
        (x, axis): (Value, usize),
    ) -> Result<Self> {
        let (index, bin_length) = (b.iota(count + 1)?, b.div(length, count)?);
        let (index, bin_length) = (b.cast(index, b.dtype(length))?, b.unsqueeze(bin_length, &[1])?);
        let (edges, origin, extent) =
            (b.mul(bin_length, index)?, b.unsqueeze(origin, &[1])?, b.extent(x, axis)?);
        let in_image = |b: &mut Builder, edge: Value| {
            let edge = b.add(edge, origin)?;
            let edge = b.cast(edge, DType::I64)?;
            b.clamp(edge, 0, extent)
        };
        let (starts, ends) = (b.slice(edges, 1, 0, count)?, b.slice(edges, 1, 1, count + 1)?);
        let (starts, ends) = (b.floor(starts)?, b.ceil(ends)?);
        let (start, end) = (in_image(b, starts)?, in_image(b, ends)?);
        let (lengths, end_or_first) = (b.sub(end, start)?, b.max(end, 1)?);
        let lengths_in_one_row = b.flatten(lengths)?;
        let longest = largest_count(b, lengths_in_one_row, 1)?;
        Ok(Self { start, last: b.sub(end_or_first, 1)?, is_empty: b.less_equal(lengths, 0)?, longest })
    }

    fn position(&self, b: &mut Builder, offset: Value) -> Result<Value> {
        let position = b.add(self.start, offset)?;
        b.min(position, self.last)
    }
}

fn pooled_size(op: &PaddleOp) -> Result<[usize; 2]> {
    let size = [op.attr_or("pooled_height", 1)?, op.attr_or("pooled_width", 1)?];
    ensure!(!size.contains(&0), Model, "the pooled size {size:?} must be positive");
    Ok(size)
}

fn image_of_each_box(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (x, boxes) = (op.input("x")?, op.input("boxes")?);
    op.set_offsets("out", op.offsets("boxes"));
    let is_undivided = op.optional_input("boxes_num")?.is_none() && op.offsets("boxes").is_none();
    if is_undivided && b.known_extent(x, 0) == Some(1) {
        let count = b.extent(boxes, 0)?;
        return b.full(DType::I64, &[count], 0);
    }
    Sequences::of_boxes(b, op, "boxes", "boxes_num")?.owners(b, boxes)
}
