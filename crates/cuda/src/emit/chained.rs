//! Hopper's kernels in which one product hands its results to the next.

use umiak_gpu::Properties;
use umiak_schedule::{Operand, View};

use super::emitter::{Emitter, templates};
use super::gemm::{declare, declare_image_tiles};
use super::hopper::{WARP_ROWS, declare_pipeline, declare_tma_epilogue, filter_map};
use super::matrix::Matrix;
use super::wgmma::{self, Factors};
use crate::launch::{Grid, Launch, TensorMapPlan};
use crate::step::{BackToBack, Bottleneck, Step, TmaEpilogue, dividing_slab};
use crate::variants::{back_to_back, bottleneck, hopper};

/// Defines the epilogue of a layer that another in the kernel reads. The last axis of `order` is that of the columns.
fn declare_inner(e: &mut Emitter, name: &'static str, epilogue: &Operand, order: &[usize]) {
    let (rows, cols) = order.split_at(order.len() - 1);
    e.inner_epilogue(name, &Matrix::input(epilogue.source(), &epilogue.shape(), rows, cols), 8);
}

pub fn back_to_back(
    mut e: Emitter,
    step: &Step,
    layers: &BackToBack,
    tiling: back_to_back::Tiling,
    gpu: Properties,
) -> Launch {
    let (gemm, layout) =
        (&layers.first, tiling.layout(layers, gpu).expect("only then is this variant offered"));
    let (second_cols, rows_of_tiles) =
        (layers.second_cols.next_multiple_of(32), gemm.shape.rows.div_ceil(tiling.rows()));
    let second_slab = dividing_slab(tiling.cols * gemm.dtype.size());
    declare(&mut e, step, gemm, layers.second_row_axes);
    declare_pipeline(&mut e, step, gemm, hopper::Tiling::plain(tiling.warpgroups, tiling.cols));
    e.flag("TAKES_WHOLE_ROWS", true)
        .constant("THREADS", tiling.threads())
        .constant("BLOCKS_PER_SM", tiling.residents);
    e.constant("REGISTERS", tiling.registers()).flag("TRADES_REGISTERS", tiling.trades_registers());
    e.int("tiles", rows_of_tiles * layout.tiles_across)
        .int("stages", layout.stages)
        .int("filters_stay", layout.filters_stay);
    e.int("slabs", layout.slabs_per_tap * gemm.plane.taps()).divisor("slabs_per_tap", layout.slabs_per_tap);

    e.constant("SECOND_COLS", second_cols)
        .constant("SECOND_SLAB", second_slab)
        .int("second_stages", layout.second_stages);
    e.flag("SECOND_FILTERS_STAY", layout.second_filters_stay).flag("STORES_FIRST", layers.stores_first);
    e.declare(wgmma::definition(gemm.dtype, second_cols, Factors::Registers));
    e.tensor_map("second_map", filter_map(step.operands[3].view(), second_cols, second_slab));
    declare_inner(&mut e, "First", &step.operands[2], &layers.first_order);
    declare_tma_epilogue(
        &mut e,
        gemm.tma_epilogue.as_ref().filter(|_| layers.stores_first),
        &[WARP_ROWS],
        tiling.cols,
    );

    let blocks = rows_of_tiles.min(gpu.multiprocessors * tiling.residents);
    let grid = Grid { shared_bytes: layout.shared_bytes.into(), ..Grid::new(blocks, tiling.threads()) };
    let templates = templates!(
        "finish.cuh",
        "hopper/primitives.cuh",
        "hopper/tma_epilogue.cuh",
        "hopper/chained.cuh",
        "hopper/pipeline.cuh",
        "hopper/back_to_back.cu"
    );
    e.finish("back_to_back", templates, grid)
}

pub fn bottleneck(
    mut e: Emitter,
    step: &Step,
    layers: &Bottleneck,
    tiling: bottleneck::Tiling,
    gpu: Properties,
) -> Launch {
    const SIDE: usize = bottleneck::SIDE;
    let layout = tiling.layout(layers, gpu).expect("only then is this variant offered");
    let (gemm, [inner_cols, wide_cols, narrow_cols]) = (&layers.inner, layers.cols);
    let (input, plane, dtype) = (step.operands[0].view(), &gemm.plane, gemm.dtype);
    let narrow_cols = narrow_cols.next_multiple_of(32);

    declare(&mut e, step, gemm, gemm.row_axes);
    e.constant("WARPGROUPS", tiling.warpgroups).constant("TILE_N", tiling.cols);
    e.constant("INNER_COLS", inner_cols)
        .constant("WIDE_COLS", wide_cols)
        .constant("NARROW_COLS", narrow_cols);
    e.constants("WINDOW", &plane.kernel)
        .constants("DILATION", &plane.dilations)
        .constants("PATCH", &layout.patch);
    e.constant("PIXEL_BYTES", layout.pixel_bytes).constant("PATCH_STAGE_BYTES", layout.patch_stage_bytes);
    e.int("out_height", plane.out[0]).int("out_width", plane.out[1]);
    let tiles = declare_image_tiles(&mut e, input.shape[0], plane.out, [SIDE; 2]);

    e.declare(wgmma::definition(dtype, inner_cols, Factors::Shared));
    let patch = [1, layout.patch[0], layout.patch[1]];
    e.tensor_map("input_map", TensorMapPlan::tiles(input.clone(), &patch, layout.pixel_bytes));
    e.tensor_map("inner_map", filter_map(step.operands[1].view(), inner_cols, layout.pixel_bytes));
    declare_inner(&mut e, "Inner", &step.operands[2], &layers.order);

    e.declare(wgmma::definition(dtype, tiling.cols, Factors::Registers));
    e.tensor_map("wide_map", filter_map(step.operands[3].view(), tiling.cols, inner_cols * dtype.size()));
    let as_images = |matrix: &View| matrix.split_axis(0, plane.out[1]).split_axis(0, plane.out[0]);
    let wide = layers.widening.tma_epilogue.as_ref().map(|TmaEpilogue { result, residual }| TmaEpilogue {
        result: as_images(result),
        residual: residual.as_ref().map(as_images),
    });
    declare_tma_epilogue(&mut e, wide.as_ref(), &[1, WARP_ROWS / SIDE, SIDE], tiling.cols);

    if let [epilogue, filters] = &step.operands[4..] {
        if narrow_cols != tiling.cols {
            e.declare(wgmma::definition(dtype, narrow_cols, Factors::Registers));
        }
        e.tensor_map(
            "narrow_map",
            filter_map(filters.view(), narrow_cols, dividing_slab(tiling.cols * dtype.size())),
        );
        declare_inner(&mut e, "Widening", epilogue, &layers.order);
    } else {
        e.define("typedef Output Widening;");
    }
    let blocks = tiles.min(gpu.multiprocessors);
    let grid =
        Grid { shared_bytes: layout.shared_bytes.into(), ..Grid::new(blocks, 128 * tiling.warpgroups) };
    let templates = templates!(
        "finish.cuh",
        "hopper/primitives.cuh",
        "hopper/tma_epilogue.cuh",
        "hopper/chained.cuh",
        "hopper/bottleneck.cu"
    );
    e.finish("bottleneck", templates, grid)
}
