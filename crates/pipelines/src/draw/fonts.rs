//! Text in the system's fonts. Each character takes the first font that has it.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, Once, PoisonError};

use ab_glyph::{Font, FontRef, OutlineCurve};
use ab_glyph_rasterizer::{Point, Rasterizer, point};
use fontdb::{Database, FaceInfo, ID, Style, Weight};

use super::shapes::Colour;
use crate::geometry::{bounds, distance};
use crate::pixels::{Image, Quad};

const PREFERRED: [&str; 6] =
    ["DejaVu Sans", "Noto Sans", "Arial", "Noto Sans CJK SC", "Microsoft YaHei", "PingFang SC"];
/// The height of a line, and the depth of its baseline, in ems.
const LINE_HEIGHT: f32 = 1.4;
const BASELINE: f32 = 1.05;

/// Its curves have y upwards, and `em` units to the em.
struct Glyph {
    curves: Vec<OutlineCurve>,
    em: f32,
    advance: f32,
}

struct Fonts {
    database: Database,
    order: Vec<ID>,
    glyphs: Mutex<HashMap<char, Option<Arc<Glyph>>>>,
}

static FONTS: LazyLock<Fonts> = LazyLock::new(|| {
    let mut database = Database::new();
    database.load_system_fonts();
    let rank = |face: &&FaceInfo| {
        let preference =
            PREFERRED.iter().position(|name| face.families.iter().any(|(family, _)| family == name));
        let is_plain = face.weight == Weight::NORMAL && face.style == Style::Normal;
        (!is_plain, preference.unwrap_or(usize::MAX), face.post_script_name.clone())
    };
    let mut faces: Vec<_> = database.faces().collect();
    faces.sort_by_cached_key(rank);
    let order = faces.into_iter().map(|face| face.id).collect();
    Fonts { database, order, glyphs: Mutex::default() }
});

impl Fonts {
    fn glyph(&self, character: char) -> Option<Arc<Glyph>> {
        let read = |data: &[u8], index| {
            let font = FontRef::try_from_slice_and_index(data, index).ok()?;
            let (id, em) = (Some(font.glyph_id(character)).filter(|id| id.0 != 0)?, font.units_per_em()?);
            let curves = font.outline(id).map(|outline| outline.curves).unwrap_or_default();
            Some(Arc::new(Glyph { curves, em, advance: font.h_advance_unscaled(id) / em }))
        };
        let find = || self.order.iter().find_map(|&id| self.database.with_face_data(id, read)?);
        self.glyphs
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(character)
            .or_insert_with(find)
            .clone()
    }
}

fn glyphs(text: &str) -> Vec<Arc<Glyph>> {
    static WARNING: Once = Once::new();
    let stand_in = |character: char| {
        WARNING
            .call_once(|| log::warn!("no font on this machine has {character:?}, so the drawing lacks it"));
        FONTS.glyph('□')
    };
    text.chars().filter(|c| !c.is_control()).filter_map(|c| FONTS.glyph(c).or_else(|| stand_in(c))).collect()
}

/// The width of a line of text that is `height` pixels high.
pub(super) fn text_width(text: &str, height: f32) -> f32 {
    glyphs(text).iter().map(|glyph| glyph.advance).sum::<f32>() * height / LINE_HEIGHT
}

impl Image {
    /// Writes one line along the top side of a box, as high as the box, and narrowed if it is too long.
    pub(super) fn write(&mut self, text: &str, &[origin, top_right, _, bottom_left]: &Quad, colour: Colour) {
        let (width, height) = (distance(origin, top_right), distance(origin, bottom_left));
        if width < 1.0 || height < 1.0 {
            return;
        }
        let em = height / LINE_HEIGHT;
        let em_width = em * (width / text_width(text, height)).min(1.0);
        let across = [0, 1].map(|axis| (top_right[axis] - origin[axis]) / width * em_width);
        let down = [0, 1].map(|axis| (bottom_left[axis] - origin[axis]) / height * em);
        let mut pen = 0.0;
        for glyph in glyphs(text) {
            let place = |at: &Point| {
                let (x, y) = (pen + at.x / glyph.em, BASELINE - at.y / glyph.em);
                [0, 1].map(|axis| origin[axis] + across[axis] * x + down[axis] * y)
            };
            let curves = glyph.curves.iter().map(|curve| match curve {
                OutlineCurve::Line(a, b) => [a, b].map(place).to_vec(),
                OutlineCurve::Quad(a, b, c) => [a, b, c].map(place).to_vec(),
                OutlineCurve::Cubic(a, b, c, d) => [a, b, c, d].map(place).to_vec(),
            });
            self.fill_curves(&curves.collect::<Vec<_>>(), colour);
            pen += glyph.advance;
        }
    }

    /// Takes Bézier curves of two to four points.
    fn fill_curves(&mut self, curves: &[Vec<[f32; 2]>], colour: Colour) {
        if curves.is_empty() {
            return;
        }
        let [left, top, right, bottom] = bounds(&curves.concat()).map(f32::floor);
        let mut coverage = Rasterizer::new((right - left) as usize + 2, (bottom - top) as usize + 1);
        for curve in curves {
            match curve.iter().map(|[x, y]| point(x - left, y - top)).collect::<Vec<_>>()[..] {
                [a, b] => coverage.draw_line(a, b),
                [a, b, c] => coverage.draw_quad(a, b, c),
                [a, b, c, d] => coverage.draw_cubic(a, b, c, d),
                _ => {}
            }
        }
        coverage.for_each_pixel_2d(|x, y, covered| {
            self.paint([left as i64 + i64::from(x), top as i64 + i64::from(y)], colour, covered);
        });
    }
}
