//! The layer plan against the evaluator, and, with the feature `tensorrt`, against the real builder.

#[cfg(feature = "tensorrt")]
mod engines;
mod padding;
mod plans;
mod samples;
