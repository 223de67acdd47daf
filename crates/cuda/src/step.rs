//! A task with the kind of kernel that does it.

use std::fmt;
use std::sync::Arc;

use umiak_gpu::Properties;
use umiak_ir::{DType, Op, Window};
use umiak_schedule::{Size, Sizes, Task, View, pads};

use crate::loops::ResidentLoop;

/// What kernels are made for.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub gpu: Properties,
    /// Whether they report an FP16 result that is out of range.
    pub checks_overflow: bool,
    /// Whether each result is summed in an order that does not depend on how many others there are.
    pub is_batch_invariant: bool,
}

impl Target {
    pub fn new(gpu: Properties) -> Self {
        Self { gpu, checks_overflow: true, is_batch_invariant: false }
    }
}

pub type Step = Task<Kernel>;

/// Each variant's comment gives the step's operands.
#[derive(Clone, Debug)]
pub enum Kernel {
    /// None.
    Pointwise,
    /// The known elements.
    Literal,
    /// The task's, for an operator that has just one kernel. Scratch memory comes last in `others`.
    Operator(Op),
    /// `[image, y, x, channel]` of the first batch with aligned vectors of channels, and packed filters.
    Gemm(Gemm),
    /// `[image, y, x, channel]`, and the filters with their channels innermost. `lanes` is the widest vector.
    Depthwise { plane: Plane, lanes: usize },
    /// Query, key, value and perhaps a mask, all with the result's batch and heads.
    Attention { scale: f32, depth: usize },
    /// The images, which are copied into `[image, y, x, channel]` with zeros around them.
    Stage(Staging),
    /// `[batch, filter, channel, y, x]`, which becomes `[batch, filter, depth]`.
    PackFilters(Packing),
    /// An image, offsets and perhaps a mask. It samples every tap of every window of a deformable convolution.
    SampleTaps { window: Window, offset_groups: usize },
    /// The task's. An assigning scatter runs twice, and first only claims elements (see `kernels/scatter.cu`).
    Scatter { op: Op, claims: bool },
    /// All that the iterations read from global memory.
    Loop(Arc<ResidentLoop>),
}

/// A window over two axes, and how many places it takes along each. Each pair is `[y, x]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plane {
    pub kernel: [usize; 2],
    pub strides: [usize; 2],
    pub dilations: [usize; 2],
    pub before: [Size; 2],
    pub out: [Size; 2],
}

impl Plane {
    /// `window` has one or two axes.
    pub fn new(window: &Window, extents: &[Size], out: &[Size]) -> Self {
        fn pair<T: Copy>(values: &[T], missing: T) -> [T; 2] {
            [if values.len() == 2 { values[0] } else { missing }, values[values.len() - 1]]
        }
        Self {
            kernel: pair(&window.kernel, 1),
            strides: pair(&window.strides, 1),
            dilations: pair(&window.dilations, 1),
            before: pair(&pads(window, extents).0, 0.into()),
            out: pair(out, 1.into()),
        }
    }

    pub fn pointwise(out: [Size; 2]) -> Self {
        Self { kernel: [1; 2], strides: [1; 2], dilations: [1; 2], before: [0.into(); 2], out }
    }

    pub fn taps(&self) -> usize {
        self.kernel[0] * self.kernel[1]
    }
}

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
    /// Whether it keeps to the variants that all give the same bits.
    pub has_one_order: bool,
    /// Multiply-adds for each result, without padding.
    pub products_per_result: Size,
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

impl<N: Copy> GemmShape<N> {
    pub fn to_array(self) -> [N; 5] {
        [self.batches, self.rows, self.cols, self.channels, self.depth]
    }

    pub fn from_array([batches, rows, cols, channels, depth]: [N; 5]) -> Self {
        Self { batches, rows, cols, channels, depth }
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

/// Of a convolution, a matrix product or attention, without padding.
pub fn multiply_adds(step: &Step, sizes: &Sizes) -> u64 {
    let extents = |view: &View| sizes.extents(&view.shape);
    let results: usize = extents(&step.sink.destination).iter().product();
    let count = match &step.work {
        Kernel::Gemm(gemm) => results * sizes.extent(gemm.products_per_result),
        Kernel::Depthwise { plane, .. } => results * plane.taps(),
        Kernel::Attention { .. } => {
            let [query, value] = [0, 2].map(|operand| extents(step.operands[operand].view()));
            query[..3].iter().product::<usize>() * value[2] * (query[3] + value[3])
        }
        _ => 0,
    };
    count as u64
}

/// The elements in one 16-byte copy.
pub fn alignment(dtype: DType) -> usize {
    16 / dtype.size()
}

/// The widest vectors in which `x` can be read along `axis`.
pub fn lanes_along(x: &View, axis: usize) -> usize {
    [8, 4, 2].into_iter().find(|&lanes| x.has_vectors(axis, lanes)).unwrap_or(1)
}

/// A reduction that is spread over the GPU has at most this many blocks for each multiprocessor.
pub const REDUCTION_BLOCKS_PER_MULTIPROCESSOR: usize = 4;

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Operator(op) | Self::Scatter { op, .. } => f.write_str(&op.name()),
            Self::Pointwise => f.write_str("Pointwise"),
            Self::Loop(resident) => resident.fmt(f),
            Self::Literal => f.write_str("Literal"),
            Self::Gemm(gemm) => write!(f, "GEMM {}x{}", gemm.plane.kernel[0], gemm.plane.kernel[1]),
            Self::Depthwise { plane, .. } => write!(f, "Depthwise {}x{}", plane.kernel[0], plane.kernel[1]),
            Self::Attention { .. } => f.write_str("Attention"),
            Self::Stage(_) => f.write_str("Stage"),
            Self::PackFilters(_) => f.write_str("PackFilters"),
            Self::SampleTaps { .. } => f.write_str("SampleTaps"),
        }
    }
}
