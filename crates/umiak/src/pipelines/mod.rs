//! Images in, answers out: the pipelines on Umiak's back ends.

mod compiler;
mod ocr;
mod options;
mod predictor;
mod steps;

pub use ocr::Ocr;
pub use options::PipelineOptions;
pub use predictor::Predictor;
pub use steps::ImageSteps;
