//! The closed set of operators.

use umiak_tensor::*;

use crate::Type;

/// Each variant's comment gives its operands; a `?` marks a trailing one that may be left out.
///
/// Axes are never negative. Shapes, bounds and counts are int64. Indices are int32 or int64, and a
/// negative index counts from the end. Images are channels-first. Constants are not operators: see
/// [`Graph::constant`](crate::Graph::constant). [`Op::schema`] classifies each operator and its operands.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// `(x)`
    Unary(Unary),
    /// `(x)`
    Activation(Activation),
    /// `(a, b)`, broadcast as in NumPy. The ranks may differ.
    Binary(Binary),
    /// `(condition, a, b)`, all three broadcast.
    Where,
    /// `(x)`, as [`Tensor::cast`].
    Cast(DType),
    /// `(x, scale[C], bias[C])`: `x * scale + bias` along `axis`.
    ChannelAffine { axis: usize },

    /// `(x)`. The axes are sorted and there is at least one. Global pooling is this operator.
    Reduce { kind: Reduction, axes: Vec<usize>, keep_axes: bool },
    /// `(x)`: the int64 position of the first largest or smallest element.
    ArgExtreme { largest: bool, axis: usize, keep_axis: bool },
    /// `(x)`
    CumSum { axis: usize, exclusive: bool, reverse: bool },
    /// `(x, k[])` gives sorted values and their int64 positions. Ties keep their order.
    TopK { axis: usize, largest: bool },
    /// `(x)`
    Softmax { axis: usize },
    /// `(x)`
    LogSoftmax { axis: usize },
    /// `(x, scale, bias)` normalises over `axis` and all later axes, whose shape scale and bias have.
    LayerNorm { axis: usize, epsilon: f32 },
    /// `(x, scale)`: `x / sqrt(mean(x * x) + epsilon) * scale`, over the same axes as `LayerNorm`.
    RmsNorm { axis: usize, epsilon: f32 },
    /// `(x[N, C, ...], scale[C], bias[C])`. With as many groups as channels it is instance norm.
    GroupNorm { groups: usize, epsilon: f32 },

    /// `(x)` gives its extents as an int64 vector.
    Shape,
    /// `(x, shape[rank])`. One entry may be -1. With `zero_copies`, a 0 takes the input's extent on
    /// that axis; without, it makes the result empty.
    Reshape { zero_copies: bool },
    /// `(x)` drops the sorted axes, whose extents must be 1.
    Squeeze { axes: Vec<usize> },
    /// `(x)` inserts extents of 1. The sorted axes are positions in the result.
    Unsqueeze { axes: Vec<usize> },
    /// `(x)`: axis `i` of the result is axis `perm[i]` of `x`.
    Transpose { perm: Vec<usize> },
    /// `(x, shape[n])` broadcasts both ways: a 1 in `shape` keeps the extent of `x`.
    Expand,
    /// `(x, repeats[rank])`
    Tile,
    /// `(x, ...)`
    Concat { axis: usize },
    /// `(x, sizes[n])` gives `n` results.
    Split { axis: usize },
    /// `(x, starts[n], ends[n], steps[n])` on `n` distinct axes, with ONNX's rules: negative bounds
    /// count from the end, and are then clamped. An end of `i64::MIN` runs backwards through index 0.
    Slice { axes: Vec<usize> },
    /// `(x, pads[2 * rank], value[])`: all the leading pads, then all the trailing ones. Negative pads
    /// crop. Only `PadMode::Constant` reads `value`.
    Pad(PadMode),
    /// `(x, count[])` keeps the first `count` rows, where `0 <= count <= rows`. Operators with a
    /// data-dependent number of results end in this, so that a back end with fixed sizes can return
    /// the padded rows and the count instead.
    Trim,

    /// `(x, indices)` replaces `axis` by the shape of `indices`.
    Gather { axis: usize },
    /// `(x, indices)` of equal rank gives the shape of `indices`.
    GatherElements { axis: usize },
    /// `(x, indices[..., k])` indexes the first `k` axes.
    GatherNd,
    /// `(x, indices, updates)`, the inverse of `GatherElements`.
    ScatterElements { axis: usize, combine: Combine },
    /// `(x, indices[..., k], updates)`, the inverse of `GatherNd`.
    ScatterNd { combine: Combine },
    /// `(start[], end[], step[])`, all of one type.
    Range,
    /// `(indices, depth[])` appends an axis. An index outside `0..depth`, a negative one too, gives zeros.
    OneHot(DType),
    /// `(x)` gives the int64 positions `[count, rank]` of the nonzero elements, in row-major order.
    NonZero,
    /// `(x)` gives the distinct slices along `axis` in ascending order, then three int64 vectors: the
    /// first position of each, the rank of each input slice among them, and how often each occurs.
    Unique { axis: usize },
    /// `(shape[n])`. A seed of 0 gives new numbers at each run.
    Random { distribution: Distribution, dtype: DType, seed: u64 },

    /// `(a[..., M, K], b[..., K, N])`. Both have rank 2 or more, and the batch axes broadcast.
    MatMul,
    /// `(x[N, C, ...], weight[F, C / groups, ...], bias[F]?)`, with one to three spatial axes.
    Conv { window: Window, groups: usize },
    /// `(x[N, C, ...], weight[C, F / groups, ...], bias[F]?)`. The padding is explicit and crops the
    /// result; `output_padding` then extends its end.
    ConvTranspose { window: Window, groups: usize, output_padding: Vec<usize> },
    /// `(x[N, C, H, W], weight, offsets[N, offset_groups * taps * 2, h, w], mask[N, offset_groups *
    /// taps, h, w]?)`. Each offset pair is (y, x). The padding is explicit.
    DeformConv { window: Window, groups: usize, offset_groups: usize },
    /// `(x[N, C, ...])`. With `ceil` the number of windows rounds up, and a last window that starts in
    /// the trailing padding is kept (ONNX drops it).
    Pool { kind: PoolKind, window: Window, ceil: bool },
    /// `(x[N, C, ...])`: output `i` of `n` covers `floor(i * extent / n)..ceil((i + 1) * extent / n)`.
    /// The builder makes it a `Reduce` or a `Pool` where it can.
    AdaptivePool { kind: PoolKind, size: Vec<usize> },
    /// `(x[N, C, ...], target[rank - 2])`. An int64 target holds the spatial sizes; a float32 one holds
    /// scales, and each size is then `floor(extent * scale)` in float32.
    Resize { interpolation: Interpolation, coordinates: Coordinates },
    /// `(x[N, C, H, W], grid[N, h, w, 2])` with (x, y) in [-1, 1], or the same for volumes.
    GridSample(GridSample),
    /// `(x[N, C, H, W], boxes[R, 4], image_of_box[R])` gives `[R, C, height, width]`.
    RoiAlign(RoiAlign),
    /// `(boxes[G, M, 4], candidates[G, M])` gives the bool mask `[G, M]` of the boxes that greedy
    /// suppression keeps. Each group's boxes are (x1, y1, x2, y2), best first; those that are not
    /// candidates are ignored. A box whose end is before its start has no area.
    Nms(Nms),
    /// `(query[B, H, L, D], key[B, H, S, D], value[B, H, S, E], mask?)`:
    /// `softmax(query @ key^T * scale + mask) @ value`. The float mask broadcasts to `[B, H, L, S]`.
    Attention { scale: f32 },
    /// `(x[T, B, I], w[D, G * H, I], r[D, G * H, H], bias[D, 2 * G * H], states[D, B, H]..., lengths[B]?)`
    /// with `D` directions, `G` gates and [`Cell::states`] initial states. The bias is that of `w`, then
    /// that of `r`. Gives `y[T, D, B, H]`, which is zero past each length, then the final states.
    Rnn { cell: Cell, direction: Direction },

    /// `(x, step, zero?)`: `saturate(round_ties_even(x / step) + zero)`, in the type of `zero` (int8 or
    /// uint8), or int8 without it. `step` has the type of `x`; it and `zero` are scalars, or vectors
    /// along `axis`.
    Quantize { axis: Option<usize> },
    /// `(q, step, zero?)`: `(q - zero) * step`, in the type of `step`, for int8, uint8 or int32 `q`.
    /// It is never folded.
    Dequantize { axis: Option<usize> },

    /// `(condition[])` with two blocks, for true and for false. They have no parameters.
    If,
    /// `(limit[], condition[], carried...)` with one block, which runs while the condition holds, at
    /// most `limit` times (`i64::MAX` for no limit). Its parameters are `(iteration[], carried...)` and
    /// its results `(condition[], carried..., scanned...)`. The node gives the final carried values,
    /// then each scanned value stacked on a new first axis.
    Loop,
    /// An operator that is only passed through to ONNX.
    Custom(Box<Custom>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Custom {
    pub domain: String,
    pub name: String,
    pub attributes: Vec<(String, CustomAttribute)>,
    pub results: Vec<Type>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CustomAttribute {
    Int(i64),
    Float(f32),
    Text(String),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Texts(Vec<String>),
}

impl Op {
    /// The operator without its settings, as in `Conv`, `Add` or `Relu`.
    pub fn name(&self) -> String {
        let mut text = match self {
            Self::Unary(kind) => format!("{kind:?}"),
            Self::Activation(kind) => format!("{kind:?}"),
            Self::Binary(kind) => format!("{kind:?}"),
            Self::Reduce { kind, .. } => format!("Reduce{kind:?}"),
            _ => format!("{self:?}"),
        };
        text.truncate(text.find(['(', ' ']).unwrap_or(text.len()));
        text
    }
}
