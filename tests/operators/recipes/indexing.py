"""Slicing, gathering and scattering."""

import numpy as np
import paddle as P
import paddle.nn.functional as F
from paddle.static import setitem

from kit import (
    DATA_DEPENDENT,
    VERSION_DEPENDENT,
    H,
    L,
    N,
    f32,
    family,
    given,
    i32,
    i64,
    index,
    mask,
    raw,
    weight,
)

case = family("slice")
case("negative_bounds", P.slice, f32(N, H, 4), axes=[1, 2], starts=[-5, 1], ends=[-1, 1000])
case("clamped_start", P.slice, i64(4, 3), axes=[0], starts=[-100], ends=[2])
case(
    "bounds_inputs",
    lambda x, a, b: P.slice(x, [0, 1], a, b),
    f32(4, 5),
    given([1, 0], [0, -3]),
    given([3, 2], [9, -1]),
    tags=DATA_DEPENDENT,
)
case("tensor_list", lambda x, y: P.slice(x, [0, 1], [1, 0], [3, P.shape(y)[0]]), f32(4, 5), f32(N))
case("drop_axes", lambda x: x[:, -1, 1], f32(N, L, 3))
case("to_rank0", lambda x: x[1, 2], f32(N, 3))
case("new_axis_ellipsis", lambda x: x[None, ..., 1:, None], mask(N, 2, 3))
case("scalar_index_input", lambda x, i: x[i], f32(4, 3), given(1, -1, "int64"))
case("empty_result", lambda x: x[:, 3:], f32(2, (3, 5)))
case("stride", lambda x: x[::2, 1::3], f32(L, H))
case("stride_reverse", lambda x: x[:, ::-1], f32(N, L))
case(
    "stride_negative", P.strided_slice, f32(6, H), axes=[0, 1], starts=[4, -1], ends=[0, -7], strides=[-2, -3]
)
case(
    "stride_to_minus_one",
    P.strided_slice,
    f32(5),
    axes=[0],
    starts=[3],
    ends=[-1],
    strides=[-1],
    tags=VERSION_DEPENDENT,
)
case("stride_drop_axis", lambda x: x[1, ::2], i32(3, H))
case(
    "stride_inputs",
    lambda x, a, b, s: P.strided_slice(x, [1], a, b, s),
    f32(2, 8),
    given([1], [6]),
    given([7], [1]),
    given([2], [-2]),
    tags=DATA_DEPENDENT,
)
case(
    "stride_end_before_start_of_axis",
    P.strided_slice,
    f32(H),
    axes=[0],
    starts=[4],
    ends=[-100],
    strides=[-1],
)
case("stride_end_just_before_axis", P.strided_slice, f32(5), axes=[0], starts=[4], ends=[-6], strides=[-2])
case("stride_start_past_end", P.strided_slice, f32(H), axes=[0], starts=[100], ends=[1], strides=[-3])
case("stride_forward_clamped", P.strided_slice, f32(H), axes=[0], starts=[-100], ends=[-1], strides=[2])
case("stride_reverse_from", lambda x: x[3::-1, -2::-2], f32(H, 5))
case("stride_scalar_index_input", lambda x, i: x[i, ::2], f32(4, 5), given(1, 3, "int64"))
case("negative_axis", P.slice, f32(N, 5), axes=[-1], starts=[1], ends=[3])
case("unsorted_axes", P.slice, f32(4, 5), axes=[1, 0], starts=[1, 2], ends=[3, 4])
case("end_before_start", P.slice, f32(4, 5), axes=[1], starts=[3], ends=[1], only="pir")
case("crop", P.crop, f32(4, 5), shape=[2, -1], offsets=[1, 2])

case = family("gather")
case("axis0", P.gather, f32(L, 3), index(3, N))
case("axis1_int32", P.gather, i64(N, 4, 2), index(4, 5).to("int32"), axis=1)
case(
    "negative_axis", P.gather, f32(2, 4), index(4, 3), axis=-1, only="pir"
)  # Paddle 2.6 returns a wrong shape.
case("rank0_index", P.gather, f32(N, 4), index(4), axis=1)
case("column_index", P.gather, f32(4, 3), index(4, N, 1))
case("axis_tensor", lambda x, i: P.gather(x, i, P.full([1], 1, "int32")), f32(2, 4), index(4, 3))
case("nd", P.gather_nd, f32(3, 4, L), index(3, N, 2))
case("nd_full_int32", P.gather_nd, f32(3, 4), index(3, 2, 2, 2).to("int32"))
case("nd_rank1_index", P.gather_nd, f32(3, 4, 2), index(3, 2))
case("index_select", P.index_select, f32(N, 4, 2), index(4, L), axis=-2)
case("index_sample", P.index_sample, f32(N, 5), index(5, N, 3))
case("take_along_axis", P.take_along_axis, f32(3, 4), index(4, 3, 2), axis=1)
case("take_along_axis_broadcast", P.take_along_axis, f32(3, 4), index(3, 2, 1).to("int32"), axis=0)
case("advanced_index", lambda x, i, j: x[i, :, j], f32(3, 2, 4), index(3, 5), index(4, 5))
case("embedding", F.embedding, index(6, N, L), weight(6, 3))
case("embedding_padding", F.embedding, index(3, N, 6).to("int32"), weight(3, 4), padding_idx=1)
case(
    "embedding_v1",
    raw("lookup_table", "Ids W", "Out:float32"),
    index(3, N, 4, 1),
    weight(3, 4),
    padding_idx=2,
)
case("masked_select", P.masked_select, f32(N, 5), mask(N, 5), tags=DATA_DEPENDENT)
case(
    "boolean_index",
    lambda x, m: x[m],
    f32(6, 2),
    given([1, 0, 1, 0, 0, 1], [0, 1, 0, 0, 0, 0], "bool"),
    tags=DATA_DEPENDENT,
)
case("nonzero", P.nonzero, i64(N, 3, 2, lo=-1, hi=2).to("float32"), tags=DATA_DEPENDENT)
case("nonzero_none", P.nonzero, given([0, 1, 1], [0, 0, 0], "bool"), tags=DATA_DEPENDENT)
case("empty_index", P.gather, f32(4, 3), index(4, (0, 2)))
case("nd_empty_index", P.gather_nd, f32(4, 3), index(3, (0, 2), 1))
case("negative_index", lambda x, i: x[i], f32(4, 3), i64(N, lo=-4, hi=4), only="pir")
case("embedding_negative_padding", F.embedding, index(3, N, 6), weight(3, 4), padding_idx=-1)
case("masked_select_broadcast", P.masked_select, f32(3, 4), mask(4), tags=DATA_DEPENDENT)
case("nonzero_tuple", P.nonzero, mask(3, 4), as_tuple=True, tags=DATA_DEPENDENT)
case("tree", F.gather_tree, i64(4, 2, 3), index(3, 4, 2, 3))
case("multiplex", lambda x, y, i: P.multiplex([x, y], i), f32(4, 3), f32(4, 3), index(2, 4, 1).to("int32"))

case = family("scatter")
UNIQUE, REPEATED = given([3, 0], [1, 4, 2], "int64"), given([1, 3, 1], [0, 0, 0], "int64")
case("overwrite", P.scatter, f32(5, 3), UNIQUE, f32(N, 3))
case("accumulate", P.scatter, f32(5, 3), REPEATED, f32(3, 3), overwrite=False)
case("rank0_index", P.scatter, f32(4, 3), index(4), f32(3))
case("nd_add", P.scatter_nd_add, f32(3, 3, 2), index(2, L, 2), f32(L, 2))
case("nd_add_int", P.scatter_nd_add, i64(4), index(4, 6, 1).to("int32"), i64(6))
case("nd_zeros", P.scatter_nd, index(3, 4, 1), f32(4, 2), shape=[3, 2])
for reduction in "assign", "add", "mul":
    case(
        f"put_along_axis_{reduction}",
        P.put_along_axis,
        f32(3, 4),
        index(4, 3, 1 if reduction == "assign" else 3),
        f32(3, 1 if reduction == "assign" else 3),
        axis=1,
        reduce=reduction,
    )
case("put_along_axis_scalar", P.put_along_axis, f32(3, 4), index(3, 1, 4), f32(1), axis=0)
case("index_put", lambda x, i, j, v: P.index_put(x, (i, j), v), f32(5, 3), UNIQUE, index(3, N), f32(N))
case("index_put_accumulate", lambda x, i, v: P.index_put(x, (i,), v, True), f32(5, 2), REPEATED, f32(3, 2))
case("index_put_mask", lambda x, m, v: P.index_put(x, (m,), v), f32(3, 4), mask(3, 4), f32(1))
case("column_index", P.scatter, f32(5, 3), given([[3], [0]], [[1], [4], [2]], "int64"), f32(N, 3))
case("rank1", P.scatter, i64(5), UNIQUE, i64(N))
case("index_add", lambda x, i, v: P.index_add(x, i, 1, v), f32(2, 5), REPEATED, f32(2, 3))
case(
    "index_put_mask_rows",
    lambda x, m, v: P.index_put(x, (m,), v),
    f32(4, 2),
    given([1, 0, 1, 0], [0, 1, 1, 0], "bool"),
    f32(2, 2),
)
case(
    "index_put_broadcast",
    lambda x, i, j, v: P.index_put(x, (i, j), v),
    f32(4, 3, 2),
    given([[0], [2]], [[3], [1]], "int64"),
    given([0, 1], [2, 0], "int64"),
    f32(2),
)
for reduction in "add", "mul", "mean", "amax", "amin":
    case(
        f"put_along_axis_{reduction}_without_self",
        P.put_along_axis,
        f32(3, 4),
        index(4, 3, 3),
        f32(3, 3),
        axis=-1,
        reduce=reduction,
        include_self=False,
    )
case("put_along_axis_mean", P.put_along_axis, f32(3, 4), index(4, 3, 3), f32(3, 3), axis=1, reduce="mean")
case(
    "put_along_axis_unbroadcast",
    P.put_along_axis,
    f32(3, 4),
    index(4, 2, 1),
    f32(3, 2),
    axis=1,
    broadcast=False,
)

case = family("set_value")
for name, x, where, value in [
    ("scalar", f32(N, 5), (slice(None), slice(1, 3)), 7.5),
    ("step", f32(H, 2), slice(1, None, 3), -1.0),
    ("negative_index", i64(3, 4), (-1, -2), 42),
    ("negative_step", f32(6, 2), slice(4, 0, -2), 0.5),
    ("ellipsis", f32(N, 2, 3), (..., 0), 3.0),
    ("bool", mask(3, 4), 1, True),
]:
    case(name, lambda x, where, value: setitem(P.assign(x), where, value), x, where=where, value=value)
for name, x, where, value in [
    ("tensor", f32(N, 5), (slice(None), slice(1, 3)), f32(N, 2)),
    ("tensor_broadcast", f32(3, 4, 2), (slice(1, 3), slice(0, 4, 2)), f32(2)),
    ("tensor_drop_axis", f32(N, 3, 4), (slice(None), 1), f32(N, 4)),
    ("tensor_reverse", i32(5), slice(None, None, -1), i32(5)),
    ("tensor_new_axis", f32(3, 4), (None, 1), f32(1, 4)),
]:
    case(name, lambda x, value, where: setitem(P.assign(x), where, value), x, value, where=where)
case("bound_input", lambda x, end: setitem(P.assign(x), slice(1, end), 0.0), f32(6, 2), given(3, 5, "int64"))
case("source_still_used", lambda x: [setitem(P.assign(y := x * 2), 0, 1.0), y], f32(3, 2))
case(
    "index_input",
    lambda x, i, v: setitem(P.assign(x), (slice(None), i), v),
    f32(N, 4, 2),
    given(1, 3, "int64"),
    f32(N, 2),
)
case("empty_range", lambda x: setitem(P.assign(x), slice(3, 3), 1.0), f32(4, 2))
case("whole", lambda x, v: setitem(P.assign(x), slice(None), v), f32(N, 2), f32(2))
case(
    "three_axes",
    lambda x, v: setitem(P.assign(x), (1, slice(None, None, -2), slice(1, 3)), v),
    f32(3, 5, 4),
    f32(3, 1),
)
case("value_with_leading_ones", lambda x, v: setitem(P.assign(x), 1, v), f32(3, 4), f32(1, 1, 4))
case("list", lambda x: setitem(P.assign(x), 0, np.array([1, 2, 3], "float32")), f32(N, 3))
case("mask", lambda x, m: setitem(P.assign(x), m, 0.5), f32(3, 4), mask(3, 4))
