//! Tilings for `kernels/gemm_hopper.cu`, which uses TMA and wgmma.

use std::fmt;

use umiak_gpu::Properties;

use super::model::{GemmSize, tile_cycles};

/// As in the kernel.
const MAX_STAGES: usize = 16;
const BARRIER_BYTES: usize = 2 * MAX_STAGES * 8;
/// What the driver keeps of each block's shared memory.
const RESERVED_BYTES: usize = 1024;
/// What the blocks of a cluster need to add up their sums, and to be placed together.
const CLUSTER_CYCLES: usize = 1200;
const CYCLES_PER_SPLIT: usize = 450;
/// A multiprocessor has four quarters, each with registers for 512 words in all 32 lanes of its warps.
const REGISTERS_PER_QUARTER: usize = 512;
pub const FEEDER_REGISTERS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub warpgroups: usize,
    pub cols: usize,
    /// Split-K: how many blocks share the depth of one tile.
    pub splits: usize,
    /// Whether a block has a multiprocessor to itself, and so a deeper pipeline.
    pub is_alone: bool,
}

/// A tiling of one GEMM at one size.
pub struct Cover {
    pub tiles: usize,
    pub tiles_across: usize,
    pub slabs_per_tap: usize,
    pub slabs: usize,
    slab_bytes: usize,
    /// How many blocks share one multiprocessor.
    residents: usize,
    most_stages: usize,
}

/// How such a kernel is launched.
pub struct Pipeline {
    pub blocks: usize,
    pub stages: usize,
    /// Whether each stage gets the same filters every round, so that they are fetched only once.
    pub filters_stay: bool,
    pub shared_bytes: usize,
}

/// Offers each sensible tiling with its time in clock cycles.
pub fn estimate(gemm: &GemmSize, gpu: Properties, mut offer: impl FnMut(usize, Tiling)) {
    let Some(slab_bytes) = gemm.tma_slab_bytes else { return };
    let slabs = gemm.taps * (gemm.shape.channels * gemm.dtype.size()).div_ceil(slab_bytes);
    let widest = gemm.shape.cols.next_multiple_of(32).next_power_of_two();
    for warpgroups in [1, 2] {
        for cols in [32, 64, 96, 128, 160, 192, 256].into_iter().filter(|&cols| cols <= widest) {
            for (splits, is_alone) in [(1, false), (1, true), (2, false), (4, false), (8, false)] {
                let tiling = Tiling { warpgroups, cols, splits, is_alone };
                if (splits > 1 && (slabs < 2 * splits || cols > 128))
                    || (!is_alone && tiling.most_residents() == 1)
                {
                    continue;
                }
                let cover = tiling.cover(gemm, slab_bytes, gpu);
                let is_crowded = splits > 1 && cover.tiles * splits > 2 * gpu.multiprocessors;
                if cover.most_stages >= 2 && !is_crowded {
                    offer(tiling.cycles(&cover, gpu), tiling);
                }
            }
        }
    }
}

impl Tiling {
    pub fn rows(&self) -> usize {
        64 * self.warpgroups
    }

    /// What the registers allow, as each thread holds `cols / 2` sums.
    pub fn most_residents(&self) -> usize {
        match (self.warpgroups, self.cols) {
            (1, ..=64) => 4,
            (1, ..=128) => 3,
            (1, _) | (_, ..=128) => 2,
            _ => 1,
        }
    }

    /// For wide tiles a whole warpgroup feeds, because only a whole one can give its registers to the others.
    pub fn trades_registers(&self) -> bool {
        self.cols > 128 && self.warpgroups > 1
    }

    pub fn threads(&self) -> usize {
        128 * self.warpgroups + if self.trades_registers() { 128 } else { 32 }
    }

    /// Of a thread that multiplies.
    pub fn registers(&self) -> usize {
        let warps_per_quarter = (self.threads() / 32 * self.most_residents()).div_ceil(4);
        let each = REGISTERS_PER_QUARTER / warps_per_quarter / 8 * 8;
        if self.trades_registers() {
            each + (each - FEEDER_REGISTERS) / self.warpgroups / 8 * 8
        } else {
            each
        }
    }

    pub fn cover(&self, gemm: &GemmSize, slab_bytes: usize, gpu: Properties) -> Cover {
        let tiles_across = gemm.shape.cols.div_ceil(self.cols);
        let tiles = gemm.shape.rows.div_ceil(self.rows()) * tiles_across;
        // With split-K, more than two would leave no room for the two stages that the pipeline needs.
        let wanted = if self.splits == 1 && tiles > 2 * gpu.multiprocessors { 4 } else { 2 };
        let residents = if self.is_alone { 1 } else { self.most_residents().min(wanted) };
        let budget = (gpu.shared_bytes + RESERVED_BYTES) / residents - RESERVED_BYTES;
        let most_stages = budget.saturating_sub(self.other_shared_bytes()) / self.stage_bytes(slab_bytes);
        let slabs_per_tap = (gemm.shape.channels * gemm.dtype.size()).div_ceil(slab_bytes);
        Cover {
            tiles,
            tiles_across,
            slabs_per_tap,
            slabs: gemm.taps * slabs_per_tap,
            slab_bytes,
            residents,
            most_stages: most_stages.min(MAX_STAGES),
        }
    }

    fn stage_bytes(&self, slab_bytes: usize) -> usize {
        (self.rows() + self.cols) * slab_bytes
    }

    fn other_shared_bytes(&self) -> usize {
        BARRIER_BYTES + if self.splits > 1 { self.rows() * self.cols * 4 } else { 0 }
    }

    fn cycles(&self, cover: &Cover, gpu: Properties) -> usize {
        let blocks = cover.tiles * self.splits;
        // Blocks that start early go wherever there is room, so some multiprocessors get two while others get none.
        let doubles_up = cover.residents > 1 && 2 * blocks > gpu.multiprocessors;
        let per_multiprocessor = blocks.div_ceil(gpu.multiprocessors).max(1 + usize::from(doubles_up));
        let tile = tile_cycles([self.rows(), self.cols], cover.slabs * cover.slab_bytes, 8192) / self.splits;
        // A block on its own cannot multiply while it finishes a tile.
        let idle = if cover.residents == 1 { self.rows() * self.cols / 32 } else { 0 };
        let meeting = if self.splits > 1 { CLUSTER_CYCLES + self.splits * CYCLES_PER_SPLIT } else { 0 };
        per_multiprocessor * (tile + idle) + meeting
    }

    pub fn pipeline(&self, cover: &Cover, gpu: Properties) -> Pipeline {
        let &Cover { tiles, tiles_across, slabs, most_stages, .. } = cover;
        let slots = gpu.multiprocessors * cover.residents;
        let is_persistent = self.splits == 1 && tiles > slots;
        // A block keeps to one column of tiles if the grid is a whole number of rows of them.
        let whole_rows = slots / tiles_across * tiles_across;
        let filters_stay = is_persistent && slabs <= most_stages && 16 * whole_rows >= 15 * slots;
        let (blocks, stages) = match (filters_stay, is_persistent) {
            (true, _) => (whole_rows, most_stages / slabs * slabs),
            (false, true) => (slots, most_stages),
            (false, false) => (tiles, most_stages.min(slabs.div_ceil(self.splits))),
        };
        let shared_bytes = stages * self.stage_bytes(cover.slab_bytes) + self.other_shared_bytes();
        Pipeline { blocks, stages, filters_stay, shared_bytes }
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "hopper {}x{}/{}{}",
            self.rows(),
            self.cols,
            self.splits,
            if self.is_alone { " alone" } else { "" }
        )
    }
}
