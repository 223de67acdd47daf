//! The ways to cut a GEMM into tiles, in the order that a rough model of their time suggests.

mod hopper;
mod warp;

use std::sync::Arc;

use super::gemm::Gemm;
use crate::plan::{Target, Variant};

/// A variant, with its estimated time in clock cycles.
type Estimate = (usize, Variant);

pub fn variants(gemm: &Arc<Gemm>, target: Target) -> Vec<Variant> {
    let mut estimates = hopper::estimates(gemm, target);
    estimates.extend(warp::estimates(gemm, target));
    estimates.sort_by_key(|(cycles, _)| *cycles);
    estimates.into_iter().map(|(_, variant)| variant).collect()
}

/// The cycles that one multiprocessor needs for a tile, which fetching or multiplying bounds, and finishing adds to.
fn tile_cycles([rows, cols]: [usize; 2], depth_bytes: usize, bytes_multiplied_per_cycle: usize) -> usize {
    const BYTES_FETCHED_PER_CYCLE: usize = 32;
    const RESULTS_FINISHED_PER_CYCLE: usize = 12;
    let fetching = (rows + cols) * depth_bytes / BYTES_FETCHED_PER_CYCLE;
    let multiplying = rows * cols * depth_bytes / bytes_multiplied_per_cycle;
    fetching.max(multiplying) + rows * cols / RESULTS_FINISHED_PER_CYCLE
}
