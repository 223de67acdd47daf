"""Inputs and settings at the edges, where a natural formula and Paddle's kernel part ways."""

import numpy as np
import paddle as P
import paddle.nn.functional as F

from kit import DATA_DEPENDENT, IS_PADDLE_3, H, N, W, const, f32, family, given, label, op, raw, weight
from quantization import per_tensor, qdq

PIR = dict(only="pir")

case = family("corner")
for exclusive in True, False:
    for kernel, stride, pad in (5, 5, 2), (1, 3, 0), (2, 4, 1), (2, 7, 1):
        case(label("average_past_end", exclusive, kernel, stride), F.avg_pool2d, f32(1, 2, (6, 12), (12, 7)),
             kernel_size=kernel, stride=stride, padding=pad, ceil_mode=True, exclusive=exclusive)
case("average_past_end_3d", F.avg_pool3d, f32(1, 1, 4, 4, 8), kernel_size=2, stride=5, ceil_mode=True)

SIGNS = given([3, 3, -2, 0, 2], [1, -1, 4, 2, 0], "float32"), given([-0.0, 0.0, -0.0, -1, -np.inf], [-0.0, 0, 1, -1, -0.0], "float32")
case("copysign_of_zero", lambda x, y: P.copysign(x, y), *SIGNS, **PIR)
case("atan2_of_zeros", P.atan2, given([-0.0, 0, 0, -0.0, np.inf], [0, 1, -1, -0.0, -np.inf], "float32"), given([-1, -1, -0.0, -0.0, np.inf], [0, -0.0, 0, 2, -np.inf], "float32"))

# Python emits these only in CUDA builds, but they have CPU kernels.
for name, unbiased, correction in ("default", False, 1.0), ("biased", False, 0.0), ("fraction", True, 2.5), ("past_count", False, 7.0):
    for kind in "var", "std":
        case(f"{kind}_{name}", lambda x, kind, settings: getattr(P._C_ops, kind)(x, [1], False, *settings), f32(N, 5), kind=kind, settings=(unbiased, correction), **PIR)
case("nansum", lambda x: P._C_ops.nansum(x, [1], None, True), f32(N, 5).map(lambda v: np.where(v > 1, np.nan, v)), **PIR)
case("linear_v2", lambda x, w, b: P._C_ops.linear_v2(x, w, b, True), f32(N, 3, 4), weight(5, 4), weight(5), **PIR)

case = family("corner", "varying-rank")
MAP = f32(N, 2, (1, 4), (1, 3))
case("squeeze_output", P.squeeze, MAP, axis=[2, 3])
case("squeeze_one_of_two", P.squeeze, f32(N, 2, (1, 4), (5, 1)), axis=[2, 3])
case("squeeze_unlisted", lambda x, w: P.matmul(P.squeeze(x), w), f32((1, 3), 4, 1), weight(4, 2))
case("squeeze_softmax", lambda x: F.softmax(P.squeeze(x, [2, 3]), axis=1), MAP)
case("squeeze_pooler", lambda x, w, b: P.tanh(P.matmul(P.squeeze(x, 1), w) + b), f32(N, (5, 1), 4), weight(4, 3), weight(3))
case = family("corner")
case("squeeze_reshape", lambda x: P.reshape(P.squeeze(x, [2, 3]), [-1, 2]), MAP)
case("squeeze_first_token", lambda x: P.tanh(P.squeeze(x[:, :1], 1)), f32(N, (5, 1), 4))

case = family("corner", DATA_DEPENDENT)
BOXES = {
    "swapped": ([[0, 0, 10, 10], [10, 10, 0, 0], [8, 2, 3, 6], [20, 20, 25, 25]], [[10, 10, 0, 0], [0, 0, 10, 10], [2, 7, 6, 3], [30, 0, 20, 5]]),
    "flat": ([[1, 1, 1, 5], [1, 2, 1, 6], [0, 0, 4, 4], [9, 9, 9, 9]], [[3, 3, 3, 3], [3, 3, 3, 3], [0, 3, 6, 3], [0, 0, 6, 6]]),
    "near": ([[0, 0, 0.1, 9], [0.2, 0, 0.3, 9], [5, 5, 9, 9], [5, 5, 9, 8]], [[0, 0, 4, 4], [4.5, 0, 9, 4], [0, 0, 4, 3], [7, 7, 9, 9]]),
}
SCORES = given([[[0.9, 0.8, 0.7, 0.6]]], [[[0.9, 0.8, 0.7, 0.6]]], "float32")
for name, (first, second) in BOXES.items():
    boxes = given([first], [second], "float32")
    for normalized in True, False:
        case(label("nms", name, normalized), raw("multiclass_nms3", "BBoxes Scores", "Out Index:int32 NmsRoisNum:int32"), boxes, SCORES,
             background_label=-1, score_threshold=0.1, nms_top_k=-1, keep_top_k=10, nms_threshold=0.4, normalized=normalized)
    case(f"plain_nms_{name}", lambda x: P.vision.ops.nms(x, 0.4), given(first, second, "float32"))
    case(f"matrix_nms_{name}", lambda x, s: P.vision.ops.matrix_nms(x, s, 0.1, 0.05, -1, -1, background_label=-1)[:2], boxes, SCORES)

case = family("interpolate", atol=1e-4)
case("v1_nearest_fraction", raw("nearest_interp"), f32(1, 2, H, W), scale=1.7, interp_method="nearest", align_corners=False)

case = family("quantize_linear", "core", "int8")
TIES = given([[0.5, 1.5, 2.5, -0.5], [-2.5, -127.6, -300, 126.5]], [[3.5, 4.5, -4.5, 0.49], [-128, 200, 62.5, -63.5]], "float32")
for rule in 0, 1:
    case(f"before_layer_round_{rule}", lambda x, s, z, w, rule: P.matmul(qdq(x, s, z, round_type=rule), w), TIES, *per_tensor(127.0), const(np.eye(4)),
         rule=rule, tags="dequantize_linear", atol=1e-4)
case("before_layer_trained", lambda x, s, w: P.matmul(op("fake_quantize_dequantize_moving_average_abs_max", "Out _OutScale", X=x, InScale=s, is_test=True), w),
     TIES, const([127.0]), const(np.eye(4)), atol=1e-4)
for low, high in ((-127, 127), (0, 255)) if IS_PADDLE_3 else ():
    case(label("bounds", low, high), raw("quantize_linear", "X Scale ZeroPoint", "Y"), TIES, *per_tensor(127.0), quant_axis=-1, qmin=low, qmax=high, only="legacy")
