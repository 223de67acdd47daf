//! Greedy suppression of polygons, such as rotated boxes.

use umiak_ir::{Builder, DType, LoopStep, Nms, Reduction, Result, Value, operands};

use crate::ops::rows::positions;

/// An intersection below this share of the two areas is what rounding leaves of none.
const NOISE: f64 = 1e-5;

/// As the IR's `Nms`, for polygons `[groups, candidates, 2 * corners]`. Each trip keeps the best remaining one of
/// every group, and drops those that it covers.
pub(super) fn suppress(b: &mut Builder, polygons: Value, candidates: Value, settings: Nms) -> Result<Value> {
    let (shape, numbers, count) =
        (b.shape_of(candidates)?, positions(b, candidates, 1)?, b.extent(candidates, 1)?);
    let (dtype, last, width) = (b.dtype(polygons), b.sub(count, 1)?, b.extent(polygons, 2)?);
    let (limit, any) =
        (settings.limit.map(|limit| b.operand(limit, DType::I64)), b.reduce_all(Reduction::Max, candidates)?);
    let initial = [
        b.full(DType::Bool, &[shape], 0)?,
        candidates,
        b.full(dtype, &[shape], 0)?,
        b.scalar(dtype, settings.threshold),
    ];
    let results = b.repeat(limit, any, &initial, |b, _, carried| {
        let [kept, remaining, worst_overlap, mut threshold] =
            [carried[0], carried[1], carried[2], carried[3]];
        let choices = b.select(remaining, numbers, last)?;
        let best = b.reduce(Reduction::Min, choices, &[1], true)?;
        let (is_best, best) = (b.equal(numbers, best)?, b.unsqueeze(best, &[2])?);
        let (is_best, best) = (b.and(is_best, remaining)?, b.expand(best, &operands![width])?);
        let best = b.gather_elements(polygons, best, 1)?;
        if settings.eta < 1.0 {
            let (is_high, lower) = (b.greater(threshold, 0.5)?, b.mul(threshold, settings.eta)?);
            threshold = b.select(is_high, lower, threshold)?;
        }
        let overlap = overlap(b, polygons, best)?;
        let worst_overlap = b.max(worst_overlap, overlap)?;
        let (is_clear, is_other) = (b.less_equal(worst_overlap, threshold)?, b.not(is_best)?);
        let is_left = b.and(is_clear, is_other)?;
        let remaining = b.and(remaining, is_left)?;
        let carried = [b.or(kept, is_best)?, remaining, worst_overlap].map(|mask| b.reshape(mask, &[shape]));
        let carried = carried.into_iter().chain([Ok(threshold)]).collect::<Result<_>>()?;
        Ok(LoopStep { condition: b.reduce_all(Reduction::Max, remaining)?, carried, scanned: Vec::new() })
    })?;
    Ok(results[0])
}

/// The edges of polygons, as lines over intervals of x. They run along one of the last two of four axes.
struct Edges {
    left: Value,
    right: Value,
    /// The point where each starts.
    x: Value,
    y: Value,
    slope: Value,
    /// 1 for an edge that runs to the right, and -1 to the left.
    direction: Value,
    /// Of each polygon.
    area: Value,
}

impl Edges {
    /// `origin` is near the polygons, which keeps the products small.
    fn new(b: &mut Builder, polygons: Value, origin: Value, spare_axis: usize) -> Result<Self> {
        let corners = b.known_extent(polygons, 2).unwrap_or(0) as i64 / 2;
        let mut coordinates = |axis: i64, shift: i64| {
            let (places, own) = (
                b.ints(&Vec::from_iter((0..corners).map(|corner| (corner + shift) % corners * 2 + axis))),
                b.ints(&[axis]),
            );
            let (numbers, origin) = (b.gather(polygons, places, 2)?, b.gather(origin, own, 2)?);
            let moved = b.sub(numbers, origin)?;
            b.unsqueeze(moved, &[spare_axis])
        };
        let [x, y, next_x, next_y] =
            [coordinates(0, 0)?, coordinates(1, 0)?, coordinates(0, 1)?, coordinates(1, 1)?];
        let (run, rise, heights) = (b.sub(next_x, x)?, b.sub(next_y, y)?, b.add(y, next_y)?);
        let (slope, is_upright, trapezoids) = (b.div(rise, run)?, b.equal(run, 0)?, b.mul(run, heights)?);
        Ok(Self {
            left: b.min(x, next_x)?,
            right: b.max(x, next_x)?,
            x,
            y,
            slope: b.select(is_upright, 0, slope)?,
            direction: b.sign(run)?,
            area: half_of_total(b, trapezoids)?,
        })
    }

    fn height_at(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let own_x = b.clamp(x, self.left, self.right)?;
        let run = b.sub(own_x, self.x)?;
        let rise = b.mul(run, self.slope)?;
        b.add(self.y, rise)
    }
}

/// Half the magnitude of the sum over the last two axes.
fn half_of_total(b: &mut Builder, terms: Value) -> Result<Value> {
    let total = b.reduce(Reduction::Sum, terms, &[2, 3], false)?;
    let total = b.abs(total)?;
    b.mul(total, 0.5)
}

/// The IoU of polygons with the one `best` of their group. A polygon is a signed sum of the regions under its
/// edges. So an intersection is half the signed sum of the areas between each edge of one and each of the other,
/// which needs no clipping and has no special cases.
fn overlap(b: &mut Builder, polygons: Value, best: Value) -> Result<Value> {
    let (p, q) = (Edges::new(b, polygons, best, 3)?, Edges::new(b, best, best, 2)?);
    let (left, right) = (b.max(p.left, q.left)?, b.min(p.right, q.right)?);
    let mut gap_at = |x: Value| {
        let (upper, lower) = (p.height_at(b, x)?, q.height_at(b, x)?);
        b.sub(upper, lower)
    };
    let (first, last) = (gap_at(left)?, gap_at(right)?);
    // The mean distance of two lines is `(s - 2 * c / s) / 2`, where `s` adds their distances at both ends, and `c`
    // multiplies those if the lines cross.
    let (near, far, product) = (b.abs(first)?, b.abs(last)?, b.mul(first, last)?);
    let (sum, crosses) = (b.add(near, far)?, b.less(product, 0)?);
    let (half, saving) = (b.mul(sum, 0.5)?, b.div(product, sum)?);
    let saving = b.select(crosses, saving, 0)?;
    let (distance, width, sign) =
        (b.add(half, saving)?, b.sub(right, left)?, b.mul(p.direction, q.direction)?);
    let (width, distance) = (b.relu(width)?, b.mul(distance, sign)?);
    let between = b.mul(width, distance)?;

    let (shared, both) = (half_of_total(b, between)?, b.add(p.area, q.area)?);
    let (union, noise) = (b.sub(both, shared)?, b.mul(both, NOISE)?);
    let (ratio, meets) = (b.div(shared, union)?, b.greater(shared, noise)?);
    b.select(meets, ratio, 0)
}
