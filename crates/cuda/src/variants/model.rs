//! What the cost models of both GEMM kernels share. They only have to rank tilings, and are rough.

use umiak_ir::DType;

use crate::step::{Gemm, GemmShape};

/// A GEMM at one input size.
#[derive(Clone, Copy)]
pub struct GemmSize {
    pub dtype: DType,
    pub shape: GemmShape<usize>,
    pub taps: usize,
    /// Present if Hopper's kernel can do it.
    pub tma_slab_bytes: Option<usize>,
}

impl GemmSize {
    pub fn new(gemm: &Gemm, shape: GemmShape<usize>) -> Self {
        Self {
            dtype: gemm.dtype,
            shape,
            taps: gemm.plane.taps(),
            tma_slab_bytes: gemm.tma.map(|tma| tma.slab_bytes),
        }
    }
}

/// The cycles that one multiprocessor needs for a tile. Fetching from L2 and multiplying overlap, so the slower one
/// counts. The epilogue comes after both.
pub fn tile_cycles([rows, cols]: [usize; 2], depth_bytes: usize, bytes_multiplied_per_cycle: usize) -> usize {
    const BYTES_FETCHED_PER_CYCLE: usize = 32;
    const RESULTS_FINISHED_PER_CYCLE: usize = 12;
    let fetching = (rows + cols) * depth_bytes / BYTES_FETCHED_PER_CYCLE;
    let multiplying = rows * cols * depth_bytes / bytes_multiplied_per_cycle;
    fetching.max(multiplying) + rows * cols / RESULTS_FINISHED_PER_CYCLE
}
