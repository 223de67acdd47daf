//! The rewrite rules, in modules by family. A rule is one function and one row of a table here.

mod activation;
mod affine;
mod attention;
mod conv;
mod layout;
mod masks;
mod matmul;
mod norm;
mod patterns;
mod pooling;
mod projection;
mod reshaped_attention;

use umiak_ir::Binary::{Add, Div, Max, Min, Mul, PRelu, Sub};
use umiak_ir::Op;

use crate::rewriter::Rule;

/// `rule!(module::function, operators)` names a rule after its function. The operators are a pattern,
/// or `if` and a question to the schema.
macro_rules! rule {
    ($module:ident::$function:ident, if $root:path) => {
        Rule { name: stringify!($function), root: $root, apply: $module::$function }
    };
    ($module:ident::$function:ident, $root:pat) => {
        Rule { name: stringify!($function), root: |op| matches!(op, $root), apply: $module::$function }
    };
}

/// The operators that can be a step of an [`Affine`](patterns::Affine).
macro_rules! affine {
    () => {
        Op::Binary(Add | Sub | Mul | Div) | Op::ChannelAffine { .. }
    };
}

/// The elementwise operators that a change of layout may pass. Quantization stays beside its layer.
fn is_arithmetic(op: &Op) -> bool {
    op.is_elementwise() && !op.is_quantization() && *op != Op::Where
}

/// The rules for every back end. The first that matches a node wins.
pub const SHARED: &[Rule] = &[
    rule!(conv::fold_affine_into_conv, affine!()),
    rule!(conv::fold_affine_into_next_conv, Op::Conv { .. }),
    rule!(conv::fold_pad_into_conv, Op::Conv { .. }),
    rule!(conv::fold_crop_into_conv, Op::Slice { .. }),
    rule!(conv::merge_parallel_convs, Op::Binary(Add)),
    rule!(conv::merge_consecutive_convs, Op::Conv { .. }),
    rule!(pooling::average_before_conv, Op::Reduce { .. }),
    rule!(pooling::chain_max_pools, Op::Pool { .. }),
    rule!(matmul::fold_affine_into_matmul, affine!()),
    rule!(matmul::fold_affine_into_next_matmul, Op::MatMul),
    rule!(matmul::merge_consecutive_matmuls, Op::MatMul),
    rule!(norm::fold_affine_into_norm, affine!()),
    rule!(norm::recognize_norm, Op::Binary(Mul | Div)),
    rule!(norm::recognize_channel_norm, Op::Binary(Div)),
    rule!(activation::recognize_gated_activation, Op::Binary(Mul)),
    rule!(activation::recognize_hard_sigmoid, affine!()),
    rule!(activation::recognize_clip, Op::Binary(Min | Max)),
    rule!(activation::recognize_leaky_relu, Op::Binary(PRelu)),
    rule!(attention::recognize_attention, Op::MatMul),
    rule!(reshaped_attention::recognize_reshaped_attention, Op::MatMul),
    rule!(affine::merge_affines, affine!()),
    rule!(affine::factor_residual_gate, Op::Binary(Add)),
    rule!(layout::sink_transpose, if is_arithmetic),
    rule!(layout::sink_squeeze, if is_arithmetic),
    rule!(layout::merge_views, if Op::is_view),
    rule!(layout::pad_without_unit_axes, Op::Squeeze { .. }),
    rule!(layout::squeeze_instead_of_gather, Op::Gather { .. }),
    rule!(layout::merge_casts, Op::Cast(_)),
    rule!(layout::drop_expand_before_broadcast, Op::Binary(_) | Op::Where),
    rule!(layout::sink_expand, Op::Binary(Add | Sub | Mul) | Op::Cast(_) | Op::Where),
];

/// The rules that stored quantized models were calibrated after. Their plans name the layers and tensors
/// that these leave, so none may be added, removed or made to match otherwise without a new file version.
pub const BEFORE_QUANTIZATION: [&str; 24] = [
    "fold_affine_into_conv",
    "fold_affine_into_next_conv",
    "fold_pad_into_conv",
    "merge_parallel_convs",
    "merge_consecutive_convs",
    "fold_affine_into_matmul",
    "fold_affine_into_next_matmul",
    "merge_consecutive_matmuls",
    "fold_affine_into_norm",
    "recognize_norm",
    "recognize_gated_activation",
    "recognize_hard_sigmoid",
    "recognize_clip",
    "recognize_leaky_relu",
    "recognize_attention",
    "merge_affines",
    "factor_residual_gate",
    "sink_transpose",
    "sink_squeeze",
    "merge_views",
    "pad_without_unit_axes",
    "squeeze_instead_of_gather",
    "merge_casts",
    "drop_expand_before_broadcast",
];

/// On the CPU, adding a bias and splitting a result are passes over memory of their own. GPU back ends
/// get both for free, and prefer one wide projection.
pub const ONNX_RUNTIME: &[Rule] = &[
    rule!(projection::split_projection, Op::Gather { .. }),
    rule!(projection::drop_key_bias, Op::Attention { .. }),
    rule!(projection::move_value_bias, Op::MatMul),
];
