//! The settings of the kernels, which the IR's operators carry.

/// Functions of one number. All take floats only, except where noted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    /// Also on integers.
    Neg,
    /// Also on integers.
    Abs,
    /// Also on integers.
    Sign,
    Floor,
    Ceil,
    /// Ties go to the even neighbour.
    Round,
    Exp,
    Expm1,
    Log,
    Log1p,
    Sqrt,
    Reciprocal,
    Erf,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Asinh,
    Acosh,
    Atanh,
    /// Gives bool.
    IsNan,
    /// Gives bool.
    IsInf,
    /// Logical on bool, bitwise on integers.
    Not,
}

/// Float functions that back ends fuse into the layer before them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    Relu,
    /// Either bound may be infinite.
    Clip {
        min: f32,
        max: f32,
    },
    LeakyRelu {
        slope: f32,
    },
    Sigmoid,
    Tanh,
    /// `clip(slope * x + offset, 0, 1)`.
    HardSigmoid {
        slope: f32,
        offset: f32,
    },
    /// `x * clip(x / 6 + 1 / 2, 0, 1)`.
    HardSwish,
    /// `x * sigmoid(x)`.
    Silu,
    Gelu,
    GeluTanh,
    /// `x * tanh(softplus(x))`.
    Mish,
    /// `log(1 + exp(x))`, without overflow.
    Softplus,
    Softsign,
    /// `x` if positive, else `alpha * (exp(x) - 1)`.
    Elu {
        alpha: f32,
    },
}

/// Functions of two numbers of one type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Truncates on integers.
    Div,
    /// Rounds the quotient down, on integers and floats.
    FloorDiv,
    /// The remainder of `FloorDiv`: it has the divisor's sign.
    Mod,
    Pow,
    Min,
    Max,
    /// `a` if positive, else `a * b`. Floats only.
    PRelu,
    /// Logical on bool, bitwise on integers, as are `Or` and `Xor`.
    And,
    Or,
    Xor,
    /// Gives bool, as do `Less` and `LessEqual`.
    Equal,
    Less,
    LessEqual,
}

impl Binary {
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Equal | Self::Less | Self::LessEqual)
    }

    pub fn is_commutative(self) -> bool {
        use Binary::*;
        matches!(self, Add | Mul | Min | Max | And | Or | Xor | Equal)
    }
}

/// On bool, `Max` is "any" and `Min` is "all"; the others need numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    Sum,
    Mean,
    Max,
    Min,
    Prod,
}

/// How a scatter combines an update with what is there. With `Assign`, the last update wins on the
/// CPU, but other back ends promise no order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Combine {
    Assign,
    Add,
    Mul,
    Max,
    Min,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PadMode {
    Constant,
    /// Mirrors without repeating the edge.
    Reflect,
    Edge,
    Wrap,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Padding {
    /// `(before, after)` for each spatial axis.
    Explicit(Vec<(usize, usize)>),
    /// Enough for `ceil(extent / stride)` outputs, with the odd element after. The builder turns this
    /// into `Explicit` when the extents decide it. Dilations are 1.
    Same,
}

/// How a kernel slides over the spatial axes, which follow the batch and channel axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub kernel: Vec<usize>,
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    pub padding: Padding,
}

impl Window {
    /// Bounds each number in a window, so that arithmetic on them cannot overflow.
    pub const MAX_SIZE: usize = 1 << 20;

    /// Stride 1, no dilation and no padding.
    pub fn plain(kernel: &[usize]) -> Self {
        let ones = vec![1; kernel.len()];
        let padding = Padding::Explicit(vec![(0, 0); kernel.len()]);
        Self { kernel: kernel.to_vec(), strides: ones.clone(), dilations: ones, padding }
    }

    /// The number of spatial axes.
    pub fn rank(&self) -> usize {
        self.kernel.len()
    }

    /// Whether it has one to three axes, and numbers in range for each. The other methods rely on that.
    pub fn is_valid(&self) -> bool {
        let are_sizes = |sizes: &Vec<usize>| {
            sizes.len() == self.rank() && sizes.iter().all(|size| (1..=Self::MAX_SIZE).contains(size))
        };
        let has_valid_pads = match &self.padding {
            Padding::Explicit(pads) => {
                pads.len() == self.rank() && pads.iter().all(|pad| pad.0.max(pad.1) <= Self::MAX_SIZE)
            }
            Padding::Same => true,
        };
        (1..=3).contains(&self.rank())
            && [&self.kernel, &self.strides, &self.dilations].into_iter().all(are_sizes)
            && has_valid_pads
    }

    /// The extent that the dilated kernel covers.
    pub fn span(&self, axis: usize) -> usize {
        (self.kernel[axis] - 1) * self.dilations[axis] + 1
    }

    /// `(before, after)` on a spatial axis of the given extent.
    pub fn pads(&self, axis: usize, extent: usize) -> (usize, usize) {
        match &self.padding {
            Padding::Explicit(pads) => pads[axis],
            Padding::Same => {
                let stride = self.strides[axis];
                let last_start = extent.div_ceil(stride).saturating_sub(1) * stride;
                let total = (last_start + self.span(axis)).saturating_sub(extent);
                (total / 2, total - total / 2)
            }
        }
    }

    pub fn is_unpadded(&self) -> bool {
        matches!(&self.padding, Padding::Explicit(pads) if pads.iter().all(|&pad| pad == (0, 0)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PoolKind {
    /// A window that lies wholly in padding gives the lowest finite value.
    Max,
    /// The int64 position of the first maximum, counted within its channel's spatial axes.
    MaxIndex,
    /// With `count_padding` the divisor includes declared padding, but never the overhang of `ceil`.
    Average { count_padding: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Interpolation {
    NearestFloor,
    /// Nearest, with ties rounded up.
    NearestHalfUp,
    Linear,
    /// Keys' kernel with a = -0.75; taps outside repeat the edge.
    Cubic,
}

/// Where output index `i` lies in the input. `step` is `1 / scale` when a resize is given scales, and
/// `input / output` when it is given sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Coordinates {
    /// `i * step`.
    Asymmetric,
    /// `(i + 0.5) * step - 0.5`.
    HalfPixel,
    /// As `HalfPixel`, but 0 when the output has one element.
    HalfPixelOrZero,
    /// `i * (input - 1) / (output - 1)`, or 0 when the output has one element.
    AlignCorners,
}

/// What a grid sample reads outside its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Border {
    Zeros,
    Edge,
    Reflect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GridSample {
    /// Takes the nearest element, with ties to even, instead of interpolating linearly.
    pub nearest: bool,
    pub border: Border,
    pub align_corners: bool,
}

/// Average RoI align.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RoiAlign {
    /// Output height and width.
    pub size: [usize; 2],
    pub spatial_scale: f32,
    /// Samples on each axis of a bin; 0 takes the bin's extent, rounded up.
    pub samples: usize,
    /// Shifts boxes by half a pixel. Without it, boxes are at least one pixel wide and high.
    pub aligned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Nms {
    /// A box is dropped when its IoU with a kept box is above this.
    pub threshold: f32,
    /// Below 1, multiplies the threshold after each kept box for as long as it is above 0.5.
    pub eta: f32,
    /// Counts widths and heights as `end - start + 1`.
    pub pixel_offset: bool,
    /// Takes the IoU of boxes that touch from the bare formula, as Paddle's detection operators do. Swapped
    /// corners then give an intersection with signed sides, and 0/0 counts as above the threshold.
    pub empty_boxes_overlap: bool,
    /// The most boxes that one group keeps.
    pub limit: Option<usize>,
}

impl Nms {
    /// Suppression by a fixed threshold alone.
    pub fn above(threshold: f32) -> Self {
        Self { threshold, eta: 1.0, pixel_offset: false, empty_boxes_overlap: false, limit: None }
    }
}

/// The step of a recurrent layer. Gates are stacked in ONNX's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cell {
    Tanh,
    Relu,
    /// Gates: update, reset, candidate. The reset gate multiplies the candidate's recurrent term
    /// after its bias is added, and `h' = (1 - update) * candidate + update * h`.
    Gru,
    /// Gates: input, output, forget, candidate.
    Lstm,
}

impl Cell {
    pub fn gates(self) -> usize {
        match self {
            Self::Tanh | Self::Relu => 1,
            Self::Gru => 3,
            Self::Lstm => 4,
        }
    }

    /// How many tensors carry the state: the hidden state, and for an LSTM the cell state.
    pub fn states(self) -> usize {
        if self == Self::Lstm { 2 } else { 1 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    Forward,
    Reverse,
    /// Forward, then reverse.
    Both,
}

impl Direction {
    pub fn count(self) -> usize {
        if self == Self::Both { 2 } else { 1 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Distribution {
    /// On [0, 1).
    Uniform,
    /// Mean 0, variance 1.
    Normal,
}
