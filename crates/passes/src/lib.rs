//! Graph-to-graph passes that all back ends share.
//!
//! [`optimize`] applies the rewrite rules, and [`to_half`] converts a graph to FP16.

mod half;
mod optimize;
mod rewriter;
mod rules;
#[cfg(test)]
mod testing;

pub use half::{HalfOptions, to_half};
pub use optimize::{OptimizeOptions, Target, optimize};
