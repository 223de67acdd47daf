//! What each kind of answer looks like.

use super::fonts::text_width;
use super::shapes::{Colour, mix};
use crate::geometry::distance;
use crate::ocr::OcrPage;
use crate::pixels::{Image, Quad};
use crate::predict::Prediction;

/// Dark enough for white text, and distinct to most colour-blind eyes.
const PALETTE: [Colour; 8] = [
    [178, 114, 0],
    [0, 94, 213],
    [115, 158, 0],
    [150, 70, 170],
    [0, 130, 170],
    [136, 34, 51],
    [60, 30, 190],
    [90, 90, 90],
];
const TINT: f32 = 0.18;

fn colour(index: usize) -> Colour {
    PALETTE[index % PALETTE.len()]
}

fn rectangle([left, top, right, bottom]: [f32; 4]) -> Quad {
    [[left, top], [right, top], [right, bottom], [left, bottom]]
}

/// Takes a rectangle's four sides, or x and y of any corners.
fn polygon(coordinates: &[f32]) -> Vec<[f32; 2]> {
    coordinates
        .try_into()
        .map_or_else(|_| coordinates.as_chunks().0.to_vec(), |sides| rectangle(sides).to_vec())
}

fn as_floats(corners: &[[i32; 2]; 4]) -> Quad {
    corners.map(|corner| corner.map(|at| at as f32))
}

impl OcrPage {
    /// The page with its lines marked, and to its right what was read, in the same places.
    pub fn draw(&self, page: &Image) -> Image {
        let page = self.preprocessed.as_ref().unwrap_or(page);
        let (mut drawing, stroke) =
            (page.placed([0, 0], [2 * page.width(), page.height()], 255), stroke(page));
        for (index, line) in self.lines.iter().enumerate() {
            let corners = as_floats(&line.corners);
            drawing.fill(&corners, colour(index), TINT);
            drawing.outline(&corners, colour(index), stroke);
            for word in line.words.iter().filter(|word| !word.text.trim().is_empty()) {
                drawing.outline(&rectangle(word.bounds.map(|at| at as f32)), colour(index), stroke / 2.0);
            }
            let mut beside = corners.map(|[x, y]| [x + page.width() as f32, y]);
            drawing.fill(&beside, colour(index), TINT / 2.0);
            if distance(beside[0], beside[3]) >= 1.5 * distance(beside[0], beside[1]) {
                beside.rotate_left(1);
            }
            drawing.write(&line.text, &beside, [0; 3]);
        }
        drawing
    }
}

impl Prediction {
    /// The image with the answer drawn on it.
    pub fn draw(&self, image: &Image) -> Image {
        let (mut drawing, stroke) = (image.clone(), stroke(image));
        match self {
            Self::Classes(classes) => {
                for (row, class) in classes.iter().enumerate() {
                    let corner = [0.0, row as f32 * label_height(image)];
                    drawing.label(&format!("{} {:.2}", class.label, class.score), corner, colour(class.id));
                }
            }
            Self::Boxes(boxes) => {
                for found in boxes {
                    let corners = polygon(&found.coordinate);
                    drawing.outline(&corners, colour(found.class), 1.5 * stroke);
                    let above = [corners[0][0], corners[0][1] - label_height(image)];
                    drawing.label(&format!("{} {:.2}", found.label, found.score), above, colour(found.class));
                }
            }
            Self::Segments(labels) if [labels.width, labels.height] == image.size() => {
                let class = |x, y| labels.classes[y * labels.width + x] as usize;
                drawing = Image::from_fn(image.size(), |x, y| mix(image.at(x, y), colour(class(x, y)), 0.5));
                for (row, (class, _)) in labels.areas().into_iter().enumerate() {
                    drawing.label(
                        &labels.label(class),
                        [0.0, row as f32 * label_height(image)],
                        colour(class as usize),
                    );
                }
            }
            Self::Segments(_) => {}
            Self::Table(table) => {
                for cell in &table.cells {
                    drawing.outline(
                        &polygon(&Vec::from_iter(cell.iter().map(|&at| at as f32))),
                        colour(1),
                        stroke,
                    );
                }
            }
            Self::TextBoxes(boxes) => {
                boxes.iter().for_each(|(corners, _)| drawing.outline(&as_floats(corners), colour(1), stroke));
            }
            Self::Formula(text) | Self::Text(text, _) => {
                const STRIP: usize = 28;
                let width = (text_width(text, STRIP as f32) as usize + 1).min(4000).max(image.width());
                drawing = image.placed([0, 0], [width, image.height() + STRIP], 255);
                let strip = [0, image.height(), width, image.height() + STRIP];
                drawing.write(text, &rectangle(strip.map(|at| at as f32)), colour(0));
            }
        }
        drawing
    }
}

fn stroke(image: &Image) -> f32 {
    (image.width().max(image.height()) as f32 / 700.0).max(1.0)
}

fn label_height(image: &Image) -> f32 {
    (14.0 * stroke(image)).max(18.0).round()
}

impl Image {
    /// White text on a coloured tag, moved into the image if it would lie outside.
    fn label(&mut self, text: &str, [left, top]: [f32; 2], colour: Colour) {
        let height = label_height(self);
        let (margin, width) = (height / 4.0, text_width(text, height));
        let (left, top) = (left.min(self.width() as f32 - width - 2.0 * margin).max(0.0), top.max(0.0));
        self.fill(&rectangle([left, top, left + width + 2.0 * margin, top + height]), colour, 1.0);
        self.write(text, &rectangle([left + margin, top, left + margin + width, top + height]), [255; 3]);
    }
}
