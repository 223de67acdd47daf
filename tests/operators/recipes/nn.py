"""Convolution, pooling, normalisation and recurrent layers."""

import paddle as P
import paddle.nn.functional as F
from paddle.vision.ops import deform_conv2d

from kit import D, H, L, N, W, distinct, f32, f64, family, given, label, pos, raw, weight

case = family("conv", atol=1e-4)
IMAGE, IMAGE_NHWC = f32(N, 2, H, W), f32(N, H, W, 2)
for name, attributes in {
    "plain": {},
    "stride_pad": dict(stride=[2, 1], padding=[1, 2]),
    "asymmetric": dict(padding=[0, 1, 2, 0]),
    "dilated": dict(dilation=2, padding=1),
    "same": dict(padding="SAME"),
    "same_stride": dict(padding="SAME", stride=2),
    "same_dilated": dict(padding="SAME", dilation=2),
    "valid": dict(padding="VALID", stride=2),
}.items():
    case(f"2d_{name}", F.conv2d, IMAGE, weight(3, 2, 3, 2), **attributes)
    case(f"2d_transpose_{name}", F.conv2d_transpose, f32(1, 2, D, (6, 5)), weight(2, 2, 3, 2), **attributes)
case("2d_bias", F.conv2d, IMAGE, weight(3, 2, 1, 1), weight(3))
case("2d_groups", F.conv2d, f32(1, 4, 4, 4), weight(6, 2, 3, 3), groups=2)
case("2d_nhwc", F.conv2d, IMAGE_NHWC, weight(3, 2, 3, 3), weight(3), padding=[1, 0], data_format="NHWC")
case("2d_weight_input", F.conv2d, f32(1, 2, 5, 5), f32(3, 2, 3, 3))
case("2d_float64", F.conv2d, f64(1, 2, 4, 4), f64(2, 2, 3, 3).param)
case(
    "depthwise",
    raw("depthwise_conv2d", "Input Filter", "Output"),
    IMAGE,
    weight(2, 1, 3, 3),
    groups=2,
    paddings=[1, 1],
    strides=[2, 2],
)
case("depthwise_multiplier", F.conv2d, f32(1, 2, 5, 5), weight(4, 1, 3, 3), groups=2, padding="SAME")
case("1d", F.conv1d, f32(N, 2, H), weight(3, 2, 3), weight(3), stride=2, padding=1)
case("3d", F.conv3d, f32(N, 2, 3, 4, L), weight(2, 2, 2, 3, 2), padding=[1, 0, 1], stride=[1, 2, 1])
case(
    "3d_asymmetric", F.conv3d, f32(1, 2, 3, 3, 3), weight(2, 1, 2, 2, 2), padding=[1, 0, 0, 2, 0, 1], groups=2
)
case(
    "3d_ndhwc_same", F.conv3d, f32(1, 3, 4, 4, 2), weight(2, 2, 2, 3, 3), padding="SAME", data_format="NDHWC"
)
case(
    "2d_transpose_output_padding",
    F.conv2d_transpose,
    f32(N, 2, 3, 3),
    weight(2, 3, 3, 3),
    weight(3),
    stride=2,
    padding=1,
    output_padding=[1, 0],
)
case(
    "2d_transpose_output_size",
    F.conv2d_transpose,
    f32(1, 2, 3, 3),
    weight(2, 2, 3, 3),
    stride=2,
    output_size=[8, 7],
)
case("2d_transpose_groups", F.conv2d_transpose, f32(1, 4, 3, 3), weight(4, 3, 2, 2), stride=2, groups=2)
case(
    "2d_transpose_depthwise",
    F.conv2d_transpose,
    f32(N, 3, 3, 3),
    weight(3, 1, 4, 4),
    stride=2,
    padding=1,
    groups=3,
)
case(
    "2d_transpose_nhwc", F.conv2d_transpose, f32(1, 3, 4, 2), weight(2, 3, 2, 2), stride=2, data_format="NHWC"
)
case(
    "3d_transpose", F.conv3d_transpose, f32(N, 2, 2, 2, 3), weight(2, 2, 2, 3, 2), stride=2, padding=[0, 1, 0]
)
case("deformable_v1", deform_conv2d, f32(1, 2, 5, 5), f32(1, 18, 3, 3), weight(3, 2, 3, 3))
case(
    "deformable_v2",
    lambda x, o, w, m: deform_conv2d(x, o, w, padding=1, mask=m),
    f32(N, 2, 4, 4),
    f32(N, 18, 4, 4),
    weight(3, 2, 3, 3),
    pos(N, 9, 4, 4),
)
case(
    "deformable_groups",
    lambda x, o, w, m: deform_conv2d(x, o, w, stride=2, dilation=2, deformable_groups=2, groups=2, mask=m),
    f32(1, 4, 6, 6),
    f32(1, 16, 2, 2),
    weight(4, 2, 2, 2),
    pos(1, 8, 2, 2),
)
case(
    "2d_transpose_output_size_dynamic",
    F.conv2d_transpose,
    f32(N, 2, 3, 3),
    weight(2, 2, 3, 3),
    stride=3,
    padding=1,
    output_size=[9, 8],
)
case(
    "2d_transpose_output_size_input",
    lambda x, w, s: F.conv2d_transpose(x, w, stride=2, output_size=s),
    f32(1, 2, 3, 3),
    weight(2, 2, 3, 3),
    given([7, 8], [8, 7]),
)
case(
    "2d_transpose_same_fixed",
    F.conv2d_transpose,
    f32(1, 2, 4, 5),
    weight(2, 2, 4, 3),
    stride=2,
    padding="SAME",
)
case(
    "2d_transpose_output_padding_only",
    F.conv2d_transpose,
    f32(N, 2, L, 3),
    weight(2, 2, 2, 2),
    stride=3,
    output_padding=2,
)
case("1d_transpose", F.conv1d_transpose, f32(N, 2, L), weight(2, 3, 3), weight(3), stride=2, padding=1)
case(
    "3d_transpose_ndhwc",
    F.conv3d_transpose,
    f32(1, 2, 2, 3, 2),
    weight(2, 1, 2, 2, 2),
    stride=2,
    groups=2,
    data_format="NDHWC",
)

case = family("pool")
for kind, pool in ("max", F.max_pool2d), ("avg", F.avg_pool2d):
    case(f"{kind}_plain", pool, IMAGE, kernel_size=2)
    case(f"{kind}_padded", pool, IMAGE, kernel_size=3, stride=2, padding=1)
    case(f"{kind}_ceil", pool, IMAGE, kernel_size=[2, 3], stride=2, ceil_mode=True)
    case(f"{kind}_ceil_padded", pool, f32(1, 2, 6, 7), kernel_size=3, stride=2, padding=1, ceil_mode=True)
    case(f"{kind}_same", pool, IMAGE, kernel_size=3, stride=2, padding="SAME")
    case(f"{kind}_valid", pool, IMAGE, kernel_size=3, stride=2, padding="VALID")
    case(f"{kind}_asymmetric", pool, f32(1, 2, 5, 5), kernel_size=3, stride=1, padding=[0, 1, 2, 0])
    case(f"{kind}_nhwc", pool, IMAGE_NHWC, kernel_size=[3, 2], stride=2, data_format="NHWC")
    case(
        f"{kind}_global",
        raw("pool2d"),
        IMAGE,
        pooling_type=kind,
        ksize=[2, 2],
        paddings=[1, 1],
        global_pooling=True,
    )
    case(f"{kind}_1d", getattr(F, f"{kind}_pool1d"), f32(N, 2, H), kernel_size=3, stride=2, padding=1)
    case(
        f"{kind}_3d",
        getattr(F, f"{kind}_pool3d"),
        f32(N, 1, D, 4, 5),
        kernel_size=[2, 3, 2],
        stride=2,
        padding=[0, 1, 0],
        ceil_mode=True,
    )
    for name, x, size in (
        ("one", IMAGE, 1),
        ("divisible", f32(N, 2, 6, 4), [3, 2]),
        ("uneven", f32(1, 2, 7, 5), [3, 4]),
        ("dynamic", IMAGE, [2, 3]),
    ):
        case(f"adaptive_{kind}_{name}", getattr(F, f"adaptive_{kind}_pool2d"), x, output_size=size)
case("avg_inclusive", F.avg_pool2d, IMAGE, kernel_size=3, stride=2, padding=1, exclusive=False)
case(
    "avg_inclusive_ceil",
    F.avg_pool2d,
    f32(1, 2, 6, 6),
    kernel_size=3,
    stride=2,
    padding=1,
    exclusive=False,
    ceil_mode=True,
)
case(
    "max_ceil_window_in_padding",
    F.max_pool2d,
    f32(1, 1, 5, 5),
    kernel_size=2,
    stride=2,
    padding=1,
    ceil_mode=True,
)
case("adaptive_avg_larger", F.adaptive_avg_pool2d, f32(1, 2, 2, 3), output_size=[3, 5])
case("adaptive_avg_nhwc", F.adaptive_avg_pool2d, f32(N, 4, 6, 2), output_size=2, data_format="NHWC")
case("adaptive_avg_3d", F.adaptive_avg_pool3d, f32(1, 2, 4, 5, 3), output_size=[2, 2, 1])
case("max_indices", F.max_pool2d, distinct(N, 2, 5, 6), kernel_size=3, stride=2, padding=1, return_mask=True)
case("max_indices_3d", F.max_pool3d, distinct(1, 2, 4, 4, 2), kernel_size=2, return_mask=True)
case("adaptive_max_indices", F.adaptive_max_pool2d, distinct(1, 2, 4, 6), output_size=2, return_mask=True)
case("kernel_larger_than_input", lambda x: [F.max_pool2d(x, 3, 3), F.avg_pool2d(x, 3, 3)], f32(N, 2, 2, 7))
case(
    "avg_inclusive_asymmetric",
    F.avg_pool2d,
    IMAGE,
    kernel_size=3,
    stride=2,
    padding=[0, 1, 2, 0],
    exclusive=False,
)
case("avg_inclusive_same", F.avg_pool2d, IMAGE, kernel_size=3, stride=2, padding="SAME", exclusive=False)
case("avg_divisor", F.avg_pool2d, IMAGE, kernel_size=2, divisor_override=3)
case("max_3d_ndhwc", F.max_pool3d, f32(N, 4, 4, 5, 2), kernel_size=2, data_format="NDHWC")
case("adaptive_avg_1d", F.adaptive_avg_pool1d, f32(N, 2, H), output_size=3)
case(
    "adaptive_avg_size_input",
    lambda x, y: F.adaptive_avg_pool2d(x, [P.shape(y)[0], P.shape(y)[1]]),
    IMAGE,
    f32(L, N),
)
case(
    "adaptive_max_indices_dynamic",
    F.adaptive_max_pool2d,
    distinct(N, 2, H, W),
    output_size=[3, 2],
    return_mask=True,
)
case(
    "max_indices_ceil",
    F.max_pool2d,
    distinct(N, 2, 5, 6),
    kernel_size=2,
    ceil_mode=True,
    return_mask=True,
    only="pir",
)
case("unpool", lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_mask=True), 2), distinct(N, 2, 4, 6))
case("lp", lambda x: F.lp_pool2d(x, 2.0, 2), f32(N, 2, 4, 6), only="pir")

case = family("norm", atol=1e-4)
STATISTICS = weight(3), pos(3).param, weight(3), weight(3)
for layout, shape in (
    ("NCHW", (N, 3, L, 2)),
    ("NHWC", (N, 3, 3, 3)),
    ("NC", (N, 3)),
    ("NCL", (N, 3, L)),
    ("NCDHW", (1, 3, 2, 2, 2)),
):
    case(label("batch", layout), F.batch_norm, f32(*shape), *STATISTICS, epsilon=1e-3, data_format=layout)
case("batch_sync", F.batch_norm, f32(N, 3, 2, 2), *STATISTICS, saved_as={"batch_norm": "sync_batch_norm"})
case("layer", lambda x, w, b: F.layer_norm(x, 6, w, b), f32(N, L, 6), weight(6), weight(6))
case(
    "layer_two_axes",
    lambda x, w, b: F.layer_norm(x, [3, 4], w, b, 1e-3),
    f32(N, 3, 4),
    weight(12),
    weight(12),
)
case("layer_no_affine", F.layer_norm, f32(N, 5), normalized_shape=5)
case("layer_bias_only", lambda x, b: F.layer_norm(x, 5, None, b), f32(N, 2, 5), weight(5))
case(
    "instance",
    lambda x, w, b: F.instance_norm(x, weight=w, bias=b, eps=1e-2),
    f32(N, 3, L, 4),
    weight(3),
    weight(3),
)
case("instance_no_affine_rank3", F.instance_norm, f32(N, 3, L))
for layout, shape in ("NCHW", (N, 6, L, 2)), ("NHWC", (2, 2, 3, 6)):
    case(
        label("group", layout),
        lambda x, layout: P.nn.GroupNorm(2, 6, 1e-2, data_format=layout)(x),
        f32(*shape),
        layout=layout,
    )
case("group_no_affine_rank3", raw("group_norm", "X", "Y _Mean _Variance"), f32(N, 6, 4), groups=3)
case("local_response", F.local_response_norm, f32(1, 5, 3, 3), size=3, alpha=0.5)
case("lrn_op", raw("lrn", "X", "Out _MidOut"), f32(N, 5, 2, 2), n=3, k=1.5, alpha=0.5, beta=0.75)
case(
    "data",
    raw("data_norm", "X BatchSize BatchSum BatchSquareSum", "Y _Means _Scales"),
    f32(N, 3),
    pos(3).param,
    weight(3),
    pos(3).param,
)
case("batch_no_affine", F.batch_norm, f32(N, 3, 2, 2), *STATISTICS[:2])
case("batch_own_statistics", F.batch_norm, f32(N, 3, 2, 2), *STATISTICS, use_global_stats=False, only="pir")
case("layer_statistics", raw("layer_norm", "X", "Y Mean Variance"), f32(N, 2, 4), begin_norm_axis=2)
case("instance_rank5", F.instance_norm, f32(N, 2, 2, L, 2))
case("group_rank2", raw("group_norm", "X", "Y _Mean _Variance"), f32(N, 6), groups=2)
case("lrn_op_nhwc", raw("lrn", "X", "Out _MidOut"), f32(N, 2, 2, 5), n=5, data_format="NHWC")
case(
    "spectral",
    raw("spectral_norm", "Weight U V"),
    f32(3, 2, 2, 2),
    weight(2),
    weight(12),
    dim=1,
    power_iters=2,
    eps=1e-12,
)

case = family("rnn", atol=1e-4)
LENGTHS = given([5, 2], [1, 3, 2], "int64")
for name, layer in ("lstm", P.nn.LSTM), ("gru", P.nn.GRU), ("simple", P.nn.SimpleRNN):
    case(name, lambda x, layer: layer(3, 4)(x), f32(N, L, 3), layer=layer)
    case(
        f"{name}_bidirectional_2_layers",
        lambda x, layer: layer(3, 2, 2, "bidirect")(x),
        f32(N, L, 3),
        layer=layer,
    )
    case(
        f"{name}_lengths",
        lambda x, n, layer: layer(3, 2, 1, "bidirect")(x, None, n),
        f32(N, L, 3),
        LENGTHS,
        layer=layer,
    )
case(
    "lstm_state_time_major",
    lambda x, h, c: P.nn.LSTM(3, 4, 2, time_major=True)(x, (h, c)),
    f32(L, N, 3),
    f32(2, N, 4),
    f32(2, N, 4),
)
case("gru_state", lambda x, h: P.nn.GRU(3, 4)(x, h), f32(2, 4, 3), f32(1, 2, 4))
case("simple_relu", lambda x: P.nn.SimpleRNN(3, 4, activation="relu")(x), f32(2, 4, 3))
case("lstm_cell", lambda x, h, c: P.nn.LSTMCell(3, 4)(x, (h, c))[1], f32(N, 3), f32(N, 4), f32(N, 4))
