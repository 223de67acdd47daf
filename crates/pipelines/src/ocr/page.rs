//! What was read on a page, and its form as PaddleX's JSON.

use std::time::Duration;

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::json;

use super::settings::OcrSettings;
use crate::geometry::bounds;
use crate::pixels::Image;

/// The text of a page. It serialises to PaddleX's fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OcrPage {
    /// From top to bottom, and from left to right at one height.
    pub lines: Vec<Line>,
    /// The anticlockwise turn in degrees that made the page upright, if a model was asked.
    pub angle: Option<u16>,
    /// The page after turning and unwarping, if either was used. Corners then refer to this image.
    pub preprocessed: Option<Image>,
    /// Where the time went.
    pub timings: Timings,
    /// Every box, also those whose score was too low for a line, and whether it was upside down.
    pub(super) boxes: Vec<([[i32; 2]; 4], bool)>,
    /// With each choice of a model made.
    pub(super) settings: OcrSettings,
}

/// A line of text.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Line {
    /// What it says.
    pub text: String,
    /// The mean probability of its characters.
    pub score: f32,
    /// As (x, y), clockwise from the top left.
    pub corners: [[i32; 2]; 4],
    /// Empty unless [`OcrSettings::word_boxes`] is set.
    pub words: Vec<Word>,
}

/// A word, a Chinese character, or the spaces and punctuation between words.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Word {
    /// What it says.
    pub text: String,
    /// Left, top, right and bottom.
    pub bounds: [i32; 4],
}

/// The time that one page spent in each stage, waiting for the networks included.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Timings {
    /// Turning and unwarping the page, and turning its lines.
    pub straightening: Duration,
    /// Scaling the page for the detector.
    pub resizing: Duration,
    /// The detection network.
    pub detection: Duration,
    /// Making boxes of its result.
    pub boxes: Duration,
    /// Cutting out the lines and scaling them.
    pub cropping: Duration,
    /// The recognition network, and decoding its result.
    pub recognition: Duration,
}

impl Line {
    /// Left, top, right and bottom.
    pub fn bounds(&self) -> [i32; 4] {
        bounds(&self.corners)
    }
}

impl OcrPage {
    /// The lines that say something, each with a line break.
    pub fn text(&self) -> String {
        self.lines.iter().filter(|line| !line.text.is_empty()).flat_map(|line| [&line.text, "\n"]).collect()
    }

    fn each<'a, T>(&'a self, field: impl Fn(&'a Line) -> T) -> Vec<T> {
        self.lines.iter().map(field).collect()
    }
}

impl Serialize for OcrPage {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let settings = &self.settings;
        let [turns_pages, unwarps, turns_lines] =
            [settings.page_orientation, settings.unwarping, settings.line_orientation]
                .map(|used| used == Some(true));
        let mut map = serializer.serialize_map(None)?;
        let models =
            json!({"use_doc_preprocessor": turns_pages || unwarps, "use_textline_orientation": turns_lines});
        map.serialize_entry("model_settings", &models)?;
        if turns_pages || unwarps {
            let models = json!({"use_doc_orientation_classify": turns_pages, "use_doc_unwarping": unwarps});
            let result = json!({"model_settings": models, "angle": self.angle.map_or(-1, i32::from)});
            map.serialize_entry("doc_preprocessor_res", &result)?;
        }
        map.serialize_entry("dt_polys", &Vec::from_iter(self.boxes.iter().map(|(corners, _)| corners)))?;
        let detection = json!({
            "limit_side_len": settings.limit_side_len,
            "limit_type": settings.limit_type,
            "thresh": settings.thresh,
            "max_side_limit": settings.max_side_limit,
            "box_thresh": settings.box_thresh,
            "unclip_ratio": settings.unclip_ratio,
        });
        map.serialize_entry("text_det_params", &detection)?;
        map.serialize_entry("text_type", "general")?;
        if !self.boxes.is_empty() {
            let angles =
                self.boxes.iter().map(|&(_, is_turned)| if turns_lines { i8::from(is_turned) } else { -1 });
            map.serialize_entry("textline_orientation_angles", &Vec::from_iter(angles))?;
        }
        map.serialize_entry("text_rec_score_thresh", &settings.rec_score_thresh)?;
        map.serialize_entry("return_word_box", &settings.word_boxes)?;
        map.serialize_entry("rec_texts", &self.each(|line| &line.text))?;
        map.serialize_entry("rec_scores", &self.each(|line| line.score))?;
        map.serialize_entry("rec_polys", &self.each(|line| line.corners))?;
        map.serialize_entry("rec_boxes", &self.each(Line::bounds))?;
        if settings.word_boxes {
            let boxes = self.each(|line| Vec::from_iter(line.words.iter().map(|word| word.bounds)));
            map.serialize_entry("text_word_boxes", &boxes)?;
            map.serialize_entry(
                "text_word",
                &self.each(|line| Vec::from_iter(line.words.iter().map(|word| &word.text))),
            )?;
        }
        map.end()
    }
}
