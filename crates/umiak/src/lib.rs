//! A compiler for PaddlePaddle inference models that needs no Paddle.
//!
//! Open a [`Model`], then write it as ONNX or run it in a [`Session`]:
//!
//! ```no_run
//! use umiak::{Backend, Model, OnnxOptions, Options, Tensor};
//!
//! let model = Model::open("ch_PP-OCRv4_rec_infer")?;
//! model.to_onnx(&Options::default(), &OnnxOptions::default())?.save("rec.onnx")?;
//!
//! let session = model.session(Backend::Cpu, &Options::default())?;
//! let image = Tensor::new(&[1, 3, 48, 320], &vec![0.0f32; 3 * 48 * 320])?;
//! let outputs = session.run(&[("x", image)])?;
//! println!("{:?}", outputs[0].shape());
//! # Ok::<(), umiak::Error>(())
//! ```
//!
//! | To | Call |
//! |---|---|
//! | Read the text of images and PDFs | [`Ocr`] |
//! | Get labels, boxes, tables or formulas for images | [`Predictor`] |
//! | List inputs, outputs and what each back end lacks | [`Model::inspect`] |
//! | Write ONNX | [`Model::to_onnx`] |
//! | Build a TensorRT engine | [`Model::build_engine`] |
//! | Run on the CPU or a GPU | [`Model::session`] |
//! | Quantize to INT8 | [`Model::quantize`] |
//! | Check a back end's results | [`Model::verify`] |
//!
//! An [`Error`] quotes names from the model as they are, so escape it before it reaches a terminal or a
//! page. Warnings and details of what was done go to the [`log`] crate.
//!
//! The default feature `cli` is the `umiak` program. A library that sets `default-features = false` leaves out its
//! dependencies.

#![warn(missing_docs)]
// Shared modules keep a few helpers that only commands call.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod backend;
#[cfg(feature = "cli")]
mod bench;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod dtype;
mod engine;
mod inspect;
mod model;
#[cfg(feature = "cli")]
mod npy;
mod onnx;
#[cfg(feature = "cli")]
mod operators;
mod options;
mod other_sizes;
mod outputs;
mod pipelines;
mod quantize;
mod samples;
mod session;
mod signature;
mod tensor;
mod timeout;
#[cfg(feature = "cli")]
mod triton;
mod uint8;
mod value;
mod verify;

pub use backend::Backend;
pub use dtype::{DType, Element};
pub use engine::{Engine, EngineBuilder, EngineOptions, InputRange};
pub use inspect::{Inspection, Refusal};
pub use model::Model;
pub use onnx::{Onnx, OnnxOptions, Target};
pub use options::{Options, Precision};
pub use pipelines::{ImageSteps, Ocr, PipelineOptions, Predictor};
pub use quantize::{Calibration, LayerError, QuantizeOptions, Quantized};
pub use session::Session;
pub use signature::TensorInfo;
pub use tensor::{Feed, Tensor};
pub use timeout::with_timeout;
pub use uint8::Uint8Input;
pub use umiak_ir::{Error, ErrorKind, Result};
pub use umiak_pipelines::{
    Class, Detection, Document, Download, Image, LabelMap, Limits, Line, MergeMode, OcrModels, OcrPage,
    OcrSettings, Page, PredictSettings, Prediction, SideLimit, Table, Task, Timings, Word, for_each_page,
    image_files,
};
pub use umiak_runtime::Place;
pub use value::{Buffer, DeviceTensor, Value};
pub use verify::{Difference, Trial, Verification, VerifyOptions};
