//! Any other model that takes an image: its YAML file gives the task, the steps and the labels.

mod classes;
mod detections;
mod feeder;
mod inputs;
mod latex;
mod prediction;
mod predictor;
mod segments;
mod settings;
mod table;
mod task;
mod vocabulary;

pub use self::classes::Class;
pub use self::detections::Detection;
pub use self::feeder::Feeder;
pub use self::prediction::Prediction;
pub use self::predictor::Predictor;
pub use self::segments::LabelMap;
pub use self::settings::{MergeMode, PredictSettings};
pub use self::table::Table;
pub use self::task::Task;
