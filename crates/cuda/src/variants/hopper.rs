//! Tilings for `kernels/hopper/gemm.cu`, which uses TMA and wgmma.

use std::fmt;

use umiak_gpu::Properties;
use umiak_ir::DType;

use super::model::{Demand, GemmSize, REGISTERS_PER_QUARTER, shared_budget, tma_cycles, wgmma_cycles};

/// As in `kernels/hopper/primitives.cuh`.
pub const MAX_STAGES: usize = 16;
pub const BARRIER_BYTES: usize = 2 * MAX_STAGES * 8;
/// What all barriers take when a TMA epilogue's buffers follow them.
pub const TMA_EPILOGUE_BARRIER_BYTES: usize = 1024;
pub const FEEDER_REGISTERS: usize = 40;
/// What addresses and an epilogue need at least.
const OTHER_REGISTERS: usize = 32;
/// The splits of a tiling, whether it is alone, and whether it is paired.
const FORMS: [(usize, bool, bool); 7] = [
    (1, false, false),
    (1, true, false),
    (2, false, false),
    (4, false, false),
    (8, false, false),
    (1, false, true),
    (1, true, true),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub warpgroups: usize,
    pub cols: usize,
    /// Split-K: how many blocks share the depth of one tile.
    pub splits: usize,
    /// Whether a block has a multiprocessor to itself, and so a deeper pipeline.
    pub is_alone: bool,
    /// Whether two blocks share the fetching of their filters.
    pub is_paired: bool,
    /// Whether each FP32 operand is split into two TF32 ones.
    pub splits_operands: bool,
    pub is_gated: bool,
    pub has_tma_epilogue: bool,
}

/// A tiling of one GEMM at one size.
pub struct Cover {
    /// A pair counts as one.
    pub tiles: usize,
    /// Over all batches.
    tiles_across: usize,
    pub slabs_per_tap: usize,
    pub slabs: usize,
    slab_bytes: usize,
    /// How many blocks share one multiprocessor.
    residents: usize,
    most_stages: usize,
    /// Besides the stages.
    other_shared_bytes: usize,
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
    let splits_operands = gemm.dtype == DType::F32;
    let widest = if splits_operands { widest.min(128) } else { widest };
    for (warpgroups, has_tma_epilogue) in [(1, false), (2, false), (1, true), (2, true), (3, true)] {
        let widths = if warpgroups == 3 { 96..=widest.min(192) } else { 32..=widest };
        for cols in [32, 64, 96, 128, 160, 192, 256].into_iter().filter(|cols| widths.contains(cols)) {
            for (splits, is_alone, is_paired) in FORMS {
                let tiling = Tiling {
                    warpgroups,
                    cols,
                    splits,
                    is_alone,
                    is_paired,
                    splits_operands,
                    is_gated: gemm.is_gated,
                    has_tma_epilogue,
                };
                let is_worth_pairing = warpgroups == 2 && cols >= 96 && slabs >= 4 && gemm.shape.rows > 128;
                if (splits > 1 && (slabs < 2 * splits || cols > 128))
                    || (splits == 1 && !is_alone && tiling.most_residents() == 1)
                    || (is_paired && (!is_worth_pairing || (is_alone && tiling.most_residents() > 1)))
                    || (has_tma_epilogue && (gemm.tma_epilogue_bytes.is_none() || tiling.cluster() > 1))
                    || tiling.product_registers() + OTHER_REGISTERS > tiling.registers()
                {
                    continue;
                }
                let cover = tiling.cover(gemm, slab_bytes, gpu);
                let is_crowded = splits > 1 && cover.tiles * splits > cover.residents * gpu.multiprocessors;
                if cover.most_stages >= 2 && !is_crowded {
                    offer(tiling.cycles(gemm, &cover, gpu) as usize, tiling);
                }
            }
        }
    }
}

impl Tiling {
    /// Without a cluster, for 8 or 16 bits.
    pub fn plain(warpgroups: usize, cols: usize) -> Self {
        Self {
            warpgroups,
            cols,
            splits: 1,
            is_alone: false,
            is_paired: false,
            splits_operands: false,
            is_gated: false,
            has_tma_epilogue: false,
        }
    }

    pub fn rows(&self) -> usize {
        64 * self.warpgroups
    }

    /// How many blocks work on one tile, or one pair of them.
    pub fn cluster(&self) -> usize {
        if self.is_paired { 2 } else { self.splits }
    }

    /// The registers of a thread that hold sums and operands.
    pub fn product_registers(&self) -> usize {
        if self.splits_operands { self.cols + 32 } else { self.cols / 2 + 32 * usize::from(self.is_gated) }
    }

    /// What the registers allow.
    pub fn most_residents(&self) -> usize {
        match (self.warpgroups, self.product_registers()) {
            (1, ..=32) => 4,
            (1, ..=64) => 3,
            (1, ..=128) | (2, ..=64) => 2,
            _ => 1,
        }
    }

    /// For wide tiles a whole warpgroup feeds, because only a whole one can give its registers to the others.
    pub fn trades_registers(&self) -> bool {
        self.product_registers() > 64 && self.warpgroups > 1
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
        let tiles_across = gemm.shape.batches * gemm.shape.cols.div_ceil(self.cols);
        let tiles = gemm.shape.rows.div_ceil(self.rows() << usize::from(self.is_paired)) * tiles_across;
        // With split-K, more than two would leave no room for the two stages that the pipeline needs.
        let wanted = if self.splits == 1 && tiles > 2 * gpu.multiprocessors { 4 } else { 2 };
        let residents = if self.is_alone { 1 } else { self.most_residents().min(wanted) };
        let budget = shared_budget(gpu, residents);
        let other_shared_bytes = self.other_shared_bytes(gemm);
        let most_stages = budget.saturating_sub(other_shared_bytes) / self.stage_bytes(slab_bytes);
        let slabs_per_tap = (gemm.shape.channels * gemm.dtype.size()).div_ceil(slab_bytes);
        Cover {
            tiles,
            tiles_across,
            slabs_per_tap,
            slabs: gemm.taps * slabs_per_tap,
            slab_bytes,
            residents,
            most_stages: most_stages.min(MAX_STAGES),
            other_shared_bytes,
        }
    }

    fn stage_bytes(&self, slab_bytes: usize) -> usize {
        (self.rows() + (self.cols << usize::from(self.splits_operands))) * slab_bytes
    }

    fn other_shared_bytes(&self, gemm: &GemmSize) -> usize {
        let results = self.rows() * self.cols;
        match gemm.tma_epilogue_bytes.filter(|_| self.has_tma_epilogue) {
            Some(bytes) => TMA_EPILOGUE_BARRIER_BYTES + results * bytes,
            None => BARRIER_BYTES + if self.splits > 1 { results * 4 } else { 0 },
        }
    }

    fn cycles(&self, gemm: &GemmSize, cover: &Cover, gpu: Properties) -> f64 {
        let (slabs, results) = (cover.slabs.div_ceil(self.splits), self.rows() * self.cols);
        let pipeline = self.pipeline(cover, gpu);
        let parts = if self.splits_operands { 2 } else { 1 };
        let filter_rows = ((parts * self.cols) >> usize::from(self.is_paired)) * slabs;
        let (fetched_once, streamed) =
            if pipeline.filters_stay { (filter_rows, 0) } else { (0, filter_rows) };
        let multiplied_cols = if self.splits_operands { 3 * self.cols } else { self.cols };
        // Operands that pass through registers make a warpgroup wait for each slab's product.
        let waits = if self.splits_operands {
            494 * slabs
        } else if self.is_gated {
            276 * slabs
        } else {
            0
        };
        let is_refilled = pipeline.stages < slabs || cover.tiles > pipeline.blocks;
        let refills = if is_refilled { slabs as f64 / (pipeline.stages - 1).max(1) as f64 } else { 0.0 };
        // Such a tile leaves no registers in which to load a residual ahead.
        let is_cramped =
            self.warpgroups == 2 && self.cols == 128 && !self.splits_operands && !self.has_tma_epilogue;
        let late_loads = if is_cramped { gemm.epilogue.loads } else { 0 };
        let demand = Demand {
            tiles: cover.tiles * self.cluster(),
            residents: cover.residents,
            warps: 4 * self.warpgroups,
            results: results / self.splits,
            slabs,
            has_tma_epilogue: self.has_tma_epilogue,
            multiplying: wgmma_cycles([self.rows(), multiplied_cols], slabs * cover.slab_bytes),
            fetching: gemm.input_cycles(self.rows() * slabs + streamed, cover.slab_bytes),
            preparing: tma_cycles(fetched_once, cover.slab_bytes),
            overhead: (250 + 1460 * late_loads) as f64,
            stalls: waits as f64 + 585.0 * refills,
        };
        // The blocks of a cluster must be placed together, and with split-K they exchange their sums.
        let is_packed = self.splits > 2 && demand.tiles > gpu.multiprocessors;
        let meeting = match self.splits {
            1 => 3830 * usize::from(self.is_paired),
            splits => 780 + 330 * splits + results * 44 / 100 + 2570 * usize::from(is_packed),
        };
        gemm.cycles(&demand, gpu) + meeting as f64
    }

    pub fn pipeline(&self, cover: &Cover, gpu: Properties) -> Pipeline {
        let &Cover { tiles, tiles_across, slabs, most_stages, .. } = cover;
        let slots = (gpu.multiprocessors * cover.residents) >> usize::from(self.is_paired);
        let is_persistent = self.splits == 1 && tiles > slots;
        // A block keeps to one column of tiles if the grid is a whole number of rows of them.
        let whole_rows = slots / tiles_across * tiles_across;
        let filters_stay =
            is_persistent && !self.is_paired && slabs <= most_stages && 16 * whole_rows >= 15 * slots;
        let (blocks, stages) = match (filters_stay, is_persistent) {
            (true, _) => (whole_rows, most_stages / slabs * slabs),
            (false, true) => (slots, most_stages),
            (false, false) => (tiles, most_stages.min(slabs.div_ceil(self.splits))),
        };
        let shared_bytes = stages * self.stage_bytes(cover.slab_bytes) + cover.other_shared_bytes;
        Pipeline { blocks, stages, filters_stay, shared_bytes }
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "hopper {}x{}/{}{}{}{}",
            self.rows(),
            self.cols,
            self.splits,
            if self.is_alone { " alone" } else { "" },
            if self.is_paired { " paired" } else { "" },
            if self.has_tma_epilogue { " tma" } else { "" }
        )
    }
}
