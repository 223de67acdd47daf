//! Dense 3x3 and 5x5 convolution in Winograd's form: transform each window, multiply at each point, and transform
//! back. With a dilation, a tile's results and its window's pixels are that far apart, and tiles interleave.

use std::ops::Range;
use std::sync::Arc;

use umiak_simd::{MOST_LANES, WinogradInput, WinogradOutput};

use super::image::{Image, ImageSource, Plane};
use super::kernel::{Extent, Kernel, Lines};
use super::panels::{Panels, even_offsets, plain_product};
use super::source::list_evenly;
use super::tiling::Tiling;
use crate::bound::Expression;
use crate::pointwise::Epilogue;
use crate::space::{Worker, by_period, pieces};

/// What a block's transformed windows and products should take of the second cache.
const BLOCK_BYTES: usize = 256 << 10;

pub struct Winograd {
    source: ImageSource,
    plane: Plane,
    filters: usize,
    tiling: Tiling,
    /// A matrix for each point.
    weights: Arc<Panels>,
    offsets: Vec<isize>,
    /// As many as there are channels or filters.
    zeros: Vec<f32>,
    epilogue: Epilogue,
}

impl Winograd {
    pub fn new(
        input: &Expression,
        plane: Plane,
        tiling: Tiling,
        weights: Arc<Panels>,
        epilogue: Epilogue,
    ) -> Option<Self> {
        let filters = weights.layout.column_count();
        let (offsets, zeros) =
            (even_offsets(plane.channels, 4), vec![0.0; plane.channels.max(filters) + MOST_LANES]);
        let source = ImageSource::new(input, plane.input_shape())?;
        Some(Self { source, plane, filters, tiling, weights, offsets, zeros, epilogue })
    }

    fn tiles(&self) -> [usize; 2] {
        self.tiling.counts(&self.plane)
    }

    fn band_lines(&self) -> usize {
        self.tiling.period(&self.plane, 0)
    }

    /// Each block streams all the weights, so a block is larger where they do not fit the cache anyway.
    fn block_tiles(&self) -> usize {
        let points = self.tiling.side.pow(2);
        let least = if points * self.weights.layout.bytes() > 2 * BLOCK_BYTES { 36 } else { 12 };
        (BLOCK_BYTES / (4 * points * (self.plane.channels + self.filters))).clamp(least, 96)
    }

    /// The image of a line, and its place there. Lines are counted through all images, each of whole bands.
    fn locate(&self, line: usize) -> (usize, usize) {
        let height = self.tiles()[0] * self.band_lines();
        (line / height, line % height)
    }

    /// The row of the result at which such a line starts.
    fn first_row(&self, line: usize) -> usize {
        let (image, line) = self.locate(line);
        (image * self.plane.out[0] + line) * self.plane.out[1]
    }

    /// Lists the pixels of the window whose first result is at this line and column.
    fn list_window(&self, block: &Block, [line, column]: [usize; 2], pixels: &mut [*const f32]) {
        let (Plane { input: [height, width], dilations, .. }, side) = (self.plane, self.tiling.side);
        let ((image, line), [line_stride, pixel_stride]) = (self.locate(line), block.input.strides);
        let image =
            block.input.start.wrapping_offset((image - block.image) as isize * self.source.image_stride());
        let (top, left) = (self.plane.origin(0, line), self.plane.origin(1, column));
        for (index, pixels) in pixels.chunks_mut(side).take(side).enumerate() {
            let y = top + (index * dilations[0]) as isize;
            for (index, pixel) in pixels.iter_mut().enumerate() {
                let x = left + (index * dilations[1]) as isize;
                let is_inside = (y as usize) < height && (x as usize) < width;
                *pixel = if is_inside {
                    image.wrapping_offset(y * line_stride + x * pixel_stride)
                } else {
                    self.zeros.as_ptr()
                };
            }
        }
    }

    /// The same for the places of its results.
    fn list_results(&self, block: &Block, [line, column]: [usize; 2], pixels: &mut [*mut f32]) {
        let (Plane { out: [height, width], dilations, .. }, tile) = (self.plane, self.tiling.tile);
        let ((image, top), (out, out_stride)) = (self.locate(line), block.out);
        for (index, pixels) in pixels.chunks_mut(tile).take(tile).enumerate() {
            let y = top + index * dilations[0];
            for (index, pixel) in pixels.iter_mut().enumerate() {
                let x = column + index * dilations[1];
                let row = (image * height + y) * width + x - block.first_row;
                *pixel = if y < height && x < width {
                    out.wrapping_offset(row as isize * out_stride)
                } else {
                    std::ptr::null_mut()
                };
            }
        }
    }

    /// Computes some of a block's tiles, which are counted through all images.
    unsafe fn multiply(
        &self,
        worker: &mut Worker,
        block: &Block,
        tiles: Range<usize>,
        panels: &Range<usize>,
    ) {
        let (simd, Tiling { side, tile }, layout) = (worker.simd, self.tiling, &self.weights.layout);
        let columns = layout.columns(panels);
        let [channel_floats, column_floats] =
            [self.plane.channels, columns.len()].map(|count| count.next_multiple_of(simd.lanes));
        // A spare cache line keeps the rows of a register tile out of each other's cache sets.
        let [window_floats, sum_floats] =
            [channel_floats, column_floats].map(|floats| side * side * floats + 16);
        let windows = worker.scratch.inner.reserve::<f32>(tiles.len() * (window_floats + sum_floats));
        let sums = windows.wrapping_add(tiles.len() * window_floats);

        let (mut pixels, ahead) =
            ([self.zeros.as_ptr(); 36], self.tiling.period(&self.plane, 1) as isize * block.input.strides[1]);
        for (index, corner) in self.tiling.corners(&self.plane, tiles.clone()).enumerate() {
            self.list_window(block, corner, &mut pixels);
            let (channels, out) = (self.plane.channels, windows.wrapping_add(index * window_floats));
            let job =
                WinogradInput { side, pixels: &pixels, ahead, channels, out, point_stride: channel_floats };
            // SAFETY: the caller vouches for the lines that the block reaches, and the scratch has room.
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
        for (index, corner) in self.tiling.corners(&self.plane, tiles).enumerate() {
            self.list_results(block, corner, &mut pixels);
            let job = WinogradOutput {
                side,
                tile,
                sums: sums.wrapping_add(index * sum_floats),
                point_stride: column_floats,
                columns: columns.len(),
                biases: self.epilogue.biases[columns.start..].as_ptr(),
                pixels: &pixels,
                finish: self.epilogue.finish,
            };
            // SAFETY: the pixels are within the block's place.
            unsafe { (simd.winograd_output)(&job) };
        }
    }
}

/// Bands that are computed together.
struct Block {
    /// The first one's image, and its pixels.
    image: usize,
    input: Image,
    /// The first row of the results, with its place and the floats to the next.
    first_row: usize,
    out: (*mut f32, isize),
}

impl Kernel for Winograd {
    fn name(&self) -> &'static str {
        if self.tiling.tile == 2 { "winograd 2x2" } else { "winograd 4x4" }
    }

    /// A row is a band of tiles.
    fn extent(&self) -> Extent {
        let ([down, across], points) = (self.tiles(), self.tiling.side.pow(2));
        let (rows, layout) = (self.plane.images * down, &self.weights.layout);
        Extent {
            rows,
            granule: 1,
            parts: layout.count(),
            prefers_parts: self.filters > 4 * rows * across,
            cycles: points * layout.cycles(rows * across) * 5 / 4,
            multiply_adds: self.plane.pixels() * self.plane.taps() * self.plane.channels * self.filters,
        }
    }

    fn lines(&self) -> Option<Lines> {
        let least_bands = self.block_tiles().div_ceil(self.tiles()[1]);
        Some(Lines {
            height: self.plane.out[0],
            lines_per_band: self.band_lines(),
            rows_per_band: 1,
            least_bands,
        })
    }

    fn reach(&self, lines: Range<usize>) -> Range<usize> {
        self.plane.reach(lines.start..lines.end.next_multiple_of(self.band_lines()))
    }

    unsafe fn run(&self, worker: &mut Worker, bands: Range<usize>, panels: Range<usize>) {
        let ([down, across], columns) = (self.tiles(), self.weights.layout.columns(&panels));
        // Small images share a block, and so a pass over the weights, unless each must be staged.
        let period = if self.source.is_staged() { down } else { down * self.plane.images };
        for (index, bands) in by_period(bands, period) {
            let bands = index * period + bands.start..index * period + bands.end;
            for bands in pieces(bands, self.block_tiles().div_ceil(across), 1) {
                let lines = bands.start * self.band_lines()..bands.end * self.band_lines();
                let (rows, (image, top)) =
                    (self.first_row(lines.start)..self.first_row(lines.end), self.locate(lines.start));
                let out = self.epilogue.place(worker, &rows, &columns);
                // SAFETY: the caller's promise is the same.
                unsafe {
                    let input = self.source.lines(worker, image, self.reach(top..top + lines.len()));
                    let block = Block { image, input, first_row: rows.start, out };
                    for tiles in
                        pieces(bands.start * across..bands.end * across, self.block_tiles() * 3 / 2, 6)
                    {
                        self.multiply(worker, &block, tiles, &panels);
                    }
                    self.epilogue.complete(worker, rows, columns.clone());
                }
            }
        }
    }
}
