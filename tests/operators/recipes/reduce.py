"""Reductions, scans, norms of vectors and ordering."""

import paddle as P
import paddle.nn.functional as F

from kit import (
    DATA_DEPENDENT,
    PIR,
    L,
    N,
    distinct,
    f32,
    f64,
    family,
    given,
    i32,
    i64,
    index,
    label,
    mask,
    op,
    raw,
)

case = family("reduce")
for name in "sum mean max min prod logsumexp".split():
    case(f"{name}_all", getattr(P, name), f32(N, 3))
    case(f"{name}_negative_axes", getattr(P, name), f32(N, 3, L), axis=[0, -1], keepdim=name < "min")
for name in "all", "any":
    case(f"{name}_axis", getattr(P, name), mask(N, 4, 2), axis=-1)
    case(
        f"{name}_keepdim",
        getattr(P, name),
        given([[name == "all"] * 2] * 2, [[0, 1], [1, 0]], "bool"),
        keepdim=True,
    )
case("sum_bool", P.sum, mask(N, 5), axis=1)
case("sum_int32", P.sum, i32(N, 5), axis=0)
case("sum_to_float64", P.sum, f32(2, 5), axis=1, dtype="float64")
case("sum_rank0", P.sum, f32())
case("sum_axis_tensor", lambda x: P.sum(x, P.full([1], 1, "int64")), f32(2, 3, 4))
case(
    "sum_flag_overrides_axes", raw("reduce_sum"), f32(2, 3, 4), dim=[1], reduce_all=True, only="legacy"
)  # Translation loses the flag.
case("max_int64", P.max, i64(N, 5, lo=-(2**40), hi=2**40), axis=1)
case("prod_int64", P.prod, i64(2, 3), axis=1)
case("mean_float64", P.mean, f64(2, 3), axis=0)
case("mean_op", raw("mean"), f32(N, 3))
case("logsumexp_large", P.logsumexp, f32(2, 4, lo=90, hi=110), axis=1)
for order in 1.0, 2.0, 3.0, 0.0, float("inf"), -float("inf"):
    case(label("p_norm", order), P.linalg.norm, f32(N, 3, 4), p=order, axis=1)
case("p_norm_as_vector", raw("p_norm"), f32(2, 3), porder=2.0, axis=-1, asvector=True, keepdim=False)
case("frobenius", P.linalg.norm, f32(2, 3, 4), p="fro", axis=[1, 2])
case("normalize", F.normalize, f32(N, 4, 2), axis=1)
case(
    "l2_norm_op",
    lambda x: (
        P._C_ops.norm(x, 1, 0.1, False)[0] if PIR else op("norm", "Out _Norm", X=x, axis=1, epsilon=0.1)
    ),
    f32(N, 4, 2),
)
for order in 2.0, 0.0, float("inf"):
    case(label("dist", order), P.dist, f32(N, 3), f32(3), p=order)
case("cumsum", P.cumsum, f32(N, L), axis=-1)
case("cumsum_flatten", P.cumsum, i64(N, 3))
case("cumsum_exclusive_reverse", raw("cumsum"), f32(N, 4), axis=1, exclusive=True, reverse=True)
case("cross_entropy_hard", F.softmax_with_cross_entropy, f32(N, 5), index(5, N, 1), return_softmax=True)
case("cross_entropy_soft", F.softmax_with_cross_entropy, f32(N, 5), f32(N, 5, lo=0, hi=0.4), soft_label=True)
case("cross_entropy_ignore", F.softmax_with_cross_entropy, f32(6, 2), index(2, 6, 1), ignore_index=1)
case("amax_amin", lambda x: [P.amax(x, 1), P.amin(x, [0, 2], keepdim=True)], f32(N, 3, 2))
case("sum_keepdim_all", P.sum, f32(N, 3), keepdim=True)
case("sum_empty", P.sum, f32((0, 2), 3), axis=0, only="pir")
case("sum_axis_list_of_tensors", lambda x: P.sum(x, [0, P.full([1], 2, "int32")]), f32(2, 3, 4))
case("max_rank0", lambda x: [P.max(x), P.mean(x, 0), P.logsumexp(x), P.cumsum(x, 0)], f32())
case("variance", lambda x: [P.var(x, 1), P.std(x, [0, 1], unbiased=False, keepdim=True)], f32(N, 4, 3))
case("p_norm_keepdim", P.linalg.norm, f32(N, 3, 4), p=1.5, axis=-1, keepdim=True)
case("p_norm_all_keepdim", raw("p_norm"), f32(2, 3), porder=2.0, axis=-1, asvector=True, keepdim=True)
case("dist_negative_infinity", P.dist, f32(N, 3), f32(3), p=-float("inf"))
case("cumsum_axis_tensor", lambda x: P.cumsum(x, P.full([1], 1, "int64")), f32(2, 3))
case("cumsum_int32", P.cumsum, i32(N, 4), axis=0)
case("cumprod", P.cumprod, f32(N, L, 2), dim=1)
case("logcumsumexp", P.logcumsumexp, f32(N, L), axis=1)
case("cross_entropy_axis", F.softmax_with_cross_entropy, f32(N, 4, 3), index(4, N, 1, 3), axis=1)

case = family("order")
for name in "argmax", "argmin":
    case(f"{name}_flatten", getattr(P, name), distinct(N, 4))
    case(f"{name}_int32_keepdim", getattr(P, name), distinct(N, 3, L), axis=-2, keepdim=True, dtype="int32")
case("argmax_flatten_keepdim", P.argmax, distinct(2, 3, 2), keepdim=True)
case("argmax_rank1", P.argmax, given([1, 3, 2], [4, 0, -1, 5, 2], "float32"), axis=0)
case("argsort", P.argsort, distinct(N, L))
case("argsort_descending", P.argsort, distinct(L, 3), axis=0, descending=True)
case("sort_int64", P.sort, i64(N, 6))
case("topk", P.topk, distinct(N, 7), k=3)
case("topk_smallest_axis", P.topk, distinct(N, L, 2), k=2, axis=1, largest=False)
case("topk_k_input", P.topk, distinct(N, 7), given([2], [5]), tags=DATA_DEPENDENT)
case("topk_int32", P.topk, distinct(2, 6, lo=-99, hi=99).to("int32"), k=2)
case("topk_v1", raw("top_k", "X", "Out Indices:int64"), distinct(N, 6), k=2)
case("unique", P.unique, i64(N, 5, lo=-3, hi=4), tags=DATA_DEPENDENT)
case(
    "unique_all_outputs",
    P.unique,
    i64(9, lo=0, hi=5),
    return_index=True,
    return_inverse=True,
    return_counts=True,
    tags=DATA_DEPENDENT,
)
case(
    "unique_axis_int32",
    P.unique,
    i32(7, 2, lo=0, hi=2),
    return_inverse=True,
    return_counts=True,
    axis=0,
    dtype="int32",
    tags=DATA_DEPENDENT,
)
case("argmax_rank0", P.argmax, f32())
case("argmax_ties", lambda x: [P.argmax(x, 1), P.argmin(x, 1)], i64(N, 8, lo=0, hi=2))
case("argmax_axis_tensor", lambda x: P.argmax(x, P.full([1], 1, "int64")), distinct(2, 3, 4))
case("topk_rank0", P.topk, f32(), k=1)
case("kthvalue", P.kthvalue, distinct(N, 5, 2), k=2, axis=1)
case("kthvalue_keepdim", P.kthvalue, distinct(N, 5), k=4, keepdim=True)
case(
    "searchsorted",
    P.searchsorted,
    given([1, 3, 3, 7], [0, 1, 2, 9], "int64"),
    i64(N, 5, lo=0, hi=9),
    right=True,
)
case(
    "searchsorted_rows",
    P.searchsorted,
    f32(2, 4).map(lambda v: abs(v).cumsum(-1)),
    f32(2, 3, lo=0, hi=4),
    out_int32=True,
)
case(
    "unique_floats_inverse",
    P.unique,
    i64(N, 4, lo=0, hi=4).to("float32"),
    return_inverse=True,
    tags=DATA_DEPENDENT,
)
case("unique_last_axis", P.unique, i64(2, 7, lo=0, hi=2), return_index=True, axis=-1, tags=DATA_DEPENDENT)
