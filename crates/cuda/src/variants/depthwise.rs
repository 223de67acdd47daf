//! Tiles for `kernels/depthwise.cu`.

use std::fmt;

use umiak_gpu::Properties;

use super::model::{memory_cycles, overlapped};
use crate::step::Plane;

/// What one thread computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tile {
    pub lanes: usize,
    pub height: usize,
    pub width: usize,
}

/// Offers each tile of at most `widest` lanes with its time in clock cycles.
pub fn estimate(
    plane: &Plane,
    widest: usize,
    [images, rows, cols, channels]: [usize; 4],
    gpu: Properties,
    mut offer: impl FnMut(usize, Tile),
) {
    let moving =
        memory_cycles(2 * images * rows * cols * channels * (plane.strides[0] * plane.strides[1] + 1), gpu);
    let large = if plane.kernel[1] > 3 {
        [(2, 3, 8), (4, 3, 4), (2, 6, 4), (4, 2, 4)]
    } else {
        [(4, 3, 4), (4, 2, 4), (8, 1, 4), (8, 2, 2)]
    };
    let small = [(4, 2, 2), (2, 3, 4), (8, 1, 2), (4, 1, 2), (4, 1, 1), (2, 1, 1)];
    for (lanes, height, width) in large.into_iter().chain(small) {
        let tile = Tile { lanes: lanes.min(widest), height, width };
        let threads = images * rows.div_ceil(height) * cols.div_ceil(width) * channels / tile.lanes;
        let span = |axis: usize, extent: usize| (extent - 1) * plane.strides[axis] + plane.kernel[axis];
        let loads = span(0, height) * span(1, width) + plane.taps();
        let instructions = height * width * tile.lanes * (16 * plane.taps() + 15) / 10
            + loads * (tile.lanes + 14) * 3 / 4
            + 21;
        let working =
            0.94 * instructions as f64 * (threads as f64 / (128 * gpu.multiprocessors) as f64 + 1.64);
        offer(250 + overlapped([working, 1.25 * moving]) as usize, tile);
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{} pixels of {}", self.height, self.width, self.lanes)
    }
}
