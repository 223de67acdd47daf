//! Antialiased polygons.

use ab_glyph_rasterizer::{Rasterizer, point};

use crate::geometry::{bounds, distance};
use crate::pixels::Image;

/// Blue, green and red.
pub(super) type Colour = [u8; 3];

pub(super) fn mix(under: Colour, over: Colour, opacity: f32) -> Colour {
    [0, 1, 2].map(|at| (f32::from(under[at]) * (1.0 - opacity) + f32::from(over[at]) * opacity + 0.5) as u8)
}

impl Image {
    /// Does nothing outside the image.
    pub(super) fn paint(&mut self, [x, y]: [i64; 2], colour: Colour, opacity: f32) {
        if (0..self.width() as i64).contains(&x) && (0..self.height() as i64).contains(&y) {
            let pixel = &mut self.row_mut(y as usize).as_chunks_mut().0[x as usize];
            *pixel = mix(*pixel, colour, opacity.min(1.0));
        }
    }

    pub(super) fn fill(&mut self, polygon: &[[f32; 2]], colour: Colour, opacity: f32) {
        let size = self.size().map(|extent| extent as f32);
        let inside = |corner: &[f32; 2]| [0, 1].map(|axis| corner[axis].max(0.0).min(size[axis]));
        let polygon: Vec<_> = polygon.iter().map(inside).collect();
        let [left, top, right, bottom] = bounds(&polygon).map(f32::floor);
        let mut coverage = Rasterizer::new((right - left) as usize + 2, (bottom - top) as usize + 1);
        for (from, to) in polygon.iter().zip(polygon.iter().cycle().skip(1)) {
            coverage.draw_line(point(from[0] - left, from[1] - top), point(to[0] - left, to[1] - top));
        }
        coverage.for_each_pixel_2d(|x, y, covered| {
            self.paint([left as i64 + i64::from(x), top as i64 + i64::from(y)], colour, covered * opacity);
        });
    }

    pub(super) fn outline(&mut self, polygon: &[[f32; 2]], colour: Colour, thickness: f32) {
        for (&from, &to) in polygon.iter().zip(polygon.iter().cycle().skip(1)).filter(|(from, to)| from != to)
        {
            let [x, y] = [0, 1].map(|axis| (to[axis] - from[axis]) / distance(from, to) * thickness / 2.0);
            let stroke = [
                [from[0] - x - y, from[1] - y + x],
                [from[0] - x + y, from[1] - y - x],
                [to[0] + x + y, to[1] + y - x],
                [to[0] + x - y, to[1] + y + x],
            ];
            self.fill(&stroke, colour, 1.0);
        }
    }
}
