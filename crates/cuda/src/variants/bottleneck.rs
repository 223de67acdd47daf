//! Tilings for `kernels/hopper/bottleneck.cu`.

use std::fmt;

use umiak_gpu::Properties;

use super::hopper::TMA_EPILOGUE_BARRIER_BYTES;
use super::model::REGISTERS_PER_QUARTER;
use super::patch::patch_stage;
use crate::step::Bottleneck;

/// The side of a warpgroup's square of pixels.
pub const SIDE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub warpgroups: usize,
    /// How many of the wide results are finished at a time.
    pub cols: usize,
}

/// What a tiling needs for a bottleneck, at any size.
pub struct Layout {
    /// Of the input.
    pub pixel_bytes: usize,
    pub patch: [usize; 2],
    pub patch_stage_bytes: usize,
    pub shared_bytes: usize,
}

/// Those that fit the GPU, the most promising first.
pub fn tilings(layers: &Bottleneck, gpu: Properties) -> impl Iterator<Item = Tiling> {
    let all =
        [(3, 128), (3, 64), (2, 128), (2, 64), (3, 32)].map(|(warpgroups, cols)| Tiling { warpgroups, cols });
    all.into_iter().filter(move |tiling| tiling.layout(layers, gpu).is_some())
}

impl Tiling {
    pub fn layout(&self, layers: &Bottleneck, gpu: Properties) -> Option<Layout> {
        let (patches, [inner, wide, narrow]) = (layers.inner.patches?, layers.cols);
        let (element_bytes, pixel_bytes) = (layers.inner.dtype.size(), patches.channel_bytes);
        let narrow = narrow.next_multiple_of(32);
        let is_slab = |bytes| [32, 64, 128].contains(&bytes);
        // The sums of the last two layers, the operands of both, and what an epilogue needs.
        let registers = (self.cols + narrow) / 2 + (inner + self.cols) * element_bytes / 8 + 40;
        let is_suited = is_slab(pixel_bytes)
            && is_slab(inner * element_bytes)
            && inner.is_multiple_of(32)
            && wide.is_multiple_of(self.cols)
            && narrow <= 256
            && registers <= (REGISTERS_PER_QUARTER / self.warpgroups).min(255);

        let (patch, patch_stage_bytes) = patch_stage(&patches, [SIDE; 2], pixel_bytes);
        let filter_bytes =
            layers.inner.plane.taps() * inner * pixel_bytes + wide * (inner + narrow) * element_bytes;
        let buffer_bytes =
            SIDE * SIDE * self.cols * layers.widening.tma_epilogue.as_ref()?.bytes_per_result();
        let shared_bytes =
            filter_bytes + self.warpgroups * (patch_stage_bytes + buffer_bytes) + TMA_EPILOGUE_BARRIER_BYTES;
        (is_suited && shared_bytes <= gpu.shared_bytes).then_some(Layout {
            pixel_bytes,
            patch,
            patch_stage_bytes,
            shared_bytes,
        })
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} squares by {}", self.warpgroups, self.cols)
    }
}
