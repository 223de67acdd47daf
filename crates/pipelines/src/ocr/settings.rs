//! What a caller can choose for each page.

use serde::{Deserialize, Serialize};
use umiak_ir::{Result, ensure};

/// The longest side that any setting may give the detector.
const MAX_SIDE: usize = 16_384;

/// How a page is scaled for detection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SideLimit {
    /// Enlarge it until its short side reaches the limit.
    #[default]
    Min,
    /// Shrink it until its long side is within the limit.
    Max,
    /// Make its long side the limit.
    ResizeLong,
}

/// How to read a page. The names and defaults are PaddleOCR 3's. Start from `OcrSettings::default()`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct OcrSettings {
    /// The length in pixels that [`Self::limit_type`] applies: 64.
    pub limit_side_len: usize,
    /// How the page is scaled for detection.
    pub limit_type: SideLimit,
    /// The detector never sees a longer side than this: 4,000.
    pub max_side_limit: usize,
    /// The probability above which a pixel is text: 0.3.
    pub thresh: f64,
    /// The least mean probability of a box: 0.6.
    pub box_thresh: f64,
    /// How far a box is grown: 1.5.
    pub unclip_ratio: f64,
    /// The least score of a line that is kept: 0.
    pub rec_score_thresh: f64,
    /// Whether each line also gives its words and their boxes.
    pub word_boxes: bool,
    /// Whether pages are turned upright. By default they are if there is a model for it.
    pub page_orientation: Option<bool>,
    /// Whether pages are flattened. By default they are if there is a model for it.
    pub unwarping: Option<bool>,
    /// Whether lines that are upside down are turned. By default they are if there is a model for it.
    pub line_orientation: Option<bool>,
}

impl Default for OcrSettings {
    fn default() -> Self {
        Self {
            limit_side_len: 64,
            limit_type: SideLimit::Min,
            max_side_limit: 4000,
            thresh: 0.3,
            box_thresh: 0.6,
            unclip_ratio: 1.5,
            rec_score_thresh: 0.0,
            word_boxes: false,
            page_orientation: None,
            unwarping: None,
            line_orientation: None,
        }
    }
}

impl OcrSettings {
    /// Checks that each number is in its range. Reading a page does so too.
    pub fn validate(&self) -> Result<()> {
        let side = MAX_SIDE as f64;
        let ranges = [
            ("limit_side_len", self.limit_side_len as f64, 1.0, side),
            ("max_side_limit", self.max_side_limit as f64, 32.0, side),
            ("thresh", self.thresh, 0.0, 1.0),
            ("box_thresh", self.box_thresh, 0.0, 1.0),
            ("unclip_ratio", self.unclip_ratio, 0.01, 10.0),
            ("rec_score_thresh", self.rec_score_thresh, 0.0, 1.0),
        ];
        for (name, value, least, most) in ranges {
            ensure!(
                (least..=most).contains(&value),
                Input,
                "{name} is {value}, but must be from {least} to {most}"
            );
        }
        Ok(())
    }
}
