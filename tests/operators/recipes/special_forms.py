"""Further forms of the decoding, sequence, recurrent and linear-algebra operators."""

import numpy as np
import paddle as P

from kit import DATA_DEPENDENT, L, N, Tensor, const, f32, f64, family, given, index, label, op, raw, weight

case = family("special", atol=1e-4)
SHUFFLED = f32(N, 4, 4, lo=-0.3, hi=0.3).map(lambda v: v * (1 - np.eye(4)) + 2 * np.eye(4)[[2, 0, 3, 1]])
case("inverse_pivoting", P.inverse, SHUFFLED)
case("inverse_float64", P.inverse, f64(5, 5).map(lambda v: v + 6 * np.eye(5)))
case("inverse_large", P.inverse, f32(23, 23, lo=-0.3, hi=0.3).map(lambda v: v + 3 * np.eye(23)[::-1]))
case("solve_vector", P.linalg.solve, SHUFFLED, f32(4))
case("solve_broadcast", P.linalg.solve, f32(3, 3, lo=-0.5, hi=0.5).map(lambda v: v + 2 * np.eye(3)), f32(N, 3, 2))
case("bilinear_no_bias", P.nn.functional.bilinear, f32(N, 3), f32(N, 2), weight(4, 3, 2))
case("rfft_odd_axis0", lambda x: P.as_real(P.fft.rfft(x, axis=0, norm="forward")), f32(7, N))
case("rfft_dynamic", lambda x: P.as_real(P.fft.rfft(x)), f32(2, L))
case("rfft_long", lambda x: P.as_real(P.fft.rfft(x, norm="ortho")), f32(2, 400))
case("rfft2_parts", lambda x: [P.real(P.fft.rfft2(x)), P.imag(P.fft.rfft2(x))], f32(N, 4, 6))
case("fft_two_sided", lambda x: P.as_real(P.fft.fft(x)), f32(N, 6))
case("ihfft", lambda x: P.as_real(P.fft.ihfft(x)), f32(N, 6))
case("ifft_complex", lambda x: P.as_real(P.fft.ifft2(P.as_complex(x))), f32(3, 4, 2))
case("irfft", lambda x: P.fft.irfft(P.as_complex(x)), f32(N, 4, 2))
case("irfft2_odd", lambda x: P.fft.irfft2(P.fft.rfft2(x), s=[4, 5]), f32(N, 4, 5))
for tags in False, True:
    case(label("viterbi_dynamic", tags), P.text.viterbi_decode, f32(N, (6, 4), 5), f32(5, 5), given([5, 1], [2, 4, 3], "int64"), include_bos_eos_tag=tags, tags=DATA_DEPENDENT)
case("viterbi_one_step", P.text.viterbi_decode, f32(2, 1, 4), f32(4, 4), given([1, 1], [1, 1], "int64"), tags=DATA_DEPENDENT)
case("crf_dynamic", raw("crf_decoding", "Emission Transition Length", "ViterbiPath:int64"), f32(N, (6, 4), 3), weight(5, 3), given([5, 1], [0, 4, 3], "int64"))
case("crf_label", raw("crf_decoding", "Emission Transition Label Length", "ViterbiPath:int64"), f32(2, 4, 3), weight(5, 3), index(3, 2, 4), given([4, 2], [3, 4], "int64"))
case("ctc_align_unmerged", raw("ctc_align", "Input InputLength", "Output OutputLength"), index(3, N, (6, 4)), given([[6], [4]], [[3], [0], [4]], "int64"), blank=2, merge_repeated=False, padding_value=7)
case("im2sequence_padded", raw("im2sequence"), f32(N, 2, 4, L), kernels=[3, 2], strides=[1, 2], paddings=[1, 0, 2, 1])


def sequences(x: Tensor, *offsets: int) -> Tensor:
    return op("lod_reset", X=x, target_lod=list(offsets))


def lstm(x: Tensor, w: Tensor, b: Tensor, **attributes: object) -> Tensor:
    return op("lstm", "Hidden Cell _BatchGate _BatchCellPreAct", Input=x, Weight=w, Bias=b, **attributes)


case = family("sequence", atol=1e-4)
LEGACY = dict(only="legacy")
case("lstm_peepholes_reverse", lambda x, w, b: lstm(sequences(x, 0, 2, 6, 7), w, b, is_reverse=True), f32(7, 8), weight(2, 8), weight(1, 14), **LEGACY)
case("lstm_state_relu", lambda x, w, b, h, c: lstm(sequences(x, 0, 2, 5), w, b, H0=h, C0=c, use_peepholes=False, candidate_activation="relu", cell_activation="sigmoid"),
     f32(5, 8), weight(2, 8), weight(1, 8), f32(2, 2), f32(2, 2), **LEGACY)
case("lstm_reverse", lambda x, w, b: lstm(sequences(x, 0, 2, 5), w, b, use_peepholes=False, is_reverse=True), f32(5, 8), weight(2, 8), weight(1, 8), **LEGACY)
for origin in False, True:
    case(label("gru_unit", origin), raw("gru_unit", "Input HiddenPrev Weight Bias", "Hidden ResetHiddenPrev Gate"), f32(N, 9), f32(N, 3), weight(3, 9), weight(1, 9), origin_mode=origin)


def recogniser(image: Tensor, projection: Tensor, w: Tensor, b: Tensor) -> Tensor:
    """A 1.x CRNN: the sequence boundaries pass through the operators in between."""
    columns = op("im2sequence", X=image, kernels=[3, 1])
    hidden = lstm(P.tanh(op("mul", X=columns, Y=projection)), w, b, is_reverse=True)[0]
    best = op("top_k", "_Out Indices:int64", X=hidden, k=1)
    return [hidden, op("ctc_align", "Output", Input=best, blank=0)]


case("recogniser", recogniser, f32(N, 2, 3, (6, 9)), weight(6, 12), weight(3, 12), weight(1, 21), tags=DATA_DEPENDENT, **LEGACY)
case("crf", lambda x, w: op("crf_decoding", "ViterbiPath:int64", Emission=sequences(x, 0, 3, 4, 8), Transition=w), f32(8, 3), weight(5, 3), **LEGACY)
case("offsets_input", lambda x, y: op("sequence_pool", "Out _MaxIndex:int32", X=op("lod_reset", X=x, Y=y), pooltype="SUM"), f32(5, 2), given([0, 2, 5], [0, 1, 3, 5]), **LEGACY)
for kind in "AVERAGE", "SUM", "SQRT", "MAX", "FIRST", "LAST":
    case(label("pool", kind), lambda x, kind: op("sequence_pool", "Out _MaxIndex:int32", X=sequences(x, 0, 2, 2, 5), pooltype=kind, pad_value=0.5, is_test=True), f32(5, 3), kind=kind, **LEGACY)
case("softmax", lambda x: op("sequence_softmax", X=sequences(x, 0, 2, 5)), f32(5, 1), **LEGACY)
case("reverse", lambda x: op("sequence_reverse", "Y", X=sequences(x, 0, 2, 5)), f32(5, 2), **LEGACY)
case("expand_sequences", lambda x, y: op("sequence_expand", X=sequences(x, 0, 1, 3), Y=sequences(y, 0, 2, 5)), f32(3, 2), f32(5, 1), tags=DATA_DEPENDENT, **LEGACY)
case("expand_as", lambda x, y: op("sequence_expand_as", X=x, Y=sequences(y, 0, 2, 5)), f32(2, 3), f32(5, 1), **LEGACY)
case("pad", lambda x, v: op("sequence_pad", "Out Length:int64", X=sequences(x, 0, 2, 5), PadValue=v), f32(5, 2), const([0.5]), **LEGACY)
case("unpad", lambda x, n: op("sequence_reverse", "Y", X=op("sequence_unpad", X=x, Length=n)), f32(2, 4, 3), given([4, 2], [1, 3], "int64"), tags=DATA_DEPENDENT, **LEGACY)

case = family("rnn", atol=1e-4)
for name, layer in ("lstm", P.nn.LSTM), ("gru", P.nn.GRU), ("simple", P.nn.SimpleRNN):
    case(f"{name}_lengths_2_layers", lambda x, n, layer: layer(3, 2, 2, "bidirect", dropout=0.0)(x, None, n), f32(N, L, 3), given([4, 1], [1, 3, 2]), layer=layer)
case("gru_zero_length", lambda x, h, n: P.nn.GRU(3, 2)(x, h, n), f32(2, 3, 3), f32(1, 2, 2), given([0, 2], [3, 0]))

case = family("linalg", atol=1e-4)
for name, equation, *shapes in [
    ("broadcast", "...i,...i->...", (N, 1, 3), (4, 3)), ("implicit_order", "ba,Cb", (2, 3), (4, 2)), ("ellipsis_middle", "a...b,b->...a", (2, N, 3, 4), (4,)),
    ("elementwise", "ij,ij->ij", (N, 3), (N, 3)), ("private_sums", "ij,kl->ik", (2, 3), (4, L)), ("dot", "i,i", (L,), (L,)), ("unit_extent", "ij,jk->ik", (2, 1), (3, 4)),
]:
    case(f"einsum_{name}", lambda *xs, equation: P.einsum(equation, *xs), *(f32(*shape) for shape in shapes), equation=equation)

case = family("rnn", atol=1e-4)


def gru(x: Tensor, w: Tensor, b: Tensor, h: Tensor | None = None, **attributes: object) -> Tensor:
    outputs = "Hidden _BatchGate _BatchResetHiddenPrev _BatchHidden"
    return op("gru", outputs, Input=sequences(x, 0, 2, 6, 7), Weight=w, Bias=b, H0=h, **attributes)


case("unpadded_gru", gru, f32(7, 9), weight(3, 9), weight(1, 9), **LEGACY)
case("unpadded_gru_origin_reverse", gru, f32(7, 9), weight(3, 9), weight(1, 9), f32(3, 3), origin_mode=True, is_reverse=True, activation="relu", **LEGACY)
