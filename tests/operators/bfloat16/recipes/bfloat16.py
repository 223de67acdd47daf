"""Models with bfloat16 weights, casts, constants, inputs and outputs."""

import paddle as P
import paddle.nn.functional as F
from paddle.static.nn import cond, while_loop

from kit import FLOAT32_TWIN, PIR, H, N, Operand, Tensor, W, bf16, const, f32, family, given, i64, index

STEP = 2**-7
exact = family("bfloat16", atol=0)
# Paddle rounds each result, and on a CPU release 2.6 rounds towards zero.
case = family("bfloat16", rtol=2 * STEP, atol=STEP)
# Paddle has no CPU kernels for these.
layers = family("bfloat16", FLOAT32_TWIN, rtol=STEP, atol=1e-4)


def narrow(x: Tensor) -> Tensor:
    return x.astype("bfloat16")


def wide(x: Tensor) -> Tensor:
    return x.astype("float32")


def stored(*dims: int) -> Operand:
    return bf16(*dims, lo=-1, hi=1).param


exact("input", wide, bf16(N, 5))
exact("to_integer", lambda x: x.astype("int32"), bf16(N, 5, lo=-900, hi=900))
exact("moves", lambda x, y: P.concat([x.transpose([1, 0]), y], 1)[1:], bf16(N, 5), stored(5, 2))
exact("embedding", F.embedding, index(7, N, 3), stored(7, 4))
exact("comparison", lambda x, y: x < y, bf16(N, 5), stored(5))
exact("past_float16", lambda x, y: wide(x) * wide(y), bf16(N, 4, hi=1e30), bf16(4, lo=0, hi=1e-20).param)
exact("weights_of_a_float32_layer", lambda x, y: x @ wide(y), f32(N, 6), stored(6, 3), atol=1e-5)

TIES = given([257, 259, 257.0001, -1e30], [1.00390625, 1.01171875, 0.1, 3e38], "float32")
rounding = exact if PIR else case
rounding("output", narrow, TIES)
rounding("round_trip", lambda x: wide(narrow(x)) / 2, TIES)
rounding("from_integer", lambda x: wide(narrow(x)), i64(N, 6, lo=-70000, hi=70000))
rounding("rounded_weights", lambda x, y: x * wide(narrow(y)), f32(N, 3), const([0.1, 257.5, -1e9]))
rounding("full", lambda x: x * wide(P.full([4], 0.1, "bfloat16")), f32(N, 4))
rounding("full_like", lambda x: P.full_like(x, 1001.5), bf16(N, 4))
rounding("product_leaves_rounded", lambda x, y: wide(x * y), bf16(N, 5), stored(5))
exact("equal_once_rounded", lambda x: narrow(x) == narrow(x + 0.25), given([512, 1], [3, 1024], "float32"))
exact("listed_values", lambda x: x * wide(P.to_tensor([0.5, -3, 1024], "bfloat16")), f32(N, 3), only="pir")

case("arithmetic", lambda x, y: P.maximum(P.scale(x * y, 0.5, 0.25), y), bf16(N, 5), stored(5))
case("branch", lambda x, y: cond(y, lambda: x * x, lambda: P.scale(x, 3.0)), bf16(N, 3), given([1], [0], "bool"))
case(
    "loop",
    lambda x, y: while_loop(lambda i, _: i < y, lambda i, v: (i + 1, P.scale(v, 2.0)), [P.zeros([1], "int64"), x])[1],
    bf16(2, 3),
    given([3], [5], "int64"),
)
# Its positions need more than 8 bits.
layers("wide_resize", F.interpolate, bf16(1, 1, 2, 300), size=[3, 701], mode="bicubic")
layers("linear", lambda x, y, z: F.gelu(F.linear(x, y, z)), bf16(N, 24), stored(24, 8), stored(8))
layers("long_mean", lambda x: x.mean(1), bf16(N, 1001, lo=1))


def convolutions(x: Tensor, first: Tensor, second: Tensor, head: Tensor) -> Tensor:
    x = F.relu(F.conv2d(x, first, padding=1))
    x = x + F.conv2d(x, second, padding=1, groups=8)
    return x.mean([2, 3]) @ head


def attention(x: Tensor, query: Tensor, key: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    scores = P.scale(P.matmul(x @ query, x @ key, transpose_y=True), 0.125)
    return F.layer_norm(x + F.softmax(scores) @ x, [16], scale, bias)


layers("convolutions", convolutions, bf16(N, 3, H, W), stored(8, 3, 3, 3), stored(8, 1, 3, 3), stored(8, 5))
layers("attention", attention, bf16(N, H, 16), stored(16, 16), stored(16, 16), stored(16), stored(16))
