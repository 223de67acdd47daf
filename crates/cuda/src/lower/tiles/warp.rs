//! Tilings for `kernels/gemm_warp.cu`, which runs on every GPU.

use std::sync::Arc;

use umiak_gpu::Geometry;
use umiak_ir::DType;

use super::{Estimate, tile_cycles};
use crate::codegen::{Launch, templates};
use crate::lower::gemm::Gemm;
use crate::plan::{Target, Variant};

const SLAB: usize = 64;
const STAGES: usize = 4;
/// Each slab costs a barrier, however small the tile.
const CYCLES_PER_SLAB: usize = 120;

#[derive(Clone, Copy)]
struct Tiling {
    tile: [usize; 2],
    warps: [usize; 2],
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

pub fn estimates(gemm: &Arc<Gemm>, target: Target) -> Vec<Estimate> {
    let estimate = |tiling: Tiling| {
        let per_multiprocessor = (tiling.tiles(gemm) * gemm.batches()).div_ceil(target.multiprocessors);
        let rate = if gemm.input.dtype == DType::F32 { 256 } else { 3072 };
        let cycles = per_multiprocessor * tile_cycles(tiling.tile, slabs(gemm) * SLAB, rate)
            + slabs(gemm) * CYCLES_PER_SLAB;
        let gemm = gemm.clone();
        (
            cycles,
            Variant::new(format!("warps {}x{}", tiling.tile[0], tiling.tile[1]), move || {
                tiling.launch(&gemm)
            }),
        )
    };
    TILINGS.into_iter().map(estimate).collect()
}

fn slabs(gemm: &Gemm) -> usize {
    (gemm.depth() * gemm.input.dtype.size()).div_ceil(SLAB)
}

impl Tiling {
    fn tiles(&self, gemm: &Gemm) -> usize {
        gemm.rows().div_ceil(self.tile[0]) * gemm.cols().div_ceil(self.tile[1])
    }

    fn launch(&self, gemm: &Gemm) -> Launch {
        let (batch_rows, batch_cols) =
            if gemm.batches_are_columns { (0, gemm.cols()) } else { (gemm.rows(), 0) };
        let mut kernel = gemm.kernel();
        kernel
            .constant("TILE_M", self.tile[0])
            .constant("TILE_N", self.tile[1])
            .constant("SLAB", SLAB)
            .constant("STAGES", STAGES);
        kernel.flag(
            "WINDOWS_OVERLAP",
            gemm.input.shape[2] > 1 && gemm.input.strides[2] < gemm.channels() as isize,
        );
        kernel.constant("WARPS_M", self.warps[0]).constant("WARPS_N", self.warps[1]);
        kernel
            .tensor("input", gemm.matrix().as_ref().unwrap_or(&gemm.input))
            .pointer("filters", &gemm.filters);
        kernel
            .int("input_batch_stride", gemm.input_batch_stride)
            .int("filter_batch_stride", gemm.filters.strides[0]);
        kernel
            .int("batch_rows", batch_rows)
            .int("batch_cols", batch_cols)
            .int("packed_cols", gemm.filters.shape[1]);
        kernel.int("depth", gemm.depth()).divisor("tiles_n", gemm.cols().div_ceil(self.tile[1]));
        let geometry = Geometry {
            grid: [self.tiles(gemm), gemm.batches(), 1],
            threads: 32 * self.warps[0] * self.warps[1],
            shared_bytes: STAGES.min(slabs(gemm)) * (self.tile[0] + self.tile[1]) * SLAB,
            clustered: false,
        };
        kernel.finish("gemm_warp", templates!("tensor_core.cuh", "gemm_warp.cu"), geometry)
    }
}
