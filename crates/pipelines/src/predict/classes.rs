//! From a classifier's scores to its best classes.

use umiak_ir::{Result, Tensor};

use super::settings::PredictSettings;
use super::task::Labels;
use crate::models::Config;

/// One of a classifier's answers.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Class {
    /// Its position among the model's classes.
    pub id: usize,
    /// Its name, or its number if the model names none.
    pub label: String,
    /// As the model gives it, to five decimal places.
    pub score: f32,
}

pub(super) struct ClassRules {
    labels: Labels,
    top_k: usize,
    /// For a model that gives each image any number of labels.
    threshold: Option<f64>,
}

impl ClassRules {
    pub fn read(config: &Config) -> Result<Self> {
        let after = config.fields().get("PostProcess");
        let labels = Labels::read(config)?;
        Ok(if after.has("MultiLabelThreshOutput") {
            let threshold = after.get("MultiLabelThreshOutput").get("threshold").number()?;
            Self { labels, top_k: usize::MAX, threshold: threshold.or(Some(0.5)) }
        } else {
            Self { labels, top_k: after.get("Topk").get("topk").count()?.unwrap_or(1), threshold: None }
        })
    }

    pub fn apply(&self, scores: &Tensor, settings: &PredictSettings) -> Vec<Class> {
        let mut ranked: Vec<_> = scores.to_f32s().into_iter().enumerate().collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranked.truncate(settings.top_k.unwrap_or(self.top_k));
        if let Some(threshold) = settings.threshold.or(self.threshold) {
            ranked.retain(|&(_, score)| score >= threshold as f32);
        }
        let class = |(id, score): (usize, f32)| Class {
            id,
            label: self.labels.name(id),
            score: (score * 1e5).round_ties_even() / 1e5,
        };
        ranked.into_iter().map(class).collect()
    }
}
