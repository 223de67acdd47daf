//! A transposed convolution whose windows tile its result.
//!
//! It is a product with a row for each input pixel, and a column for each element of the patch which that makes.

use std::ops::Range;
use std::sync::Arc;

use umiak_simd::{Convert, Ending, Format, Kernels, MOST_LANES, Product};

use super::image::Plane;
use super::kernel::{Extent, Kernel, Lines};
use super::panels::{Panels, even_offsets, plain_product};
use super::source::RowSource;
use crate::bound::Expression;
use crate::pointwise::{Epilogue, floats};
use crate::space::{Space, Worker};

pub struct Transposed {
    source: RowSource,
    offsets: Vec<isize>,
    plane: Plane,
    filters: usize,
    /// With a column for each `(y, x, filter)`, in [groups](Self::groups).
    weights: Arc<Panels>,
    biases: Vec<f32>,
    /// It gives dense rows.
    epilogue: Epilogue,
}

impl Transposed {
    /// Each row of the window has panels of its own, so that it can be written straight to its line, unless that
    /// would leave most lanes empty.
    pub fn groups(simd: &Kernels, plane: &Plane, filters: usize) -> usize {
        if plane.kernel[1] * filters < simd.lanes { 1 } else { plane.kernel[0] }
    }

    pub fn new(
        input: &Expression,
        plane: Plane,
        filters: usize,
        weights: Arc<Panels>,
        epilogue: Epilogue,
    ) -> Option<Self> {
        let source = RowSource::new(input, &Space::of_pixels(&plane.input_shape()), Format::F32, false)?;
        let offsets = even_offsets(plane.channels, source.column_stride());
        let mut biases = epilogue.biases[..filters].repeat(plane.taps());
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
        let Plane { images, channels, input, .. } = self.plane;
        let cycles = self.weights.layout.cycles(images * input[0] * input[1]);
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
        let (layout, line_floats, run) =
            (&self.weights.layout, out_width * self.filters, kernel[1] * self.filters);
        for lines in crate::space::pieces(lines, self.lines_at_once(), 1) {
            let rows = lines.start * kernel[0] * out_width..lines.end * kernel[0] * out_width;
            let (out, _) = self.epilogue.place(worker, &rows, &(0..self.filters));
            let ending = Some(Ending { finish: self.epilogue.finish, ..Ending::PLAIN });
            // SAFETY: the caller vouches for the lines, and the epilogue's place is dense.
            unsafe {
                self.source.list(worker, lines.start * width..lines.end * width);
                let multiply = |listed: &[*const u8], panels: Range<usize>, to: *mut f32, stride: usize| {
                    let (weights, to) = (self.weights.matrix(0), (to, stride as isize));
                    let job = plain_product(listed, &self.offsets, weights, self.biases.as_ptr(), to);
                    layout.multiply(worker.simd, &Product { ending, ..job }, panels, 0);
                };
                if lines.len() == 1 && Self::groups(worker.simd, &self.plane, self.filters) == kernel[0] {
                    let panels = layout.count() / kernel[0];
                    for y in 0..kernel[0] {
                        multiply(
                            &worker.scratch.rows,
                            y * panels..(y + 1) * panels,
                            out.add(y * line_floats),
                            run,
                        );
                    }
                } else {
                    let patch = kernel[0] * run;
                    let patches = worker.scratch.inner.reserve::<f32>(lines.len() * width * patch);
                    multiply(&worker.scratch.rows, 0..layout.count(), patches, patch);
                    for line in 0..lines.len() * kernel[0] {
                        let from = floats(
                            patches.add(line / kernel[0] * width * patch + line % kernel[0] * run),
                            patch as isize,
                        );
                        let to = floats(out.add(line * line_floats), run as isize);
                        (worker.simd.convert)(&Convert { from, to, scale: 1.0, rows: width, columns: run });
                    }
                }
                self.epilogue.complete(worker, rows, 0..self.filters);
            }
        }
    }
}
