//! Dense 3x3 convolution in Winograd's form: transform each window, multiply at each point, and transform back.

use std::ops::Range;
use std::sync::Arc;

use umiak_ir::Result;
use umiak_simd::{Kernels, MOST_LANES, WinogradInput, WinogradOutput, winograd_filter_transform};

use super::image::{ImageSource, Plane};
use super::kernel::{Extent, Kernel, Lines};
use super::panels::{Layout, Panels, even_offsets, flushed, plain_product};
use super::source::list_evenly;
use crate::bound::Expression;
use crate::memory::Slabs;
use crate::pointwise::Epilogue;
use crate::space::{Worker, by_period, pieces};

/// What a block's transformed windows and products should take of the second cache.
const BLOCK_BYTES: usize = 256 << 10;

pub struct Winograd {
    source: ImageSource,
    plane: Plane,
    filters: usize,
    /// Of a window: 4 or 6. A tile of results is 2 smaller.
    side: usize,
    /// A matrix for each point.
    weights: Arc<Panels>,
    offsets: Vec<isize>,
    /// As many as there are channels or filters.
    zeros: Vec<f32>,
    epilogue: Epilogue,
}

impl Winograd {
    /// The side of the windows with which a convolution takes the fewest cycles, unless it is fastest as it is.
    /// Transformed weights are 16/9 or 4 times as large, which on a small image costs more than it saves.
    pub fn best_side(simd: &Kernels, plane: &Plane, filters: usize) -> Option<usize> {
        if (plane.kernel, plane.strides, plane.dilations) != ([3, 3], [1, 1], [1, 1]) || plane.channels < 8 {
            return None;
        }
        let [channel_vectors, filter_vectors] =
            [plane.channels, filters].map(|count| count.div_ceil(simd.lanes));
        // Weights come from memory at about 5 bytes a cycle, while two vectors are multiplied in each.
        let products = |matrices: usize, rows: usize| {
            let vectors = matrices * plane.channels * filter_vectors;
            (vectors * rows / 2).max(vectors * 4 * simd.lanes / 5) + vectors * simd.lanes / 8
        };
        let cycles = |side: usize| {
            let tiles = plane.images * plane.out[0].div_ceil(side - 2) * plane.out[1].div_ceil(side - 2);
            products(side * side, tiles) + tiles * side * side * 5 * (channel_vectors + filter_vectors)
        };
        let side = if cycles(4) < cycles(6) { 4 } else { 6 };
        (cycles(side) < products(9, plane.pixels()) / 10 * 9).then_some(side)
    }

    /// `weights` is `[filters, channels, 3, 3]`.
    pub fn pack(
        simd: &Kernels,
        weights: &[f32],
        channels: usize,
        side: usize,
        slabs: &mut Slabs,
    ) -> Result<Panels> {
        let layout = Layout::of_floats(simd, channels, weights.len() / (9 * channels), 1);
        let (mut packed, transform) =
            (Panels::zeros(layout, side * side, slabs)?, winograd_filter_transform(side));
        let combine = |to: &mut [f32], row: &[f32; 3], [a, b, c]: [&[f32]; 3]| {
            for (to, ((a, b), c)) in to.iter_mut().zip(a.iter().zip(b).zip(c)) {
                *to = flushed(row[0] * a + row[1] * b + row[2] * c);
            }
        };
        packed.fill(side * side, |filters, width, places| {
            let mut taps = vec![vec![0.0; channels * width]; 9];
            for (lane, filter) in filters.enumerate() {
                for (channel, window) in
                    weights[filter * 9 * channels..][..9 * channels].chunks(9).enumerate()
                {
                    taps.iter_mut()
                        .zip(window)
                        .for_each(|(tap, &weight)| tap[channel * width + lane] = weight);
                }
            }
            let mut half = vec![vec![0.0; channels * width]; 3];
            for (places, vertical) in places.chunks_mut(side).zip(&transform) {
                for (x, half) in half.iter_mut().enumerate() {
                    combine(half, vertical, [&taps[x], &taps[3 + x], &taps[6 + x]]);
                }
                for (place, horizontal) in places.iter_mut().zip(&transform) {
                    combine(place, horizontal, [&half[0], &half[1], &half[2]]);
                }
            }
        });
        Ok(packed)
    }

    pub fn new(
        input: &Expression,
        plane: Plane,
        side: usize,
        weights: Arc<Panels>,
        epilogue: Epilogue,
    ) -> Option<Self> {
        let filters = weights.layout.column_count();
        let (offsets, zeros) =
            (even_offsets(plane.channels, 4), vec![0.0; plane.channels.max(filters) + MOST_LANES]);
        let source = ImageSource::new(input, plane.input_shape())?;
        Some(Self { source, plane, filters, side, weights, offsets, zeros, epilogue })
    }

    /// The bands of one image, and the tiles of one band.
    fn tiles(&self) -> [usize; 2] {
        self.plane.out.map(|extent| extent.div_ceil(self.side - 2))
    }

    /// Each block streams all the weights, so a block is larger where they do not fit the cache anyway.
    fn block_tiles(&self) -> usize {
        let points = self.side * self.side;
        let least = if points * self.weights.layout.bytes() > 2 * BLOCK_BYTES { 36 } else { 12 };
        (BLOCK_BYTES / (4 * points * (self.plane.channels + self.filters))).clamp(least, 96)
    }

    /// Computes some tiles of these bands of one image, counted from the first band's first tile.
    unsafe fn multiply(&self, worker: &mut Worker, band: &Band, tiles: Range<usize>, panels: &Range<usize>) {
        let (simd, side, layout) = (worker.simd, self.side, &self.weights.layout);
        let (columns, [height, width], across) = (layout.columns(panels), self.plane.input, self.tiles()[1]);
        let [channel_floats, column_floats] =
            [self.plane.channels, columns.len()].map(|count| count.next_multiple_of(simd.lanes));
        // A spare cache line keeps the rows of a register tile out of each other's cache sets.
        let [window_floats, sum_floats] =
            [channel_floats, column_floats].map(|floats| side * side * floats + 16);
        let windows = worker.scratch.inner.reserve::<f32>(tiles.len() * (window_floats + sum_floats));
        let sums = windows.wrapping_add(tiles.len() * window_floats);
        let corner = |tile: usize| [tile / across * (side - 2), tile % across * (side - 2)];

        let mut pixels = [self.zeros.as_ptr(); 36];
        for (index, [y, x]) in tiles.clone().map(corner).enumerate() {
            let (top, left) = (self.plane.origin(0, band.lines.start + y), self.plane.origin(1, x));
            for (line, pixels) in (top..).zip(pixels.chunks_mut(side).take(side)) {
                let start = band.input.start.wrapping_offset(line * band.input.strides[0]);
                for (x, pixel) in (left..).zip(pixels) {
                    let is_inside = (line as usize) < height && (x as usize) < width;
                    *pixel = if is_inside {
                        start.wrapping_offset(x * band.input.strides[1])
                    } else {
                        self.zeros.as_ptr()
                    };
                }
            }
            let (channels, out) = (self.plane.channels, windows.wrapping_add(index * window_floats));
            let job = WinogradInput { side, pixels: &pixels, channels, out, point_stride: channel_floats };
            // SAFETY: the caller vouches for the lines that the band reaches, and the scratch has room.
            unsafe { (simd.winograd_input)(&job) };
        }

        worker.scratch.rows.clear();
        list_evenly(&mut worker.scratch.rows, windows.cast(), 4 * window_floats as isize, tiles.len());
        for point in 0..side * side {
            let (weights, out) =
                (self.weights.matrix(point), (sums.wrapping_add(point * column_floats), sum_floats as isize));
            let mut job =
                plain_product(&worker.scratch.rows, &self.offsets, weights, self.zeros.as_ptr(), out);
            job.shift = 4 * (point * channel_floats) as isize;
            // SAFETY: all that it reads and writes is the scratch's or the kernel's own.
            unsafe { layout.multiply(simd, &job, panels.clone(), 0) };
        }

        let mut pixels = [std::ptr::null_mut(); 16];
        for (index, [top, left]) in tiles.map(corner).enumerate() {
            for (y, pixels) in (top..).zip(pixels.chunks_mut(side - 2).take(side - 2)) {
                for (x, pixel) in (left..).zip(pixels) {
                    let is_inside = y < band.lines.len() && x < self.plane.out[1];
                    let place = band.out.0.wrapping_offset((y * self.plane.out[1] + x) as isize * band.out.1);
                    *pixel = if is_inside { place } else { std::ptr::null_mut() };
                }
            }
            let job = WinogradOutput {
                side,
                sums: sums.wrapping_add(index * sum_floats),
                point_stride: column_floats,
                columns: columns.len(),
                biases: self.epilogue.biases[columns.start..].as_ptr(),
                pixels: &pixels,
                finish: self.epilogue.finish,
            };
            // SAFETY: the pixels are within the band's place.
            unsafe { (simd.winograd_output)(&job) };
        }
    }
}

/// Some lines of one image's result.
struct Band {
    lines: Range<usize>,
    input: super::image::Image,
    out: (*mut f32, isize),
}

impl Kernel for Winograd {
    fn name(&self) -> &'static str {
        if self.side == 4 { "winograd 2x2" } else { "winograd 4x4" }
    }

    /// A row is a band of tiles.
    fn extent(&self) -> Extent {
        let ([down, across], points) = (self.tiles(), self.side * self.side);
        let (rows, layout) = (self.plane.images * down, &self.weights.layout);
        Extent {
            rows,
            granule: 1,
            parts: layout.count(),
            prefers_parts: self.filters > 4 * rows * across,
            cycles: points * layout.cycles(rows * across) * 5 / 4,
            multiply_adds: self.plane.pixels() * 9 * self.plane.channels * self.filters,
        }
    }

    fn lines(&self) -> Option<Lines> {
        let least_bands = self.block_tiles().div_ceil(self.tiles()[1]);
        Some(Lines {
            height: self.plane.out[0],
            lines_per_band: self.side - 2,
            rows_per_band: 1,
            least_bands,
        })
    }

    fn reach(&self, lines: Range<usize>) -> Range<usize> {
        self.plane.reach(lines.start..lines.end.next_multiple_of(self.side - 2))
    }

    unsafe fn run(&self, worker: &mut Worker, bands: Range<usize>, panels: Range<usize>) {
        let ([down, across], [height, width], tile) = (self.tiles(), self.plane.out, self.side - 2);
        let columns = self.weights.layout.columns(&panels);
        for (image, bands) in by_period(bands, down) {
            for bands in pieces(bands, self.block_tiles().div_ceil(across), 1) {
                let lines = bands.start * tile..height.min(bands.end * tile);
                let rows = (image * height + lines.start) * width..(image * height + lines.end) * width;
                let out = self.epilogue.place(worker, &rows, &columns);
                // SAFETY: the caller's promise is the same.
                unsafe {
                    let band = Band {
                        input: self.source.lines(worker, image, self.reach(lines.clone())),
                        lines,
                        out,
                    };
                    for tiles in pieces(0..bands.len() * across, self.block_tiles() * 3 / 2, 6) {
                        self.multiply(worker, &band, tiles, &panels);
                    }
                    self.epilogue.complete(worker, rows, columns.clone());
                }
            }
        }
    }
}
