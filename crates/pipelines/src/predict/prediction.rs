//! A model's answer, and its form as PaddleX's JSON.

use std::fmt;

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::classes::Class;
use super::detections::Detection;
use super::segments::LabelMap;
use super::table::Table;

/// What a model says about one image. It serialises to PaddleX's fields, and displays as lines of text.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Prediction {
    /// The best first.
    Classes(Vec<Class>),
    /// In reading order if the model gives one, and else in the model's order.
    Boxes(Vec<Detection>),
    /// From a segmenter.
    Segments(LabelMap),
    /// From a model of table structure.
    Table(Table),
    /// As LaTeX.
    Formula(String),
    /// The corners of each line of text, as (x, y), and its score.
    TextBoxes(Vec<([[i32; 2]; 4], f64)>),
    /// One line of text, and its score.
    Text(String, f32),
}

impl Serialize for Prediction {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        match self {
            Self::Classes(classes) => {
                map.serialize_entry("class_ids", &Vec::from_iter(classes.iter().map(|class| class.id)))?;
                map.serialize_entry("scores", &Vec::from_iter(classes.iter().map(|class| class.score)))?;
                map.serialize_entry(
                    "label_names",
                    &Vec::from_iter(classes.iter().map(|class| &class.label)),
                )?;
            }
            Self::Boxes(boxes) => map.serialize_entry("boxes", boxes)?,
            Self::Segments(labels) => {
                map.serialize_entry("pred", &[Vec::from_iter(labels.classes.chunks(labels.width))])?
            }
            Self::Table(table) => {
                map.serialize_entry("bbox", &table.cells)?;
                map.serialize_entry("structure", &table.structure)?;
                map.serialize_entry("structure_score", &table.score)?;
                map.serialize_entry("pred_html", &table.html())?;
            }
            Self::Formula(formula) => map.serialize_entry("rec_formula", formula)?,
            Self::TextBoxes(boxes) => {
                map.serialize_entry("dt_polys", &Vec::from_iter(boxes.iter().map(|(corners, _)| corners)))?;
                map.serialize_entry("dt_scores", &Vec::from_iter(boxes.iter().map(|(_, score)| score)))?;
            }
            Self::Text(text, score) => {
                map.serialize_entry("rec_text", text)?;
                map.serialize_entry("rec_score", score)?;
            }
        }
        map.end()
    }
}

/// Each line ends in a line break.
impl fmt::Display for Prediction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Classes(classes) => {
                classes.iter().try_for_each(|class| writeln!(f, "{:.3}  {}", class.score, class.label))
            }
            Self::Boxes(boxes) => boxes.iter().try_for_each(|found| {
                writeln!(f, "{:.3}  {}  {:.0?}", found.score, found.label, found.coordinate)
            }),
            Self::Segments(labels) => labels.areas().into_iter().try_for_each(|(class, area)| {
                writeln!(
                    f,
                    "{:5.1}%  {}",
                    100.0 * area as f64 / labels.classes.len() as f64,
                    labels.label(class)
                )
            }),
            Self::Table(table) => writeln!(f, "{}", table.html()),
            Self::Formula(text) | Self::Text(text, _) => writeln!(f, "{text}"),
            Self::TextBoxes(boxes) => {
                boxes.iter().try_for_each(|(corners, score)| writeln!(f, "{score:.3}  {corners:?}"))
            }
        }
    }
}
