//! Pooling and resizing: each result blends a few lines' and a few columns' pixels.

use std::ops::Range;

use umiak_simd::{Blend, Tap};

use super::image::ImageSource;
use super::kernel::{Extent, Kernel, Lines};
use crate::bound::Expression;
use crate::pointwise::Epilogue;
use crate::space::{Worker, by_period, pieces};

/// The results that are completed together.
const BLOCK: usize = 8192;

/// For each position on one axis of the result, the positions that it reads and their weights.
pub struct Taps {
    taps: Vec<Tap>,
    bounds: Vec<usize>,
}

impl Taps {
    pub fn new<T: IntoIterator<Item = (usize, f32)>>(positions: impl IntoIterator<Item = T>) -> Self {
        let (mut taps, mut bounds) = (Vec::new(), vec![0]);
        for position in positions {
            taps.extend(position.into_iter().map(|(index, weight)| Tap { offset: index as isize, weight }));
            bounds.push(taps.len());
        }
        Self { taps, bounds }
    }

    /// Whether every position reads something.
    pub fn are_all_present(&self) -> bool {
        self.bounds.windows(2).all(|pair| pair[0] < pair[1])
    }

    fn of(&self, positions: Range<usize>) -> &[Tap] {
        &self.taps[self.bounds[positions.start]..self.bounds[positions.end]]
    }
}

pub struct Resample {
    source: ImageSource,
    /// The input lines that each line of the result reads.
    reaches: Vec<Range<usize>>,
    /// Vertical and horizontal, with offsets in floats.
    taps: [Taps; 2],
    /// The result's.
    shape: [usize; 4],
    floor: Option<f32>,
    epilogue: Epilogue,
}

impl Resample {
    /// Takes maxima, which are at least `floor`, if there is one. All taps are [present](Taps::are_all_present).
    pub fn new(
        input: &Expression,
        input_shape: [usize; 4],
        mut taps: [Taps; 2],
        floor: Option<f32>,
        epilogue: Epilogue,
    ) -> Option<Self> {
        let source = ImageSource::new(input, input_shape)?;
        let [height, width] = [0, 1].map(|axis| taps[axis].bounds.len() - 1);
        let reach = |line: usize| {
            let read = || taps[0].of(line..line + 1).iter().map(|tap| tap.offset as usize);
            Some(read().min()?..read().max()? + 1)
        };
        let mut reaches: Vec<_> = (0..height).map(reach).collect::<Option<_>>()?;
        // A chain needs both ends to move only forward, which a dilated window in the padding does not.
        (1..height).for_each(|line| reaches[line].end = reaches[line].end.max(reaches[line - 1].end));
        (1..height)
            .rev()
            .for_each(|line| reaches[line - 1].start = reaches[line - 1].start.min(reaches[line].start));
        for (taps, stride) in taps.iter_mut().zip(source.strides()) {
            taps.taps.iter_mut().for_each(|tap| tap.offset *= stride);
        }
        Some(Self {
            source,
            reaches,
            taps,
            shape: [input_shape[0], input_shape[1], height, width],
            floor,
            epilogue,
        })
    }
}

impl Kernel for Resample {
    fn name(&self) -> &'static str {
        "resample"
    }

    fn extent(&self) -> Extent {
        let [images, channels, height, width] = self.shape;
        let taps = images * self.taps[0].taps.len() * self.taps[1].taps.len();
        let pixels = images * height * width;
        let cycles = taps * (2 + channels / 8) + pixels * channels * (1 + self.epilogue.passes()) / 4;
        Extent { granule: width, ..Extent::of_rows(pixels, cycles) }
    }

    fn lines(&self) -> Option<Lines> {
        Some(Lines::of_pixels([self.shape[2], self.shape[3]], 128))
    }

    fn reach(&self, lines: Range<usize>) -> Range<usize> {
        self.reaches[lines.start].start..self.reaches[lines.end - 1].end
    }

    unsafe fn run(&self, worker: &mut Worker, rows: Range<usize>, _: Range<usize>) {
        let [_, channels, height, width] = self.shape;
        let band = (BLOCK / (width * channels)).max(1);
        for (image, lines) in by_period(rows.start / width..rows.end / width, height) {
            for lines in pieces(lines, band.max(8), 1) {
                // SAFETY: the caller vouches for the lines that the taps reach.
                unsafe {
                    let input = self.source.lines(worker, image, self.reach(lines.clone())).start;
                    for lines in pieces(lines, band, 1) {
                        let rows =
                            (image * height + lines.start) * width..(image * height + lines.end) * width;
                        let (out, out_stride) = self.epilogue.place(worker, &rows, &(0..channels));
                        for (index, line) in lines.enumerate() {
                            (worker.simd.blend)(&Blend {
                                input,
                                rows: self.taps[0].of(line..line + 1),
                                columns: &self.taps[1].taps,
                                bounds: &self.taps[1].bounds,
                                channels,
                                floor: self.floor,
                                out: out.offset((index * width) as isize * out_stride),
                                out_stride,
                            });
                        }
                        self.epilogue.complete(worker, rows, 0..channels);
                    }
                }
            }
        }
    }
}
