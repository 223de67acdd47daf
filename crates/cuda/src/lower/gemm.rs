//! What convolutions and matrix products have in common: an implicit GEMM, and the layout of its operands.

use std::sync::Arc;

use umiak_gpu::Geometry;
use umiak_ir::{DType, Result, Window};

use super::{BLOCK, tiles};
use crate::codegen::{Kernel, Layout, templates};
use crate::plan::Planner;
use crate::plan::expression::Expression;
use crate::plan::view::{View, row_major};

/// The limit of a grid's second axis.
pub const MOST_BATCHES: usize = 65_535;

pub fn multiplies(dtype: DType) -> bool {
    matches!(dtype, DType::I8 | DType::F16 | DType::F32)
}

/// The elements in one 16-byte copy.
pub fn alignment(dtype: DType) -> usize {
    16 / dtype.size()
}

/// A window over two axes, and how many places it takes along each. Each pair is `[y, x]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plane {
    pub kernel: [usize; 2],
    pub strides: [usize; 2],
    pub dilations: [usize; 2],
    pub before: [usize; 2],
    pub out: [usize; 2],
}

impl Plane {
    /// `window` has one or two axes.
    pub fn new(window: &Window, extents: &[usize], out: &[usize]) -> Self {
        let pair = |values: &[usize], missing| {
            [if values.len() == 2 { values[0] } else { missing }, values[values.len() - 1]]
        };
        let before: Vec<_> =
            extents.iter().enumerate().map(|(axis, &extent)| window.pads(axis, extent).0).collect();
        Self {
            kernel: pair(&window.kernel, 1),
            strides: pair(&window.strides, 1),
            dilations: pair(&window.dilations, 1),
            before: pair(&before, 0),
            out: pair(out, 1),
        }
    }

    pub fn pointwise(out: [usize; 2]) -> Self {
        Self { kernel: [1; 2], strides: [1; 2], dilations: [1; 2], before: [0; 2], out }
    }
}

pub struct Gemm {
    /// `[image, y, x, channel]` of the first batch, with aligned vectors of channels.
    pub input: View,
    pub plane: Plane,
    /// From [`pack_filters`], with a first axis for the batches.
    pub filters: View,
    pub input_batch_stride: isize,
    /// Batches are groups of a convolution, side by side in the output, rather than further rows.
    pub batches_are_columns: bool,
    pub output: Layout,
}

impl Gemm {
    pub fn batches(&self) -> usize {
        self.filters.shape[0]
    }

    pub fn rows(&self) -> usize {
        self.input.shape[0] * self.plane.out[0] * self.plane.out[1]
    }

    pub fn cols(&self) -> usize {
        self.output.col_count() / if self.batches_are_columns { self.batches() } else { 1 }
    }

    pub fn channels(&self) -> usize {
        self.input.shape[3]
    }

    pub fn depth(&self) -> usize {
        self.filters.shape[2]
    }

    /// The input as `[1, 1, row, channel]`, if no window needs gathering.
    pub fn matrix(&self) -> Option<View> {
        let is_pointwise = self.plane == Plane::pointwise([self.input.shape[1], self.input.shape[2]]);
        self.input.reshaped(&[1, 1, self.rows(), self.channels()]).filter(|_| is_pointwise)
    }

    /// What both GEMM kernels start with.
    pub fn kernel(&self) -> Kernel {
        let (plane, dtype) = (&self.plane, self.input.dtype);
        let mut kernel = Kernel::new();
        kernel.alias("Element", dtype).alias("Sum", if dtype == DType::I8 { DType::I32 } else { DType::F32 });
        kernel.flag("IS_MATRIX", self.matrix().is_some());
        kernel
            .int("rows", self.rows())
            .int("cols", self.cols())
            .int("filters_are_constant", self.filters.is_constant());
        kernel
            .ints("stride", &plane.strides)
            .ints("dilation", &plane.dilations)
            .ints("padding", &plane.before);
        kernel.divisor("out_height", plane.out[0]).divisor("out_width", plane.out[1]);
        kernel
            .divisor("channels", self.channels())
            .divisor("filter_width", plane.kernel[1])
            .output(&self.output, 8);
        kernel
    }

    /// `products` counts the multiply-adds without padding.
    pub fn push(self, planner: &mut Planner, products: usize) {
        let problem = format!(
            "gemm {}{:?} {:?} {:?}",
            self.input.dtype, self.input.shape, self.filters.shape, self.plane
        );
        planner.push_variants(problem, products as u64, tiles::variants(&Arc::new(self), planner.target));
    }
}

/// Puts `source` where a GEMM can read it: with the last axis of `order` in aligned vectors, padded with zeros
/// if need be.
pub fn aligned_input(
    planner: &mut Planner,
    source: Expression,
    shape: &[usize],
    order: &[usize],
) -> Result<View> {
    let (&channel_axis, pixel_axes) = order.split_last().expect("an operand has axes");
    let lanes = alignment(source.dtype());
    if let Some(view) = source.as_view().filter(|view| view.has_vectors(channel_axis, lanes)) {
        return Ok(view.clone());
    }
    if shape[channel_axis].is_multiple_of(lanes) {
        return planner.materialize(source, shape, order);
    }
    let mut padded = shape.to_vec();
    padded[channel_axis] = shape[channel_axis].next_multiple_of(lanes);
    let input = Layout::input(source, shape, pixel_axes, &[channel_axis]);
    let staging = Staging {
        images: input.row_count(),
        extents: [1, 1],
        before: [0, 0],
        padded: [1, 1],
        pixel: Pixel::plain(padded[channel_axis]),
    };
    let staged = staging.push(planner, input)?;
    Ok(View::dense(staged.buffer, staged.dtype, &padded, order))
}

/// What a GEMM reads as one pixel: `fold` real ones, each below the last, with `channels` elements for each.
#[derive(Clone, Copy)]
pub struct Pixel {
    pub fold: usize,
    pub channels: usize,
}

impl Pixel {
    pub fn plain(channels: usize) -> Self {
        Self { fold: 1, channels }
    }

    pub fn elements(self) -> usize {
        self.fold * self.channels
    }
}

/// A copy of images into `[image, y, x, channel]` with zeros around them.
pub struct Staging {
    pub images: usize,
    pub extents: [usize; 2],
    pub before: [usize; 2],
    /// Of the copy. A row is a whole number of 16-byte vectors.
    pub padded: [usize; 2],
    pub pixel: Pixel,
}

impl Staging {
    /// `input` has a row for each pixel.
    pub fn push(&self, planner: &mut Planner, input: Layout) -> Result<View> {
        let ([height, width], Pixel { fold, channels }) = (self.padded, self.pixel);
        let lanes = alignment(input.dtype());
        planner.produce(
            input.dtype(),
            &[self.images, height, width, fold * channels],
            &row_major(4),
            false,
            |staged| {
                let vectors = staged.count() / lanes;
                let mut kernel = Kernel::new();
                kernel
                    .alias("Element", staged.dtype)
                    .constant("LANES", lanes)
                    .constant("PIXEL_LANES", channels.min(lanes));
                kernel
                    .pointer("to", staged)
                    .int("vectors", vectors)
                    .divisor("vectors_per_row", width * fold * channels / lanes);
                kernel
                    .divisor("padded_height", height)
                    .divisor("padded_channels", channels)
                    .ints("before", &self.before);
                kernel
                    .int("height", self.extents[0])
                    .int("width", self.extents[1])
                    .int("channels", input.col_count());
                kernel.constant("FOLD", fold).input(&input, 1);
                kernel.finish("stage", templates!("stage.cu"), Geometry::new(vectors.div_ceil(BLOCK), BLOCK))
            },
        )
    }
}

/// Repacks `[batch, filter, channel, y, x]` as `[batch, filter, depth]` (see `kernels/pack_filters.cu`). Each row
/// of taps gets `row_length` elements.
pub fn pack_filters(
    planner: &mut Planner,
    from: &View,
    groups_per_batch: usize,
    pixel: Pixel,
    row_length: usize,
) -> Result<View> {
    let (filters, height) = (from.shape[1].next_multiple_of(32), from.shape[3].div_ceil(pixel.fold));
    planner.produce(
        from.dtype,
        &[from.shape[0], filters, height * row_length],
        &row_major(3),
        from.is_constant(),
        |packed| {
            let mut kernel = Kernel::new();
            kernel
                .alias("Element", from.dtype)
                .tensor("from", from)
                .pointer("to", packed)
                .int("count", packed.count());
            kernel
                .divisor("row_length", row_length)
                .divisor("channels", pixel.channels)
                .divisor("fold", pixel.fold)
                .divisor("height", height)
                .divisor("filters", filters);
            kernel.divisor("group_filters", from.shape[1] / groups_per_batch);
            kernel.finish(
                "pack_filters",
                templates!("pack_filters.cu"),
                Geometry::new(packed.count().div_ceil(BLOCK), BLOCK),
            )
        },
    )
}
