//! The two GEMM kernels, and those that prepare their operands.

use std::sync::OnceLock;

use umiak_gpu::Properties;
use umiak_ir::{DType, Result};
use umiak_schedule::Size;

use super::chain::RangeCheck;
use super::emitter::{BLOCK, Emitter, templates};
use super::matrix::Matrix;
use crate::launch::{Grid, Launch, TensorMapPlan};
use crate::step::{Gemm, GemmShape, Packing, Pixel, Staging, Step, alignment};
use crate::variants::{GemmSize, hopper, warp};

/// What both kernels start with.
fn declare(e: &mut Emitter, step: &Step, gemm: &Gemm) {
    let (plane, (rows, cols)) = (&gemm.plane, step.order.split_at(gemm.row_axes));
    e.alias("Element", gemm.dtype)
        .alias("Sum", if gemm.dtype == DType::I8 { DType::I32 } else { DType::F32 });
    e.flag("IS_MATRIX", gemm.is_matrix).int("rows", gemm.shape.rows).int("cols", gemm.shape.cols);
    e.int("filters_are_constant", step.operands[1].view().is_constant());
    e.ints("stride", &plane.strides).ints("dilation", &plane.dilations).ints("padding", &plane.before);
    e.divisor("out_height", plane.out[0]).divisor("out_width", plane.out[1]);
    e.divisor("channels", gemm.shape.channels).divisor("filter_width", plane.kernel[1]);
    e.output(&Matrix::output(&step.sink, rows, cols), 8, RangeCheck::Fast);
}

pub fn warps(mut e: Emitter, step: &Step, gemm: &Gemm, tiling: warp::Tiling) -> Launch {
    let (input, filters) = (step.operands[0].view(), step.operands[1].view());
    let (shape, [tile_rows, tile_cols]) = (gemm.shape, tiling.tile);
    let (batch_rows, batch_cols) =
        if gemm.batches_are_columns { (0.into(), shape.cols) } else { (shape.rows, 0.into()) };
    declare(&mut e, step, gemm);
    e.constant("TILE_M", tile_rows).constant("TILE_N", tile_cols);
    e.constant("SLAB", warp::SLAB).constant("STAGES", warp::STAGES);
    e.flag("WINDOWS_OVERLAP", !input.shape[2].is(1) && input.strides[2] < shape.channels);
    e.constant("WARPS_M", tiling.warps[0]).constant("WARPS_N", tiling.warps[1]);
    e.tensor("input", input).pointer("filters", filters);
    e.int("input_batch_stride", gemm.input_batch_stride).int("filter_batch_stride", filters.strides[0]);
    e.int("batch_rows", batch_rows).int("batch_cols", batch_cols).int("packed_cols", filters.shape[1]);
    e.int("depth", shape.depth).divisor("tiles_n", shape.cols.div_ceil(tile_cols));
    let stages = (shape.depth * gemm.dtype.size()).div_ceil(warp::SLAB).min(warp::STAGES);
    let grid = Grid {
        blocks: [shape.rows.div_ceil(tile_rows) * shape.cols.div_ceil(tile_cols), shape.batches],
        threads: (32 * tiling.warps[0] * tiling.warps[1]).into(),
        shared_bytes: stages * ((tile_rows + tile_cols) * warp::SLAB),
        clustered: false,
    };
    e.finish("gemm_warp", templates!("tensor_core.cuh", "gemm_warp.cu"), grid)
}

pub fn hopper(
    mut e: Emitter,
    step: &Step,
    gemm: &Gemm,
    tiling: hopper::Tiling,
    gpu: Properties,
) -> Result<Launch> {
    let (input, filters) = (step.operands[0].view(), step.operands[1].view());
    let (tma, layer) = (gemm.tma.expect("only then is this variant offered"), gemm.clone());
    let numbers = Size::call(&gemm.shape.to_array(), move |extents| {
        let shape = GemmShape::from_array(std::array::from_fn(|index| extents[index] as usize));
        let cover = tiling.cover(&GemmSize::new(&layer, shape), tma.slab_bytes, gpu);
        let hopper::Pipeline { blocks, stages, filters_stay, shared_bytes } = tiling.pipeline(&cover, gpu);
        let tiles = [cover.tiles, cover.tiles_across, cover.slabs, cover.slabs_per_tap];
        Ok(tiles
            .into_iter()
            .chain([blocks, stages, filters_stay.into(), shared_bytes])
            .map(|n| n as i64)
            .collect())
    })?;
    let [tiles, tiles_across, slabs, slabs_per_tap, blocks, stages, filters_stay, shared_bytes] = numbers[..]
    else {
        unreachable!("the call gives eight numbers")
    };

    declare(&mut e, step, gemm);
    e.constant("WARPGROUPS", tiling.warpgroups)
        .constant("TILE_N", tiling.cols)
        .constant("SLAB", tma.slab_bytes);
    e.constant("SPLITS", tiling.splits).constant("BLOCKS_PER_SM", tiling.most_residents());
    e.constant("THREADS", tiling.threads()).flag("TRADES_REGISTERS", tiling.trades_registers());
    e.constant("REGISTERS", tiling.registers()).constant("FEEDER_REGISTERS", hopper::FEEDER_REGISTERS);
    e.declare(wgmma(gemm.dtype, tiling.cols));
    let (view, windows) = if gemm.is_matrix {
        (input.permuted(&[2, 3]), None)
    } else {
        (input.clone(), Some((gemm.plane.before, tma.last_corner, gemm.plane.strides)))
    };
    let tile_row_bytes = tma.slab_bytes;
    e.tensor_map(
        "input_map",
        TensorMapPlan { view, tile_row_bytes, tile_rows: tiling.rows(), windows, encoded: OnceLock::new() },
    );
    let view = filters.permuted(&[1, 2]);
    e.tensor_map(
        "filter_map",
        TensorMapPlan {
            view,
            tile_row_bytes,
            tile_rows: tiling.cols,
            windows: None,
            encoded: OnceLock::new(),
        },
    );
    e.int("tiles", tiles)
        .divisor("tiles_n", tiles_across)
        .int("stages", stages)
        .int("filters_stay", filters_stay);
    e.int("slabs", slabs).divisor("slabs_per_tap", slabs_per_tap);
    let grid = Grid {
        blocks: [blocks, tiling.splits.into()],
        threads: tiling.threads().into(),
        shared_bytes,
        clustered: tiling.splits > 1,
    };
    Ok(e.finish("gemm_hopper", templates!("hopper.cuh", "gemm_hopper.cu"), grid))
}

/// The instruction that multiplies 64 rows by `cols` filters over 32 bytes of depth. It names each of its sums.
fn wgmma(dtype: DType, cols: usize) -> String {
    let count = cols / 2;
    let (form, constraint, settings) = if dtype == DType::I8 {
        ("k32.s32.s8.s8", 'r', "")
    } else {
        ("k16.f32.f16.f16", 'f', ", 1, 1, 0, 0")
    };
    let list = |item: &dyn Fn(usize) -> String| (0..count).map(item).collect::<Vec<_>>().join(", ");
    let (registers, sums) = (list(&|i| format!("%{i}")), list(&|i| format!("\"+{constraint}\"(sums[{i}])")));
    let (input, filters, accumulates) = (count, count + 1, count + 2);
    format!(
        r#"INLINE void multiply_async(Sum (&sums)[{count}], u64 input, u64 filters, int accumulates) {{
  asm volatile("{{ .reg .pred adds; setp.ne.b32 adds, %{accumulates}, 0;"
               " wgmma.mma_async.sync.aligned.m64n{cols}{form} {{{registers}}}, %{input}, %{filters}, adds{settings}; }}"
               : {sums} : "l"(input), "l"(filters), "r"(accumulates));
}}"#
    )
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
