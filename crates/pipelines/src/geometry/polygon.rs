//! Measuring and filling polygons.

use crate::pixels::Size;

/// A pixel, as (x, y).
pub(crate) type Point = [i32; 2];

pub(crate) fn distance(from: [f32; 2], to: [f32; 2]) -> f32 {
    ((to[0] - from[0]).powi(2) + (to[1] - from[1]).powi(2)).sqrt()
}

/// Left, top, right and bottom of at least one point.
pub(crate) fn bounds<T: Copy + PartialOrd>(points: &[[T; 2]]) -> [T; 4] {
    let least = |a: T, b: T| if b < a { b } else { a };
    let most = |a: T, b: T| if b > a { b } else { a };
    let [x, y] = points[0];
    points.iter().fold([x, y, x, y], |[left, top, right, bottom], &[x, y]| {
        [least(left, x), least(top, y), most(right, x), most(bottom, y)]
    })
}

/// Which pixels of a window the polygon or its outline covers, row after row.
pub(crate) fn cover(polygon: &[Point], [width, height]: Size) -> Vec<bool> {
    const UNIT: i64 = 1 << 16;
    let mut covered = vec![false; width * height];
    let mut crossings = Vec::new();
    for (&from, &to) in polygon.iter().zip(polygon.iter().cycle().skip(1)) {
        let (ends, is_visible) = clipped([from, to], [width, height]);
        for [x, y] in line(ends[0], ends[1]).filter(|_| is_visible) {
            covered[y as usize * width + x as usize] = true;
        }
        if from[1] == to[1] {
            continue;
        }
        // OpenCV steps down an edge in fixed point. It rounds one that lies wholly in the window, and truncates others.
        let rounding = if ends == [from, to] && is_visible { UNIT / 2 } else { 0 };
        let mut ends =
            (if ends[0][1] == ends[1][1] { [from, to] } else { ends }).map(|end| end.map(i64::from));
        if from[1] > to[1] {
            ends.reverse();
        }
        let [top, bottom] = ends;
        let slope = (bottom[0] - top[0]) * UNIT / (bottom[1] - top[1]);
        let rows = from[1].min(to[1]).max(0)..from[1].max(to[1]).min(height as i32);
        crossings
            .extend(rows.map(|y| (y as usize, top[0] * UNIT + rounding + (i64::from(y) - top[1]) * slope)));
    }
    crossings.sort_unstable();
    for &[(y, enters), (_, leaves)] in crossings.as_chunks::<2>().0 {
        let [start, end] = [enters, leaves + UNIT].map(|x| (x / UNIT).clamp(0, width as i64) as usize);
        covered[y * width..][start.min(end)..end].fill(true);
    }
    covered
}

/// Moves the ends of a line onto the window, first vertically, and says whether any of it is inside.
fn clipped(mut ends: [Point; 2], window: Size) -> ([Point; 2], bool) {
    let inside = |point: Point, axis: usize| point[axis].clamp(0, window[axis] as i32 - 1);
    for (axis, other) in [(1, 0), (0, 1)] {
        let sides = |axis: usize| ends.map(|end| (end[axis] - inside(end, axis)).signum());
        if [0, 1].into_iter().map(sides).any(|[first, second]| first != 0 && first == second) {
            return (ends, false);
        }
        for end in 0..2 {
            let shift = inside(ends[end], axis) - ends[end][axis];
            if shift != 0 {
                let change = |axis: usize| i64::from(ends[1][axis] - ends[0][axis]);
                ends[end][other] += (i64::from(shift) * change(other) / change(axis)) as i32;
                ends[end][axis] += shift;
            }
        }
    }
    (ends, ends.iter().all(|&end| end == [inside(end, 0), inside(end, 1)]))
}

/// Bresenham's line, drawn from left to right.
fn line(from: Point, to: Point) -> impl Iterator<Item = Point> {
    let (mut at, end) = if from[0] <= to[0] { (from, to) } else { (to, from) };
    let change = [end[0] - at[0], end[1] - at[1]];
    let (major, minor) = if change[1].abs() > change[0] { (1, 0) } else { (0, 1) };
    let (long, short) = (change[major].abs(), change[minor].abs());
    let mut error = long - 2 * short;
    let mut remaining = 0..=long;
    std::iter::from_fn(move || {
        remaining.next()?;
        let point = at;
        at[major] += change[major].signum();
        if error < 0 {
            at[minor] += change[minor].signum();
            error += 2 * long;
        }
        error -= 2 * short;
        Some(point)
    })
}
