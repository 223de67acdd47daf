//! Tilings for `kernels/hopper/back_to_back.cu`.

use std::fmt;

use umiak_gpu::Properties;

use super::hopper::{MAX_STAGES, TMA_EPILOGUE_BARRIER_BYTES};
use super::model::{overlapped, shared_budget, wgmma_cycles};
use crate::step::{BackToBack, TmaEpilogue};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub warpgroups: usize,
    /// Of the first product.
    pub cols: usize,
    /// How many blocks share one multiprocessor.
    pub residents: usize,
}

/// What a tiling needs for a pair of layers, at any size.
pub struct Layout {
    pub slabs_per_tap: usize,
    pub tiles_across: usize,
    pub stages: usize,
    pub filters_stay: bool,
    pub second_stages: usize,
    pub second_filters_stay: bool,
    pub shared_bytes: usize,
}

/// Those that fit the GPU, each with its layout.
pub fn tilings(layers: &BackToBack, gpu: Properties) -> impl Iterator<Item = (Tiling, Layout)> {
    let with_cols =
        |cols| [(2, 2), (3, 1), (2, 1)].map(|(warpgroups, residents)| Tiling { warpgroups, cols, residents });
    [128, 96, 64, 32]
        .into_iter()
        .flat_map(with_cols)
        .filter_map(move |tiling| Some((tiling, tiling.layout(layers, gpu)?)))
}

/// Offers each tiling with its time in clock cycles.
pub fn estimate(layers: &BackToBack, rows: usize, gpu: Properties, mut offer: impl FnMut(usize, Tiling)) {
    for (tiling, layout) in tilings(layers, gpu) {
        offer(tiling.cycles(layers, &layout, rows, gpu) as usize, tiling);
    }
}

impl Tiling {
    pub fn rows(&self) -> usize {
        64 * self.warpgroups
    }

    /// A block on its own has a whole warpgroup to feed it, which gives its registers to the others.
    pub fn trades_registers(&self) -> bool {
        self.residents == 1
    }

    pub fn threads(&self) -> usize {
        128 * self.warpgroups + if self.trades_registers() { 128 } else { 64 }
    }

    /// Of a thread that multiplies.
    pub fn registers(&self) -> usize {
        match (self.residents, self.warpgroups) {
            (1, 2) => 232,
            (1, _) => 152,
            _ => 96,
        }
    }

    fn cycles(&self, layers: &BackToBack, layout: &Layout, rows: usize, gpu: Properties) -> f64 {
        let (gemm, slabs) = (&layers.first, layout.slabs_per_tap * layers.first.plane.taps());
        let depth_bytes = slabs * gemm.tma.map_or(0, |tma| tma.slab_bytes);
        let multiplying = wgmma_cycles([self.rows(), self.cols], depth_bytes)
            + wgmma_cycles(
                [self.rows(), layers.second_cols.next_multiple_of(32)],
                self.cols * gemm.dtype.size(),
            );
        let fetching = 3 * slabs * (self.rows() + if layout.filters_stay { 0 } else { self.cols });
        let finishing = self.rows() * self.cols * (126 + gemm.epilogue.operations) / 1100;
        let busy = overlapped([multiplying, fetching as f64, finishing as f64]);
        let tiles =
            rows.div_ceil(self.rows()).div_ceil(gpu.multiprocessors * self.residents) * layout.tiles_across;
        tiles as f64 * overlapped([self.residents as f64 * busy, (1730 + 13 * self.cols) as f64])
    }

    pub fn layout(&self, layers: &BackToBack, gpu: Properties) -> Option<Layout> {
        let (gemm, second_cols) = (&layers.first, layers.second_cols.next_multiple_of(32));
        let (cols, channels) = (gemm.shape.cols.fixed()? as usize, gemm.shape.channels.fixed()? as usize);
        let (slab_bytes, element_bytes) = (gemm.tma?.slab_bytes, gemm.dtype.size());
        // The sums of both, and the finished tile.
        let needed = (self.cols + second_cols) / 2 + self.cols * element_bytes / 8 + 32;
        (cols.is_multiple_of(self.cols) && needed <= self.registers()).then_some(())?;

        let (tiles_across, slabs_per_tap) =
            (cols / self.cols, (channels * element_bytes).div_ceil(slab_bytes));
        let (stage_bytes, second_bytes) =
            ((self.rows() + self.cols) * slab_bytes, second_cols * self.cols * element_bytes);
        let stored = gemm.tma_epilogue.as_ref().filter(|_| layers.stores_first);
        let other_bytes = TMA_EPILOGUE_BARRIER_BYTES
            + self.rows() * self.cols * stored.map_or(0, TmaEpilogue::bytes_per_result);
        let budget = shared_budget(gpu, self.residents).checked_sub(other_bytes)?;
        let second_filters_stay = tiles_across <= MAX_STAGES && 2 * tiles_across * second_bytes <= budget;
        let second_stages = if second_filters_stay { tiles_across } else { 2 };
        let most_stages = (budget.checked_sub(second_stages * second_bytes)? / stage_bytes).min(MAX_STAGES);
        let round = tiles_across * slabs_per_tap * gemm.plane.taps();
        let filters_stay = round <= most_stages;
        let stages = if filters_stay { most_stages / round * round } else { most_stages };
        let shared_bytes = stages * stage_bytes + second_stages * second_bytes + other_bytes;
        (stages >= 2).then_some(Layout {
            slabs_per_tap,
            tiles_across,
            stages,
            filters_stay,
            second_stages,
            second_filters_stay,
            shared_bytes,
        })
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}{}", self.rows(), self.cols, if self.residents == 1 { " alone" } else { "" })
    }
}
