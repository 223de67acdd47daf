//! A stand-in for `paddle_inference_c`. The headers in `include` say what each function does.
//!
//! Objects cross as `Option<&T>` and `Option<Box<T>>`, which are C pointers that may be null. Paddle throws where this
//! library returns null, so its bindings do not check: every function takes null, and none unwinds.

#![allow(non_snake_case, clippy::missing_safety_doc)]

mod arrays;
mod boundary;
mod config;
mod ocr;
mod predictor;
mod switches;
mod tensor;
mod text;
