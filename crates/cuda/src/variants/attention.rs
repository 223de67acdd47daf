//! Tilings for the kernels in `kernels/attention`.

use std::fmt;

use umiak_gpu::Properties;

use super::model::residents;
use crate::step::Attention;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub uses_hopper: bool,
    pub warps: usize,
    /// How many are taken at a time.
    pub keys: usize,
}

/// Offers each sensible tiling with its time in clock cycles.
pub fn estimate(
    attention: &Attention,
    [heads, queries, keys]: [usize; 3],
    gpu: Properties,
    mut offer: impl FnMut(usize, Tiling),
) {
    let uses_hopper = attention.suits_hopper;
    // A tile of keys is a step of the running softmax, so its size decides the last bits.
    let key_counts: &[usize] = if attention.has_one_order { &[64] } else { &[64, 80, 112, 128] };
    for &tile_keys in key_counts {
        for &warps in if uses_hopper { &[4, 8][..] } else { &[4, 8, 2] } {
            let tiling = Tiling { uses_hopper, warps, keys: tile_keys };
            let residents = tiling.residents(attention, gpu);
            if residents == 0 {
                continue;
            }
            let (blocks, tiles) = (heads * queries.div_ceil(tiling.queries()), keys.div_ceil(tile_keys));
            let work = tiles
                * (warps * (tile_keys + 24) * (attention.depth + 64) / 128
                    + tile_keys * attention.depth / 64);
            let (latency, per_multiprocessor) =
                (2000 + 400 * tiles + work, blocks.div_ceil(gpu.multiprocessors));
            offer(
                per_multiprocessor * work / 2 + (per_multiprocessor * latency / residents).max(latency),
                tiling,
            );
        }
    }
}

impl Tiling {
    pub fn queries(&self) -> usize {
        16 * self.warps
    }

    /// How many blocks share one multiprocessor.
    pub fn residents(&self, attention: &Attention, gpu: Properties) -> usize {
        let mask = if attention.mask_is_packed { self.keys / 4 } else { 0 };
        let registers = self.keys / 2 + attention.depth / 2 + mask + 48;
        residents(gpu, self.warps, registers, self.shared_bytes(attention))
    }

    pub fn shared_bytes(&self, attention: &Attention) -> usize {
        const BARRIER_BYTES: usize = 32;
        let rows = self.queries() + 2 * self.keys;
        // Hopper's kernel has two of each buffer, and the other pads its rows.
        if self.uses_hopper {
            2 * rows * 2 * attention.depth + BARRIER_BYTES
        } else {
            rows * 2 * (attention.depth + 8)
        }
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} warps, {} keys", self.warps, self.keys)
    }
}
