//! Tilings for `kernels/hopper/patches.cu`.

use std::fmt;

use umiak_gpu::Properties;

use super::hopper::{BARRIER_BYTES, MAX_STAGES};
use super::model::{Demand, GemmSize, residents, shared_budget, tma_cycles, wgmma_cycles};
use crate::step::Patches;

/// Larger stages would leave no room for a ring of them.
const LARGEST_FILTER_STAGE: usize = 40 << 10;
const MOST_PATCH_STAGES: usize = 6;
/// The swizzle repeats after this many bytes.
const STAGE_ALIGNMENT: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub warpgroups: usize,
    /// Of 8x8 pixels, for each warpgroup.
    pub squares: usize,
    pub cols: usize,
    /// The bytes of channels that a patch holds.
    pub slab_bytes: usize,
}

/// What a tiling needs for a layer, at any size.
pub struct Layout {
    /// Its height and width.
    pub patch: [usize; 2],
    pub patch_stage_bytes: usize,
    pub patch_stages: usize,
    pub filter_stages: usize,
    pub filters_stay: bool,
    pub shared_bytes: usize,
    /// How many blocks share one multiprocessor.
    pub residents: usize,
}

/// The height and width of the patch that a tile reads, and the shared memory for this many bytes of each pixel.
pub fn patch_stage(layer: &Patches, tile: [usize; 2], pixel_bytes: usize) -> ([usize; 2], usize) {
    let patch = [0, 1].map(|axis| tile[axis] + (layer.kernel[axis] - 1) * layer.dilations[axis]);
    (patch, (patch[0] * patch[1] * pixel_bytes).next_multiple_of(STAGE_ALIGNMENT))
}

/// Offers each sensible tiling with its time in clock cycles.
pub fn estimate(gemm: &GemmSize, layer: &Patches, gpu: Properties, mut offer: impl FnMut(usize, Tiling)) {
    let all_cols = gemm.shape.cols.next_multiple_of(32);
    let widths =
        [32, 64, 96, 128].into_iter().filter(|&cols| all_cols.is_multiple_of(cols) && 4 * cols >= all_cols);
    for cols in widths {
        let suits = |&slab: &usize| {
            layer.channel_bytes.next_multiple_of(32).is_multiple_of(slab)
                && layer.kernel[1] * cols * slab <= LARGEST_FILTER_STAGE
        };
        let Some(slab_bytes) = [128, 64, 32].into_iter().find(suits) else { continue };
        for (warpgroups, squares) in [(2, 1), (2, 2), (2, 4), (1, 1), (1, 2)] {
            let tiling = Tiling { warpgroups, squares, cols, slab_bytes };
            if let Some(layout) = tiling.layout(layer, gpu) {
                offer(tiling.cycles(gemm, layer, &layout, gpu), tiling);
            }
        }
    }
}

impl Tiling {
    /// The height and width of a block's pixels.
    pub fn tile(&self) -> [usize; 2] {
        [8 * self.squares, 8 * self.warpgroups]
    }

    /// Two of them feed.
    pub fn warps(&self) -> usize {
        4 * self.warpgroups + 2
    }

    /// With as many blocks on a multiprocessor as can keep all their filters, or else as can stream them.
    pub fn layout(&self, layer: &Patches, gpu: Properties) -> Option<Layout> {
        let (patch, patch_stage_bytes) = patch_stage(layer, self.tile(), self.slab_bytes);
        let filter_stage_bytes = layer.kernel[1] * self.cols * self.slab_bytes;
        let all_filters = layer.kernel[0] * layer.channel_bytes.div_ceil(self.slab_bytes);
        let with = |residents: usize, filters_stay: bool| {
            let budget = shared_budget(gpu, residents) - 2 * BARRIER_BYTES;
            let room = (budget.checked_sub(2 * patch_stage_bytes)? / filter_stage_bytes).min(MAX_STAGES);
            let filter_stages = if filters_stay { all_filters } else { room.min(4) };
            (filter_stages <= room && (filters_stay || filter_stages >= 3)).then_some(())?;
            let filter_bytes = filter_stages * filter_stage_bytes;
            let patch_stages = ((budget - filter_bytes) / patch_stage_bytes).min(MOST_PATCH_STAGES);
            let shared_bytes = patch_stages * patch_stage_bytes + filter_bytes + 2 * BARRIER_BYTES;
            Some(Layout {
                patch,
                patch_stage_bytes,
                patch_stages,
                filter_stages,
                filters_stay,
                shared_bytes,
                residents,
            })
        };
        let counts = (1..=residents(gpu, self.warps(), self.squares * self.cols / 2 + 48, 0).min(3)).rev();
        [true, false].into_iter().find_map(|stay| counts.clone().find_map(|count| with(count, stay)))
    }

    fn cycles(&self, gemm: &GemmSize, layer: &Patches, layout: &Layout, gpu: Properties) -> usize {
        let [height, width] = gemm.image;
        let spatial = gemm.shape.rows.div_ceil(height * width)
            * height.div_ceil(self.tile()[0])
            * width.div_ceil(self.tile()[1]);
        let tiles = spatial * gemm.shape.batches * gemm.shape.cols.div_ceil(self.cols);
        let (slabs, pixels) =
            (layer.channel_bytes.div_ceil(self.slab_bytes), self.tile()[0] * self.tile()[1]);
        let filter_rows = slabs * gemm.taps * self.cols;
        let (fetched_once, streamed) = if layout.filters_stay { (filter_rows, 0) } else { (0, filter_rows) };
        let demand = Demand {
            tiles,
            residents: layout.residents,
            warps: 4 * self.warpgroups,
            results: pixels * self.cols,
            slabs,
            has_tma_epilogue: false,
            multiplying: wgmma_cycles([pixels, self.cols], gemm.taps * slabs * self.slab_bytes),
            fetching: gemm
                .input_cycles(slabs * layout.patch[0] * layout.patch[1] + streamed, self.slab_bytes),
            preparing: tma_cycles(fetched_once, self.slab_bytes),
            overhead: 350.0,
            stalls: (87 * slabs * layer.kernel[0]) as f64,
        };
        gemm.cycles(&demand, gpu) as usize
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "patches {}x{}x{}", self.tile()[0], self.tile()[1], self.cols)
    }
}
