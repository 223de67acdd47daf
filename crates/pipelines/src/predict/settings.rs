//! What a caller can choose for each image.

use serde::Deserialize;
use umiak_ir::{Result, ensure};

/// What to do with a box that lies inside another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MergeMode {
    /// Keep both.
    #[default]
    Union,
    /// Keep the outer one.
    Large,
    /// Keep the inner one.
    Small,
}

/// How to answer an image. What is not set comes from the model's file. Start from `PredictSettings::default()`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct PredictSettings {
    /// How many classes a classifier gives.
    pub top_k: Option<usize>,
    /// The score above which a box is kept, or a label of a classifier with several for each image.
    pub threshold: Option<f64>,
    /// Whether overlapping boxes are suppressed again, as PaddleX does for layouts.
    pub layout_nms: Option<bool>,
    /// What the width and the height of each box are multiplied by.
    pub layout_unclip_ratio: Option<[f64; 2]>,
    /// What to do with a box that lies inside another.
    pub layout_merge: Option<MergeMode>,
}

impl PredictSettings {
    /// Checks that each number is in its range. Predicting does so too.
    pub fn validate(&self) -> Result<()> {
        ensure!(self.top_k != Some(0), Input, "top_k is 0, but must be at least 1");
        if let Some(threshold) = self.threshold {
            ensure!(
                (0.0..=1.0).contains(&threshold),
                Input,
                "threshold is {threshold}, but must be from 0 to 1"
            );
        }
        for ratio in self.layout_unclip_ratio.into_iter().flatten() {
            ensure!(
                ratio > 0.0 && ratio.is_finite(),
                Input,
                "layout_unclip_ratio is {ratio}, but must be above 0"
            );
        }
        Ok(())
    }
}
