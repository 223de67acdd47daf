//! Tilings for `kernels/gemm_warp.cu`, which runs on every GPU.

use umiak_gpu::Properties;
use umiak_ir::DType;

use super::model::{Demand, GemmSize, residents};

/// The bytes of depth in one stage of the pipeline.
pub const SLAB: usize = 64;
pub const STAGES: usize = 4;
/// Each slab costs a barrier, however small the tile.
const CYCLES_PER_SLAB: usize = 339;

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
    let bytes_multiplied_per_cycle = match gemm.dtype {
        DType::F32 if gpu.has_fast_tf32() => 540,
        DType::F32 => 178,
        _ => 1620,
    };
    let sums_per_result = if gemm.dtype == DType::F32 && gpu.has_fast_tf32() { 2 } else { 1 };
    for tiling in TILINGS {
        let ([rows, cols], warps) = (tiling.tile, tiling.warps[0] * tiling.warps[1]);
        let (registers, stage_bytes) =
            (sums_per_result * rows * cols / (32 * warps) + 56, (rows + cols) * SLAB);
        let demand = Demand {
            tiles: shape.batches * shape.rows.div_ceil(rows) * shape.cols.div_ceil(cols),
            residents: residents(gpu, warps, registers, slabs.min(STAGES) * stage_bytes).max(1),
            warps,
            results: rows * cols,
            slabs,
            has_tma_epilogue: false,
            multiplying: (rows * cols * slabs * SLAB / bytes_multiplied_per_cycle) as f64,
            fetching: (slabs * stage_bytes / 48) as f64,
            preparing: 0.0,
            overhead: 485.0,
            stalls: (slabs * CYCLES_PER_SLAB) as f64,
        };
        offer(gemm.cycles(&demand, gpu) as usize, tiling);
    }
}
