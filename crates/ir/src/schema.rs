//! What passes and back ends need to know about each operator, stated once.
//!
//! [`Op::schema`] has no catch-all arm, so a new operator does not compile until it is described.

use crate::{Node, Op, Value};

/// What an operator does with one of its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The numbers that are computed with or moved.
    Data,
    /// A weight, scale or bias, in the type of the data. It is usually a constant.
    Parameter,
    /// Its elements decide the shape of a result, so a plan needs them before it can allocate.
    Size,
    /// Integer positions in another operand.
    Index,
    /// Boxes or sampling positions, which stay float32 beside FP16 data.
    Coordinate,
    /// Booleans that choose among elements or blocks.
    Condition,
    /// Added to scores, where a very negative number hides an element.
    Mask,
    /// The step or the zero point of a quantization.
    Quantization,
}

/// How the elements of an operator's results depend on those of its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// On the operands' elements at the same position, after broadcasting as in NumPy.
    Pointwise,
    /// On the first operand's element at the same position, and on scalars or vectors along one axis.
    PerChannel,
    /// The first operand's bytes under another shape.
    View,
    /// Each is a copy of an element of a [`Role::Data`] operand.
    Movement,
    /// The first operand, with some elements replaced by or combined with updates.
    Scatter,
    /// On whole axes of the first operand: reductions, scans, softmax and the norms.
    Reduction,
    /// Sums of products, where FP16 and INT8 pay: products, convolutions, attention and RNNs.
    Contraction,
    /// On a neighbourhood in an image: pooling, resizing and sampling.
    Sampling,
    /// Sorting, searching and suppression.
    Selection,
    /// Made from shapes, sizes or indices, with no data operand.
    Generator,
    /// Whatever its blocks compute.
    Control,
    /// Unknown.
    Opaque,
}

/// The facts about one operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Schema {
    pub class: Class,
    /// The last role also holds for any further operands.
    roles: &'static [Role],
    /// Whether equal operands always give equal results.
    pub is_pure: bool,
    /// Whether the builder computes it from constant operands.
    pub is_foldable: bool,
    /// Whether a result's shape depends on the elements of an operand that is not a [`Role::Size`].
    pub has_data_dependent_shape: bool,
}

impl Schema {
    const fn new(class: Class, roles: &'static [Role]) -> Self {
        Self { class, roles, is_pure: true, is_foldable: true, has_data_dependent_shape: false }
    }

    const fn never_folded(self) -> Self {
        Self { is_foldable: false, ..self }
    }

    const fn impure(self) -> Self {
        Self { is_pure: false, ..self.never_folded() }
    }

    const fn sized_by_data(self) -> Self {
        Self { has_data_dependent_shape: true, ..self }
    }

    pub fn role(&self, position: usize) -> Role {
        self.roles[position.min(self.roles.len() - 1)]
    }
}

impl Op {
    pub fn schema(&self) -> Schema {
        use Class::*;
        use Role::*;
        let row = Schema::new;
        match self {
            Self::Unary(_) | Self::Activation(_) | Self::Binary(_) | Self::Cast(_) => row(Pointwise, &[Data]),
            Self::Where => row(Pointwise, &[Condition, Data]),
            Self::ChannelAffine { .. } => row(PerChannel, &[Data, Parameter]),
            Self::Quantize { .. } => row(PerChannel, &[Data, Quantization]),
            // It must reach the back end, which otherwise could not tell that a weight is quantized.
            Self::Dequantize { .. } => row(PerChannel, &[Data, Quantization]).never_folded(),

            Self::Reduce { .. }
            | Self::ArgExtreme { .. }
            | Self::CumSum { .. }
            | Self::Softmax { .. }
            | Self::LogSoftmax { .. } => row(Reduction, &[Data]),
            Self::LayerNorm { .. } | Self::RmsNorm { .. } | Self::GroupNorm { .. } => {
                row(Reduction, &[Data, Parameter])
            }

            Self::Reshape { .. } => row(View, &[Data, Size]),
            Self::Squeeze { .. } | Self::Unsqueeze { .. } => row(View, &[Data]),
            Self::Transpose { .. } | Self::Concat { .. } => row(Movement, &[Data]),
            Self::Expand | Self::Tile | Self::Split { .. } | Self::Slice { .. } | Self::Trim => {
                row(Movement, &[Data, Size])
            }
            Self::Pad(_) => row(Movement, &[Data, Size, Data]),
            Self::Gather { .. } | Self::GatherElements { .. } | Self::GatherNd => {
                row(Movement, &[Data, Index])
            }
            Self::ScatterElements { .. } | Self::ScatterNd { .. } => row(Scatter, &[Data, Index, Data]),

            // Only the shape of its operand is read.
            Self::Shape => row(Generator, &[Data]),
            Self::Range => row(Generator, &[Size]),
            Self::OneHot(_) => row(Generator, &[Index, Size]),
            Self::Random { .. } => row(Generator, &[Size]).impure(),

            Self::TopK { .. } => row(Selection, &[Data, Size]),
            Self::NonZero | Self::Unique { .. } => row(Selection, &[Data]).sized_by_data(),

            Self::MatMul => row(Contraction, &[Data]),
            Self::Conv { .. } | Self::ConvTranspose { .. } => row(Contraction, &[Data, Parameter]),
            Self::Pool { .. } | Self::AdaptivePool { .. } => row(Sampling, &[Data]),
            Self::Resize { .. } => row(Sampling, &[Data, Size]),
            Self::GridSample(_) => row(Sampling, &[Data, Coordinate]),

            // The work of these has no simple bound, and models do not apply them to constants.
            // The offsets are a layer's result, in the type of the image.
            Self::DeformConv { .. } => row(Contraction, &[Data, Parameter, Data]).never_folded(),
            Self::Attention { .. } => row(Contraction, &[Data, Data, Data, Mask]).never_folded(),
            Self::Rnn { cell, .. } => {
                let roles: &[Role] = match cell.states() {
                    1 => &[Data, Parameter, Parameter, Parameter, Data, Index],
                    _ => &[Data, Parameter, Parameter, Parameter, Data, Data, Index],
                };
                row(Contraction, roles).never_folded()
            }
            Self::RoiAlign(_) => row(Sampling, &[Data, Coordinate, Index]).never_folded(),
            Self::Nms(_) => row(Selection, &[Coordinate, Condition]).never_folded(),

            Self::If => row(Control, &[Condition]).sized_by_data(),
            Self::Loop => row(Control, &[Index, Condition, Data]).sized_by_data(),
            Self::Custom(_) => row(Opaque, &[Data]).impure().sized_by_data(),
        }
    }

    pub fn class(&self) -> Class {
        self.schema().class
    }

    /// What the operator does with the operand at `position`.
    pub fn role(&self, position: usize) -> Role {
        self.schema().role(position)
    }

    /// Whether each result element depends only on the operands' elements at that (broadcast) position.
    pub fn is_pointwise(&self) -> bool {
        self.class() == Class::Pointwise
    }

    /// Whether it is pointwise once its vectors are aligned with their axis, so that a kernel can fuse it.
    pub fn is_elementwise(&self) -> bool {
        matches!(self.class(), Class::Pointwise | Class::PerChannel)
    }

    /// Whether the result is the first operand's bytes under another shape.
    pub fn is_view(&self) -> bool {
        self.class() == Class::View
    }

    /// Whether it only changes the shape of its first operand, or the order of the axes.
    pub fn is_view_or_transpose(&self) -> bool {
        self.is_view() || matches!(self, Self::Transpose { .. })
    }

    /// Whether each element of the results is a copy of an operand's element. Views count.
    pub fn moves_elements(&self) -> bool {
        matches!(self.class(), Class::View | Class::Movement)
    }

    /// Whether it is a `Quantize` or a `Dequantize`.
    pub fn is_quantization(&self) -> bool {
        self.schema().roles.contains(&Role::Quantization)
    }

    /// Whether equal operands always give equal results.
    pub fn is_pure(&self) -> bool {
        self.schema().is_pure
    }

    /// Whether the builder computes it from constant operands.
    pub fn is_foldable(&self) -> bool {
        self.schema().is_foldable
    }
}

impl Node {
    /// The operands that have `role`, in order.
    pub fn operands(&self, role: Role) -> impl Iterator<Item = Value> + '_ {
        let schema = self.op.schema();
        let has_role = move |(position, &value)| (schema.role(position) == role).then_some(value);
        self.inputs.iter().enumerate().filter_map(has_role)
    }
}
