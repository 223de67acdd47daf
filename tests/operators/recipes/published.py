"""Forms that published models have: sequence inputs, rotated boxes, fused convolutions and R-CNN's offsets."""

import numpy as np
import paddle as P

from kit import (
    DATA_DEPENDENT,
    N,
    Operand,
    boxes,
    const,
    distinct,
    f32,
    family,
    given,
    index,
    label,
    op,
    raw,
    weight,
)

LEGACY = dict(only="legacy")
OFFSETS = [0, 3, 4, 9], [0, 2, 7]
ROWS, WORDS = f32(3).split(*OFFSETS), index(7, 1).split(*OFFSETS)


def pooled(x, kind="SUM"):
    return op("sequence_pool", "Out _MaxIndex:int32", X=x, pooltype=kind, is_test=True)


def embedded(words, table):
    return op("lookup_table", "Out:float32", Ids=words, W=table)


def tagger(words, table, w, b, transitions):
    """As Baidu's LAC."""
    scratch = "Hidden _BatchGate _BatchResetHiddenPrev _BatchHidden"
    both = [op("gru", scratch, Input=embedded(words, table), Weight=w, Bias=b, is_reverse=reverse) for reverse in (False, True)]
    return op("crf_decoding", "ViterbiPath:int64", Emission=P.concat(both, 1), Transition=transitions)


case = family("lod", atol=1e-4)
case("tagger", tagger, WORDS, weight(7, 6), weight(2, 6), weight(1, 6), weight(6, 4), **LEGACY)
case("classifier", lambda words, table, w, b: pooled(op("lstm", "Hidden _Cell _BatchGate _BatchCellPreAct", Input=embedded(words, table), Weight=w, Bias=b), "MAX"),
     WORDS, weight(7, 8), weight(2, 8), weight(1, 14), **LEGACY)
case("slots", lambda a, b, dense, table: P.concat([pooled(embedded(a, table)), pooled(embedded(b, table)), dense], 1),
     WORDS, index(7, 1).split([0, 1, 1, 4], [0, 3, 5]), f32((3, 2), 2), weight(7, 3), **LEGACY)
for start, length in (-1, 3), (0, 2), (-3, 2):
    case(label("conv", start, length), raw("sequence_conv", "X Filter"), ROWS, weight(3 * length, 2), contextStart=start, contextLength=length, **LEGACY)
case("conv_trained_padding", raw("sequence_conv", "X Filter PaddingData"), ROWS, weight(12, 2), weight(3, 3), contextStart=-2, contextLength=4, paddingTrainable=True, **LEGACY)
case("row_conv", raw("row_conv", "X Filter"), ROWS, weight(3, 3), **LEGACY)
case("row_conv_padded", raw("row_conv", "X Filter"), f32(N, 5, 3), weight(2, 3), **LEGACY)
case("enumerate", raw("sequence_enumerate"), WORDS, win_size=3, pad_value=9, **LEGACY)
case("concat", lambda x, y: [z := op("sequence_concat", X=[x, y]), pooled(z)], ROWS, f32(3).split([0, 1, 3, 4], [0, 3, 4]), **LEGACY)
case("erase", lambda x: [z := op("sequence_erase", X=x, tokens=[2, 5]), op("sequence_reverse", "Y", X=z)], WORDS, tags=DATA_DEPENDENT, **LEGACY)
case("reshape", lambda x: pooled(op("sequence_reshape", X=x, new_dim=2)), f32(4).split(*OFFSETS), **LEGACY)
case("slice", lambda x, skip, length: op("sequence_reverse", "Y", X=op("sequence_slice", X=x, Offset=skip, Length=length)), ROWS,
     given([[1], [0], [2]], [[0], [3]], "int64"), given([[2], [1], [2]], [[1], [2]], "int64"), **LEGACY)
case("scatter", lambda x, ids, updates: [op("sequence_scatter", X=x, Ids=ids, Updates=updates), pooled(updates)], f32((3, 2), 7), WORDS, f32(1).split(*OFFSETS), **LEGACY)
for uses in True, False:
    case(label("cvm", uses), raw("cvm", "X CVM", "Y"), f32(N, 5, lo=0, hi=9), f32(N, 2), use_cvm=uses, **LEGACY)


def pyramid(scores, deltas, info, anchors, variances, features):
    """The 1.x Faster R-CNN, where only offsets say which image a box is in."""
    levels = [op("generate_proposals", "RpnRois RpnRoiProbs", Scores=s, BboxDeltas=deltas, ImInfo=info, Anchors=anchors, Variances=variances,
                 pre_nms_topN=12, post_nms_topN=5, nms_thresh=0.6, min_size=1.0, eta=1.0) for s in (scores, 1.003 - scores)]
    best = op("collect_fpn_proposals", "FpnRois", MultiLevelRois=[x[0] for x in levels], MultiLevelScores=[x[1] for x in levels], post_nms_topN=14)
    *parts, order = op("distribute_fpn_proposals", "MultiFpnRois*2 RestoreIndex:int32", FpnRois=best, min_level=2, max_level=3, refer_level=3, refer_scale=10)
    aligned = [op("roi_align", X=features, ROIs=part, pooled_height=2, pooled_width=2, spatial_scale=0.25, sampling_ratio=2) for part in parts]
    return [best, P.gather(P.concat(aligned), order)]


case("pyramid", pyramid, distinct(2, 2, 3, 3, lo=0, hi=1), f32(2, 8, 3, 3, lo=-0.5, hi=0.5), const([[20, 22, 1], [18, 20, 1]]), boxes(3, 3, 2),
     f32(3, 3, 2, 4, lo=0.5, hi=1), f32(2, 2, 5, 6), tags=DATA_DEPENDENT, **LEGACY)


def polygons(corners: int, *dims) -> Operand:
    """Corners on turned ellipses, which for four are rectangles."""

    def draw(rng, shape, _):
        x, y, width, height, turn = rng.uniform([100, 100, 2, 2, -3], [112, 112, 9, 9, 3], (*shape[:-1], 5)).transpose(2, 0, 1)[..., None]
        angles = (np.arange(corners) + 0.5) * 2 * np.pi / corners
        points = x + 1j * y + (width * np.cos(angles) + 1j * height * np.sin(angles)) * np.exp(1j * turn)
        return np.stack([points.real, points.imag], -1).reshape(shape)

    return Operand("float32", (*dims, 2 * corners), draw)


case = family("detection", atol=1e-4)
NMS = raw("multiclass_nms3", "BBoxes Scores", "Out Index:int32 NmsRoisNum:int32")
for corners, threshold, eta in (4, 0.1, 1.0), (4, 0.7, 0.8), (8, 0.3, 1.0):
    case(label("nms_polygons", corners, threshold), NMS, polygons(corners, N, (24, 17)), distinct(N, 2, (24, 17), lo=0, hi=1), background_label=-1, score_threshold=0.1,
         nms_top_k=20, keep_top_k=30, nms_threshold=threshold, nms_eta=eta, normalized=False, tags=DATA_DEPENDENT)
UPRIGHT = [[0, 0, 4, 0, 4, 4, 0, 4], [0, 0, 4, 0, 4, 4, 0, 4], [4, 0, 8, 0, 8, 4, 4, 4], [0, 1, 0, 4, 4, 4, 4, 1]]
case("nms_polygons_upright", NMS, given([UPRIGHT], [UPRIGHT[::-1]], "float32"), const([[[0.9, 0.8, 0.7, 0.6]]]), background_label=-1, score_threshold=0.1,
     nms_top_k=-1, keep_top_k=-1, nms_threshold=0.5, tags=DATA_DEPENDENT)
case("psroi_pool", lambda x, rois, counts: P.vision.ops.psroi_pool(x, rois, counts, (2, 3), 0.5), f32(2, 12, (7, 9), 8), boxes((3, 4)), given([1, 2], [3, 1]))
case("polygon_box_transform", raw("polygon_box_transform", "Input", "Output"), f32(N, 4, 3, 2), **LEGACY)

case = family("fused", atol=1e-4)
CONV, ONEDNN = (f32(N, 3, 5, 5), weight(4, 3, 3, 3), weight(4)), dict(use_mkldnn=True, paddings=[1, 1], **LEGACY)
for activation, alpha, beta in [
    ("", 0, 0), ("relu", 0, 0), ("leaky_relu", 0.1, 0), ("relu6", 0, 6), ("clip", -1, 2), ("sigmoid", 0, 0), ("tanh", 0, 0), ("swish", 1, 0),
    ("hard_swish", 1 / 6, 0.5), ("hard_sigmoid", 0.2, 0.5), ("gelu_erf", 0, 0), ("gelu_tanh", 0, 0), ("mish", 0, 0), ("abs", 0, 0),
]:
    case(f"conv_{activation or 'bias'}", raw("fused_conv2d", "Input Filter Bias", "Output"), *CONV, fuse_activation=activation, fuse_alpha=float(alpha), fuse_beta=float(beta), **ONEDNN)
case("conv_residual", raw("fused_conv2d", "Input Filter Bias ResidualData", "Output"), *CONV, f32(N, 4, 5, 5), fuse_residual_connection=True, fuse_activation="relu", **ONEDNN)
case("plain_conv_relu", raw("fused_conv2d", "Input Filter Bias", "Output"), *CONV, fuse_activation="relu", saved_as={"fused_conv2d": "conv2d"}, **ONEDNN)
