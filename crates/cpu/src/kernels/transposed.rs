//! A transposed convolution whose windows tile its result.
//!
//! Each line of the result is one line of the input times the weights of one row of the window. A row of that
//! product holds the neighbouring pixels that one input pixel makes.

use std::ops::Range;
use std::sync::Arc;

use umiak_simd::{Ending, Format, MOST_LANES};

use super::image::Plane;
use super::kernel::{Extent, Kernel, Lines};
use super::panels::{Panels, even_offsets, plain_product};
use super::source::RowSource;
use crate::bound::Expression;
use crate::pointwise::Epilogue;
use crate::space::{Space, Worker};

pub struct Transposed {
    source: RowSource,
    offsets: Vec<isize>,
    plane: Plane,
    filters: usize,
    /// A matrix for each row of the window.
    weights: Arc<Panels>,
    biases: Vec<f32>,
    /// It gives dense rows.
    epilogue: Epilogue,
}

impl Transposed {
    pub fn new(
        input: &Expression,
        plane: Plane,
        filters: usize,
        weights: Arc<Panels>,
        epilogue: Epilogue,
    ) -> Option<Self> {
        let source = RowSource::new(input, &Space::of_pixels(&plane.input_shape()), Format::F32, false)?;
        let offsets = even_offsets(plane.channels, source.column_stride());
        let mut biases = epilogue.biases[..filters].repeat(plane.kernel[1]);
        biases.resize(biases.len() + MOST_LANES, 0.0);
        Some(Self { source, offsets, plane, filters, weights, biases, epilogue })
    }

    /// The input pixels that a product takes: several lines, if they are short.
    fn lines_at_once(&self) -> usize {
        96usize.div_ceil(self.plane.input[1])
    }
}

impl Kernel for Transposed {
    fn name(&self) -> &'static str {
        "transposed product"
    }

    /// A row is a line of the input.
    fn extent(&self) -> Extent {
        let Plane { images, channels, input, kernel, .. } = self.plane;
        let cycles = self.weights.layout.cycles(images * input[0] * input[1] * kernel[0]);
        let multiply_adds = self.plane.pixels() * channels * self.filters;
        Extent { multiply_adds, ..Extent::of_rows(images * input[0], cycles) }
    }

    fn lines(&self) -> Option<Lines> {
        let (height, lines_per_band) = (self.plane.out[0], self.plane.kernel[0]);
        Some(Lines { height, lines_per_band, rows_per_band: 1, least_bands: self.lines_at_once() })
    }

    fn reach(&self, lines: Range<usize>) -> Range<usize> {
        lines.start / self.plane.kernel[0]..lines.end.div_ceil(self.plane.kernel[0])
    }

    unsafe fn run(&self, worker: &mut Worker, lines: Range<usize>, _: Range<usize>) {
        let Plane { input: [_, width], out: [_, out_width], kernel, .. } = self.plane;
        let (layout, line_floats) = (&self.weights.layout, out_width * self.filters);
        for lines in crate::space::pieces(lines, self.lines_at_once(), 1) {
            let rows = lines.start * kernel[0] * out_width..lines.end * kernel[0] * out_width;
            let (out, _) = self.epilogue.place(worker, &rows, &(0..self.filters));
            let ending = Some(Ending { finish: self.epilogue.finish, ..Ending::PLAIN });
            // SAFETY: the caller vouches for the lines, and the epilogue's place is dense.
            unsafe {
                self.source.list(worker, lines.start * width..lines.end * width);
                // Several lines' results are not evenly spaced, so they pass through the scratch.
                let is_direct = lines.len() == 1;
                let between = worker.scratch.inner.reserve::<f32>(lines.len() * line_floats);
                for phase in 0..kernel[0] {
                    let to = if is_direct { out.add(phase * line_floats) } else { between };
                    let to = (to, (kernel[1] * self.filters) as isize);
                    let weights = self.weights.matrix(phase);
                    let mut job =
                        plain_product(&worker.scratch.rows, &self.offsets, weights, self.biases.as_ptr(), to);
                    job.ending = ending;
                    layout.multiply(worker.simd, &job, 0..layout.count(), 0);
                    for line in (0..lines.len()).filter(|_| !is_direct) {
                        let to = out.add((line * kernel[0] + phase) * line_floats);
                        to.copy_from_nonoverlapping(between.add(line * line_floats), line_floats);
                    }
                }
                self.epilogue.complete(worker, rows, 0..self.filters);
            }
        }
    }
}
