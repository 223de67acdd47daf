//! What the cost models share. They only have to rank tilings.
//!
//! Their constants are clock cycles, fitted to the times of each candidate for the layers of two dozen networks on an
//! H200. `umiak bench -vv` logs those times.

use umiak_gpu::Properties;
use umiak_ir::DType;

use crate::step::{Epilogue, Gemm, GemmShape};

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

/// For moving these bytes from and to the GPU's memory.
pub fn memory_cycles(bytes: usize, gpu: Properties) -> f64 {
    bytes as f64 / (23 * gpu.multiprocessors) as f64
}

/// For fetching rows of this many bytes with TMA.
pub fn tma_cycles(rows: usize, row_bytes: usize) -> f64 {
    overlapped([(rows * row_bytes) as f64 / 46.0, 2.4 * rows as f64])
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
    pub epilogue: Epilogue,
}

/// What one tiling of a GEMM asks of the GPU. Times are for one tile.
pub struct Demand {
    pub tiles: usize,
    /// How many blocks share a multiprocessor.
    pub residents: usize,
    /// Of a block, without those that feed it.
    pub warps: usize,
    pub results: usize,
    pub multiplying: f64,
    pub fetching: f64,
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
            epilogue: gemm.epilogue,
        }
    }

    /// A kernel takes as long as a multiprocessor's units need for all its tiles, as its blocks need for theirs one
    /// after the other, and as memory needs.
    pub fn cycles(&self, demand: &Demand, gpu: Properties) -> f64 {
        let (shape, operations, loads) =
            (self.shape, self.epilogue.operations as f64, self.epilogue.loads as f64);
        let finishing = demand.results as f64 * (1.87 + 0.17 * operations + 1.37 * loads) / 128.0;
        let tiles = demand.tiles.div_ceil(gpu.multiprocessors);
        // Blocks that start early go wherever there is room, so some multiprocessors get two while others get none.
        let doubles_up = tiles == 1 && demand.residents > 1 && 2 * demand.tiles > gpu.multiprocessors;
        let busy = overlapped([demand.multiplying, demand.fetching, finishing]) + demand.overhead;
        let in_turn = demand.multiplying
            + demand.stalls
            + 90.0 * finishing / demand.warps as f64
            + 240.0
            + 120.0 * loads;
        let elements = shape.batches * shape.rows * (shape.channels + shape.cols * (1 + self.epilogue.loads));
        overlapped([
            (tiles as f64 + if doubles_up { 0.1 } else { 0.0 }) * busy,
            tiles.div_ceil(demand.residents) as f64 * in_turn,
            memory_cycles(elements * self.dtype.size(), gpu),
        ])
    }
}
