//! Products with constant weights: matrix products and convolutions, in floats or integers.

use std::ops::Range;
use std::sync::Arc;

use umiak_simd::{Format, Kernels};

use super::image::{PaddedSource, Plane};
use super::kernel::{Extent, Kernel, Lines};
use super::panels::{Panels, even_offsets, plain_product};
use super::source::{RowSource, list_evenly};
use crate::bound::{Expression, View};
use crate::pointwise::Epilogue;
use crate::space::{Space, Worker, by_period, pieces};

/// What a block's input and results may take of the second cache, beside the weights.
const BLOCK_BYTES: usize = 160 << 10;

/// The columns whose results are completed together.
const COLUMNS_AT_ONCE: usize = 512;

enum Input {
    Rows(RowSource),
    Padded(Box<PaddedSource>, Plane),
}

pub struct Product {
    input: Input,
    offsets: Vec<isize>,
    group_bytes: isize,
    weights: Arc<Panels>,
    epilogue: Epilogue,
    rows: usize,
    /// The elements of one input row or pixel, and those that one result reads.
    width: usize,
    depth: usize,
    plane: Option<Plane>,
}

fn format_of(simd: &Kernels, weights: &Panels) -> Format {
    if weights.layout.is_integer { simd.levels } else { Format::F32 }
}

impl Product {
    pub fn of_matrix(
        simd: &Kernels,
        input: &Expression,
        space: &Space,
        weights: Arc<Panels>,
        epilogue: Epilogue,
    ) -> Option<Self> {
        let format = format_of(simd, &weights);
        let source = RowSource::new(input, space, format, false)?;
        let offsets = even_offsets(weights.layout.steps, source.column_stride() * 4 / format.size() as isize);
        let (rows, width) = (space.row_count(), space.column_count());
        let input = Input::Rows(source);
        Some(Self {
            input,
            offsets,
            group_bytes: 0,
            weights,
            epilogue,
            rows,
            width,
            depth: width,
            plane: None,
        })
    }

    /// The weights' steps go through the channels of one tap after the other.
    pub fn of_convolution(
        simd: &Kernels,
        input: &Expression,
        (plane, groups): (Plane, usize),
        weights: Arc<Panels>,
        epilogue: Epilogue,
    ) -> Option<Self> {
        let format = format_of(simd, &weights);
        // The first pixel of each window.
        let corners = |view: &View| {
            (0..2).fold(view.clone(), |view, axis| {
                view.sliced(axis + 2, 0, plane.out[axis]).stepped(axis + 2, plane.strides[axis] as isize)
            })
        };
        let stored = input.as_view().filter(|_| format == Format::F32);
        let (input, strides) = if !plane.is_padded() && (plane.taps() == 1 || stored.is_some()) {
            let space = Space::of_pixels(&[plane.images, plane.channels, plane.out[0], plane.out[1]]);
            let source = RowSource::new(&input.clone().map_views(corners), &space, format, false)?;
            let [line, pixel] = [2, 3].map(|axis| stored.map_or(0, |view| 4 * view.strides[axis]));
            let strides = [line, pixel, source.column_stride()];
            (Input::Rows(source), strides)
        } else {
            let source = PaddedSource::new(input, plane, format)?;
            let strides = source.strides().map(|stride| stride as isize);
            (Input::Padded(Box::new(source), plane), strides)
        };
        let channels = plane.channels / groups;
        let mut offsets = Vec::with_capacity(weights.layout.steps);
        for tap in 0..plane.taps() {
            let [y, x] =
                [tap / plane.kernel[1] * plane.dilations[0], tap % plane.kernel[1] * plane.dilations[1]];
            let corner = y as isize * strides[0] + x as isize * strides[1];
            let words = (0..channels as isize).step_by(4 / format.size());
            offsets.extend(words.map(|channel| corner + channel * strides[2]));
        }
        Some(Self {
            input,
            offsets,
            group_bytes: channels as isize * strides[2],
            weights,
            epilogue,
            rows: plane.pixels(),
            width: plane.channels,
            depth: channels * plane.taps(),
            plane: Some(plane),
        })
    }

    fn columns(&self) -> usize {
        self.weights.layout.column_count()
    }

    /// Enough to pay for fetching each panel, even where they then overflow the block's bytes.
    fn block_rows(&self) -> usize {
        (BLOCK_BYTES / (4 * (self.width + self.columns().min(COLUMNS_AT_ONCE)))).clamp(144, 384)
    }

    /// Multiplies the rows that are listed in the scratch, of which the first is row `first`.
    unsafe fn multiply_listed(&self, worker: &mut Worker, first: usize, panels: &Range<usize>) {
        let (layout, listed) = (&self.weights.layout, std::mem::take(&mut worker.scratch.rows));
        let panels_at_once = (COLUMNS_AT_ONCE / (worker.simd.panel * worker.simd.lanes)).max(1);
        for block in pieces(0..listed.len(), self.block_rows(), 12) {
            let rows = first + block.start..first + block.end;
            let ending = self.epilogue.ending(worker, rows.start);
            let start = if ending.scales.is_null() { ending.biases } else { self.weights.starts.as_ptr() };
            for panels in pieces(panels.clone(), panels_at_once, 1) {
                let columns = layout.columns(&panels);
                let out = self.epilogue.place(worker, &rows, &columns);
                let mut job =
                    plain_product(&listed[block.clone()], &self.offsets, self.weights.matrix(0), start, out);
                job.ending = Some(ending);
                // SAFETY: the caller vouches for the rows, and the epilogue's tables cover every column.
                unsafe {
                    layout.multiply(worker.simd, &job, panels, self.group_bytes);
                    self.epilogue.complete(worker, rows.clone(), columns);
                }
            }
        }
        worker.scratch.rows = listed;
    }
}

/// Stages the input of these lines, counted through all images, and lists the corner of each window.
unsafe fn list_windows(worker: &mut Worker, source: &PaddedSource, plane: &Plane, lines: Range<usize>) {
    let [line_bytes, pixel_bytes, _] = source.strides();
    let bytes = |lines: &Range<usize>| plane.span(0, lines.len()) * line_bytes;
    let total = by_period(lines.clone(), plane.out[0]).map(|(_, lines)| bytes(&lines)).sum();
    let mut to = worker.scratch.staged.reserve::<u8>(total);
    worker.scratch.rows.clear();
    for (image, lines) in by_period(lines, plane.out[0]) {
        // SAFETY: the caller vouches for the input, and the scratch has room for every image's lines.
        unsafe { source.stage(worker, image, lines.clone(), to) };
        for line in 0..lines.len() {
            let corner = to.wrapping_add(line * plane.strides[0] * line_bytes);
            list_evenly(
                &mut worker.scratch.rows,
                corner,
                (plane.strides[1] * pixel_bytes) as isize,
                plane.out[1],
            );
        }
        to = to.wrapping_add(bytes(&lines));
    }
}

impl Kernel for Product {
    fn name(&self) -> &'static str {
        if self.weights.layout.is_integer { "int8 product" } else { "product" }
    }

    fn extent(&self) -> Extent {
        let (layout, columns) = (&self.weights.layout, self.columns());
        Extent {
            rows: self.rows,
            granule: if let Input::Padded(_, plane) = &self.input { plane.out[1] } else { 12 },
            parts: layout.count(),
            prefers_parts: layout.bytes() > 4 * self.rows * (self.width + columns),
            cycles: layout.cycles(self.rows) + self.rows * columns * self.epilogue.passes() / 4,
            multiply_adds: self.rows * self.depth * columns,
        }
    }

    fn lines(&self) -> Option<Lines> {
        self.plane.map(|plane| {
            let lines = Lines::of_pixels(plane.out, self.block_rows().min(192));
            // Each call stages the lines that its windows share with the next call's.
            Lines { least_bands: lines.least_bands.max(plane.kernel[0] / plane.strides[0]), ..lines }
        })
    }

    fn reach(&self, lines: Range<usize>) -> Range<usize> {
        self.plane.map_or(lines.clone(), |plane| plane.reach(lines))
    }

    unsafe fn run(&self, worker: &mut Worker, rows: Range<usize>, panels: Range<usize>) {
        // SAFETY: the caller's promise is the same.
        unsafe {
            match &self.input {
                Input::Rows(source) => {
                    for block in pieces(rows, self.block_rows(), 12) {
                        source.list(worker, block.clone());
                        self.multiply_listed(worker, block.start, &panels);
                    }
                }
                Input::Padded(source, plane) => {
                    let width = plane.out[1];
                    let most = self.block_rows().div_ceil(width).max(plane.span(0, 1) / plane.strides[0]);
                    for lines in pieces(rows.start / width..rows.end / width, most, 1) {
                        list_windows(worker, source, plane, lines.clone());
                        self.multiply_listed(worker, lines.start * width, &panels);
                    }
                }
            }
        }
    }
}
