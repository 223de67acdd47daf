"""Operators that create, reshape, join and pad tensors."""

import numpy as np
import paddle as P
import paddle.nn.functional as F

from kit import (
    DATA_DEPENDENT,
    C,
    H,
    L,
    N,
    W,
    const,
    f32,
    f64,
    family,
    given,
    i32,
    i64,
    index,
    mask,
    op,
    pos,
    raw,
)

case = family("shape")
case("reshape_zero_and_minus_one", P.reshape, f32(N, 3, L, 2), shape=[0, -1, 0])
case("reshape_to_rank0", P.reshape, f32(1, 1), shape=[])
case("reshape_from_rank0", P.reshape, i64(), shape=[1, 1])
case("reshape_shape_input", P.reshape, f32(2, 6), given([3, 4], [-1, 2]), tags=DATA_DEPENDENT)
case("reshape_tensor_list", lambda x: P.reshape(x, [P.shape(x)[1], 2, P.shape(x)[0] * 2]), f32(N, L, 4))
case("reshape_v1", raw("reshape"), f32(N, 6), shape=[0, 2, 3])
case("flatten", P.flatten, f32(N, 2, L, 3), start_axis=1, stop_axis=-2)
case("flatten_all", P.flatten, i32(N, L, 2))
case("flatten_rank0", P.flatten, f32())
case("flatten2", raw("flatten2", "X", "Out _XShape"), f32(N, 2, L, 3), axis=2)
case(
    "flatten_v1", raw("flatten2", "X", "Out _XShape"), f32(N, 2, 3), axis=1, saved_as={"flatten2": "flatten"}
)
case("squeeze_all", P.squeeze, f32(1, 3, 1, 2))
case("squeeze_negative", P.squeeze, f32(N, 1, L, 1), axis=[-1, 1])
case("squeeze_axis_not_one", P.squeeze, f32(2, 1, 3), axis=[0, 1])
case("squeeze_to_rank0", P.squeeze, f32(1), axis=0)
case("unsqueeze", P.unsqueeze, f32(N, L), axis=[0, -1])
case("unsqueeze_unsorted", P.unsqueeze, f32(2, 3), axis=[2, 0, 1])
case("unsqueeze_rank0", P.unsqueeze, f32(), axis=0)
case("unsqueeze_axis_tensor", lambda x: P.unsqueeze(x, P.full([1], 1, "int32")), f32(2, 3))
case("transpose", P.transpose, f32(N, 2, L, 3), perm=[2, 0, 3, 1])
case("transpose_negative", P.transpose, i64(2, 3, 4), perm=[-1, 0, 1])
case("transpose_v1", raw("transpose"), f32(N, 3, 2), axis=[1, 2, 0])
case("shape", P.shape, f32(N, 3, L))
case("shape_int32", raw("shape", "Input", "Out:int32"), f32(N, L))
case("numel", P.numel, f32(N, 3, L))
case("expand", P.expand, f32(N, 1), shape=[2, -1, 4])
case("expand_shape_input", P.expand, f32(1, 3), given([2, 3], [4, 3]), tags=DATA_DEPENDENT)
case("expand_tensor_list", lambda x, y: P.expand(x, [P.shape(y)[0], -1, 2]), i64(1, 3, 1), f32(N))
case("expand_rank0", P.expand, f32(), shape=[2, 3])
case("expand_as", P.expand_as, f32(3, 1), f32(2, 3, 4))
case("expand_as_dynamic", P.expand_as, f32(1, 3), f32(N, 3))
case("expand_v1", raw("expand"), f32(N, 2), expand_times=[2, 3])
case("tile", P.tile, f32(N, 2), repeat_times=[2, 1, 3])
case("tile_fewer_repeats", P.tile, mask(2, 2, L), repeat_times=[2])
case("tile_repeats_input", P.tile, f32(2, 2), given([1, 2], [3, 1]), tags=DATA_DEPENDENT)
case("tile_tensor_list", lambda x, y: P.tile(x, [P.shape(y)[0], 2]), f32(1, 3), f32(N))
case("flip", P.flip, f32(N, 3, L), axis=[0, -1])
case("reverse", raw("reverse"), f32(N, 4), axis=[1])
case("roll", P.roll, f32(N, 4, L), shifts=[1, -2], axis=[1, -1])
case("roll_flatten", P.roll, f32(N, 4), shifts=3)
case("roll_beyond_extent", P.roll, f32(2, 4), shifts=9, axis=1)
case("roll_shifts_input", P.roll, f32(2, 5), given([2], [-1], "int64"), axis=[1])
case("repeat_interleave", P.repeat_interleave, f32(N, 3), repeats=2, axis=1)
case("repeat_interleave_flatten", P.repeat_interleave, i64(2, 2), repeats=3)
case(
    "repeat_interleave_tensor",
    P.repeat_interleave,
    f32(3, 2),
    given([1, 2, 3], [2, 1, 1]),
    axis=0,
    tags=DATA_DEPENDENT,
)
case("tril", P.tril, f32(N, 4, L), diagonal=-1)
case("triu", P.triu, i64(3, 4), diagonal=1)
case("meshgrid", P.meshgrid, f32(N), f32(L), f32(2))
case("pixel_shuffle", F.pixel_shuffle, f32(N, 8, 2, 3), upscale_factor=2)
case("pixel_shuffle_nhwc", F.pixel_shuffle, f32(1, 2, 3, 8), upscale_factor=2, data_format="NHWC")
case("pixel_unshuffle", F.pixel_unshuffle, f32(N, 2, 4, 2), downscale_factor=2)
case("shuffle_channel", raw("shuffle_channel"), f32(N, 6, 2, 2), group=2)
case("temporal_shift", F.temporal_shift, f32((4, 2), 8, 2, 2), seg_num=2, shift_ratio=0.25)
case("temporal_shift_nhwc", F.temporal_shift, f32(3, 2, 2, 5), seg_num=3, shift_ratio=0.3, data_format="NHWC")
case("unfold", F.unfold, f32(N, 2, H, W), kernel_sizes=[3, 2], strides=2, paddings=1)
case("unfold_asymmetric", F.unfold, f32(1, 2, 5, 5), kernel_sizes=2, paddings=[1, 0, 2, 1], dilations=2)
case("assign_into", lambda x, y: P.assign(x * 2, y + 1), f32(2, 3), f32(2, 3))
case("assign", P.assign, f32(N, 3))
case("share_data", raw("share_data"), f32(N, 3))
case("memcpy", raw("memcpy"), f32(N, 3), dst_place_type=0)
case("print", lambda x: P.static.Print(x) * 2, f32(2))
case("reshape_empty", P.reshape, f32((0, 2), 6), shape=[-1, 2, 3], only="pir")
case("flatten_empty", P.flatten, f32((0, 2), 2, 3), start_axis=1)
case("flatten2_axis0", raw("flatten2", "X", "Out _XShape"), f32(N, 3), axis=0, only="legacy")
case("squeeze_dynamic_axis", P.squeeze, f32(2, (1, 1), 3), axis=1)
case("squeeze_rank0", P.squeeze, f32(), axis=0)
case("unsqueeze_repeated", P.unsqueeze, f32(2, 3), axis=[1, 1, -1])
case("expand_minus_one_input", P.expand, f32(3, 1), given([-1, 2], [3, 4]), tags=DATA_DEPENDENT)
case(
    "expand_v1_tensor",
    raw("expand", "X ExpandTimes"),
    f32(2, 2),
    given([1, 2], [3, 1]),
    tags=DATA_DEPENDENT,
    only="legacy",
)
case("tile_rank0", P.tile, f32(), repeat_times=[2, 3])
case("roll_same_axis_twice", P.roll, f32(N, 5), shifts=[1, 2], axis=[1, 1])
case(
    "repeat_interleave_zero_runs",
    P.repeat_interleave,
    f32(2, 3),
    given([0, 2, 1], [2, 0, 0], "int64"),
    axis=-1,
    tags=DATA_DEPENDENT,
)
case("tril_bool", P.tril, mask(L, 4))
case("diagonal", lambda x: [P.diagonal(x, 1, 2, 0), P.diagonal(x, -1), P.trace(x, 0, 1, 2)], f32(N, 4, 3))
case("diag", lambda x, v: [P.diag(x, 1), P.diag(v, 1, padding_value=2), P.diag(v, -2)], f32(3, 4), f32(3))
case("diag_embed", P.diag_embed, f32(N, 3), offset=1, dim1=0, dim2=2)
case("channel_shuffle_nhwc", F.channel_shuffle, f32(N, 2, 2, 6), groups=3, data_format="NHWC")
case("pixel_unshuffle_nhwc", F.pixel_unshuffle, f32(N, 4, 2, 3), downscale_factor=2, data_format="NHWC")
case("pixel_shuffle_dynamic", F.pixel_shuffle, f32(N, 9, L, W), upscale_factor=3)
case("fold", F.fold, f32(2, 8, 9), output_sizes=[4, 5], kernel_sizes=2, strides=2, paddings=[1, 1])
case("fold_overlapping", F.fold, f32(1, 8, 6), output_sizes=[4, 5], kernel_sizes=2, dilations=2)

case = family("join")
case("concat", lambda *xs: P.concat(xs, -1), f32(N, 2), f32(N, L), f32(N, 1))
case("concat_single", lambda x: P.concat([x]), i64(N, 2))
case("concat_empty_operand", lambda *xs: P.concat(xs), f32((0, 2), 3), f32(2, 3))
case("concat_axis_tensor", lambda *xs: P.concat(xs, P.full([1], 1, "int32")), f32(2, 2), f32(2, 3))
case("stack", lambda *xs: P.stack(xs, -1), f32(N, 3), f32(N, 3))
case("stack_rank0", lambda *xs: P.stack(xs), i32(), i32(), i32())
case("split_even", P.split, f32(N, 6), num_or_sections=3, axis=-1)
case("split_even_dynamic", P.split, f32(2, C), num_or_sections=2, axis=1)
case("split_sections", P.split, f32(2, H), num_or_sections=[2, -1, 1], axis=1)
case("split_tensor_sections", lambda x, y: P.split(x, [P.shape(y)[0], -1]), f32(6, 2), f32(N))
case("split_unused_outputs", lambda x: P.split(x, 3)[1], i64(6, 2))
case("unbind", P.unbind, f32(N, 3), axis=-1)
case("unstack", P.unstack, f32(2, L, 3), axis=0)
case(
    "partial_concat",
    lambda *xs: op("partial_concat", X=list(xs), start_index=1, length=2),
    f32(N, 5),
    f32(N, 5),
)
case("partial_sum", lambda *xs: op("partial_sum", X=list(xs), start_index=2, length=-1), f32(N, 5), f32(N, 5))
case("concat_bool", lambda *xs: P.concat(xs, 1), mask(N, 2), mask(N, 1))
case("concat_rank1_scalars", lambda x, y: P.concat([P.shape(x), P.shape(y)[:1]]), f32(N, 3), f32(L))
case("split_axis_tensor", lambda x: P.split(x, [1, 2], P.full([1], 1, "int32")), f32(2, 3))
case("split_empty_section", P.split, f32(4, 2), num_or_sections=[0, 3, 1])
case("unbind_to_rank0", P.unbind, f32(3))
case(
    "partial_concat_negative_start",
    lambda *xs: op("partial_concat", X=list(xs), start_index=-2, length=-1),
    f32(N, 5),
    f32(N, 5),
)

case = family("pad")
for mode in "constant", "reflect", "replicate", "circular":
    case(f"{mode}_nchw", F.pad, f32(N, 2, 3, L), pad=[1, 2, 0, 1], mode=mode, value=0.5)
    case(f"{mode}_ndhwc", F.pad, f32(1, 2, 3, 3, 2), pad=[1, 0, 2, 1, 0, 1], mode=mode, data_format="NDHWC")
case("reflect_ncl", F.pad, f32(N, 2, L), pad=[2, 1], mode="reflect", data_format="NCL")
case("all_axes", F.pad, f32(N, 3), pad=[1, 0, 2, 3], value=-1.5)
case("pads_input", F.pad, f32(1, 2, 3, 3), given([1, 0, 2, 1], [0, 2, 0, 1]), tags=DATA_DEPENDENT)
case("int64", F.pad, i64(1, 1, 2, 2), pad=[1, 0, 0, 1], value=7.0)
case("circular_dynamic_nlc", F.pad, f32(N, L, 2), pad=[2, 1], mode="circular", data_format="NLC")
case("value_input", lambda x, v: F.pad(x, [1, 0, 2, 3], value=v), f32(N, 3), f32(1))
for mode, layout, formula in (
    ("constant", "NCHW", lambda x: np.pad(x, [(0, 0), (0, 0), (1, 0), (2, 1)], constant_values=0.5)),
    ("reflect", "NCHW", lambda x: np.pad(x, [(0, 0), (0, 0), (1, 0), (2, 1)], "reflect")),
    ("edge", "NHWC", lambda x: np.pad(x, [(0, 0), (1, 0), (2, 1), (0, 0)], "edge")),
):
    settings = dict(paddings=[1, 0, 2, 1], mode=mode, pad_value=0.5, data_format=layout)
    case(f"v1_{mode}", raw("pad2d"), f32(N, 3, 4, L), formula=formula, **settings)

case = family("create")
for dtype, value in ("float32", 1.5), ("float64", -0.1), ("int32", -7), ("int64", 2**40 + 1), ("bool", True):
    case(
        f"full_{dtype}",
        lambda x, value, dtype: P.full(P.shape(x), value, dtype),
        f32(N, 2),
        value=value,
        dtype=dtype,
    )
    case(
        f"assign_value_{dtype}",
        lambda x, values: P.concat([x, P.assign(values).astype(x.dtype)]),
        i64(2, lo=0, hi=2).to(dtype),
        values=np.array([value, 0, 1], dtype),
    )
case("full_infinity", lambda x: P.maximum(x, P.full([3], -np.inf)), f32(3))
case("full_rank0", lambda x: x * P.full([], 2.5), f32())
case("full_tensor_list", lambda x: P.full([P.shape(x)[0], 3], 2.0), f32(N))
case("full_value_input", lambda x: P.full([2, 3], x), f32(1))
case(
    "full_like", lambda x: [P.full_like(x, 2.5), P.ones_like(x, "int64"), P.zeros_like(x, "bool")], f32(N, L)
)
case("fill_zeros_like", raw("fill_zeros_like"), f32(N, 3))
case(
    "full_batch_size_like",
    raw("fill_constant_batch_size_like", "Input"),
    f32(3, N),
    shape=[4, -1],
    value=1.5,
    dtype=5,
    input_dim_idx=1,
    output_dim_idx=1,
)
case(
    "arange_int64",
    P.arange,
    given([1], [9], "int64"),
    given([8], [-2], "int64"),
    given([2], [-3], "int64"),
    dtype="int64",
    tags=DATA_DEPENDENT,
)
case(
    "arange_float32",
    P.arange,
    given([0.5], [-1], "float32"),
    given([2.1], [1], "float32"),
    const([0.25]),
    dtype="float32",
    tags=DATA_DEPENDENT,
)
case("arange_of_extent", lambda x: P.arange(P.shape(x)[0], dtype="int32"), f32(L))
case("linspace", P.linspace, f32(1), f32(1), given([5], [1]), tags=DATA_DEPENDENT)
case("linspace_int", lambda x: x + P.linspace(0, 10, 4, "int32"), i32(4))
case("eye", lambda x: x + P.eye(3, 4), f32(3, 4))
case("eye_dynamic", lambda x: P.eye(n := P.shape(x)[:1], n, dtype="int64"), f32(L))
case("empty_shape", lambda x: P.shape(P.empty(P.shape(x))), f32(N, 3))
case("gaussian", lambda x: P.randn(P.shape(x)), f32(N, 3), tags="shape-only")
case("uniform", lambda x: P.uniform(P.shape(x), min=1.0, max=2.0), f32(N, 3), tags="shape-only")
case("multinomial", P.multinomial, pos(N, 4), num_samples=3, replacement=True, tags="shape-only")
case(
    "full_negative_zero_and_nan",
    lambda x: [x + P.full([2], np.nan), 1 / (x * 0 + 1) / P.full([2], -0.0)],
    f32(2),
    only="legacy",
)
case("full_empty", lambda x: P.concat([P.zeros([0, 3]), x]), f32(N, 3))
case("full_like_int64_large", lambda x: P.full_like(x, 2**24), i64(N))
case("arange_float64", lambda x: x + P.arange(0, 1, 0.25, "float64"), f64(4))
case(
    "arange_empty",
    P.arange,
    given([3], [0], "int64"),
    given([3], [2], "int64"),
    dtype="int64",
    tags=DATA_DEPENDENT,
)
case("linspace_float64", lambda x: x + P.linspace(-1, 2, 5, "float64"), f64(5))
case("linspace_int_descending", lambda x: x + P.linspace(9, -4, 7, "int64"), i64(7))
case("eye_square", lambda x: x + P.eye(3), f32(3, 3))
case(
    "sequence_mask",
    lambda x: [F.sequence_mask(x, 6), F.sequence_mask(x, dtype="bool")],
    index(6, N, 2),
    tags=DATA_DEPENDENT,
)
case(
    "sequence_mask_width_input",
    F.sequence_mask,
    index(6, N),
    given([4], [7]),
    dtype="float32",
    tags=DATA_DEPENDENT,
)
case("randint", lambda x: P.randint(3, 4, P.shape(x)), f32(N, 3))
case("bernoulli_certain", P.bernoulli, mask(N, 4).to("float32"))
case(
    "multinomial_certain",
    P.multinomial,
    given([[0, 2, 0], [1, 0, 0]], [[0, 0, 3], [0, 1, 0]], "float32"),
    num_samples=1,
)
case(
    "multinomial_certain_replacement",
    P.multinomial,
    given([0, 2, 0], [1, 0, 0], "float32"),
    num_samples=4,
    replacement=True,
)
