//! Images in, answers out: the pipelines on Umiak's back ends.

mod compiler;
mod ocr;
mod options;
mod predictor;
#[cfg(feature = "cli")]
mod serving;
mod steps;

pub use ocr::Ocr;
pub use options::PipelineOptions;
pub use predictor::Predictor;
#[cfg(feature = "cli")]
pub(crate) use serving::load_services;
pub use steps::ImageSteps;
