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
    let mut covered = vec![false; width * height];
    let mut crossings = Vec::new();
    for (&from, &to) in polygon.iter().zip(polygon.iter().cycle().skip(1)) {
        for [x, y] in line(from, to).map(|point| point.map(|at| at as usize)) {
            if x < width && y < height {
                covered[y * width + x] = true;
            }
        }
        let slope = f64::from(to[0] - from[0]) / f64::from(to[1] - from[1]);
        let rows = from[1].min(to[1]).max(0)..from[1].max(to[1]).min(height as i32);
        crossings.extend(rows.map(|y| (y as usize, f64::from(from[0]) + f64::from(y - from[1]) * slope)));
    }
    crossings.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    for &[(y, enters), (_, leaves)] in crossings.as_chunks::<2>().0 {
        let [start, end] = [enters + 0.5, leaves + 1.5].map(|x| (x as usize).min(width));
        covered[y * width..][start.min(end)..end].fill(true);
    }
    covered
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
