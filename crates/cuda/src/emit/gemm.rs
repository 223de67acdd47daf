//! The portable GEMM kernel, what Hopper's share with it, and the kernels that prepare their operands.

use umiak_gpu::Properties;
use umiak_ir::DType;
use umiak_schedule::Size;

use super::chain::RangeCheck;
use super::emitter::{BLOCK, Emitter, templates};
use super::matrix::Matrix;
use crate::launch::{Grid, Launch};
use crate::step::{Gemm, Packing, Pixel, Staging, Step, alignment};
use crate::variants::warp;

/// The types that tensor cores multiply and add in.
pub fn declare_factors(e: &mut Emitter, dtype: DType) {
    e.alias("Element", dtype).alias("Sum", if dtype == DType::I8 { DType::I32 } else { DType::F32 });
}

/// What all of them start with. The first `row_axes` of the step's order count the rows of its result.
pub fn declare(e: &mut Emitter, step: &Step, gemm: &Gemm, row_axes: usize) {
    let (filters, (rows, cols)) = (step.operands[1].view(), step.order.split_at(row_axes));
    declare_factors(e, gemm.dtype);
    e.int("cols", gemm.shape.cols).int("packed_cols", filters.shape[1]);
    e.int("filters_are_constant", filters.is_constant()).ints("padding", &gemm.plane.before);
    e.output(&Matrix::output(&step.sink, rows, cols), 8, RangeCheck::Fast);
}

/// For the kernels whose rows are any successive windows.
pub fn declare_windows(e: &mut Emitter, gemm: &Gemm) {
    let plane = &gemm.plane;
    e.flag("IS_MATRIX", gemm.is_matrix).int("rows", gemm.shape.rows);
    e.ints("stride", &plane.strides).ints("dilation", &plane.dilations);
    e.divisor("out_height", plane.out[0]).divisor("out_width", plane.out[1]);
    e.divisor("channels", gemm.shape.channels).divisor("filter_width", plane.kernel[1]);
}

/// What `ImageTile` in `kernels/finish.cuh` needs. Gives the number of tiles.
pub fn declare_image_tiles(e: &mut Emitter, images: Size, out: [Size; 2], tile: [usize; 2]) -> Size {
    let [tiles_y, tiles_x] = [0, 1].map(|axis| out[axis].div_ceil(tile[axis]));
    let tiles = images * tiles_y * tiles_x;
    e.int("tiles", tiles).divisor("tiles_y", tiles_y).divisor("tiles_x", tiles_x);
    tiles
}

/// What `kernels/gate.cuh` needs.
pub fn declare_gate(e: &mut Emitter, step: &Step, gemm: &Gemm) {
    let checks_input = e.checks_overflow && gemm.dtype == DType::F16;
    e.flag("IS_GATED", gemm.gated_pixels.is_some()).flag("CHECKS_INPUT", checks_input);
    if let Some(pixels) = gemm.gated_pixels {
        let gate = step.operands[2].view();
        e.pointer("gate", gate).int("gate_stride", gate.strides[0]).divisor("gated_pixels", pixels);
    }
}

pub fn warps(mut e: Emitter, step: &Step, gemm: &Gemm, tiling: warp::Tiling, gpu: Properties) -> Launch {
    let (input, filters) = (step.operands[0].view(), step.operands[1].view());
    let (shape, [tile_rows, tile_cols]) = (gemm.shape, tiling.tile);
    let (batch_rows, batch_cols) =
        if gemm.batches_are_columns { (0.into(), shape.cols) } else { (shape.rows, 0.into()) };
    declare(&mut e, step, gemm, gemm.row_axes);
    declare_windows(&mut e, gemm);
    declare_gate(&mut e, step, gemm);
    e.flag("SPLITS_OPERANDS", gemm.dtype == DType::F32 && gpu.has_fast_tf32());
    e.constant("TILE_M", tile_rows).constant("TILE_N", tile_cols);
    e.constant("SLAB", warp::SLAB).constant("STAGES", warp::STAGES);
    e.flag("WINDOWS_OVERLAP", !input.shape[2].is(1) && input.strides[2] < shape.channels);
    e.constant("WARPS_M", tiling.warps[0]).constant("WARPS_N", tiling.warps[1]);
    e.tensor("input", input).pointer("filters", filters);
    e.int("input_batch_stride", gemm.input_batch_stride).int("filter_batch_stride", filters.strides[0]);
    e.int("batch_rows", batch_rows).int("batch_cols", batch_cols);
    e.int("depth", shape.depth).divisor("tiles_n", shape.cols.div_ceil(tile_cols));
    let stages = (shape.depth * gemm.dtype.size()).div_ceil(warp::SLAB).min(warp::STAGES);
    let grid = Grid {
        blocks: [shape.rows.div_ceil(tile_rows) * shape.cols.div_ceil(tile_cols), shape.batches],
        threads: (32 * tiling.warps[0] * tiling.warps[1]).into(),
        shared_bytes: stages * ((tile_rows + tile_cols) * warp::SLAB),
        clustered: false,
    };
    e.finish(
        "gemm_warp",
        templates!("tensor_core.cuh", "tf32.cuh", "finish.cuh", "gate.cuh", "gemm_warp.cu"),
        grid,
    )
}

pub fn low_parts(mut e: Emitter, step: &Step) -> Launch {
    let parts = &step.sink.destination;
    e.alias("Element", DType::F32).pointer("from", step.operands[0].view()).pointer("to", parts);
    e.int("count", parts.count());
    let templates = templates!("tensor_core.cuh", "tf32.cuh", "low_parts.cu");
    e.finish("low_parts", templates, Grid::covering(parts.count(), BLOCK))
}

pub fn stage(mut e: Emitter, step: &Step, staging: &Staging) -> Launch {
    let (source, staged) = (&step.operands[0], &step.sink.destination);
    let (pixel_axes, channel_axis) = staging.axes.split_at(staging.axes.len() - 1);
    let input = Matrix::input(source.source(), &source.shape(), pixel_axes, channel_axis);
    let (Pixel { fold, channels }, lanes) = (staging.pixel, alignment(staged.dtype));
    let (vectors, checks_overflow) =
        (staged.count() / lanes, e.checks_overflow && staged.dtype == DType::F16);
    e.alias("Element", staged.dtype).flag("CHECKS_OVERFLOW", checks_overflow).constant("FOLD", fold);
    e.constant("LANES", lanes).constant("PIXEL_LANES", channels.min(lanes).pin() as usize);
    e.pointer("to", staged).int("vectors", vectors).divisor("vectors_per_row", staged.strides[1] / lanes);
    e.divisor("padded_height", staged.shape[1])
        .divisor("padded_channels", channels)
        .ints("before", &staging.before);
    e.int("height", staging.extents[0]).int("width", staging.extents[1]).int("channels", input.col_count());
    e.input(&input, 1);
    e.finish("stage", templates!("stage.cu"), Grid::covering(vectors, BLOCK))
}

pub fn pack_filters(mut e: Emitter, step: &Step, packing: &Packing) -> Launch {
    let (from, packed) = (step.operands[0].view(), &step.sink.destination);
    let Pixel { fold, channels } = packing.pixel;
    e.alias("Element", from.dtype).tensor("from", from).pointer("to", packed).int("count", packed.count());
    e.divisor("row_length", packing.row_length).divisor("channels", channels).divisor("fold", fold);
    e.divisor("height", from.shape[3].div_ceil(fold)).divisor("filters", packed.shape[1]);
    e.divisor("group_filters", from.shape[1] / packing.groups_per_batch);
    e.finish("pack_filters", templates!("pack_filters.cu"), Grid::covering(packed.count(), BLOCK))
}
