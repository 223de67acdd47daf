"""Branches, loops and tensor arrays."""

import paddle as P
from paddle.static.nn import cond, switch_case, while_loop
from paddle.tensor import array_length, array_read, array_write, create_array
from paddle.tensor.manipulation import tensor_array_to_tensor

from kit import DATA_DEPENDENT, L, N, Tensor, f32, family, given, i64, op, pos, weight

case = family("control", "control-flow")
FLAG, TRIPS = given([True], [False], "bool"), given([3], [5], "int64")


def count(value: int = 0) -> Tensor:
    return P.full([1], value, "int64")


def collect(x: Tensor, trips: Tensor) -> Tensor:
    """An array of x, 2x, 4x and so on."""

    def step(i, v, array):
        return [i + 1, v * 2, array_write(v, i, array)]

    return while_loop(lambda i, *_: i < trips, step, [count(), P.assign(x), create_array("float32")])[2]


def filled(*items: Tensor) -> Tensor:
    array = create_array("float32")
    for i, item in enumerate(items):
        array_write(item, count(i), array)
    return array


case("if", lambda p, x: cond(p, lambda: x * 2, lambda: P.exp(x)), FLAG, f32(N, 3))
case(
    "if_rank0_condition",
    lambda x: cond(x.sum() > 0, lambda: x - 1, lambda: -x),
    given([1, 2], [-3, 1], "float32"),
)
case(
    "if_two_results",
    lambda p, x, n: cond(p, lambda: (x + 1, n * 2), lambda: (x * x, n - 1)),
    FLAG,
    f32(N, 2),
    i64(3),
)
case("if_passes_input", lambda p, x, y: cond(p, lambda: x, lambda: y), FLAG, f32(2, 3), f32(2, 3))
case(
    "if_shapes_differ",
    lambda p, x: cond(p, lambda: x[:1], lambda: P.concat([x, x])),
    FLAG,
    f32(2, 3),
    tags=DATA_DEPENDENT,
)
case(
    "if_parameters",
    lambda p, x, a, b: cond(p, lambda: x @ a, lambda: x @ b),
    FLAG,
    f32(N, 3),
    weight(3, 2),
    weight(3, 2),
)
case("if_constants", lambda p: cond(p, lambda: P.full([2], 1.0), lambda: P.full([2], 2.0)), FLAG)
case(
    "if_nested",
    lambda p, q, x: cond(p, lambda: cond(q, lambda: x + 1, lambda: x + 2), lambda: x * 3),
    given([1], [1], "bool"),
    FLAG,
    f32(3),
)
case("if_translated", lambda p, x: cond(p, lambda: op("tanh", X=x), lambda: x * 2), FLAG, f32(N, 3))
case(
    "switch",
    lambda i, x: switch_case(i, [lambda: x + 1, lambda: x * 2], default=lambda: -x),
    given([1], [7]),
    f32(3),
)
case(
    "while_fixed",
    lambda x: while_loop(lambda i, v: i < 4, lambda i, v: [i + 1, v * 0.5 + 1], [count(), P.assign(x)]),
    f32(N, 3),
)
case(
    "while_trips_input",
    lambda x, n: while_loop(lambda i, v: i < n, lambda i, v: [i + 1, v + x], [count(), x * 2])[1],
    f32(2, 3),
    TRIPS,
)
case(
    "while_translated",
    lambda x, n: while_loop(lambda i, v: i < n, lambda i, v: [i + 1, op("tanh", X=v)], [count(), x * 2])[1],
    f32(N, 3),
    TRIPS,
)
case(
    "while_zero_trips",
    lambda x, n: while_loop(lambda i, v: i < n, lambda i, v: [i + 1, v * 2], [count(), P.assign(x)]),
    f32(3),
    given([0], [2], "int64"),
)
case(
    "while_until_value",
    lambda x: while_loop(lambda v: v.sum() < 40, lambda v: [v * 2], [P.assign(x)]),
    pos(N, 2),
)
case(
    "while_parameter",
    lambda x, w, n: while_loop(
        lambda i, v: i < n, lambda i, v: [i + 1, P.tanh(v @ w)], [count(), P.assign(x)]
    )[1],
    f32(N, 3),
    weight(3, 3),
    TRIPS,
)
case(
    "while_over_rows",
    lambda x: while_loop(
        lambda i, s: i < P.shape(x)[0].astype("int64"),
        lambda i, s: [i + 1, s * 0.5 + P.gather(x, i)],
        [count(), P.zeros([1, 2])],
    )[1],
    f32(L, 2),
)
case(
    "while_growing",
    lambda x, n: while_loop(
        lambda i, v: i < n, lambda i, v: [i + 1, P.concat([v, v[-1:] * 2])], [count(), P.assign(x)]
    )[1],
    f32(N, 2),
    TRIPS,
    tags=DATA_DEPENDENT,
)
case(
    "while_with_if",
    lambda x, n: while_loop(
        lambda i, v: i < n,
        lambda i, v: [i + 1, cond(i % 2 == 0, lambda: v + 1, lambda: v * 2)],
        [count(), P.assign(x)],
    )[1],
    f32(3),
    TRIPS,
)
case(
    "while_nested",
    lambda x, n: while_loop(
        lambda i, v: i < n,
        lambda i, v: [
            i + 1,
            while_loop(lambda j, u: j < i, lambda j, u: [j + 1, u + x], [count(), v * 0.5])[1],
        ],
        [count(), P.assign(x)],
    )[1],
    f32(3),
    TRIPS,
)
case(
    "array_read", lambda x, y, i: array_read(filled(x, y), i), f32(2, 3), f32(2, 3), given([1], [0], "int64")
)
case("array_length", lambda x, n: array_length(collect(x, n)), f32(2), TRIPS)
case("array_concat", lambda x, y: tensor_array_to_tensor(filled(x, y), axis=1)[0], f32(N, 2), f32(N, 2))
case(
    "array_loop_stack",
    lambda x, n: tensor_array_to_tensor(collect(x, n), axis=0, use_stack=True)[0],
    f32(2, 3),
    TRIPS,
    tags=DATA_DEPENDENT,
)
case(
    "array_loop_concat",
    lambda x, n: tensor_array_to_tensor(collect(x, n), axis=0)[0],
    f32(N, 3),
    TRIPS,
    tags=DATA_DEPENDENT,
)
case("array_loop_read", lambda x, n: array_read(collect(x, n), n - 1), f32(2, 3), TRIPS)
case(
    "while_same_value_twice",
    lambda x, n: while_loop(
        lambda i, a, b: i < n, lambda i, a, b: [i + 1, a + b, a * 0.5], [count(), y := x * 2, P.assign(y)]
    )[1:],
    f32(3),
    TRIPS,
)
case(
    "while_one_value_enters_twice",
    lambda x, n: while_loop(lambda i, a, b: i < n, lambda i, a, b: [i + 1, a + b, b * 0.5], [count(), x, x])[
        1:
    ],
    f32(3),
    TRIPS,
    only="pir",
)
case(
    "while_swap",
    lambda x, y, n: while_loop(lambda i, a, b: i < n, lambda i, a, b: [i + 1, b, a], [count(), x * 2, y * 2])[
        1:
    ],
    f32(3),
    f32(3),
    TRIPS,
)
case(
    "while_yields_outer_value",
    lambda x, y, n: while_loop(
        lambda i, a, b: i < n, lambda i, a, b: [i + 1, y, a + b], [count(), x * 2, x * 3]
    )[1:],
    f32(3),
    f32(3),
    TRIPS,
)
case(
    "while_invariant",
    lambda x, n: while_loop(
        lambda i, k, v: i < n,
        lambda i, k, v: [i + 1, k, P.sum(v, k, keepdim=True) + v],
        [count(), count(1), x * 2],
    )[2],
    f32(2, 3),
    TRIPS,
    only="pir",
)
case(
    "while_cache_from_empty",
    lambda x, n: while_loop(
        lambda i, cache: i < n,
        lambda i, cache: [i + 1, P.concat([cache, x + cache.sum(1, keepdim=True)], 1)],
        [count(), P.zeros([2, 0, 3])],
    )[1],
    f32(2, 1, 3),
    TRIPS,
    tags=DATA_DEPENDENT,
    only="pir",
)
case(
    "while_writes_rows",
    lambda x, n: while_loop(
        lambda i, rows: i < n,
        lambda i, rows: [
            i + 1,
            P.static.setitem(rows, (slice(None), i.reshape([])), x * i.astype("float32")),
        ],
        [count(), P.zeros([2, 6, 3])],
    )[1],
    f32(2, 3),
    TRIPS,
)
case(
    "if_holds_while",
    lambda p, x, n: cond(
        p,
        lambda: while_loop(lambda i, v: i < n, lambda i, v: [i + 1, v * 2], [count(), x + 1])[1],
        lambda: -x,
    ),
    FLAG,
    f32(3),
    TRIPS,
)
case("if_on_extent", lambda x: cond(P.shape(x)[0] > 2, lambda: x * 2, lambda: x - 1), f32(N, 3))
case(
    "array_overwrite",
    lambda x, y, i: tensor_array_to_tensor(array_write(y, i, filled(x, x * 2)), axis=0)[0],
    f32(N, 3),
    f32(N, 3),
    given([1], [0], "int64"),
)
case(
    "array_loop_stack_inner_axis",
    lambda x, n: tensor_array_to_tensor(collect(x, n), axis=1, use_stack=True)[0],
    f32(N, 3),
    TRIPS,
    tags=DATA_DEPENDENT,
)
case(
    "array_loop_concat_inner_axis",
    lambda x, n: tensor_array_to_tensor(collect(x, n), axis=1)[0],
    f32(2, 3),
    TRIPS,
    tags=DATA_DEPENDENT,
)
for axis in 0, 1:
    case(
        f"array_loop_ragged_axis{axis}",
        lambda x, n, axis: tensor_array_to_tensor(
            while_loop(
                lambda i, array: i < n,
                lambda i, array: [i + 1, array_write(P.slice(x, [axis], [0], i + 1), i, array)],
                [count(), create_array("float32")],
            )[1],
            axis=axis,
        )[0],
        f32(5, 5),
        TRIPS,
        axis=axis,
        tags=DATA_DEPENDENT,
        only="legacy",
    )
case(
    "array_loop_reads_previous",
    lambda x, n: array_read(
        while_loop(
            lambda i, array: i < n,
            lambda i, array: [i + 1, array_write(array_read(array, i) * 2 + 1, i + 1, array)],
            [count(), filled(x)],
        )[1],
        n,
    ),
    f32(N, 3),
    TRIPS,
)
case(
    "array_loop_appends",
    lambda x, n: tensor_array_to_tensor(
        while_loop(
            lambda i, array: i < n,
            lambda i, array: [i + 1, array_write(x * i.astype("float32"), array_length(array), array)],
            [count(), filled(x)],
        )[1],
        axis=0,
        use_stack=True,
    )[0],
    f32(N, 3),
    TRIPS,
    tags=DATA_DEPENDENT,
)
case("array_slice", lambda x, n: tensor_array_to_tensor(collect(x, n)[1:3], axis=0)[0], f32(2, 3), TRIPS)
case("array_item", lambda x, n: collect(x, n)[-1], f32(2, 3), TRIPS)
