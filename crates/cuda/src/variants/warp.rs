//! Tilings for `kernels/gemm_warp.cu`, which runs on every GPU.

use umiak_gpu::Properties;
use umiak_ir::DType;

use super::model::{GemmSize, tile_cycles};

/// The bytes of depth in one stage of the pipeline.
pub const SLAB: usize = 64;
pub const STAGES: usize = 4;
/// Each slab costs a barrier, however small the tile.
const CYCLES_PER_SLAB: usize = 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub tile: [usize; 2],
    pub warps: [usize; 2],
}

const TILINGS: [Tiling; 8] = [
    Tiling { tile: [128, 128], warps: [4, 2] },
    Tiling { tile: [128, 64], warps: [4, 1] },
    Tiling { tile: [64, 160], warps: [4, 1] },
    Tiling { tile: [64, 96], warps: [4, 1] },
    Tiling { tile: [64, 64], warps: [2, 2] },
    Tiling { tile: [128, 32], warps: [4, 1] },
    Tiling { tile: [64, 32], warps: [4, 1] },
    Tiling { tile: [32, 32], warps: [2, 1] },
];

/// Offers each tiling with its time in clock cycles.
pub fn estimate(gemm: &GemmSize, gpu: Properties, mut offer: impl FnMut(usize, Tiling)) {
    let (shape, slabs) = (gemm.shape, (gemm.shape.depth * gemm.dtype.size()).div_ceil(SLAB));
    let rate = if gemm.dtype == DType::F32 { 256 } else { 3072 };
    for tiling in TILINGS {
        let tiles = shape.batches * shape.rows.div_ceil(tiling.tile[0]) * shape.cols.div_ceil(tiling.tile[1]);
        let cycles = tiles.div_ceil(gpu.multiprocessors) * tile_cycles(tiling.tile, slabs * SLAB, rate);
        offer(cycles + slabs * CYCLES_PER_SLAB, tiling);
    }
}
