//! The geometry of boxes, which are `(x1, y1, x2, y2)` on a tensor's last axis.

use umiak_ir::{Builder, DType, Error, Result, Tensor, Value, ensure};

/// Boxes as two tensors of `(x, y)` pairs.
#[derive(Clone, Copy)]
pub(super) struct Corners {
    pub start: Value,
    pub end: Value,
}

impl Corners {
    pub fn of(b: &mut Builder, boxes: Value) -> Result<Self> {
        let [start, end] = halves(b, boxes)?;
        Ok(Self { start, end })
    }

    /// With `pixel_offset`, the end is the last pixel inside the box.
    pub fn around(b: &mut Builder, centre: Value, size: Value, pixel_offset: bool) -> Result<Self> {
        let half = b.mul(size, 0.5)?;
        let (start, end) = (b.sub(centre, half)?, b.add(centre, half)?);
        Ok(Self { start, end: b.sub(end, i64::from(pixel_offset))? })
    }

    pub fn join(self, b: &mut Builder) -> Result<Value> {
        b.concat(&[self.start, self.end], b.rank(self.start) - 1)
    }

    pub fn size(self, b: &mut Builder, pixel_offset: bool) -> Result<Value> {
        let difference = b.sub(self.end, self.start)?;
        b.add(difference, i64::from(pixel_offset))
    }

    pub fn centre(self, b: &mut Builder, pixel_offset: bool) -> Result<Value> {
        let size = self.size(b, pixel_offset)?;
        let half = b.mul(size, 0.5)?;
        b.add(self.start, half)
    }

    /// Zero for a box that ends before it starts. The last axis is dropped.
    pub fn area(self, b: &mut Builder, pixel_offset: bool) -> Result<Value> {
        let (is_inverted, size) = (b.less(self.end, self.start)?, self.size(b, pixel_offset)?);
        let size = b.select(is_inverted, 0, size)?;
        let [width, height] = x_and_y(b, size)?;
        b.mul(width, height)
    }

    /// Moves both corners into `0..=limit`, where `limit` holds `(x, y)` pairs.
    pub fn clipped(self, b: &mut Builder, limit: Value) -> Result<Self> {
        let (start, end) = (b.min(self.start, limit)?, b.min(self.end, limit)?);
        Ok(Self { start: b.max(start, 0)?, end: b.max(end, 0)? })
    }

    /// Shifts the centres by the first two `deltas` and scales the sizes by the exponentials of the
    /// other two, which are at most `growth_limit`.
    pub fn moved_by(
        self,
        b: &mut Builder,
        deltas: Value,
        growth_limit: Option<f64>,
        pixel_offset: bool,
    ) -> Result<Self> {
        let [shift, growth] = halves(b, deltas)?;
        let (centre, size) = (self.centre(b, pixel_offset)?, self.size(b, pixel_offset)?);
        let (shift, growth) =
            (b.mul(shift, size)?, growth_limit.map_or(Ok(growth), |limit| b.min(growth, limit))?);
        let factor = b.exp(growth)?;
        let (centre, size) = (b.add(shift, centre)?, b.mul(factor, size)?);
        Self::around(b, centre, size, pixel_offset)
    }
}

/// The first two and the last two of the four numbers on the last axis.
pub(super) fn halves(b: &mut Builder, x: Value) -> Result<[Value; 2]> {
    let has_four = b.shape(x).last().is_some_and(|extent| !extent.contradicts(&4.into()));
    ensure!(has_four, Unsupported, "boxes must have four numbers on their last axis, but are {}", b.ty(x));
    let halves = b.split(x, b.rank(x) - 1, &[2, 2])?;
    Ok([halves[0], halves[1]])
}

pub(super) fn x_and_y(b: &mut Builder, pairs: Value) -> Result<[Value; 2]> {
    let axis = b.rank(pairs) - 1;
    Ok([b.gather(pairs, 0, axis)?, b.gather(pairs, 1, axis)?])
}

/// The `(width, height)` pairs of rows that start with an image's height and width.
pub(super) fn width_and_height(b: &mut Builder, image_sizes: Value) -> Result<Value> {
    let swap = b.ints(&[1, 0]);
    b.gather(image_sizes, swap, 1)
}

/// Numbers as a constant with the element type of `like`.
pub(super) fn table(b: &mut Builder, like: Value, shape: &[usize], numbers: &[f32]) -> Result<Value> {
    let table = Tensor::vector(numbers).reshaped(shape)?.cast(b.dtype(like));
    Ok(b.tensor(table))
}

/// The intersection over union `[..., n, m]` of boxes `[..., n, 4]` and `[..., m, 4]`.
pub(super) fn pairwise_iou(
    b: &mut Builder,
    rows: Value,
    columns: Value,
    pixel_offset: bool,
) -> Result<Value> {
    ensure!(b.rank(rows).min(b.rank(columns)) >= 2, Model, "a list of boxes must have at least two axes");
    let (rows, columns) =
        (b.unsqueeze(rows, &[b.rank(rows) - 1])?, b.unsqueeze(columns, &[b.rank(columns) - 2])?);
    let (rows, columns) = (Corners::of(b, rows)?, Corners::of(b, columns)?);
    // One coordinate at a time, so that the long axes come last and vectorise.
    let corners = [rows.start, rows.end, columns.start, columns.end].map(|pairs| x_and_y(b, pairs));
    let corners = corners.into_iter().collect::<Result<Vec<_>>>()?;
    let mut shared = b.scalar(b.dtype(rows.start), 1.0);
    for axis in [0, 1] {
        let (start, end) =
            (b.max(corners[0][axis], corners[2][axis])?, b.min(corners[1][axis], corners[3][axis])?);
        let overlap = b.sub(end, start)?;
        let overlap = if pixel_offset {
            let (is_apart, pixels) = (b.less(overlap, 0)?, b.add(overlap, 1)?);
            b.select(is_apart, 0, pixels)?
        } else {
            b.relu(overlap)?
        };
        shared = b.mul(shared, overlap)?;
    }
    let (row_area, column_area) = (rows.area(b, pixel_offset)?, columns.area(b, pixel_offset)?);
    let both = b.add(row_area, column_area)?;
    let union = b.sub(both, shared)?;
    let union = b.max(union, f32::MIN_POSITIVE)?;
    b.div(shared, union)
}

/// The IoU `[..., n, m]` of boxes `[..., n, 4]` and `[..., m, 4]` as Paddle's suppression has it: for boxes that touch, the bare
/// formula, even on swapped corners. Where that is 0/0, which Paddle's comparisons pass over, it is 0.
pub(super) fn suppression_iou(
    b: &mut Builder,
    own: Value,
    others: Value,
    pixel_offset: bool,
) -> Result<Value> {
    let (last, own_corners, other_corners) = (b.rank(own) - 1, Corners::of(b, own)?, Corners::of(b, others)?);
    let starts = [x_and_y(b, own_corners.start)?, x_and_y(b, other_corners.start)?];
    let ends = [x_and_y(b, own_corners.end)?, x_and_y(b, other_corners.end)?];
    let areas = [own_corners.area(b, pixel_offset)?, other_corners.area(b, pixel_offset)?];
    let crossed = |b: &mut Builder, [own, other]: [Value; 2]| {
        Ok::<_, Error>((b.unsqueeze(own, &[last])?, b.unsqueeze(other, &[last - 1])?))
    };
    let (mut shared, mut is_apart) = (b.scalar(b.dtype(own), 1.0), b.scalar(DType::Bool, 0));
    for axis in [0, 1] {
        let ((own_start, other_start), (own_end, other_end)) =
            (crossed(b, starts.map(|pair| pair[axis]))?, crossed(b, ends.map(|pair| pair[axis]))?);
        let (start, end) = (b.max(own_start, other_start)?, b.min(own_end, other_end)?);
        let overlap = b.sub(end, start)?;
        let overlap = b.add(overlap, i64::from(pixel_offset))?;
        let (is_before, is_after) = (b.less(own_end, other_start)?, b.less(other_end, own_start)?);
        let misses = b.or(is_before, is_after)?;
        (shared, is_apart) = (b.mul(shared, overlap)?, b.or(is_apart, misses)?);
    }
    let (own_area, other_area) = crossed(b, areas)?;
    let (both, is_empty) = (b.add(own_area, other_area)?, b.equal(shared, 0)?);
    let (union, is_zero) = (b.sub(both, shared)?, b.or(is_apart, is_empty)?);
    let ratio = b.div(shared, union)?;
    b.select(is_zero, 0, ratio)
}
