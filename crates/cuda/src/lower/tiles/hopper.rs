//! Tilings for `kernels/gemm_hopper.cu`.

use std::sync::Arc;

use umiak_gpu::{Geometry, TensorMap, Windows};
use umiak_ir::DType;

use super::{Estimate, tile_cycles};
use crate::codegen::{Launch, templates};
use crate::lower::gemm::Gemm;
use crate::plan::view::View;
use crate::plan::{Target, Variant};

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
const FEEDER_REGISTERS: usize = 40;

#[derive(Clone, Copy)]
struct Tiling {
    warpgroups: usize,
    cols: usize,
    /// How many blocks share the depth of one tile.
    splits: usize,
    /// How many blocks share one multiprocessor.
    residents: usize,
}

pub fn estimates(gemm: &Arc<Gemm>, target: Target) -> Vec<Estimate> {
    if !target.is_hopper()
        || gemm.input.dtype == DType::F32
        || gemm.batches() > 1
        || !copy_engine_can_read(gemm)
    {
        return Vec::new();
    }
    let mut estimates = Vec::new();
    for (warpgroups, cols) in
        [1, 2].into_iter().flat_map(|count| [32, 64, 96, 128, 160, 192, 256].map(|cols| (count, cols)))
    {
        for (splits, alone) in [(1, false), (1, true), (2, false), (4, false), (8, false)] {
            let mut tiling = Tiling { warpgroups, cols, splits, residents: 1 };
            if !alone {
                tiling.residents = tiling
                    .most_residents()
                    .min(if tiling.tiles(gemm) * splits > 2 * target.multiprocessors { 4 } else { 2 });
            }
            if tiling.is_sensible(gemm, target) && (alone || tiling.most_residents() > 1) {
                let (cycles, gemm) = (tiling.cycles(gemm, target), gemm.clone());
                let label =
                    format!("hopper {}x{cols}/{splits}{}", tiling.rows(), if alone { " alone" } else { "" });
                let variant = Variant::new(label, move || tiling.launch(&gemm, target));
                estimates.push((cycles, Variant { suits_any_size: splits == 1, ..variant }));
            }
        }
    }
    estimates
}

/// The bytes of channels that one stage holds: as many as waste at most a fifth. The copy engine is slow to pad.
fn slab_bytes(gemm: &Gemm) -> usize {
    let bytes = gemm.channels() * gemm.input.dtype.size();
    let wastes_little = |&slab: &usize| 4 * bytes.next_multiple_of(slab) <= 5 * bytes;
    [128, 64].into_iter().find(wastes_little).unwrap_or(if bytes > 32 { 64 } else { 32 })
}

fn slabs_per_tap(gemm: &Gemm) -> usize {
    (gemm.channels() * gemm.input.dtype.size()).div_ceil(slab_bytes(gemm))
}

fn slabs(gemm: &Gemm) -> usize {
    gemm.plane.kernel[0] * gemm.plane.kernel[1] * slabs_per_tap(gemm)
}

fn windows(gemm: &Gemm) -> Windows {
    let plane = &gemm.plane;
    let first = |axis: usize| -(plane.before[axis] as i32);
    let last = |axis: usize| {
        first(axis) + ((plane.out[axis] - 1) * plane.strides[axis]) as i32
            - (gemm.input.shape[axis + 1] as i32 - 1)
    };
    Windows {
        first_corner: [first(1), first(0)],
        last_corner: [last(1), last(0)],
        strides: [1, 0].map(|axis| plane.strides[axis] as u32),
    }
}

fn copy_engine_can_read(gemm: &Gemm) -> bool {
    let (plane, windows) = (&gemm.plane, windows(gemm));
    let runs_forward =
        gemm.input.shape.iter().zip(&gemm.input.strides).all(|(&extent, &stride)| extent == 1 || stride > 0);
    let corners_fit =
        windows.first_corner.iter().chain(&windows.last_corner).all(|&corner| i8::try_from(corner).is_ok());
    runs_forward
        && corners_fit
        && (0..2).all(|axis| plane.strides[axis] <= 8 && plane.kernel[axis] * plane.dilations[axis] < 256)
}

/// The map of a view whose last axis is contiguous.
fn tensor_map(view: &View, tile_row_bytes: usize, tile_rows: usize, windows: Option<Windows>) -> TensorMap {
    let element_bytes = view.dtype.size();
    let (mut strides, mut span) = (Vec::new(), view.shape[view.rank() - 1] * element_bytes);
    for axis in (0..view.rank() - 1).rev() {
        // An axis of one element may have any stride, but the driver wants a plausible one.
        let stride = if view.shape[axis] == 1 { span } else { view.strides[axis] as usize * element_bytes };
        strides.push(stride as u64);
        span = stride * view.shape[axis];
    }
    let extents = view.shape.iter().rev().map(|&extent| extent as u64).collect();
    TensorMap { element_bytes, extents, strides, tile_row_bytes, tile_rows, windows }
}

impl Tiling {
    fn rows(&self) -> usize {
        64 * self.warpgroups
    }

    /// What the registers allow, as each thread holds `cols / 2` sums.
    fn most_residents(&self) -> usize {
        match (self.warpgroups, self.cols) {
            (1, ..=64) => 4,
            (1, ..=128) => 3,
            (1, _) | (_, ..=128) => 2,
            _ => 1,
        }
    }

    /// For wide tiles a whole warpgroup feeds, because only a whole one can give its registers to the others.
    fn trades_registers(&self) -> bool {
        self.cols > 128 && self.warpgroups > 1
    }

    fn threads(&self) -> usize {
        128 * self.warpgroups + if self.trades_registers() { 128 } else { 32 }
    }

    /// Of a thread that multiplies.
    fn registers(&self) -> usize {
        let warps_per_quarter = (self.threads() / 32 * self.most_residents()).div_ceil(4);
        let each = REGISTERS_PER_QUARTER / warps_per_quarter / 8 * 8;
        if self.trades_registers() {
            each + (each - FEEDER_REGISTERS) / self.warpgroups / 8 * 8
        } else {
            each
        }
    }

    fn tiles_across(&self, gemm: &Gemm) -> usize {
        gemm.cols().div_ceil(self.cols)
    }

    fn tiles(&self, gemm: &Gemm) -> usize {
        gemm.rows().div_ceil(self.rows()) * self.tiles_across(gemm)
    }

    fn is_sensible(&self, gemm: &Gemm, target: Target) -> bool {
        let is_too_large = self.cols > gemm.filters.shape[1].next_power_of_two();
        let split_pays =
            self.tiles(gemm) * self.splits <= 2 * target.multiprocessors && slabs(gemm) >= 2 * self.splits;
        !is_too_large
            && self.most_stages(gemm, target) >= 2
            && (self.splits == 1 || (split_pays && self.cols <= 128))
    }

    fn stage_bytes(&self, gemm: &Gemm) -> usize {
        (self.rows() + self.cols) * slab_bytes(gemm)
    }

    fn other_shared_bytes(&self) -> usize {
        BARRIER_BYTES + if self.splits > 1 { self.rows() * self.cols * 4 } else { 0 }
    }

    fn most_stages(&self, gemm: &Gemm, target: Target) -> usize {
        let budget = (target.shared_bytes + RESERVED_BYTES) / self.residents - RESERVED_BYTES;
        (budget.saturating_sub(self.other_shared_bytes()) / self.stage_bytes(gemm)).min(MAX_STAGES)
    }

    fn cycles(&self, gemm: &Gemm, target: Target) -> usize {
        let blocks = self.tiles(gemm) * self.splits;
        // Blocks that start early go wherever there is room, so some multiprocessors get two while others get none.
        let doubles_up = self.residents > 1 && 2 * blocks > target.multiprocessors;
        let per_multiprocessor = blocks.div_ceil(target.multiprocessors).max(1 + usize::from(doubles_up));
        let tile = tile_cycles([self.rows(), self.cols], slabs(gemm) * slab_bytes(gemm), 8192) / self.splits;
        // A block on its own cannot multiply while it finishes a tile.
        let idle = if self.residents == 1 { self.rows() * self.cols / 32 } else { 0 };
        per_multiprocessor * (tile + idle)
            + if self.splits > 1 { CLUSTER_CYCLES + self.splits * CYCLES_PER_SPLIT } else { 0 }
    }

    fn launch(&self, gemm: &Gemm, target: Target) -> Launch {
        let (tiles, across, slabs, slab) =
            (self.tiles(gemm), self.tiles_across(gemm), slabs(gemm), slab_bytes(gemm));
        let slots = target.multiprocessors * self.residents;
        let most_stages = self.most_stages(gemm, target);
        // A block keeps to one column of tiles if the grid is a whole number of rows of them.
        let whole_rows = slots / across * across;
        let filters_stay =
            self.splits == 1 && tiles > slots && slabs <= most_stages && 16 * whole_rows >= 15 * slots;
        let (blocks, stages) = match filters_stay {
            true => (whole_rows, most_stages / slabs * slabs),
            false if self.splits == 1 && tiles > slots => (slots, most_stages),
            false => (tiles, most_stages.min(slabs.div_ceil(self.splits))),
        };

        let mut kernel = gemm.kernel();
        kernel.constant("WARPGROUPS", self.warpgroups).constant("TILE_N", self.cols).constant("SLAB", slab);
        kernel.constant("SPLITS", self.splits).constant("BLOCKS_PER_SM", self.most_residents());
        kernel.constant("THREADS", self.threads()).flag("TRADES_REGISTERS", self.trades_registers());
        kernel.constant("REGISTERS", self.registers()).constant("FEEDER_REGISTERS", FEEDER_REGISTERS);
        kernel.declare(multiply_async(gemm.input.dtype, self.cols));
        let (input, windows) = gemm
            .matrix()
            .map_or((gemm.input.clone(), Some(windows(gemm))), |matrix| (matrix.permuted(&[2, 3]), None));
        kernel.tensor_map("input_map", &input, tensor_map(&input, slab, self.rows(), windows));
        kernel.tensor_map(
            "filter_map",
            &gemm.filters,
            tensor_map(&gemm.filters.permuted(&[1, 2]), slab, self.cols, None),
        );
        kernel
            .int("tiles", tiles)
            .divisor("tiles_n", across)
            .int("stages", stages)
            .int("filters_stay", filters_stay);
        kernel.int("slabs", slabs).divisor("slabs_per_tap", slabs_per_tap(gemm));
        let geometry = Geometry {
            grid: [blocks, self.splits, 1],
            threads: self.threads(),
            shared_bytes: stages * self.stage_bytes(gemm) + self.other_shared_bytes(),
            clustered: self.splits > 1,
        };
        kernel.finish("gemm_hopper", templates!("hopper.cuh", "gemm_hopper.cu"), geometry)
    }
}

/// The instruction that multiplies 64 rows by `cols` filters over 32 bytes of depth. It names each of its sums.
fn multiply_async(dtype: DType, cols: usize) -> String {
    let count = cols / 2;
    let (form, constraint, settings) = if dtype == DType::I8 {
        ("k32.s32.s8.s8", 'r', "")
    } else {
        ("k16.f32.f16.f16", 'f', ", 1, 1, 0, 0")
    };
    let list = |item: &dyn Fn(usize) -> String| (0..count).map(item).collect::<Vec<_>>().join(", ");
    let (registers, sums) = (list(&|i| format!("%{i}")), list(&|i| format!("\"+{constraint}\"(sums[{i}])")));
    let (input, filters, accumulates) = (count, count + 1, count + 2);
    format!(
        r#"INLINE void multiply_async(Sum (&sums)[{count}], u64 input, u64 filters, int accumulates) {{
  asm volatile("{{ .reg .pred adds; setp.ne.b32 adds, %{accumulates}, 0;"
               " wgmma.mma_async.sync.aligned.m64n{cols}{form} {{{registers}}}, %{input}, %{filters}, adds{settings}; }}"
               : {sums} : "l"(input), "l"(filters), "r"(accumulates));
}}"#
    )
}
