//! The rotated rectangle of least area around points, by rotating calipers.
//!
//! Its corners are later truncated, so the arithmetic is OpenCV's, in single precision and in the same order.

use super::polygon::Point;
use crate::pixels::Quad;

type Vector = [f32; 2];

/// The corners from the top left, clockwise, and the length of the short side. `None` for points on one line.
pub(crate) fn least_rectangle(points: &[Point]) -> Option<(Quad, f32)> {
    let hull: Vec<Vector> = convex_hull(points).iter().map(|point| point.map(|at| at as f32)).collect();
    if hull.len() < 3 {
        return None;
    }
    let (corner, along, across) = calipers(&hull);
    let centre = [0, 1].map(|axis| corner[axis] + (along[axis] + across[axis]) * 0.5);
    let (width, height) = (length(along) as f32, length(across) as f32);
    let radians = f64::from(along[1]).atan2(f64::from(along[0])) as f32;
    let degrees = (f64::from(radians * 180.0) / std::f64::consts::PI) as f32;
    let (sin, cos) = (f64::from(degrees) * std::f64::consts::PI / 180.0).sin_cos();
    let (sin, cos) = (sin as f32 * 0.5, cos as f32 * 0.5);
    let first = [centre[0] - sin * height - cos * width, centre[1] + cos * height - sin * width];
    let second = [centre[0] + sin * height - cos * width, centre[1] - cos * height - sin * width];
    let opposite = |corner: Vector| [0, 1].map(|axis| 2.0 * centre[axis] - corner[axis]);
    Some((in_reading_order([first, second, opposite(first), opposite(second)]), width.min(height)))
}

fn length([x, y]: Vector) -> f64 {
    (f64::from(x).powi(2) + f64::from(y).powi(2)).sqrt()
}

fn in_reading_order(mut corners: Quad) -> Quad {
    corners.sort_by(|a, b| a[0].total_cmp(&b[0]));
    let upper_first = |a: Vector, b: Vector| if b[1] > a[1] { (a, b) } else { (b, a) };
    let (top_left, bottom_left) = upper_first(corners[0], corners[1]);
    let (top_right, bottom_right) = upper_first(corners[2], corners[3]);
    [top_left, top_right, bottom_right, bottom_left]
}

/// Andrew's monotone chain, with increasing angles.
fn convex_hull(points: &[Point]) -> Vec<Point> {
    let mut sorted = Vec::from_iter(0..points.len());
    sorted.sort_by_key(|&index| points[index]);
    sorted.dedup_by_key(|index| points[*index]);
    let turns_onward = |corners: [usize; 3]| {
        let [a, b, c] = corners.map(|index| points[index].map(i64::from));
        (b[0] - a[0]) * (c[1] - a[1]) > (b[1] - a[1]) * (c[0] - a[0])
    };
    let half = |indices: &mut dyn Iterator<Item = &usize>| {
        let mut chain = Vec::new();
        for &next in indices {
            while let [.., a, b] = chain[..]
                && !turns_onward([a, b, next])
            {
                chain.pop();
            }
            chain.push(next);
        }
        chain.pop();
        chain
    };
    let mut hull = [half(&mut sorted.iter().rev()), half(&mut sorted.iter())].concat();
    // The start settles ties in the calipers. It is the rightmost point, unless another keeps the given order.
    let rises: Vec<_> =
        (0..hull.len()).map(|at| hull[(at + hull.len() - 1) % hull.len()] < hull[at]).collect();
    let only = |rise: bool| {
        (rises.iter().filter(|&&other| other == rise).count() == 1)
            .then(|| rises.iter().position(|&other| other == rise))?
    };
    hull.rotate_left(only(false).or(only(true)).unwrap_or(0));
    hull.into_iter().map(|index| points[index]).collect()
}

/// A corner of the least rectangle, and the two sides that leave it.
fn calipers(hull: &[Vector]) -> (Vector, Vector, Vector) {
    let between = |from: usize, to: usize| [0, 1].map(|axis| hull[to][axis] - hull[from][axis]);
    let edge = |from: usize| between(from, (from + 1) % hull.len());
    let extreme = |axis: usize, sign: f32| {
        (0..hull.len())
            .min_by(|&a, &b| (sign * hull[a][axis]).total_cmp(&(sign * hull[b][axis])))
            .unwrap_or(0)
    };
    // The points that the four jaws touch. Each jaw is a quarter turn past the one before.
    let mut touched = [extreme(1, 1.0), extreme(0, -1.0), extreme(1, -1.0), extreme(0, 1.0)];
    let turned_back = |[x, y]: Vector, jaw: usize| [[x, y], [y, -x], [-x, -y], [-y, x]][jaw];
    let mut best = (f32::MAX, touched, [1.0, 0.0], 0.0, 0.0);
    for _ in hull {
        let edges = [0, 1, 2, 3].map(|jaw| turned_back(edge(touched[jaw]), jaw));
        let comes_first = |a: Vector, b: Vector| a[1] * b[0] - a[0] * b[1] < 0.0;
        let leader =
            (1..4).fold(0, |lead, jaw| if comes_first(edges[jaw], edges[lead]) { jaw } else { lead });
        let reciprocal = (1.0 / length(edges[leader])) as f32;
        let [cos, sin] = edges[leader].map(|part| part * reciprocal);
        touched[leader] = (touched[leader] + 1) % hull.len();
        let (sideways, upwards) = (between(touched[3], touched[1]), between(touched[0], touched[2]));
        let (width, height) = (sideways[0] * cos + sideways[1] * sin, upwards[1] * cos - upwards[0] * sin);
        if width * height <= best.0 {
            best = (width * height, touched, [cos, sin], width, height);
        }
    }
    let (_, touched, [cos, sin], width, height) = best;
    let (left, bottom) = (hull[touched[3]], hull[touched[0]]);
    let (along, across) = (cos * left[0] + sin * left[1], cos * bottom[1] - sin * bottom[0]);
    let scale = 1.0 / (cos * cos + sin * sin);
    let corner = [(along * cos - across * sin) * scale, (cos * across + sin * along) * scale];
    (corner, [cos * width, sin * width], [-sin * height, cos * height])
}
