//! The layer kinds. Variants and enumerators are named as in TensorRT's API.

use umiak_ir::{DType, Tensor, Unary};

use super::Body;

/// Each variant's comment gives its inputs. No layer broadcasts between ranks.
#[derive(Clone, Debug)]
pub enum Kind {
    /// `(x)`
    Activation {
        kind: ActivationType,
        alpha: f32,
        beta: f32,
    },
    /// `(query, key, value, mask?)`, with no scale.
    Attention,
    /// `(x)`
    Cast(DType),
    /// `(x, ...)`
    Concatenation {
        axis: usize,
    },
    Constant(Tensor),
    /// `(x, kernel?)`
    Convolution(Box<Convolution>),
    /// `(x, axis[])`
    Cumulative {
        exclusive: bool,
        reverse: bool,
    },
    /// `(x, kernel?)`
    Deconvolution(Box<Convolution>),
    /// `(q, scale)`
    Dequantize {
        axis: Option<usize>,
        to: DType,
    },
    /// `(a, b)`
    ElementWise(ElementWiseOperation),
    /// `(shape)`, and for `Linspace` also `(start[], delta[1])`.
    Fill {
        operation: FillOperation,
        to: DType,
    },
    /// `(x, indices)`. Negative indices are undefined.
    Gather(Indexing),
    /// `(x, grid)`
    GridSample {
        interpolation: InterpolationMode,
        mode: SampleMode,
        align_corners: bool,
    },
    /// `(x)`
    Identity,
    /// `(a, b)`
    MatrixMultiply,
    /// `(x, scale, bias)` over `axes`; with several groups, also over the channels of each group.
    Normalization {
        axes: Vec<usize>,
        groups: usize,
        epsilon: f32,
    },
    /// `(indices, [off, on], depth[])` appends an axis. Negative indices count from the end.
    OneHot,
    /// `(x, slope)`
    ParametricReLU,
    /// `(x)`
    Pooling {
        kind: PoolingType,
        window: Sliding,
        exclude_padding: bool,
    },
    /// `(x, scale)` gives int8.
    Quantize {
        axis: Option<usize>,
    },
    /// `(x)`
    Reduce {
        operation: ReduceOperation,
        axes: Vec<usize>,
        keep: bool,
    },
    /// `(x, shape)`
    Resize(Resize),
    /// `(x)`, by channel.
    Scale {
        axis: usize,
        scale: Tensor,
        shift: Tensor,
    },
    /// `(x, indices, updates)`
    Scatter(Indexing),
    /// `(condition, a, b)`
    Select,
    /// `(x)`
    Shape,
    /// `(x, shape?)` transposes, then reshapes.
    Shuffle {
        transpose: Option<Vec<usize>>,
        zero_is_placeholder: bool,
    },
    /// `(x, start, size, stride, fill?)`
    Slice(SampleMode),
    /// `(x)`
    SoftMax {
        axis: usize,
    },
    /// `(x, axes)`
    Squeeze,
    /// `(x, k[])` gives values and int64 indices.
    TopK {
        largest: bool,
        axis: usize,
    },
    /// `(x)`
    Unary(Unary),
    /// `(x, axes)`
    Unsqueeze,
    /// `(condition, captured...)`. Both branches have the same parameters, one for each captured tensor.
    If(Box<[Body; 2]>),
    /// `(length?, initial...)`. The parameters are the recurrences, and the results their next values,
    /// then the tensors to concatenate. The outputs are the last values, then the concatenations, each
    /// `length` long. A counted loop runs `length` times; another, while its first recurrence is true.
    Loop {
        counted: bool,
        body: Box<Body>,
    },
}

impl Kind {
    pub fn bodies_mut(&mut self) -> &mut [Body] {
        match self {
            Self::If(branches) => &mut branches[..],
            Self::Loop { body, .. } => std::slice::from_mut(body),
            _ => &mut [],
        }
    }
}

#[derive(Clone, Debug)]
pub struct Sliding {
    pub size: Vec<usize>,
    pub stride: Vec<usize>,
    pub pre_padding: Vec<usize>,
    pub post_padding: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct Convolution {
    pub maps: usize,
    pub groups: usize,
    pub window: Sliding,
    pub dilation: Vec<usize>,
    /// Without it, the kernel is the second input.
    pub kernel: Option<Tensor>,
    pub bias: Option<Tensor>,
}

#[derive(Clone, Copy, Debug)]
pub struct Resize {
    pub mode: InterpolationMode,
    pub coordinates: CoordinateTransformation,
    pub rounding: RoundMode,
    /// What an axis with one output reads.
    pub single_pixel: Selector,
}

#[derive(Clone, Copy, Debug)]
pub enum Indexing {
    /// For gathers only.
    Default {
        axis: usize,
    },
    Element {
        axis: usize,
    },
    Nd,
}

macro_rules! enumerations {
    ($($name:ident { $($variant:ident),* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($variant),* }
    )*};
}

enumerations! {
    ActivationType { Relu, Sigmoid, Tanh, LeakyRelu, Elu, Softsign, Clip, HardSigmoid, GeluErf, GeluTanh }
    ElementWiseOperation { Sum, Prod, Max, Min, Sub, Div, Pow, FloorDiv, And, Or, Xor, Equal, Less }
    ReduceOperation { Sum, Prod, Max, Min, Avg }
    FillOperation { Linspace, RandomUniform, RandomNormal }
    PoolingType { Max, Average }
    SampleMode { StrictBounds, Wrap, Clamp, Fill, Reflect }
    InterpolationMode { Nearest, Linear, Cubic }
    CoordinateTransformation { AlignCorners, Asymmetric, HalfPixel }
    RoundMode { HalfUp, Floor }
    Selector { Formula, Upper }
}
