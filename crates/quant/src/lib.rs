//! Explicit INT8.
//!
//! A quantized layer is a convolution or matmul whose operands come from `Dequantize`. [`place`] shapes
//! such a graph for a runtime, and [`strip`] turns it back into floats with known ranges. [`calibrate`]
//! makes a [`Plan`] from a float graph and sample inputs, and [`Plan::apply`] quantizes that graph.

mod cache;
mod fold;
mod layer;
mod place;
mod quantizer;
#[cfg(test)]
mod testing;
mod weight;

pub use cache::{calibration_cache, strip};
pub use place::{PlaceOptions, Target, place};
pub use quantizer::{
    CalibrateOptions, Calibration, LayerReport, Method, Plan, Progress, calibrate, quantize_all,
};

/// The level that stands for a tensor's range.
const HIGHEST_LEVEL: f32 = 127.0;
