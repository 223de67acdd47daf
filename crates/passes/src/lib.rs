//! Graph-to-graph passes that all back ends share.
//!
//! [`optimize`] applies the rewrite rules, [`to_half`] converts a graph to FP16, and [`decompose`]
//! lowers the operators that a back end lacks.

mod blocked;
mod decompose;
mod half;
mod loops;
mod optimize;
#[cfg(test)]
mod property_tests;
mod rewriter;
mod rules;
#[cfg(test)]
mod testing;

pub use decompose::decompose;
pub use half::{HalfOptions, to_half};
pub use optimize::{OptimizeOptions, Target, optimize};
