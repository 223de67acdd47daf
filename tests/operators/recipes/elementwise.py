"""Activations, unary and binary arithmetic, comparisons and casts."""

import numpy as np
import paddle as P
import paddle.nn.functional as F

from kit import (
    VERSION_DEPENDENT,
    C,
    L,
    N,
    const,
    f32,
    f64,
    family,
    given,
    i32,
    i64,
    label,
    mask,
    pos,
    raw,
    weight,
)

case = family("unary")
for name in "abs asinh atan ceil cos cosh erf exp expm1 floor sign sin sinh square tanh trunc".split():
    case(name, getattr(P, name), f32(N, 5))
for name in "log log10 log1p log2 reciprocal rsqrt sqrt".split():
    case(name, getattr(P, name), pos(N, 5))
for name in "acos asin atanh tan".split():
    case(name, getattr(P, name), f32(N, 5, lo=-0.9, hi=0.9))
case("acosh", P.acosh, f32(N, 5, lo=1.1, hi=4))
case("log1p_tiny", lambda x: P.log1p(x) * 1e7, f32(6, lo=1e-8, hi=1e-6))
case(
    "round_half",
    P.round,
    given([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5], [-3.5, -0.4, 0.6, 3.5, 4.5, 7], "float32"),
    tags=VERSION_DEPENDENT,
)
case("float64", lambda x: [P.abs(x), P.exp(x), P.floor(x), P.sin(x), P.tanh(x)], f64(2, 3))
case("int64", lambda x: [P.abs(x), P.square(x), -x], i64(2, 3))
case("rank0", lambda x: [P.exp(x), F.relu(x), F.sigmoid(x)], f32())
case(
    "non_finite",
    lambda x: [P.isnan(x), P.isinf(x), P.isfinite(x)],
    given([0, np.nan, np.inf, -np.inf], [-np.inf, 3e38, np.nan, 1], "float32"),
)
# The first versions give one answer for the whole tensor.
NAN_THEN_INFINITY = given([[0, np.nan], [1, 2]], [[0, 1], [np.inf, 2]], "float32")
for kind in "isnan", "isinf":
    case(f"{kind}_v1", raw(kind, outputs="Out:bool"), NAN_THEN_INFINITY, only="legacy")
case(
    "isfinite_v1",
    raw("isnan", outputs="Out:bool"),
    given([[0, np.nan], [1, 2]], [[0, 1], [3, 2]], "float32"),
    saved_as={"isnan": "isfinite"},
    formula=lambda x: np.isfinite(x).all().reshape(1),
)
case("scale", P.scale, f32(N, 3), scale=1.5, bias=-0.5)
case("scale_bias_first", P.scale, f32(N, 3), scale=1.5, bias=-0.5, bias_after_scale=False)
case("scale_tensor", P.scale, f32(N, 3), f32(1), bias=1.0)
case("scale_int_fraction", P.scale, i32(2, 5), scale=2.5, bias=1.5)
case("scale_int64_large", lambda x: x * 3 + 1, i64(4, lo=2**40, hi=2**41))
case("pow_square", P.pow, f32(N, 3), y=2.0)
case("pow_fraction", P.pow, pos(N, 3), y=-0.75)
case("pow_int", P.pow, i64(2, 3), y=3)
case("clip", P.clip, f32(N, 5), min=-0.5, max=1.0)
case("clip_min_only", P.clip, f32(N, 5), min=0.25)
case("clip_tensors", P.clip, f32(N, 5), f32(1, hi=0), pos(1))
case("clip_int64", P.clip, i64(2, 5), min=-3, max=4)
case(
    "increment", lambda x: P.increment(x * 2, 3.0), f32(1), only="legacy"
)  # Saving as PIR prunes the in-place operator.
for source, target in [
    (f32(N, 4, lo=-9, hi=9), "int32"),
    (f32(N, 4), "float64"),
    (i64(N, 4, lo=-1, hi=2), "bool"),
    (mask(N, 4), "float32"),
    (i32(N, 4), "int64"),
    (f64(N, 4, lo=-9, hi=9), "int64"),
    (f32(N, 4, lo=0, hi=255), "uint8"),
    (f32(N, 4), "bool"),
]:
    case(f"cast_{source.dtype}_{target}", P.cast, source, dtype=target)
case("cast_through_float16", lambda x: x.astype("float16").astype("float32"), f32(2, 4), atol=1e-3)
case("round_decimals", P.round, f32(N, 6, lo=-30, hi=30), decimals=1, only="pir")
case("round_below_half", P.round, given([0.49999997, -0.49999997, 8388609], [1.4999999, 0, -7], "float32"))
case("real_of_int", lambda x: [P.log(x), P.exp(x)], i64(2, 3, lo=1, hi=5))
case("sign_int", P.sign, i32(N, 5), only="pir")
case("logit", P.logit, f32(N, 5, lo=0, hi=1), eps=0.1)
case("clip_max_only_int32", P.clip, i32(N, 5), max=2)
case("clip_float64", P.clip, f64(N, 5), min=-0.1, max=0.3)
case("scale_float64", P.scale, f64(N, 3), scale=0.1, bias=0.3)
case("scale_rank0", lambda x: 2 - x / 4, f32())
case("pow_factor_tensor", raw("pow", "X FactorTensor"), pos(N, 3), f32(1), factor=1.0, only="legacy")
case("empty", lambda x: [P.exp(x), x * 2 + 1, x.astype("int64")], f32((0, 2), 3))

case = family("activation")
WIDE = f32(N, 12, lo=-8, hi=8)
for name in "relu relu6 sigmoid silu swish mish hardswish hardsigmoid log_sigmoid softsign tanhshrink gelu selu softplus".split():
    case(name, getattr(F, name), WIDE)
case("gelu_tanh", F.gelu, WIDE, approximate=True)
case("elu", F.elu, WIDE, alpha=0.5)
case("celu", F.celu, WIDE, alpha=1.5)
case("selu_custom", F.selu, WIDE, scale=1.5, alpha=2.0)
case("leaky_relu", F.leaky_relu, WIDE, negative_slope=0.2)
case("leaky_relu_steep", F.leaky_relu, WIDE, negative_slope=1.5)
case("hardsigmoid_custom", F.hardsigmoid, WIDE, slope=0.2, offset=0.4)
case("hardtanh", F.hardtanh, WIDE, min=-2.0, max=3.0)
case("hardshrink", F.hardshrink, WIDE, threshold=2.5)
case("softshrink", F.softshrink, WIDE, threshold=2.5)
case("softplus_beta_threshold", F.softplus, WIDE, beta=0.5, threshold=1.0)
case("thresholded_relu", F.thresholded_relu, WIDE, threshold=2.0)
case("stanh", P.stanh, WIDE, scale_a=0.5, scale_b=1.5)
case(
    "large_arguments",
    lambda x: [F.softplus(x), F.log_sigmoid(x), F.mish(x), F.silu(x)],
    given([-120, -30, 30, 120], [-95, -50, 50, 95], "float32"),
)
case("prelu_all", F.prelu, f32(N, 3, 2, 2), weight(1))
case("prelu_channel", F.prelu, f32(N, 3, 3, 3), weight(3))
case("prelu_channel_nhwc", F.prelu, f32(N, 3, 3, 3), weight(3), data_format="NHWC")
case("prelu_rank2", F.prelu, f32(N, 3), weight(3))
case("prelu_element", raw("prelu", "X Alpha"), f32(N, 3, 2, 2), weight(1, 3, 2, 2), mode="element")
for axis in -1, 0, 1:
    case(label("softmax", axis), F.softmax, f32(N, 3, L), axis=axis)
case("softmax_rank0", F.softmax, f32())
case("log_softmax", F.log_softmax, f32(N, 3, 4), axis=1)
case(
    "dropout_upscale",
    raw("dropout", "X", "Out _Mask:uint8"),
    f32(N, 4),
    dropout_prob=0.3,
    is_test=True,
    dropout_implementation="upscale_in_train",
)
case("dropout_downscale", F.dropout, f32(N, 4), p=0.3, training=False, mode="downscale_in_infer")
case("hard_swish_attributes", raw("hard_swish"), WIDE, threshold=4.0, scale=3.0, offset=1.0, only="legacy")
case("mish_threshold", raw("mish"), WIDE, threshold=1.0)
case("thresholded_relu_value", F.thresholded_relu, WIDE, threshold=1.0, value=-2.0, only="pir")
case("celu_negative_alpha", F.celu, f32(N, 12), alpha=-1.5)
case("rrelu", F.rrelu, WIDE, lower=0.1, upper=0.3, training=False, only="pir")
case("maxout", F.maxout, f32(N, 6, 2, 2), groups=2)
case("maxout_last", F.maxout, f32(N, 2, 2, 6), groups=3, axis=-1)
case("glu", F.glu, f32(N, 6))
case(
    "swiglu",
    lambda x, y: [P.incubate.nn.functional.swiglu(x), P.incubate.nn.functional.swiglu(x, y)],
    f32(N, 6),
    f32(N, 6),
    only="pir",
)
case("log_softmax_rank0", F.log_softmax, f32())
case("prelu_rank3", F.prelu, f32(N, 3, L), weight(3), data_format="NCL")

case = family("binary")
for name in "add subtract multiply divide maximum minimum".split():
    case(name, getattr(P, name), f32(N, 1, 4), pos(L, 1))
    case(f"{name}_int", getattr(P, name), i32(2, 6), i32(6, lo=1, hi=5))
for name, axis, shape in (
    ("add", 1, (3,)),
    ("sub", 0, (3, 3)),
    ("mul", 1, (3, 3)),
    ("div", 2, (3,)),
    ("max", 1, (3, 1)),
    ("min", 0, (3,)),
):
    case(f"{name}_axis{axis}", raw(f"elementwise_{name}", "X Y"), pos(3, 3, 3, 3), pos(*shape), axis=axis)
# Paddle's translator loses `axis` in these two.
case("pow_axis1", raw("elementwise_pow", "X Y"), pos(3, 3, 3, 3), pos(3), axis=1, only="legacy")
case("sub_axis_smaller_x", raw("elementwise_sub", "X Y"), f32(3), f32(N, 3, 3), axis=1, only="legacy")
case("add_axis_dynamic", raw("elementwise_add", "X Y"), f32(N, C, L), f32(C), axis=1)
case("add_dynamic_one", P.add, f32((1, 3), 4), f32((2, 1), 4))
case("rank0", lambda x, y, z: [x + y, y * z], f32(N, 3), f32(), f32())
case("float64", lambda x, y: (x - y) / y, f64(2, 3), f64(3, lo=1))
DIVIDENDS, DIVISORS = (
    ([7, -7, 7, -7, 6, -6, 0, 1], [9, -9, 5, -1, -8, 8, 3, -3]),
    ([2, 2, -2, -2, 3, 3, -5, -4], [4, 4, -3, 5, -4, -3, 7, -7]),
)
for dtype in "int32", "int64", "float32":
    case(f"floor_divide_{dtype}", P.floor_divide, given(*DIVIDENDS, dtype), given(*DIVISORS, dtype))
    case(f"remainder_{dtype}", P.remainder, given(*DIVIDENDS, dtype), given(*DIVISORS, dtype))
case("pow", P.pow, pos(N, 3), f32(3))
case("pow_int", P.pow, i64(2, 3, lo=-4, hi=5), i64(3, lo=0, hi=4))
case("atan2", P.atan2, f32(N, 6), f32(N, 6))
case(
    "atan2_on_axes",
    P.atan2,
    given([0, 0, 1, -1, 0], [2, -2, 0, 0, 0], "float32"),
    given([1, -1, 0, 0, 0], [0, 0, -3, 3, 0], "float32"),
)
case("add_n", lambda *xs: P.add_n(list(xs)), f32(N, 3), f32(N, 3), f32(N, 3))
case("add_n_single", lambda x: P.add_n([x]), f32(N, 3))
case("many_parameters", lambda x, *ws: [x * w for w in ws], f32(3), *(weight(3) for _ in range(12)))
case("add_axis_trailing_ones", raw("elementwise_add", "X Y"), f32(N, 3, 4, 5), f32(3, 1), axis=1)
case("mul_axis_same_rank", raw("elementwise_mul", "X Y"), f32(N, 3, 4, 5), f32(N, 3, 1, 1), axis=0)
case(
    "floordiv_axis",
    raw("elementwise_floordiv", "X Y"),
    i64(2, 3, 3),
    i64(3, lo=1, hi=4),
    axis=1,
    only="legacy",
)
case("multiply_bool", P.multiply, mask(N, 4), mask(4))
case("mixed_types", lambda x, y, n: [x + y, n / 2, n * 0.5], f32(2, 3), f64(3), i64(3))
case(
    "fmax_fmin",
    lambda x, y: [P.fmax(x, y), P.fmin(x, y)],
    given([1, np.nan, 3], [np.nan, 0, -1], "float32"),
    given([np.nan, 2, 1], [4, 1, -2], "float32"),
)
case("heaviside", P.heaviside, i32(2, 6, lo=-1, hi=2).to("float32"), f32(6))
case("lerp", P.lerp, f32(N, 3), f32(3), f32(N, 1))
case("copysign", lambda x, y: P.copysign(x, y), f32(N, 3), f32(3), only="pir")
case("empty", P.add, f32((0, 2), 3), f32(3), only="pir")

case = family("logic")
for name in "equal not_equal less_than less_equal greater_than greater_equal".split():
    case(
        name,
        lambda a, b, x, y, f: [f(a, b), f(x, y)],
        i64(N, 6, lo=-2, hi=2),
        i64(6, lo=-2, hi=2),
        f32(N, 1),
        f32(4),
        f=getattr(P, name),
    )
case(
    "equal_close_floats",
    P.equal,
    given([1, 1.25, 1e-9, 2], [0.5, 0.75, 0, 3], "float32"),
    given([1, 1.5, 2e-9, 2.5], [0.25, 0.75, 5e-9, 3], "float32"),
    tags=VERSION_DEPENDENT,
)
case("equal_fractions", P.equal, i32(2, 8, lo=0, hi=4).to("float32").map(lambda v: v / 4), const([0.25]))
case("equal_bool", P.equal, mask(2, 4), mask(4))
for name in "and or xor".split():
    case(f"logical_{name}", getattr(P, f"logical_{name}"), mask(N, 4), mask(4))
    case(f"bitwise_{name}_int", getattr(P, f"bitwise_{name}"), i32(N, 4), i32(4))
case("bitwise_bool", lambda x, y: [x & y, x | y, x ^ y, ~x], mask(N, 4), mask(N, 4))
case("logical_and_float", P.logical_and, i32(2, 6, lo=-1, hi=2).to("float32"), f32(6))
case("logical_not", P.logical_not, mask(N, 4))
case("bitwise_not_int", P.bitwise_not, i64(N, 4))
case("where", P.where, mask(N, 4), f32(N, 4), f32(N, 4))
case("where_broadcast", P.where, mask(3, 1), i64(1, 4), i64(3, 4))
case(
    "equal_infinities",
    P.equal,
    given([np.inf, -np.inf, np.nan], [np.inf, 1, 0], "float32"),
    const([np.inf, -np.inf, 0]),
)
case("less_than_bool", P.less_than, mask(2, 4), mask(4))
case(
    "isclose",
    P.isclose,
    given([1, 1.05, 2, np.inf, np.nan], [0, 0.2, -3, 1, 5], "float32"),
    const([1, 1, 3, np.inf, np.nan]),
    rtol=0.1,
    atol=0.01,
    equal_nan=True,
)
case("allclose", P.allclose, given([1, 2.01], [1, 3], "float32"), const([1, 2]), rtol=0.1)
case("equal_all", P.equal_all, given([1, 2], [1, 3]), const([1, 2], "int32"))
case("masked_fill", P.masked_fill, f32(N, 4), mask(4), value=-3.0)
case("is_empty", P.is_empty, f32((0, 2), 3))
