"""Special functions, statistics, losses, matrix factors, signals and complex numbers."""

import numpy as np
import paddle as P
import paddle.nn.functional as F

from kit import (
    DATA_DEPENDENT,
    L,
    N,
    const,
    distinct,
    f32,
    f64,
    family,
    given,
    i32,
    i64,
    index,
    label,
    op,
    pos,
    raw,
    weight,
)

PIR, LEGACY = dict(only="pir"), dict(only="legacy")


def with_nans(x):
    return x.map(lambda v: np.where(np.abs(v) > 1.7, np.nan, v))


case = family("function")
for name in "lgamma", "digamma", "i0", "i0e", "i1", "i1e":
    case(name, getattr(P, name), f32(N, 12, lo=-6, hi=6))
    case(f"{name}_large", getattr(P, name), f32(2, 12, lo=0.01, hi=60))
case("lgamma_float64", P.lgamma, f64(2, 6, lo=-3, hi=20))
case("lgamma_poles", P.lgamma, given([0, -1, np.inf, 1], [-3, 2, 1e-20, 1e20], "float32"))
case("gammaln", lambda x: P.gammaln(x), pos(N, 4), **PIR)
case("erfinv", P.erfinv, f32(N, 12, lo=-1, hi=1))
case("erfinv_tails", P.erfinv, given([0.999, -0.99999, 1, 0], [0.9999999, -1, 1e-8, 0.995], "float32"))
case("rint", lambda x: P._C_ops.rint(x), given([0.5, 1.5, -2.5], [0.4, 2.6, -3.5], "float32"), **PIR)
case("trunc_divide", lambda x, y: P._C_ops.trunc_divide(x, y), f32(N, 4, lo=-9, hi=9), pos(4), **PIR)
case("soft_relu", raw("soft_relu"), f32(N, 4), threshold=1.5, **LEGACY)
case("minus", raw("minus", "X Y"), f32(2, 4), f32(2, 4), **LEGACY)
case("shard_index", P.shard_index, index(20, (6, 9), 1), index_num=20, nshards=3, shard_id=1)
case("dequantize_log", lambda x, table: op("dequantize_log", "Out:float32", X=P.cast(x, "int8"), Dict=table), i32(N, 6, lo=-128, hi=128), pos(128).param, **LEGACY)
case("fill", raw("fill_any"), f32(N, 4), value=2.5, **LEGACY)
case("logspace", lambda x: x * P.logspace(-1, 2, 6, base=3.0), f32(N, 6))
for dtype, bits in ("int32", 32), ("int64", 64), ("uint8", 8):
    numbers, distances = i64(N, 12, lo=0 if dtype == "uint8" else -99, hi=99).to(dtype), const([0, 1, 2, 3, 4, 5, 6, bits - 2, bits - 1, bits, bits + 3, 7], dtype)
    case(f"shift_left_{dtype}", lambda x, y: P.bitwise_left_shift(x, y), numbers, distances, **PIR)
    for arithmetic in True, False:
        case(label("shift_right", dtype, arithmetic), lambda x, y, arithmetic: P.bitwise_right_shift(x, y, arithmetic), numbers, distances, arithmetic=arithmetic, **PIR)
case("randperm", lambda x: x + P.sort(P.randperm(5)), i64(5))
case("gumbel_softmax", lambda x: F.gumbel_softmax(x).sum(-1), f32(N, 4))
case("gumbel_softmax_hard", F.gumbel_softmax, f32(N, 3, 2).map(lambda v: v + [[0, 60], [60, 0], [0, 0]]), hard=True, axis=1)

case = family("statistics")
for mode in "avg", "min":
    case(f"median_{mode}", lambda x, mode: P.median(x, 1, mode=mode), distinct(N, (6, 5), 2), mode=mode, **PIR)
    case(f"nanmedian_{mode}", lambda x, mode: P.nanmedian(x, 1, True, mode=mode), with_nans(distinct(N, 7)), mode=mode, **PIR)
case("median_nan", lambda x: P.median(x, -1, True), with_nans(f32(4, 5)), **PIR)
case("median_integers", lambda x: P.median(x, 0), i64(4, L), **PIR)
case("median_all_kept", lambda x: P.median(x, keepdim=True), f32(N, 5), **PIR)
case("nanmedian_axes", P.nanmedian, with_nans(f32(N, 3, 4)), axis=[0, 2])
case("mode", P.mode, index(3, N, 9).to("float32"))
case("mode_axis0_kept", P.mode, index(3, (7, 6), 2, 3), axis=0, keepdim=True)
case("histogram", P.histogram, f32(N, 20), bins=5, min=-1, max=1)
case("histogram_own_range", P.histogram, f32(N, 20), bins=4)
case("histogram_integers", P.histogram, i64(N, 20), bins=6, min=-5, max=7)
case("histogram_density", lambda x, w: P.histogram(x, 4, weight=w, density=True), f32(20), pos(20), **PIR)
case("bincount", P.bincount, index(6, (9, 4)), minlength=3, tags=DATA_DEPENDENT)
case("bincount_weights", P.bincount, index(6, 9), f32(9), tags=DATA_DEPENDENT)
case("runs", P.unique_consecutive, index(2, (9, 12)), return_inverse=True, return_counts=True, tags=DATA_DEPENDENT)
case("runs_axis", P.unique_consecutive, index(2, 2, 12).to("float32"), axis=1, return_counts=True, dtype="int32", tags=DATA_DEPENDENT)
for name in "cummax", "cummin":
    case(name, getattr(P, name), i64(N, L, 2, lo=0, hi=4), axis=1)
    case(f"{name}_nan", getattr(P, name), with_nans(f32(3, 8)), axis=-1, dtype="int32")
case("renorm", P.renorm, f32(N, 3, 4), p=3.0, axis=1, max_norm=2.5)
case("clip_by_norm", raw("clip_by_norm"), f32(N, 3), max_norm=3.0)
case("l1_norm", raw("l1_norm"), f32(N, 3), **LEGACY)
case("squared_l2_norm", raw("squared_l2_norm"), f32(N, 3), **LEGACY)
case("reduce_as", lambda x, y: P.reduce_as(x, y), f32(N, 3, 4), f32(3, 1), **PIR)
case("reduce_as_dynamic", lambda x, y: P.reduce_as(x, y), f32(3, (4, 5)), f32(3, (1, 5)), **PIR)

case = family("segment")
G, ENDS = P.geometric, (index(4, (6, 9)), index(3, (6, 9)))
for kind in "sum", "mean", "max", "min":
    case(kind, getattr(G, f"segment_{kind}"), f32(5, 3), given([0, 0, 2, 2, 2], [1, 1, 1, 2, 4]), tags=DATA_DEPENDENT)
    case(f"send_{kind}", G.send_u_recv, f32(4, 3), *ENDS, reduce_op=kind)
case("send_out_size", G.send_u_recv, f32(4, 3), *ENDS, out_size=6)
case("send_edges", G.send_ue_recv, f32(4, 2, 3), f32((6, 9), 3), *ENDS, message_op="mul", reduce_op="mean")
case("send_between", G.send_uv, f32(4, 3), f32(4, 1), *ENDS, message_op="add")

case = family("loss")
CHANCES = f32(N, 4, lo=0.02, hi=0.98)
case("bce", F.binary_cross_entropy, CHANCES, CHANCES, reduction="none")
case("bce_logits", F.binary_cross_entropy_with_logits, f32(N, 4), CHANCES)
case("sigmoid_normalized", raw("sigmoid_cross_entropy_with_logits", "X Label"), f32(N, 4), index(3, N, 4).to("float32"), ignore_index=2, normalize=True, **LEGACY)
case("log", F.log_loss, f32(N, 1, lo=0.1, hi=0.9), index(2, N, 1).to("float32"))
case("huber", F.smooth_l1_loss, f32(N, 4), f32(N, 4), reduction="none", delta=1.2)
case("hinge", raw("hinge_loss", "Logits Labels", "Loss"), f32(N, 1), index(2, N, 1).to("float32"), **LEGACY)
case("label_smooth", F.label_smooth, CHANCES)
case("label_smooth_prior", F.label_smooth, CHANCES, pos(1, 4), epsilon=0.3)
case("cross_entropy_v1", raw("cross_entropy", "X Label", "Y"), CHANCES, index(4, N, 1), ignore_index=2, **LEGACY)
for reduction in "none", "mean", "sum":
    case(f"nll_{reduction}", F.nll_loss, f32((6, 5), 4), index(4, (6, 5)), pos(4), ignore_index=1, reduction=reduction)
case("nll_image", F.nll_loss, f32(2, 3, 2, 2), index(3, 2, 2, 2))
case("kl", F.kl_div, f32(N, 4), f32(N, 4, lo=-0.2, hi=1), reduction="none")
case("kl_batchmean", raw("kldiv_loss", "X Target", "Loss"), f32(N, 4), CHANCES, reduction="batchmean", **LEGACY)

case = family("matrix", atol=1e-4)
POSITIVE = f32(N, 4, 4).map(lambda v: v @ v.swapaxes(-1, -2) + np.eye(4))
DOMINANT = f32(N, 3, 3, lo=-0.5, hi=0.5).map(lambda v: v + 2 * np.eye(3))
case("det", P.linalg.det, f32(N, 4, 4))
case("det_singular", P.linalg.det, given([[0, 1], [0, 2]], [[1, 2], [2, 4]], "float32"))
case("slogdet", P.linalg.slogdet, f32(N, 3, 3))
for n in -2, 0, 5:
    case(label("power", n), P.linalg.matrix_power, DOMINANT, n=n)
for upper in False, True:
    case(label("cholesky", upper), P.linalg.cholesky, POSITIVE, upper=upper)
    case(label("cholesky_solve", upper), P.linalg.cholesky_solve, f32(N, 3, 2), DOMINANT, upper=upper)
    case(label("triangular_solve", upper), P.linalg.triangular_solve, DOMINANT, f32(N, 3, 2), upper=upper, transpose=upper, unitriangular=not upper)
case("multi_dot", lambda *xs: P.linalg.multi_dot(list(xs)), f32(3), f32(3, 4), f32(4, 2))
case("multi_dot_to_vector", lambda *xs: P.linalg.multi_dot(list(xs)), f32(2, 3), f32(3, 4), f32(4))
case("triangle_indices", lambda x: [P.tril_indices(3, 4, -1) + x, P.triu_indices(4, 3, 1) + x], i64(1))
for offset, wrap in (0, True), (1, False), (-1, False):
    case(label("fill_diagonal", offset, wrap), raw("fill_diagonal"), f32(7, 3), value=5.0, offset=offset, wrap=wrap, **LEGACY)
for offset in -1, 1:
    case(label("set_diagonal", offset), raw("fill_diagonal_tensor", "X Y"), f32(3, 2, 3), f32(2, 2), offset=offset, dim1=2, dim2=0)

case = family("signal", atol=1e-4)
S = P.signal
for axis in 0, -1:
    case(label("frame", axis), S.frame, f32((9, 12), (10, 8)), frame_length=4, hop_length=3, axis=axis)
    case(label("frame_vector", axis), S.frame, f32((9, 12)), frame_length=4, hop_length=2, axis=axis)
    case(label("overlap_add", axis), S.overlap_add, f32(N, 4, L), hop_length=3, axis=axis)
case("stft_magnitude", lambda x: S.stft(x, 16, 4).abs(), f32(N, (40, 52)))
case("stft_two_sided", lambda x: P.as_real(S.stft(x, 8, 3, 6, center=False, normalized=True, onesided=False)), f32(2, 30))
case("stft_operator", lambda x, w: P.as_real(op("stft", "Out:complex64", X=x, Window=w, n_fft=8, hop_length=3, normalized=True, onesided=True)), f32(2, 30), pos(8), **LEGACY)
case("istft_masked", lambda x, m: S.istft(S.stft(x, 16, 4) * P.complex(m, m * 0), 16, 4), f32(2, 40), pos(9, 11))
case("istft_polar", lambda r, a: S.istft(P.polar(r, a), 8, 2, length=10), pos(2, 5, 7), f32(2, 5, 7))

case = family("complex", atol=1e-4)
Z = f32(N, 3, 4, 2)
for name, function in {
    "add": lambda x, y: x + y[0], "subtract": lambda x, y: x - y, "multiply": lambda x, y: x * y, "square": lambda x, y: x * x * y, "divide": lambda x, y: x / y,
    "times_real": lambda x, y: x * y.real(), "plus_real": lambda x, y: x + y.imag(), "over_real": lambda x, y: x / y.abs(),
    "matmul": lambda x, y: P.matmul(x, y.conj(), transpose_y=True), "einsum": lambda x, y: P.einsum("bij,bkj->bik", x, y),
    "scale": lambda x, y: (x * 2.5 + 1) - y, "exp": lambda x, y: P.exp(x) + y, "times_i": lambda x, y: x * 1j + y, "phase": lambda x, y: x * P.exp(1j * y.real()),
    "concat": lambda x, y: P.concat([x, y[:, 1:]], 1), "stack": lambda x, y: P.stack([x, y], -1), "slices": lambda x, y: x[..., 2:] * y[..., ::2],
    "sum": lambda x, y: (x + y).sum(-1), "mean": lambda x, y: x.mean(1, keepdim=True) + y, "reshape": lambda x, y: (x + y).transpose([0, 2, 1]).reshape([0, -1]).unsqueeze(-1),
    "shift": lambda x, y: P.fft.fftshift(x, -1) + P.flip(y, [1]), "longer": lambda x, y: P.fft.ifft(x + y, 6), "zeros": lambda x, y: P.concat([x, P.zeros_like(y)], -1),
    "cast": lambda x, y: x + y.real().astype("complex64"),
}.items():
    case(name, lambda x, y, function: P.as_real(function(P.as_complex(x), P.as_complex(y))), Z, Z, function=function)
case("angle", lambda x: P.angle(P.fft.rfft(x)), f32(4, 8))
case("angle_of_real", P.angle, f32(N, 4))
case("from_parts", lambda x, y: P.as_real(P.complex(x, y)), f32(N, 1), f32(4))
case("weight", lambda x, w: P.fft.irfft(P.fft.rfft(x) * P.as_complex(w)), f32(N, 8), weight(5, 2))
