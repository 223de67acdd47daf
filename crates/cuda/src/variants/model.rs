//! What the cost models share. They only have to rank tilings.
//!
//! Their constants are clock cycles, fitted to the times of each candidate for the layers of sixteen networks on an
//! H100: alone, as `umiak bench -vv` logs them, and at small batches also between their neighbours.

use umiak_gpu::Properties;
use umiak_ir::DType;

use crate::step::{Epilogue, Gemm, GemmShape, TmaEpilogue};

/// What the driver keeps of each block's shared memory.
const RESERVED_BYTES: usize = 1024;
/// A multiprocessor has four quarters, each with registers for 512 words in all 32 lanes of its warps.
pub const REGISTERS_PER_QUARTER: usize = 512;

/// The shared memory that each of this many blocks on a multiprocessor can have.
pub fn shared_budget(gpu: Properties, residents: usize) -> usize {
    (gpu.shared_bytes + RESERVED_BYTES) / residents - RESERVED_BYTES
}

/// How many such blocks fit a multiprocessor.
pub fn residents(gpu: Properties, warps: usize, registers: usize, shared_bytes: usize) -> usize {
    /// No GPU runs fewer at once.
    const MOST_WARPS: usize = 32;
    let by_registers = 4 * (REGISTERS_PER_QUARTER / registers.next_multiple_of(8));
    (by_registers.min(MOST_WARPS) / warps)
        .min((gpu.shared_bytes + RESERVED_BYTES) / (shared_bytes + RESERVED_BYTES))
}

/// The time of things that mostly overlap: the slowest counts most.
pub fn overlapped<const N: usize>(cycles: [f64; N]) -> f64 {
    cycles.iter().map(|part| part * part).sum::<f64>().sqrt()
}

/// The same for a multiprocessor's units, which hardly hinder each other.
fn side_by_side(cycles: [f64; 3]) -> f64 {
    overlapped(cycles.map(|part| part * part)).sqrt()
}

/// The same for things that overlap only in part.
fn partly_overlapped(cycles: [f64; 3]) -> f64 {
    cycles.iter().map(|part| part * part.sqrt()).sum::<f64>().powf(2.0 / 3.0)
}

/// For moving these bytes from and to the GPU's memory.
pub fn memory_cycles(bytes: usize, gpu: Properties) -> f64 {
    bytes as f64 / (17 * gpu.multiprocessors) as f64
}

/// For fetching rows of this many bytes with TMA.
pub fn tma_cycles(rows: usize, row_bytes: usize) -> f64 {
    overlapped([(rows * row_bytes) as f64 / 173.0, 1.38 * rows as f64])
}

/// For multiplying a tile with wgmma. A narrow one waits for its operands from shared memory.
pub fn wgmma_cycles([rows, cols]: [usize; 2], depth_bytes: usize) -> f64 {
    (rows * cols.max(32 + cols / 2) * depth_bytes) as f64 / 4096.0
}

/// A GEMM at one input size.
#[derive(Clone, Copy)]
pub struct GemmSize {
    pub dtype: DType,
    pub shape: GemmShape<usize>,
    /// The height and width of the result.
    pub image: [usize; 2],
    pub taps: usize,
    /// Present if Hopper's kernel can do it.
    pub tma_slab_bytes: Option<usize>,
    pub is_gated: bool,
    pub epilogue: Epilogue,
    /// The shared memory for each result of a tile, if TMA can do the epilogue's loads and stores.
    pub tma_epilogue_bytes: Option<usize>,
}

/// What one tiling of a GEMM asks of the GPU. Times are for one tile.
pub struct Demand {
    pub tiles: usize,
    /// How many blocks share a multiprocessor.
    pub residents: usize,
    /// Of a block, without those that feed it.
    pub warps: usize,
    pub results: usize,
    pub slabs: usize,
    pub has_tma_epilogue: bool,
    pub multiplying: f64,
    pub fetching: f64,
    /// For the filters that a block fetches only once.
    pub preparing: f64,
    /// What other blocks cannot hide, besides the work.
    pub overhead: f64,
    /// What they can hide.
    pub stalls: f64,
}

impl GemmSize {
    pub fn new(gemm: &Gemm, [batches, rows, cols, channels, depth, height, width]: [usize; 7]) -> Self {
        Self {
            dtype: gemm.dtype,
            shape: GemmShape { batches, rows, cols, channels, depth },
            image: [height, width],
            taps: gemm.plane.taps(),
            tma_slab_bytes: gemm.tma.map(|tma| tma.slab_bytes),
            is_gated: gemm.gated_pixels.is_some(),
            epilogue: gemm.epilogue,
            tma_epilogue_bytes: gemm.tma_epilogue.as_ref().map(TmaEpilogue::bytes_per_result),
        }
    }

    /// For fetching a tile's rows with TMA. Those that straddle cache lines take longer.
    pub fn input_cycles(&self, rows: usize, row_bytes: usize) -> f64 {
        let is_aligned = (self.shape.channels * self.dtype.size()).is_multiple_of(128);
        tma_cycles(rows, row_bytes) * if is_aligned { 1.0 } else { 1.23 }
    }

    /// A kernel takes as long as a multiprocessor's units need for all its tiles, as its blocks need for theirs one
    /// after the other, and as memory needs.
    pub fn cycles(&self, demand: &Demand, gpu: Properties) -> f64 {
        let (shape, operations, loads) =
            (self.shape, self.epilogue.operations as f64, self.epilogue.loads as f64);
        let (storing, loading, draining) =
            if demand.has_tma_epilogue { (0.57, 0.7, 1470.0) } else { (1.8, 0.8, 0.0) };
        let finishing = demand.results as f64 * (storing + 0.044 * operations + loading * loads) / 128.0;
        let tiles = demand.tiles.div_ceil(gpu.multiprocessors);
        let rounds = tiles.div_ceil(demand.residents);
        // Blocks that start early go wherever there is room, so some multiprocessors get more than their share.
        let is_uneven = 2 * demand.tiles > gpu.multiprocessors && rounds * demand.residents > tiles;
        let surplus = match (is_uneven, tiles) {
            (false, _) => 0.0,
            (true, 1) => 0.55,
            (true, _) => 0.89,
        };
        let busy = side_by_side([demand.multiplying, demand.fetching, finishing]) + demand.overhead;
        let in_turn = 0.245 * demand.multiplying
            + demand.stalls
            + 95.0 * finishing / demand.warps as f64
            + 76.0 * loads;
        let elements = shape.batches * shape.rows * (shape.channels + shape.cols * (1 + self.epilogue.loads));
        let working = partly_overlapped([
            (tiles as f64 + surplus) * busy,
            rounds as f64 * in_turn,
            memory_cycles(elements * self.dtype.size(), gpu),
        ]);
        // All multiprocessors fetch through one L2 cache.
        let contending = 0.75 * demand.fetching * demand.tiles as f64 / gpu.multiprocessors as f64;
        let gating = if self.is_gated { 47 * tiles * demand.slabs * demand.warps } else { 0 };
        // Nothing hides the start of the first block, or a thread's last results.
        let exposed = 127 * demand.warps + 14 * demand.results / (32 * demand.warps);
        let preparing = 1.29 * demand.preparing * tiles.min(demand.residents) as f64;
        working + contending + (gating + exposed) as f64 + preparing + draining
    }
}
