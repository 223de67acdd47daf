"""Matrix products, per-channel affine maps and one-hot encoding."""

from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np
import paddle as P
import paddle.nn.functional as F

from kit import (
    DATA_DEPENDENT,
    PIR,
    C,
    H,
    L,
    N,
    Tensor,
    W,
    const,
    f32,
    f64,
    family,
    given,
    i32,
    i64,
    index,
    op,
    raw,
    weight,
)

case = family("matmul", "core", atol=1e-4)
matmul_v1 = raw("matmul", "X Y")


def factor(rank: int, batch: tuple[int, int], rows: int, columns: int, transposed: bool) -> tuple[int, ...]:
    """The shape of a factor whose contracted extent is 4."""
    return (4,) if rank == 1 else (*batch, *((columns, rows) if transposed else (rows, columns)))[-rank:]


for left, right in product((1, 2, 3, 4), repeat=2):
    for tx, ty in product((False, True), repeat=2):
        name = f"{left}x{right}_{'nt'[tx]}{'nt'[ty]}"
        if tx == ty or 1 in (left, right) and left + right < 5 or left == right:
            case(
                f"v2_{name}",
                P.matmul,
                f32(*factor(left, (2, 3), 2, 4, tx)),
                f32(*factor(right, (1, 3), 4, 5, ty)),
                transpose_x=tx,
                transpose_y=ty,
            )
    tx, ty = left > 1 and right % 2 == 0, right > 1 and left % 2 == 1
    batch = (2, 3) if left == right or min(left, right) < 3 else (1, 3)
    case(
        f"v1_{left}x{right}_{'nt'[tx]}{'nt'[ty]}",
        matmul_v1,
        f32(*factor(left, batch, 2, 4, tx)),
        f32(*factor(right, batch, 4, 5, ty)),
        transpose_X=tx,
        transpose_Y=ty,
        alpha=(1.0, 0.25)[(left + right) % 2],
    )
case("v1_alpha_dynamic", matmul_v1, f32(N, 2, L, 4), f32(N, 2, L, 4), transpose_Y=True, alpha=0.125)
case("v1_alpha_weight", matmul_v1, f32(N, L, 4), weight(4, 3), alpha=-1.5)
case("v1_vector_transposed", matmul_v1, f32(4), f32(1, 3), transpose_X=True)
case("v2_broadcast_both", P.matmul, f32(2, 1, 3, 4), f32(1, 3, 4, 2))
case("v2_broadcast_dynamic", P.matmul, f32((1, 3), 2, 4), f32(3, 4, 2))
case("v2_dynamic_contraction", P.matmul, f32(N, L, C), f32(N, C, H))
case("v2_weight", P.matmul, f32(N, L, 4), weight(4, 3))
case("v2_weight_transposed", P.matmul, f32(N, 4), weight(3, 4), transpose_y=True)
case("v2_weight_left", P.matmul, weight(3, 4), f32(N, 4, L))
case("v2_rank5", P.matmul, f32(2, 1, 2, 3, 4), f32(2, 1, 4, 2))
case("v2_gram", lambda x: P.matmul(x, x, transpose_x=True), f32(N, L, 3))
for operand in f64, i32, i64:
    case(
        f"v2_{operand.__name__}",
        P.matmul if PIR else raw("matmul_v2", "X Y"),
        operand(2, 3, 4),
        operand(4, 2),
    )
case("v1_vectors_transposed", matmul_v1, f32(3), f32(4), transpose_X=True, transpose_Y=True, only="legacy")
case("v2_empty_rows", P.matmul, f32((0, 2), 4), weight(4, 3), only="pir")

case = family("linalg", atol=1e-4)


def linear_v2(x: Tensor, w: Tensor, bias: Tensor, transposed: bool) -> Tensor:
    return P._C_ops.linear_v2(x, w, bias, transposed)


case("bmm", P.bmm, f32(N, 3, 4), f32(N, 4, L))
case("mv", P.mv, f32(N, 4), f32(4))
case("dot_rank1", P.dot, f32(L), f32(L))
case("dot_rank2", P.dot, f32(N, 4), f32(N, 4))
case("linear", F.linear, f32(N, L, 4), weight(4, 3), weight(3))
case("linear_v2", linear_v2, f32(N, L, 4), weight(4, 3), weight(3), transposed=False, only="pir")
case("linear_v2_transposed", linear_v2, f32(N, L, 4), weight(3, 4), weight(3), transposed=True, only="pir")
case("addmm", P.addmm, f32(1, 3), f32(2, 4), f32(4, 3), beta=0.5, alpha=2.0)
case("mul_flatten1", raw("mul", "X Y"), f32(N, 2, 3), weight(6, 4), x_num_col_dims=1)
case("mul_flatten2", raw("mul", "X Y"), f32(N, 3, 4), weight(2, 2, 5), x_num_col_dims=2, y_num_col_dims=2)
case(
    "fc",
    raw("fc", "Input W Bias"),
    f32(N, 3, 4),
    weight(4, 5),
    weight(5),
    in_num_col_dims=2,
    activation_type="relu",
)
for name, equation, *shapes in [
    ("attention", "bhqd,bhkd->bhqk", (N, 2, 3, 4), (N, 2, L, 4)),
    ("implicit", "ij,jk", (2, 3), (3, 4)),
    ("ellipsis", "...ij,...jk->...ik", (2, 3, 4), (2, 4, 2)),
    ("outer", "i,j->ij", (3,), (L,)),
    ("trace", "ii->", (3, 3)),
    ("reduce", "ijk->ki", (2, 3, 4)),
    ("three", "ij,jk,kl->il", (2, 3), (3, 4), (4, 2)),
]:
    case(
        f"einsum_{name}",
        lambda *xs, equation: P.einsum(equation, *xs),
        *(f32(*shape) for shape in shapes),
        equation=equation,
    )
case("dot_int64", P.dot, i64(N, 4), i64(N, 4))
case("mul_v1_rank4", raw("mul", "X Y"), f32(N, 2, 2, 3), weight(12, 2))
case("cross", P.cross, f32(N, 3, 2), f32(N, 3, 2), axis=1)
case("cross_first_axis_of_three", P.cross, f32(2, 3), f32(2, 3))
case("kron", P.kron, f32(N, 2), f32(3))
case(
    "baddbmm",
    lambda *xs: P.baddbmm(*xs, beta=0.5, alpha=2.0),
    f32(2, 3, 2),
    f32(2, 3, 4),
    f32(2, 4, 2),
    only="pir",
)

case = family("affine_channel", "core")


def affine_channel(x: Tensor, scale: Tensor, bias: Tensor, data_layout: str) -> Tensor:
    if PIR:
        return P._C_ops.affine_channel(x, scale, bias, data_layout)
    return op("affine_channel", X=x, Scale=scale, Bias=bias, data_layout=data_layout)


for name, layout, shape in [
    ("nchw", "NCHW", (2, 3, 4, 5)),
    ("nhwc", "NHWC", (2, 4, 5, 3)),
    ("nchw_cube", "NCHW", (3, 3, 3, 3)),
    ("nhwc_cube", "NHWC", (3, 3, 3, 3)),
    ("nchw_dynamic", "NCHW", (N, 3, H, W)),
    ("nhwc_dynamic", "NHWC", (N, H, W, 3)),
    ("nchw_rank2", "NCHW", (N, 3)),
    ("nhwc_rank2", "NHWC", (N, 3)),
    ("nchw_rank3", "NCHW", (2, 3, 4)),
    ("nchw_rank5", "NCHW", (1, 3, 2, 2, 3)),
    ("any_layout", "AnyLayout", (2, 3, 3, 3)),
]:
    case(name, affine_channel, f32(*shape), weight(3), weight(3), data_layout=layout)
case("one_channel", affine_channel, f32(2, 1, 3, 3), weight(1), weight(1), data_layout="NCHW")
case("scale_inputs", affine_channel, f32(N, 3, 2, 2), f32(3), f32(3), data_layout="NCHW")
case("dynamic_channels", affine_channel, f32(2, C, 2, 2), f32(C), f32(C), data_layout="NCHW")
case("float64", affine_channel, f64(2, 3, 2, 2), f64(3).param, f64(3).param, data_layout="NCHW")
case(
    "after_conv",
    lambda x, w, s, b: F.relu(affine_channel(F.conv2d(x, w), s, b, data_layout="NCHW")),
    f32(N, 2, 5, 5),
    weight(3, 2, 3, 3),
    weight(3),
    weight(3),
    atol=1e-4,
)

case = family("one_hot", "core")
PROTO_DTYPES = {"int32": 2, "int64": 3, "float32": 5, "float64": 6}
for name, x in [
    ("rank0", index(5)),
    ("rank1", index(5, 4)),
    ("rank2", index(5, 2, 3)),
    ("trailing_one", index(5, 4, 1)),
    ("rank4", index(5, 2, 1, 2, 2)),
    ("dynamic", index(5, N, L)),
    ("int32", index(5, N, 3).to("int32")),
]:
    case(f"v2_{name}", F.one_hot, x, num_classes=5)
case("v2_depth_one", F.one_hot, index(1, N), num_classes=1)
case("v2_depth_input", F.one_hot, index(4, N, 3), given([4], [7]), tags=DATA_DEPENDENT)
case("v2_depth_parameter", F.one_hot, index(4, N), const([6], "int32"))
case("v2_depth_from_shape", lambda x, y: F.one_hot(x, P.shape(y)[1].astype("int32")), index(4, N), f32(1, C))
case(
    "v2_depth_tensor_wins",
    raw("one_hot_v2", "X depth_tensor", "Out:float32"),
    index(3, 4),
    const([6], "int32"),
    depth=3,
)
case("v2_of_argmax", lambda x: F.one_hot(P.argmax(x, -1), 4) * x, f32(N, 3, 4))
for dtype, code in PROTO_DTYPES.items():
    case(f"v2_out_{dtype}", raw("one_hot_v2", "X", f"Out:{dtype}"), index(4, N, 2), depth=4, dtype=code)


def one_hot_v1(
    x: Tensor, depth_tensor: Tensor = None, out: str = "float32", depth: int = -1, **attributes: bool
) -> Tensor:
    """Stands in for `one_hot`, which replaces a last axis of extent 1 where `one_hot_v2` appends an axis."""
    result = op(
        "one_hot_v2",
        f"Out:{out}",
        X=x,
        depth_tensor=depth_tensor,
        depth=depth,
        dtype=PROTO_DTYPES[out],
        **attributes,
    )
    result.desc.set_shape([*x.shape[:-1], depth])
    return result


def encode(x: np.ndarray, depth: Sequence[int] = (4,), out: str = "float32") -> np.ndarray:
    return (x == np.arange(depth[0])).astype(out)


V1 = {"one_hot_v2": "one_hot"}
OUT_OF_RANGE = given([[0], [4], [-1], [3]], [[7], [1], [-4], [2]], "int64")
for dtype in PROTO_DTYPES:
    case(
        f"v1_out_{dtype}",
        one_hot_v1,
        index(4, N, 1),
        depth=4,
        out=dtype,
        saved_as=V1,
        formula=partial(encode, out=dtype),
    )
case("v1_rank3", one_hot_v1, index(4, 2, L, 1), depth=4, saved_as=V1, formula=encode)
case(
    "v1_depth_input",
    one_hot_v1,
    index(4, 3, 1),
    given([4], [6]),
    saved_as=V1,
    formula=encode,
    tags=DATA_DEPENDENT,
)
case(
    "v1_out_of_range", one_hot_v1, OUT_OF_RANGE, depth=4, allow_out_of_range=True, saved_as=V1, formula=encode
)
case(
    "v2_out_of_range",
    raw("one_hot_v2", "X", "Out:float32"),
    OUT_OF_RANGE,
    depth=4,
    allow_out_of_range=True,
    formula=lambda x: encode(x[..., None]),
)
case(
    "v2_out_of_range_allowed",
    raw("one_hot_v2", "X", "Out:float32"),
    index(4, N),
    depth=4,
    allow_out_of_range=True,
)
