//! From image files, through a model's own steps, to text, boxes and labels.
//!
//! A [`Document`] is decoded to [`Image`]s, which [`Ocr`] or a [`Predictor`] answers. Both can be called from many
//! threads, and batch the work of all their callers. [`for_each_page`] keeps those threads busy over many files.
//!
//! This crate knows no back end. It wraps a model's graph in the steps that the IR can do, and hands it to a
//! [`Compiler`].

#![warn(missing_docs)]

mod draw;
mod files;
mod geometry;
mod models;
mod network;
mod ocr;
#[cfg(test)]
mod opencv_tests;
mod pixels;
mod predict;
mod steps;
mod stream;
mod wait;

pub use files::{Document, Limits, image_files, is_image};
pub use models::{Download, ModelFiles, Progress};
pub use network::{Compiler, Hardware, Usage};
pub use ocr::{Line, Ocr, OcrModels, OcrPage, OcrSettings, SideLimit, Timings, Word};
pub use pixels::Image;
pub use predict::{
    Class, Detection, Feeder, LabelMap, MergeMode, PredictSettings, Prediction, Predictor, Table, Task,
};
pub use stream::{Page, for_each_page};
