"""Further attribute forms of interpolation and grid sampling."""

from itertools import product

import paddle as P
import paddle.nn.functional as F

from kit import DATA_DEPENDENT, H, N, W, f32, f64, family, given, label, op, raw

case = family("interpolate", atol=1e-4)
# Sizes at which `k * (in / out)` and `k / (out / in)` round to different sides of a whole number.
case("nearest_rounding_static", F.interpolate, f32(1, 1, 26, 14), size=[22, 46])
case("nearest_rounding_dynamic", F.interpolate, f32(1, 1, (26, 2), (14, 6)), size=[82, 74])
case("nearest_triple", F.interpolate, f32(1, 2, H, W), scale_factor=3)
case("nearest_half", F.interpolate, f32(1, 2, H, W), scale_factor=0.5)
case("nearest_like", lambda x, y: F.interpolate(x, P.shape(y)[2:]), f32(1, 2, 3, 4), f32(1, 1, H, W))
case("nearest_corners_dynamic", raw("nearest_interp_v2"), f32(1, 2, H, W), out_h=5, out_w=9, interp_method="nearest", align_corners=True)
case("nearest_ndhwc", F.interpolate, f32(1, 2, 3, 2, 2), scale_factor=2, data_format="NDHWC")
case("linear_nwc", F.interpolate, f32(N, W, 2), size=[11], mode="linear", data_format="NWC")
case("trilinear_ndhwc", F.interpolate, f32(1, 2, 3, 4, 2), size=[3, 5, 2], mode="trilinear", data_format="NDHWC")
case("bilinear_float64", F.interpolate, f64(1, 2, 3, 4), size=[5, 6], mode="bilinear")
for mode, corners in product(("bilinear", "bicubic"), (False, True)):
    common = dict(mode=mode, align_corners=corners)
    case(label(mode, "one_row", corners), F.interpolate, f32(1, 2, H, W), size=[1, 6], **common)
    case(label(mode, "scaled_to_one", corners), F.interpolate, f32(1, 2, (3, 9), 4), scale_factor=0.5, **common)
    case(label(mode, "from_one", corners), F.interpolate, f32(1, 2, 1, 1), size=[3, 4], **common)
    case(label(mode, "same_size", corners), F.interpolate, f32(1, 2, 4, 5), scale_factor=1.1, **common)
    case(label(mode, "same_height", corners), F.interpolate, f32(1, 2, 4, 5), scale_factor=[1.1, 1.5], **common)
    case(label(mode, "static_scale", corners), F.interpolate, f32(1, 2, 5, 7), scale_factor=1.5, **common)
    case(label(mode, "one_size_input", corners), F.interpolate, f32(1, 2, 4, 5), given([1, 3], [2, 1]), tags=DATA_DEPENDENT, **common)
case("bilinear_one_scale_input", lambda x, s: F.interpolate(x, scale_factor=s, mode="bilinear"), f32(1, 1, 4, 5), given([1.5], [0.7], "float32"), tags=DATA_DEPENDENT)
case("bilinear_scale_and_size", lambda x, size: op("bilinear_interp_v2", X=x, OutSize=size, scale=[2.0, 2.0], interp_method="bilinear", align_corners=False, align_mode=0),
     f32(1, 1, 4, 5), given([6, 7], [5, 9]), tags=DATA_DEPENDENT)
case("v1_bilinear_half_pixel_scale", raw("bilinear_interp"), f32(1, 2, H, W), scale=1.5, interp_method="bilinear", align_corners=False, align_mode=0)
case("v1_bilinear_out_size", raw("bilinear_interp", "X OutSize"), f32(1, 2, 3, 4), given([6, 7], [5, 2]), interp_method="bilinear", tags=DATA_DEPENDENT)
case("v1_bicubic", raw("bicubic_interp"), f32(1, 2, 3, 4), out_h=5, out_w=6, interp_method="bicubic", align_corners=False)
case("v1_trilinear", raw("trilinear_interp"), f32(1, 2, 3, 2, 3), scale=1.5, interp_method="trilinear", align_corners=False)

case = family("grid_sample", atol=1e-4)
for mode, padding in product(("bilinear", "nearest"), ("zeros", "border", "reflection")):
    case(label("volume", mode, padding), F.grid_sample, f32(N, 2, 3, 3, 4), f32(N, 2, 2, 2, 3, lo=-1.7, hi=1.7), mode=mode, padding_mode=padding, align_corners=False)
case("affine_grid_half_pixel", F.affine_grid, f32(2, 2, 3), out_shape=[2, 1, 3, 4], align_corners=False)
case("affine_grid_volume", F.affine_grid, f32(2, 3, 4), out_shape=[2, 1, 2, 3, 4], align_corners=False)
case("affine_grid_like", lambda theta, x: F.affine_grid(theta, P.shape(x)), f32(N, 2, 3), f32(N, 1, H, W))
