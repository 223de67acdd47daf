"""Further attribute forms of the detection operators."""

import numpy as np
from paddle.vision import ops as V

from kit import DATA_DEPENDENT, H, N, W, boxes, const, distinct, f32, family, given, label, op, raw, weight

case = family("detection", atol=1e-4)
OUTSIDE = boxes(5, extent=24).map(lambda v: v - 5)
case("roi_align_outside", V.roi_align, f32(3, 2, 6, 7), OUTSIDE, given([2, 0, 3], [0, 4, 1]), output_size=2, spatial_scale=0.5)
case("roi_align_tiny", V.roi_align, f32(1, 2, H, W), boxes(3, extent=1), const([3], "int32"), output_size=2, aligned=False)
case("roi_pool_outside", V.roi_pool, f32(3, 2, H, W), OUTSIDE, given([2, 0, 3], [0, 4, 1]), output_size=(3, 2), spatial_scale=0.7)
case("yolo_box_batch", V.yolo_box, f32(N, 14, 2, 3), given([[64, 96], [50, 40]], [[32, 32], [90, 70], [20, 30]]), anchors=[10, 13, 16, 30], class_num=2, conf_thresh=0.5, downsample_ratio=16)
case("prior_box_repeated_ratios", V.prior_box, f32(1, 1, 2, 3), f32(1, 1, 12, 15), min_sizes=[4.0], aspect_ratios=[1.0, 2.0, 0.5], flip=True)
case("prior_box_one_step", V.prior_box, f32(1, 1, 2, 3), f32(1, 1, 12, 15), min_sizes=[4.0], steps=[0.0, 5.0])
for flat in False, True:
    case(label("density_prior_box", flat), raw("density_prior_box", "Input Image", "Boxes Variances"), f32(1, 1, N, 3), f32(1, 1, 24, (30, 21)), densities=[2, 1],
         fixed_sizes=[6.0, 12.0], fixed_ratios=[1.0, 2.0], variances=[0.1, 0.1, 0.2, 0.2], clip=flat, flatten_to_2d=flat, only="legacy")
case("box_coder_encode_pixels", lambda p, t: V.box_coder(p, [0.1, 0.1, 0.2, 0.2], t, box_normalized=False), boxes(3), boxes(N))
case("box_coder_decode_no_variance", lambda p, t: op("box_coder", "OutputBox", PriorBox=p, TargetBox=t, code_type="decode_center_size"), boxes(3), f32(N, 3, 4))
case("box_coder_decode_axis1_variances", V.box_coder, boxes(N), f32(N, 4, lo=0.1, hi=0.3), f32(N, 2, 4), code_type="decode_center_size", axis=1)
case("iou_similarity", raw("iou_similarity", "X Y"), boxes(N), boxes(4), box_normalized=False, only="legacy")
case("deform_groups", lambda x, o, w, m: V.deform_conv2d(x, o, w, None, 2, 1, 1, 2, 2, m), f32(N, 4, 5, 5), f32(N, 36, 3, 3), weight(4, 2, 3, 3), f32(N, 18, 3, 3))

case = family("proposals", DATA_DEPENDENT, atol=1e-4)
for name, attributes in {
    "all_too_small": dict(min_size=100.0), "no_limits": dict(pre_nms_top_n=-1, post_nms_top_n=-1), "no_suppression": dict(nms_thresh=0.0, pre_nms_top_n=-1, post_nms_top_n=3),
    "few_kept": dict(post_nms_top_n=2), "adaptive_pixels": dict(eta=0.9, nms_thresh=0.8, pixel_offset=True),
}.items():
    case(f"generate_{name}", V.generate_proposals, distinct(N, 2, 3, (3, 2), lo=0, hi=1), f32(N, 8, 3, (3, 2), lo=-0.5, hi=0.5), f32(N, 2, lo=18, hi=24),
         boxes(3, (3, 2), 2), f32(3, (3, 2), 2, 4, lo=0.5, hi=1), return_rois_num=True, **attributes)
case("generate_v1_scaled", raw("generate_proposals", "Scores BboxDeltas ImInfo Anchors Variances", "RpnRois RpnRoiProbs RpnRoisNum:int32"),
     distinct(2, 2, 3, 3, lo=0, hi=1), f32(2, 8, 3, 3, lo=-0.5, hi=0.5), const([[14, 16, 2], [20, 22, 0.8]]), boxes(3, 3, 2), f32(3, 3, 2, 4, lo=0.5, hi=1),
     pre_nms_topN=12, post_nms_topN=8, nms_thresh=0.6, min_size=5.0, eta=1.0, only="legacy")
case("distribute_fpn_empty_levels", lambda rois, counts: V.distribute_fpn_proposals(rois, 2, 5, 4, 224, False, counts), boxes((5, 3)), given([2, 3], [2, 1]))

case = family("nms", DATA_DEPENDENT, atol=1e-4)
DEFAULTS = dict(score_threshold=0.3, nms_top_k=100, keep_top_k=100, nms_threshold=0.4, normalized=True, nms_eta=1.0, background_label=-1)
multiclass_nms3 = raw("multiclass_nms3", "BBoxes Scores", "Out Index:int32 NmsRoisNum:int32")
SCORES = distinct(N, 3, 12, lo=0, hi=1)
for name, attributes in {
    "dynamic_batch": dict(keep_top_k=6, nms_top_k=5, background_label=1), "sparse": dict(score_threshold=0.97), "eta_batch": dict(nms_threshold=0.8, nms_eta=0.8, normalized=False, keep_top_k=9),
    "keep_none": dict(keep_top_k=0), "negative_threshold": dict(score_threshold=-1.0), "no_overlap_allowed": dict(nms_threshold=0.0),
}.items():
    case(f"multiclass3_{name}", multiclass_nms3, boxes(N, 12), SCORES, **DEFAULTS | attributes)
case("multiclass3_tied_scores", multiclass_nms3, boxes(2, 12), f32(2, 3, 12, lo=0, hi=1).map(lambda v: np.round(v * 4) / 4), **DEFAULTS | dict(keep_top_k=7, nms_top_k=6))
case("multiclass3_inverted_boxes", multiclass_nms3, boxes(2, 12).map(lambda v: np.where(np.arange(12)[:, None] % 3 == 0, v[..., [2, 1, 0, 3]], v)), distinct(2, 3, 12, lo=0, hi=1), **DEFAULTS)
case("multiclass3_many", multiclass_nms3, boxes(2, 300, extent=200), distinct(2, 5, 300, lo=0, hi=1), **DEFAULTS | dict(nms_top_k=60, keep_top_k=40))
for name, attributes in {"batch": {}, "limited": dict(keep_top_k=3, nms_top_k=2, background_label=0), "eta": dict(nms_threshold=0.7, nms_eta=0.7)}.items():
    case(f"multiclass3_per_class_{name}", raw("multiclass_nms3", "BBoxes Scores RoisNum", "Out Index:int32 NmsRoisNum:int32"),
         boxes((9, 7), 3), distinct((9, 7), 3, lo=0, hi=1), given([4, 0, 5], [2, 5]), **DEFAULTS | attributes)
case("multiclass_v1_batch", raw("multiclass_nms", "BBoxes Scores"), boxes(N, 12), SCORES, **DEFAULTS | dict(keep_top_k=5), only="legacy")
case("multiclass_v1_none_kept", raw("multiclass_nms", "BBoxes Scores"), boxes(N, 12), SCORES, **DEFAULTS | dict(score_threshold=2.0), only="legacy")
case("multiclass_v2", raw("multiclass_nms2", "BBoxes Scores", "Out Index:int32"), boxes(N, 12), SCORES, **DEFAULTS, only="legacy")
for name, attributes in {"unlimited": dict(nms_top_k=-1, keep_top_k=-1), "none_kept": dict(post_threshold=2.0), "sigma": dict(use_gaussian=True, gaussian_sigma=0.5, background_label=2)}.items():
    case(f"matrix_{name}", V.matrix_nms, boxes(N, 12), SCORES, return_index=True, **dict(score_threshold=0.2, post_threshold=0.3, nms_top_k=6, keep_top_k=7) | attributes)
case("plain_scores", lambda b, s: V.nms(b, 0.4, s), boxes((8, 10)), distinct((8, 10)))
