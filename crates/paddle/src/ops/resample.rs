//! Interpolation and grid sampling.

mod grid;
mod interpolate;
mod taps;

use crate::convert::Operator;

const INTERPOLATE: &str = "x out_size size_tensor scale_tensor|Scale -> out|Output ; data_format|data_layout";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new(
        "nearest_interp nearest_interp_v2 legacy_nearest_interp",
        INTERPOLATE,
        interpolate::interpolate,
    ),
    Operator::new("linear_interp linear_interp_v2", INTERPOLATE, interpolate::interpolate),
    Operator::new(
        "bilinear_interp bilinear_interp_v2 legacy_bilinear_interp",
        INTERPOLATE,
        interpolate::interpolate,
    ),
    Operator::new("trilinear_interp trilinear_interp_v2", INTERPOLATE, interpolate::interpolate),
    Operator::new("bicubic_interp bicubic_interp_v2", INTERPOLATE, interpolate::interpolate),
    Operator::new("grid_sample grid_sampler", "x grid -> out|Output", grid::grid_sample),
    Operator::new("affine_grid", "theta output_shape -> output", grid::affine_grid),
];
