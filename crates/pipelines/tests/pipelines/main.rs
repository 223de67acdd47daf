//! The pipelines, on toy models whose answers can be worked out by hand.

mod damage;
mod ocr;
mod predict;
mod stream;
mod toys;
