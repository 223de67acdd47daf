"""Further attribute forms of the quantization operators."""

import paddle as P
import paddle.nn.functional as F

from kit import N, const, f32, family, label, op, pos, raw, weight
from quantization import ZERO_DTYPE, dequantize, levels, per_channel, per_tensor, qdq, quantize

case = family("quantize_linear", "core", "int8")
for bits in 2, 16:
    case(f"qdq_{bits}_bits", qdq, f32(2, 9), *per_tensor(1.5), bits=bits, round_type=1, tags="dequantize_linear")
case("qdq_scale_input", qdq, f32(2, 6), pos(1), const([0], ZERO_DTYPE), tags="dequantize_linear")
case("channel_scale_input", quantize, f32(N, 3, 2), pos(3), const([0, 0, 0], ZERO_DTYPE), axis=1)
case("qdq_zero_channel", qdq, f32(3, 4), const([1.5, 0, 0.5]), const([0, 0, 0], ZERO_DTYPE), axis=0, tags="dequantize_linear")
case("qdq_other_scale", lambda x, s, z, t: dequantize(quantize(x, s, z), t, z), f32(2, 6), *per_tensor(1.5), const([0.5]), tags="dequantize_linear")
case("qdq_across_transpose", lambda x, s, z: dequantize(quantize(x, s, z).T, s, z), f32(2, 6), *per_tensor(1.5), tags="dequantize_linear")

case = family("dequantize_linear", "core", "int8", atol=1e-4)
case("weight_4_bits", lambda x, w, s, z: P.matmul(x, dequantize(w, s, z, 1, bits=4)), f32(N, 4), levels(4, 3).map(lambda v: v // 16), *per_channel(3))
case("weight_out_of_range", lambda x, w, s, z: x + dequantize(w, s, z), f32(3), const([-300, 5, 128]), *per_tensor(2.0))
case("weight_fractional", lambda x, w, s, z: x + dequantize(w, s, z), f32(3), const([-1.5, 5, 0.25]), *per_tensor(2.0))
case("weight_negative_scale", lambda x, w, s, z: x + dequantize(w, s, z, 0), f32(3), levels(3), const([1.5, -2, 0]), const([0, 0, 0], ZERO_DTYPE))
case("conv_batch_norm", lambda x, xs, xz, w, ws, wz, m, v, g, b, ys, yz: qdq(F.relu(F.batch_norm(F.conv2d(qdq(x, xs, xz), dequantize(w, ws, wz, 0)), m, v, g, b)), ys, yz),
     f32(N, 3, 4, 4), *per_tensor(2.25), levels(4, 3, 3, 3), *per_channel(4), weight(4), pos(4).param, weight(4), weight(4), *per_tensor(6.0), tags="quantize_linear")

case = family("fake_quant", "core", "int8")
case("moving_average_4_bits", raw("fake_quantize_dequantize_moving_average_abs_max", "X InScale", "Out _OutScale"), f32(N, 8), const([1.5]), bit_length=4, is_test=True)
case("moving_average_saturates", raw("fake_quantize_dequantize_moving_average_abs_max", "X InScale", "Out _OutScale"), f32(N, 8), const([0.5]), is_test=True)


def quantized(x, scale):
    return op("fake_quantize_range_abs_max", "Out _OutScale", X=x, InScale=scale, is_test=True)


for rank, x in (2, f32(N, 6)), (3, f32(N, 2, 6)):
    case(label("matmul_two_scales", rank), lambda x, xs, w, ws, rank: op(
        "fake_channel_wise_dequantize_max_abs", X=P.matmul(quantized(x, xs), w), Scales=[ws, xs], quant_bits=[8, 8], quant_axis=1, x_num_col_dims=rank - 1),
        x, const([2.25]), levels(6, 4), pos(4).param, rank=rank, atol=1e-4)
case("conv_one_scale", lambda x, xs, w: op("fake_dequantize_max_abs", X=F.conv2d(quantized(x, xs), w), Scale=xs, max_range=127 * 127 / 0.8),
     f32(N, 2, 4, 4), const([2.25]), levels(3, 2, 3, 3), atol=1e-4)
case("conv_trained", lambda x, xs, w: F.conv2d(
    op("fake_quantize_dequantize_moving_average_abs_max", "Out _OutScale", X=x, InScale=xs, is_test=True),
    op("fake_channel_wise_quantize_dequantize_abs_max", "Out _OutScale", X=w, quant_axis=0)), f32(N, 2, 4, 4), const([2.25]), weight(3, 2, 3, 3), atol=1e-4, only="legacy")
