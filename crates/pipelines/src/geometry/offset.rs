//! Growing a rectangle with round corners, on integers, as the Clipper library does.

use std::f64::consts::{PI, TAU};

use super::polygon::{Point, distance};
use crate::pixels::Quad;

/// How far the chords of an arc may stray from it, in pixels.
const ARC_TOLERANCE: f64 = 0.25;

/// The outline of the rectangle, moved outwards by `ratio` times its area over its perimeter.
pub(crate) fn grow(corners: &Quad, ratio: f64) -> Vec<Point> {
    let perimeter: f64 = (0..4).map(|at| f64::from(distance(corners[at], corners[(at + 1) % 4]))).sum();
    let reach = area(&corners.map(|corner| corner.map(f64::from))).abs() * ratio / perimeter;
    let mut path = corners.map(|corner| corner.map(|at| f64::from(at.trunc()))).to_vec();
    path.dedup();
    if area(&path) < 0.0 {
        path.reverse();
    }
    let normal = |from: usize| {
        let [x, y] = [0, 1].map(|axis| path[(from + 1) % path.len()][axis] - path[from][axis]);
        let scale = 1.0 / (x * x + y * y).sqrt().max(1.0);
        [y * scale, -x * scale]
    };
    let chords_in_a_circle = (PI / (1.0 - ARC_TOLERANCE / reach.max(1.0)).acos()).min(reach * PI);
    let (sin, cos) = (TAU / chords_in_a_circle).sin_cos();
    let mut outline = Vec::new();
    for (index, corner) in path.iter().enumerate() {
        let towards =
            |direction: [f64; 2]| [0, 1].map(|axis| (corner[axis] + direction[axis] * reach).round() as i32);
        let (mut direction, end) = (normal((index + path.len() - 1) % path.len()), normal(index));
        let [x, y] = direction;
        let angle = (x * end[1] - y * end[0]).atan2(x * end[0] + y * end[1]).abs();
        for _ in 0..((chords_in_a_circle / TAU * angle).round() as usize).max(1) {
            outline.push(towards(direction));
            direction = [direction[0] * cos - sin * direction[1], direction[0] * sin + direction[1] * cos];
        }
        outline.push(towards(end));
    }
    outline
}

/// Positive if the corners run from the x axis towards the y axis.
fn area(corners: &[[f64; 2]]) -> f64 {
    let edges = corners.iter().zip(corners.iter().cycle().skip(1));
    edges.map(|(from, to)| from[0] * to[1] - from[1] * to[0]).sum::<f64>() / 2.0
}
