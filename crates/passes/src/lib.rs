//! Graph-to-graph passes that all back ends share.
//!
//! [`optimize`] applies the rewrite rules, [`to_half`] converts a graph to FP16 or BF16, and [`legalize`]
//! lowers the operators that a back end lacks, by its own rewrites or a shared [`decomposition`].

mod analysis;
mod blocked;
mod decompose;
mod half;
mod legalize;
mod loops;
mod optimize;
#[cfg(test)]
mod property_tests;
mod report;
mod rewriter;
mod rules;
#[cfg(test)]
mod testing;

pub use analysis::{Columns, batching_obstacle};
pub use decompose::{decompose, decomposition, nms_as_loop};
pub use half::{HalfFormat, HalfOptions, first_in_bf16, to_half};
pub use legalize::legalize;
pub use optimize::{OptimizeOptions, Target, fold_for_quantization, optimize};
