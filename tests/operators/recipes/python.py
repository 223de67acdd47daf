"""Python control flow, as dynamic-to-static conversion saves it."""

from collections.abc import Callable
from typing import Any

import paddle as P
from paddle.base.dygraph import base
from paddle.jit.dy2static.program_translator import convert_to_static

from kit import DATA_DEPENDENT, PIR, L, N, f32, family, given, index, pos, weight

case = family("python", "control-flow", DATA_DEPENDENT, atol=1e-4)
TRIPS, SIGNED = given(3, 5, "int64"), given([1, 2, 0.5], [-3, 1, -1], "float32")


def converted(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function as `paddle.jit.to_static` would rewrite it."""

    def build(*tensors: Any) -> Any:
        with (base.to_static_mode_guard if PIR else base._to_static_mode_guard_)(True):
            return convert_to_static(function)(*tensors)

    return build


def early_return(x):
    if x.sum() > 0:
        return x * 2
    y = x - 1
    if y.max() > 5:
        return y
    return -y


def variable_of_one_branch(x):
    y = x * 1
    if x.sum() > 0:
        doubled = x * 2
        y = y + doubled
    return y


def elif_chain_of_numbers(x):
    if x[0] > 5:
        k = 1
    elif x[0] > 0 and x[1] > 0:
        k = 2
    else:
        k = 3
    return x * P.cast(k, "float32")


def break_and_continue(x, n):
    total = P.zeros_like(x)
    for i in range(n + 3):
        if i == 1:
            continue
        total = total + x
        if i > 4:
            break
    return total


def return_in_loop(x, n):
    for i in range(n):
        x = x * 2
        if i == 3:
            return x + 100
    return x


def variable_of_the_loop(x, n):
    for _ in range(n):
        y = P.tanh(x) + 1
        x = y * 0.5
    return y


def rows_of_a_tensor(x):
    total = P.zeros([2])
    for i in range(P.shape(x)[0]):
        total = total * 0.5 + x[i]
    return total


def append_and_stack(x, n):
    steps = []
    for _ in range(n):
        x = x * 0.5 + 1
        steps.append(x)
    return P.stack(steps, 1), P.concat(steps, 0), steps[-1]


def append_and_pop(x, n):
    steps = []
    for _ in range(n):
        x = x + 1
        steps.append(x)
    last = steps.pop()
    return last, P.concat(steps)


def append_in_branch(x, n):
    kept = [x]
    for i in range(n):
        x = x + 1
        if i % 2 == 0:
            kept.append(x)
    return P.stack(kept)


def filter_each_image(x):
    found = []
    for i in range(P.shape(x)[0]):
        rows = x[i]
        found.append(P.gather(rows, P.nonzero(rows[:, 0] >= rows[:, 0].mean()).flatten()))
    return P.concat(found)


def greedy_decoder_with_cache(first, table, head, n):
    tokens = P.assign(first)
    cache = P.nn.functional.embedding(tokens, table)
    finished = P.full([P.shape(tokens)[0], 1], False, "bool")
    step = P.full([], 0, "int64")
    while step < n:
        attention = P.nn.functional.softmax(P.matmul(cache[:, -1:], cache, transpose_y=True))
        token = P.argmax(P.matmul(P.matmul(attention, cache), head), -1)
        tokens = P.concat([tokens, token], 1)
        cache = P.concat([cache, P.nn.functional.embedding(token, table)], 1)
        finished = P.logical_or(finished, token == 0)
        step += 1
        if P.all(finished):
            break
    return tokens


def assign_rows(x, n):
    rows = P.zeros([P.shape(x)[0], 6, 3])
    for i in range(n):
        x = P.sin(x) + 1
        rows[:, i] = x
    return rows


def with_assertion(x):
    assert x.sum() > 0
    return x * 2


def unrolled(x, lengths, reverse):
    return P.nn.RNN(P.nn.GRUCell(3, 2), is_reverse=reverse)(x, sequence_length=lengths)


def beam_search(state):
    decoder = P.nn.BeamSearchDecoder(P.nn.GRUCell(3, 4), 0, 1, 2, P.nn.Embedding(5, 3), P.nn.Linear(4, 5))
    return P.nn.dynamic_decode(decoder, state, max_step_num=3)[0]


case("early_return", converted(early_return), SIGNED)
case("variable_of_one_branch", converted(variable_of_one_branch), SIGNED)
case("elif_chain_of_numbers", converted(elif_chain_of_numbers), SIGNED)
case("break_and_continue", converted(break_and_continue), pos(N, 2), TRIPS)
case("return_in_loop", converted(return_in_loop), pos(3), TRIPS, only="legacy")
case("variable_of_the_loop", converted(variable_of_the_loop), f32(N, 3), TRIPS)
case("rows_of_a_tensor", converted(rows_of_a_tensor), f32(L, 2))
case("append_and_stack", converted(append_and_stack), f32(2, 3), TRIPS)
case("append_and_pop", converted(append_and_pop), f32(3), TRIPS)
case("append_in_branch", converted(append_in_branch), f32(3), TRIPS)
case("filter_each_image", converted(filter_each_image), f32(N, 5, 2), only="legacy")
case(
    "greedy_decoder_with_cache",
    converted(greedy_decoder_with_cache),
    index(6, N, 1),
    weight(6, 4),
    weight(4, 6),
    TRIPS,
)
case("assign_rows", converted(assign_rows), f32(N, 3), TRIPS)
case("with_assertion", converted(with_assertion), pos(3))
case("rnn_of_cell", unrolled, f32(N, L, 3), given([5, 2], [1, 3, 2], "int64"), reverse=False)
case("rnn_of_cell_reversed", unrolled, f32(N, L, 3), given([5, 2], [1, 3, 2], "int64"), reverse=True)
case("beam_search", beam_search, f32(2, 4), only="legacy")
