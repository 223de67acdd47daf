//! A task with the kind of kernel that does it.

mod gemm;
mod separable;

use std::fmt;
use std::sync::Arc;

use umiak_gpu::Properties;
use umiak_ir::{DType, Op, Window};
use umiak_schedule::{Size, Sizes, Task, View, pads};

use crate::loops::ResidentLoop;
pub use gemm::{
    BackToBack, Bottleneck, Epilogue, Gemm, GemmShape, Packing, Patches, Pixel, Staging, Tma, TmaEpilogue,
    dividing_slab,
};
pub use separable::{FirstLayer, Fragments, Separable, SmallLayer, Stem};

/// What kernels are made for.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub gpu: Properties,
    /// Whether they report an FP16 result that is out of range.
    pub checks_overflow: bool,
    /// Whether each result is summed in an order that does not depend on how many others there are.
    pub is_batch_invariant: bool,
    /// Whether to keep to the kernels that every GPU can run.
    pub is_portable: bool,
}

impl Target {
    pub fn new(gpu: Properties) -> Self {
        Self { gpu, checks_overflow: true, is_batch_invariant: false, is_portable: false }
    }

    pub fn uses_hopper(&self) -> bool {
        self.gpu.is_hopper() && !self.is_portable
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
    /// `[image, y, x, channel]` of the first batch with aligned vectors of channels, and packed filters. In FP32,
    /// Hopper's kernel also gets the low parts of those.
    Gemm(Gemm),
    /// The first GEMM's input and filters, its epilogue, and the second's filters. If the first result is stored, it is
    /// in `others`.
    BackToBack(Box<BackToBack>),
    /// The input and the inner filters. Each further layer adds the epilogue of the one before it, and its own filters.
    /// With a narrowing layer, the wide result is in `others`.
    Bottleneck(Box<Bottleneck>),
    /// The images, and filters that are packed as fragments.
    FirstLayer(FirstLayer),
    /// The same, for a 1x1 convolution. Each lane loads `run` neighbouring channels.
    Direct { channels: usize, run: usize },
    /// The images, packed filters, and the convolution's epilogue.
    Stem(Stem),
    /// `[image, y, x, channel]`, and the filters with their channels innermost. `lanes` is the widest vector.
    Depthwise { plane: Plane, lanes: usize, on_tensor_cores: Option<Separable>, has_one_order: bool },
    /// See [`Separable`].
    Separable(Separable),
    /// Query, key, value and perhaps a mask. The result's batch and heads are multiples of theirs.
    Attention(Attention),
    /// The images, which are copied into `[image, y, x, channel]` with zeros around them.
    Stage(Staging),
    /// `[batch, filter, channel, y, x]`, which becomes `[batch, filter, depth]`.
    PackFilters(Packing),
    /// `[batch, head, row]` and three axes of depth.
    PackFragments(Fragments),
    /// Packed FP32 filters.
    LowParts,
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

#[derive(Clone, Copy, Debug)]
pub struct Attention {
    pub scale: f32,
    /// The larger head size, padded to a multiple of 16.
    pub depth: usize,
    pub queries: Size,
    pub keys: Size,
    pub mask_is_packed: bool,
    pub suits_hopper: bool,
    /// Whether it keeps to the variants that all give the same bits.
    pub has_one_order: bool,
}

/// Of a convolution, a matrix product or attention, without padding.
pub fn multiply_adds(step: &Step, sizes: &Sizes) -> u64 {
    let extents = |view: &View| sizes.extents(&view.shape);
    let results: usize = extents(&step.sink.destination).iter().product();
    let count = match &step.work {
        Kernel::Gemm(gemm) => results * sizes.extent(gemm.products_per_result),
        Kernel::Depthwise { plane, .. } => results * plane.taps(),
        Kernel::BackToBack(layers) => {
            let [rows, cols] =
                [layers.first.shape.rows, layers.first.shape.cols].map(|size| sizes.extent(size));
            rows * cols * (sizes.extent(layers.first.products_per_result) + layers.second_cols)
        }
        Kernel::Bottleneck(layers) => {
            let (first, [inner, wide, narrow]) = (&layers.inner, layers.cols);
            sizes.extent(first.shape.rows)
                * (inner * sizes.extent(first.products_per_result) + wide * (inner + narrow))
        }
        Kernel::FirstLayer(layer) => results * SmallLayer::First(*layer).depth(),
        Kernel::Stem(Stem { layer, pooling }) => {
            let [convolved, pooled] =
                [layer.plane.out, pooling.out].map(|out| sizes.extents(&out).iter().product::<usize>());
            results / pooled * convolved * SmallLayer::First(*layer).depth()
        }
        Kernel::Direct { channels, .. } => results * channels,
        Kernel::Separable(layer) => layer.multiply_adds(sizes),
        Kernel::Attention(attention) => {
            let [query, value] = [0, 2].map(|operand| extents(step.operands[operand].view())[3]);
            results / value * sizes.extent(attention.keys) * (query + value)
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
            Self::BackToBack(layers) => {
                write!(f, "GEMM {}x{} + GEMM 1x1", layers.first.plane.kernel[0], layers.first.plane.kernel[1])
            }
            Self::Bottleneck(layers) => {
                let [height, width] = layers.inner.plane.kernel;
                let narrowing = if layers.narrows() { " + GEMM 1x1" } else { "" };
                write!(f, "GEMM {height}x{width} + GEMM 1x1{narrowing}")
            }
            Self::FirstLayer(_) => f.write_str("First layer"),
            Self::Stem(_) => f.write_str("First layer + MaxPool"),
            Self::Direct { .. } => f.write_str("Direct GEMM"),
            Self::Separable(layer) => layer.fmt(f),
            Self::Attention(_) => f.write_str("Attention"),
            Self::PackFragments(_) => f.write_str("PackFragments"),
            Self::LowParts => f.write_str("LowParts"),
            Self::Stage(_) => f.write_str("Stage"),
            Self::PackFilters(_) => f.write_str("PackFilters"),
            Self::SampleTaps { .. } => f.write_str("SampleTaps"),
        }
    }
}
