//! Which of Winograd's algorithms suits a convolution, where its tiles lie, and its transformed weights.

use std::ops::Range;

use umiak_ir::Result;
use umiak_simd::{Kernels, winograd_filter_transform};

use super::image::Plane;
use super::panels::{Layout, Panels, flushed};
use crate::memory::Slabs;

/// The sides of a window, and of the tile of results that it gives.
#[derive(Clone, Copy)]
pub struct Tiling {
    pub side: usize,
    pub tile: usize,
}

impl Tiling {
    /// The tiling with which a convolution takes the fewest cycles, unless it is fastest as it is. Transformed
    /// weights are up to 4 times as large, which on a small image costs more than it saves.
    pub fn best(simd: &Kernels, plane: &Plane, filters: usize) -> Option<Self> {
        let choices: &[Self] = match plane.kernel {
            _ if plane.strides != [1, 1] || plane.channels < 8 => &[],
            [3, 3] => &[Self { side: 6, tile: 4 }, Self { side: 4, tile: 2 }],
            [5, 5] => &[Self { side: 6, tile: 2 }],
            _ => &[],
        };
        let [channel_vectors, filter_vectors] =
            [plane.channels, filters].map(|count| count.div_ceil(simd.lanes));
        // Weights come from memory at about 5 bytes a cycle, while two vectors are multiplied in each.
        let products = |matrices: usize, rows: usize| {
            let vectors = matrices * plane.channels * filter_vectors;
            (vectors * rows / 2).max(vectors * 4 * simd.lanes / 5) + vectors * simd.lanes / 8
        };
        let cycles = |tiling: &Self| {
            let ([bands, tiles], points) = (tiling.counts(plane), tiling.side * tiling.side);
            let tiles = plane.images * bands * tiles;
            products(points, tiles) + tiles * points * 5 * (channel_vectors + filter_vectors)
        };
        let direct = products(plane.taps(), plane.pixels());
        choices.iter().copied().min_by_key(cycles).filter(|best| cycles(best) < direct / 10 * 9)
    }

    /// The results along an axis that tiles cover without gaps.
    pub fn period(self, plane: &Plane, axis: usize) -> usize {
        self.tile * plane.dilations[axis]
    }

    /// The bands of one image, and the tiles of one band.
    pub fn counts(self, plane: &Plane) -> [usize; 2] {
        let [down, across] = [0, 1].map(|axis| plane.out[axis].div_ceil(self.period(plane, axis)));
        [down, across * plane.dilations[0] * plane.dilations[1]]
    }

    /// The first result of each of these tiles. Both they and the lines are counted through all bands.
    pub fn corners(self, plane: &Plane, tiles: Range<usize>) -> impl Iterator<Item = [usize; 2]> {
        let (per_line, dilations) = (self.counts(plane)[1] / plane.dilations[0], plane.dilations);
        let place = move |index: usize, dilation: usize| match dilation {
            1 => index * self.tile,
            _ => index / dilation * dilation * self.tile + index % dilation,
        };
        tiles.map(move |tile| [place(tile / per_line, dilations[0]), place(tile % per_line, dilations[1])])
    }

    /// `weights` is `[filters, channels, y, x]`.
    pub fn pack(self, simd: &Kernels, weights: &[f32], channels: usize, slabs: &mut Slabs) -> Result<Panels> {
        let (side, kernel) = (self.side, self.side - self.tile + 1);
        let (filter_floats, transform) =
            (channels * kernel * kernel, winograd_filter_transform(side, kernel));
        let layout = Layout::of_floats(simd, channels, weights.len() / filter_floats, 1);
        let mut packed = Panels::zeros(layout, side * side, slabs)?;
        packed.fill(side * side, |filters, width, places| {
            // Each tap's weights, in the order of the panel, so that whole taps can be combined.
            let length = channels * width;
            let (mut taps, mut line) = (vec![0.0; kernel * kernel * length], vec![0.0; kernel * length]);
            for (lane, filter) in
                weights.chunks(filter_floats).skip(filters.start).take(filters.len()).enumerate()
            {
                for (channel, window) in filter.chunks(kernel * kernel).enumerate() {
                    for (tap, &weight) in window.iter().enumerate() {
                        taps[tap * length + channel * width + lane] = weight;
                    }
                }
            }
            for (places, vertical) in places.chunks_mut(side).zip(&transform) {
                combine(&mut line, &taps, vertical);
                for (place, horizontal) in places.iter_mut().zip(&transform) {
                    combine(place, &line, horizontal);
                    place.iter_mut().for_each(|weight| *weight = flushed(*weight));
                }
            }
        });
        Ok(packed)
    }
}

/// A weighted sum of the equal parts of `terms`.
fn combine(sums: &mut [f32], terms: &[f32], factors: &[f32]) {
    sums.fill(0.0);
    for (part, &factor) in terms.chunks(sums.len()).zip(factors).filter(|&(_, &factor)| factor != 0.0) {
        sums.iter_mut().zip(part).for_each(|(sum, term)| *sum += factor * term);
    }
}
