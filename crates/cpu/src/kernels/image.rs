//! The input of a kernel that slides a window over images.

use std::ops::Range;

use umiak_ir::{DType, Window};
use umiak_simd::{Block, Format};

use crate::bound::{Expression, View};
use crate::pointwise::{Program, floats};
use crate::space::{Address, Space, Worker};

/// `[N, C, W]` as `[N, C, 1, W]`. Images stay as they are.
pub fn as_image(view: &View) -> View {
    if view.rank() == 3 { view.with_unit_axis(2) } else { view.clone() }
}

/// A window on images of known sizes. Pairs are (vertical, horizontal).
#[derive(Clone, Copy, Debug)]
pub struct Plane {
    pub images: usize,
    pub channels: usize,
    pub input: [usize; 2],
    pub out: [usize; 2],
    pub kernel: [usize; 2],
    pub strides: [usize; 2],
    pub dilations: [usize; 2],
    pub before: [usize; 2],
}

impl Plane {
    /// The shapes have one or two spatial axes.
    pub fn new(window: &Window, input: &[usize], out: &[usize]) -> Self {
        let pair = |values: &[usize], unit| if let [y, x] = *values { [y, x] } else { [unit, values[0]] };
        let before: Vec<_> = (0..window.rank()).map(|axis| window.pads(axis, input[axis + 2]).0).collect();
        Self {
            images: input[0],
            channels: input[1],
            input: pair(&input[2..], 1),
            out: pair(&out[2..], 1),
            kernel: pair(&window.kernel, 1),
            strides: pair(&window.strides, 1),
            dilations: pair(&window.dilations, 1),
            before: pair(&before, 0),
        }
    }

    pub fn input_shape(&self) -> [usize; 4] {
        [self.images, self.channels, self.input[0], self.input[1]]
    }

    pub fn pixels(&self) -> usize {
        self.images * self.out[0] * self.out[1]
    }

    pub fn taps(&self) -> usize {
        self.kernel[0] * self.kernel[1]
    }

    /// What the windows of `count` neighbouring results cover, padding included.
    pub fn span(&self, axis: usize, count: usize) -> usize {
        (count - 1) * self.strides[axis] + (self.kernel[axis] - 1) * self.dilations[axis] + 1
    }

    /// Where the window of a result starts.
    pub fn origin(&self, axis: usize, position: usize) -> isize {
        (position * self.strides[axis]) as isize - self.before[axis] as isize
    }

    /// The input lines that these lines of the result read.
    pub fn reach(&self, lines: Range<usize>) -> Range<usize> {
        let (top, clamp) =
            (self.origin(0, lines.start), |line: isize| line.clamp(0, self.input[0] as isize) as usize);
        clamp(top)..clamp(top + self.span(0, lines.len()) as isize)
    }

    pub fn is_padded(&self) -> bool {
        (0..2).any(|axis| self.before[axis] > 0 || self.span(axis, self.out[axis]) > self.input[axis])
    }
}

/// Channels-last floats, without padding.
pub enum ImageSource {
    /// With the strides of images, lines and pixels.
    Stored(Address, [isize; 3]),
    Staged(Program, [usize; 4]),
}

/// Pixel (0, 0) of an image, which need not exist itself, and the floats to the next line and the next pixel.
#[derive(Clone, Copy)]
pub struct Image {
    pub start: *const f32,
    pub strides: [isize; 2],
}

impl ImageSource {
    pub fn new(input: &Expression, shape: [usize; 4]) -> Option<Self> {
        let space = Space::of_pixels(&shape);
        Some(match input.as_view() {
            Some(view) if view.dtype == DType::F32 && space.column_stride(view) == Some(1) => {
                Self::Stored(Address::of(view), [0, 2, 3].map(|axis| view.strides[axis]))
            }
            _ => Self::Staged(Program::staging(input, Format::F32, &space)?, shape),
        })
    }

    pub fn is_staged(&self) -> bool {
        matches!(self, Self::Staged(..))
    }

    /// The floats to the next image, which only a stored source has.
    pub fn image_stride(&self) -> isize {
        if let Self::Stored(_, [stride, ..]) = *self { stride } else { 0 }
    }

    /// The floats to the next line and the next pixel.
    pub fn strides(&self) -> [isize; 2] {
        match *self {
            Self::Stored(_, [_, line, pixel]) => [line, pixel],
            Self::Staged(_, [_, channels, _, width]) => [(width * channels) as isize, channels as isize],
        }
    }

    /// # Safety
    /// The worker's buffers must hold those lines of that image.
    pub unsafe fn lines(&self, worker: &mut Worker, image: usize, lines: Range<usize>) -> Image {
        let start = match *self {
            Self::Stored(address, [stride, ..]) => {
                address.locate::<f32>(worker).wrapping_offset(image as isize * stride)
            }
            Self::Staged(ref program, [_, channels, height, width]) => {
                let start = worker.scratch.staged.reserve::<f32>(lines.len() * width * channels);
                let rows = (image * height + lines.start) * width..(image * height + lines.end) * width;
                // SAFETY: the caller vouches for the lines, and the scratch has room for them.
                unsafe {
                    program.run(worker, rows, 0..channels, None, Some(floats(start, channels as isize)))
                };
                start.wrapping_sub(lines.start * width * channels)
            }
        };
        Image { start, strides: self.strides() }
    }
}

/// Copies lines with their padding, so that every window lies at the same offsets from its corner.
pub struct PaddedSource {
    program: Program,
    plane: Plane,
    format: Format,
    /// Whether a line holds one channel after the other, as the input does, rather than whole pixels.
    is_planar: bool,
    width: usize,
}

impl PaddedSource {
    pub fn new(input: &Expression, plane: Plane, format: Format) -> Option<Self> {
        let shape = plane.input_shape();
        let is_planar = format == Format::F32 && plane.channels < 8 && input.order(4)[3] != 1;
        let space = match is_planar {
            true => Space { shape: shape.to_vec(), rows: vec![0, 2, 1], columns: vec![3] },
            false => Space::of_pixels(&shape),
        };
        let width = plane.span(1, plane.out[1]).max(plane.before[1] + plane.input[1]);
        Some(Self { program: Program::staging(input, format, &space)?, plane, format, is_planar, width })
    }

    /// The bytes to the next line, pixel and channel.
    pub fn strides(&self) -> [usize; 3] {
        let (size, channels) = (self.format.size(), self.plane.channels);
        let line = self.width * channels * size;
        if self.is_planar { [line, size, self.width * size] } else { [line, channels * size, size] }
    }

    /// Writes all that these lines of the result read.
    ///
    /// # Safety
    /// The worker's buffers must hold the input, and `to` must have room for the windows' span.
    pub unsafe fn stage(&self, worker: &mut Worker, image: usize, lines: Range<usize>, to: *mut u8) {
        let Plane { channels, input: [height, width], before, .. } = self.plane;
        let [line_bytes, pixel_bytes, channel_bytes] = self.strides();
        let zero = if self.format == Format::Biased { 128 } else { 0 };
        let (top, column_stride) = (self.plane.origin(0, lines.start), self.format.size() as isize);
        let (runs, rows, columns, row_stride) = match self.is_planar {
            true => (channels, channels, width, channel_bytes as isize),
            false => (1, width, channels, pixel_bytes as isize),
        };
        let (left, right) = (before[1] * pixel_bytes, (before[1] + width) * pixel_bytes);
        for index in 0..self.plane.span(0, lines.len()) {
            let y = (top + index as isize) as usize;
            // SAFETY: the caller vouches for the input, and for room for the line.
            unsafe {
                let line = to.add(index * line_bytes);
                if y >= height {
                    line.write_bytes(zero, line_bytes);
                    continue;
                }
                for run in (0..runs).map(|run| line.add(run * channel_bytes)) {
                    run.write_bytes(zero, left);
                    run.add(right).write_bytes(zero, self.width * pixel_bytes - right);
                }
                let out = Block { start: line.add(left), format: self.format, row_stride, column_stride };
                let first = (image * height + y) * rows;
                self.program.run(worker, first..first + rows, 0..columns, None, Some(out));
            }
        }
    }
}
