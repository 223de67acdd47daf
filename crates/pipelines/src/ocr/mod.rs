//! Reading text: finding lines, cropping them and recognising them, as PaddleOCR 3 does.

mod boxes;
mod characters;
mod crop;
mod detector;
mod page;
mod pipeline;
mod recognizer;
mod settings;
mod straighten;
mod words;

pub(crate) use self::detector::{Detector, DetectorSteps};
pub use self::page::{Line, OcrPage, Timings, Word};
pub use self::pipeline::{Ocr, OcrModels};
pub(crate) use self::recognizer::{Recognizer, RecognizerSteps};
pub use self::settings::{OcrSettings, SideLimit};
