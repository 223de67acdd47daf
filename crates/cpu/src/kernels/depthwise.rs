//! Depthwise convolution.

use std::ops::Range;
use std::sync::Arc;

use super::image::{ImageSource, Plane};
use super::kernel::{Extent, Kernel, Lines};
use super::panels::Panels;
use crate::bound::Expression;
use crate::pointwise::Epilogue;
use crate::space::{Worker, by_period, pieces};

/// The input that a band of lines may take of the second cache.
const BAND_BYTES: usize = 192 << 10;

pub struct Depthwise {
    source: ImageSource,
    plane: Plane,
    weights: Arc<Panels>,
    epilogue: Epilogue,
}

impl Depthwise {
    /// The weights are in panels of one vector, with a step for each tap.
    pub fn new(input: &Expression, plane: Plane, weights: Arc<Panels>, epilogue: Epilogue) -> Option<Self> {
        Some(Self { source: ImageSource::new(input, plane.input_shape())?, plane, weights, epilogue })
    }

    fn band(&self) -> usize {
        let Plane { channels, input, strides, kernel, .. } = self.plane;
        let least = if self.source.is_staged() { 2 * kernel[0] } else { 4 };
        (BAND_BYTES / (4 * channels * input[1] * strides[0])).max(least)
    }
}

impl Kernel for Depthwise {
    fn name(&self) -> &'static str {
        "depthwise"
    }

    fn extent(&self) -> Extent {
        let (pixels, Plane { channels, out, .. }) = (self.plane.pixels(), self.plane);
        let multiply_adds = pixels * channels * self.plane.taps();
        let cycles = multiply_adds / 10 + pixels * channels * (1 + self.epilogue.passes()) / 4;
        Extent { granule: out[1], multiply_adds, ..Extent::of_rows(pixels, cycles) }
    }

    fn lines(&self) -> Option<Lines> {
        let least_bands = if self.source.is_staged() { 8 } else { 4 };
        Some(Lines { least_bands, ..Lines::of_pixels(self.plane.out, 1) })
    }

    fn reach(&self, lines: Range<usize>) -> Range<usize> {
        self.plane.reach(lines)
    }

    unsafe fn run(&self, worker: &mut Worker, rows: Range<usize>, _: Range<usize>) {
        let Plane { channels, input, out: [height, width], kernel, strides, dilations, .. } = self.plane;
        for (image, lines) in by_period(rows.start / width..rows.end / width, height) {
            for lines in pieces(lines, self.band(), 1) {
                let rows = (image * height + lines.start) * width..(image * height + lines.end) * width;
                let (out, out_stride) = self.epilogue.place(worker, &rows, &(0..channels));
                // SAFETY: the caller vouches for the lines that these windows reach.
                unsafe {
                    let source = self.source.lines(worker, image, self.plane.reach(lines.clone()));
                    (worker.simd.depthwise)(&umiak_simd::Depthwise {
                        input: source.start,
                        input_strides: source.strides,
                        input_size: input,
                        origin: [self.plane.origin(0, lines.start), self.plane.origin(1, 0)],
                        kernel,
                        strides,
                        dilations,
                        channels,
                        weights: self.weights.matrix(0).cast(),
                        biases: self.epilogue.biases.as_ptr(),
                        out,
                        out_stride,
                        out_size: [lines.len(), width],
                        finish: self.epilogue.finish,
                    });
                    self.epilogue.complete(worker, rows, 0..channels);
                }
            }
        }
    }
}
