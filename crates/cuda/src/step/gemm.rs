//! Convolutions and matrix products as implicit GEMMs, and the layout of their operands.

use umiak_ir::{Activation, DType};
use umiak_schedule::{Function, Sink, Size, Term, View};

use super::Plane;

/// A convolution or a matrix product, as an implicit GEMM: rows are output pixels, and columns are filters.
#[derive(Clone, Debug)]
pub struct Gemm {
    pub dtype: DType,
    pub shape: GemmShape<Size>,
    pub plane: Plane,
    /// Whether no window needs gathering. The input is then `[1, 1, row, channel]`.
    pub is_matrix: bool,
    /// How many of the axes in the step's order count rows. The others count columns.
    pub row_axes: usize,
    pub input_batch_stride: Size,
    /// Batches are groups of a convolution, side by side in the output, rather than further rows.
    pub batches_are_columns: bool,
    /// Present if Hopper's kernel can do it.
    pub tma: Option<Tma>,
    /// Present if Hopper's kernel for patches can do it too.
    pub patches: Option<Patches>,
    /// The pixels of one image, if the input is multiplied by a third operand `[image, channel]` (see `kernels/gate.cuh`).
    pub gated_pixels: Option<Size>,
    pub epilogue: Epilogue,
    /// Present if `kernels/hopper/tma_epilogue.cuh` can do that.
    pub tma_epilogue: Option<TmaEpilogue>,
    /// Whether it keeps to the variants that all give the same bits.
    pub has_one_order: bool,
    /// Multiply-adds for each result, without padding.
    pub products_per_result: Size,
}

/// How much a sink does for each result.
#[derive(Clone, Copy, Debug)]
pub struct Epilogue {
    /// Roughly, its instructions.
    pub operations: usize,
    /// Of tensors that are not constant.
    pub loads: usize,
}

impl Epilogue {
    pub fn of(sink: &Sink) -> Self {
        let operations = |(term, _): &(Term, DType)| match term {
            Term::Apply(Function::Activation(kind), _) => match kind {
                Activation::Relu => 0,
                Activation::Clip { .. } | Activation::HardSwish | Activation::LeakyRelu { .. } => 1,
                _ => 6,
            },
            Term::Apply(..) => 1,
            _ => 0,
        };
        let loads = sink.expression.views().filter(|view| !view.is_constant()).count();
        Self { operations: sink.expression.terms.iter().map(operations).sum(), loads }
    }
}

/// The tensors of a sink, as matrices.
#[derive(Clone, Debug)]
pub struct TmaEpilogue {
    pub result: View,
    /// The one operand that depends on the row. Its elements are as large as the result's.
    pub residual: Option<View>,
}

impl TmaEpilogue {
    /// The shared memory that it needs for each element of a tile.
    pub fn bytes_per_result(&self) -> usize {
        self.result.dtype.size() << usize::from(self.residual.is_some())
    }
}

/// A convolution of stride 1, a 1x1 one with a residual, and perhaps another 1x1 one that reads the result of that.
#[derive(Clone, Debug)]
pub struct Bottleneck {
    pub inner: Gemm,
    pub widening: Gemm,
    /// The order that each of the three would have as a step of its own.
    pub order: Vec<usize>,
    /// The filters of each, or none for a missing one.
    pub cols: [usize; 3],
}

impl Bottleneck {
    pub fn narrows(&self) -> bool {
        self.cols[2] > 0
    }
}

/// A GEMM, and a 1x1 one that reads its result.
#[derive(Clone, Debug)]
pub struct BackToBack {
    pub first: Gemm,
    /// The order that the first would have as a step of its own.
    pub first_order: Vec<usize>,
    pub stores_first: bool,
    pub second_cols: usize,
    pub second_row_axes: usize,
}

/// Of one batch, with padded channels.
#[derive(Clone, Copy, Debug)]
pub struct GemmShape<N> {
    pub batches: N,
    pub rows: N,
    pub cols: N,
    pub channels: N,
    pub depth: N,
}

impl Gemm {
    /// All that depends on the input's size.
    pub fn extents(&self) -> [Size; 7] {
        let (GemmShape { batches, rows, cols, channels, depth }, [height, width]) =
            (self.shape, self.plane.out);
        [batches, rows, cols, channels, depth, height, width]
    }
}

/// How TMA reads a GEMM's input.
#[derive(Clone, Copy, Debug)]
pub struct Tma {
    /// The bytes of channels that one stage of the pipeline holds.
    pub slab_bytes: usize,
    /// The latest place `[y, x]` where a window may start, counted from the last pixel.
    pub last_corner: [Size; 2],
}

/// The widest slab, up to the swizzle's 128 bytes, of which a row has a whole number.
pub fn dividing_slab(row_bytes: usize) -> usize {
    1 << row_bytes.trailing_zeros().min(7)
}

/// A convolution of stride 1, whose windows overlap.
#[derive(Clone, Copy, Debug)]
pub struct Patches {
    pub kernel: [usize; 2],
    pub dilations: [usize; 2],
    /// Of one pixel in one batch.
    pub channel_bytes: usize,
}

/// What a GEMM reads as one pixel: `fold` real ones, each below the last, with `channels` elements for each.
#[derive(Clone, Copy, Debug)]
pub struct Pixel {
    pub fold: usize,
    pub channels: Size,
}

impl Pixel {
    pub fn plain(channels: Size) -> Self {
        Self { fold: 1, channels }
    }

    pub fn elements(self) -> Size {
        self.channels * self.fold
    }
}

#[derive(Clone, Debug)]
pub struct Staging {
    /// The operand's axes in the order in which they count pixels, and then that of its channels.
    pub axes: Vec<usize>,
    pub extents: [Size; 2],
    pub before: [Size; 2],
    pub pixel: Pixel,
}

#[derive(Clone, Copy, Debug)]
pub struct Packing {
    pub groups_per_batch: usize,
    pub pixel: Pixel,
    /// The elements for each row of taps.
    pub row_length: Size,
}
