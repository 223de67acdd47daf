//! Hopper's kernels for convolutions and products.

use umiak_gpu::Properties;
use umiak_ir::Result;
use umiak_schedule::{Operand, Size, View};

use super::emitter::{Emitter, templates};
use super::gemm::{declare, declare_gate, declare_windows};
use super::wgmma::{self, Factors};
use crate::launch::{Grid, Launch, TensorMapPlan};
use crate::step::{Gemm, Step, TmaEpilogue, dividing_slab};
use crate::variants::{GemmSize, hopper, patch};

/// The rows of a tile that one warp finishes.
pub const WARP_ROWS: usize = 16;

/// The input with the channels of all batches, which TMA only gets if they are groups.
fn whole_input(step: &Step, gemm: &Gemm) -> View {
    step.operands[0].view().sliced(3, 0, gemm.shape.channels * gemm.shape.batches)
}

/// Packed filters as one matrix.
pub fn filter_map(filters: &View, tile_rows: usize, slab_bytes: usize) -> TensorMapPlan {
    let matrix = filters
        .with_axes(vec![filters.shape[0] * filters.shape[1], filters.shape[2]], filters.strides[1..].into());
    TensorMapPlan::tiles(matrix, &[tile_rows], slab_bytes)
}

/// What `kernels/hopper/pipeline.cuh` needs, except for what depends on the input's size.
pub fn declare_pipeline(e: &mut Emitter, step: &Step, gemm: &Gemm, tiling: hopper::Tiling) {
    let tma = gemm.tma.expect("only then is this variant offered");
    declare_windows(e, gemm);
    e.constant("WARPGROUPS", tiling.warpgroups)
        .constant("TILE_N", tiling.cols)
        .constant("SLAB", tma.slab_bytes);
    e.flag("IS_PAIRED", tiling.is_paired).flag("SPLITS_OPERANDS", tiling.splits_operands);
    e.flag("HAS_BATCHES", !gemm.shape.batches.is(1)).constant("FEEDER_REGISTERS", hopper::FEEDER_REGISTERS);
    let factors =
        if tiling.splits_operands || tiling.is_gated { Factors::Registers } else { Factors::Shared };
    e.declare(wgmma::definition(gemm.dtype, tiling.cols, factors));

    let input = whole_input(step, gemm);
    let (view, windows) = if gemm.is_matrix {
        (input.permuted(&[2, 3]), None)
    } else {
        (input, Some((gemm.plane.before, tma.last_corner, gemm.plane.strides)))
    };
    e.tensor_map(
        "input_map",
        TensorMapPlan { windows, ..TensorMapPlan::tiles(view, &[tiling.rows()], tma.slab_bytes) },
    );
    let (parts, fetched) =
        (1 + usize::from(tiling.splits_operands), tiling.cols >> usize::from(tiling.is_paired));
    let map = |filters: &Operand| filter_map(filters.view(), fetched, tma.slab_bytes);
    e.tensor_maps("filter_maps", step.operands[1..=parts].iter().map(map).collect());
    e.divisor("tiles_n", gemm.shape.cols.div_ceil(tiling.cols)).divisor("batches", gemm.shape.batches);
}

/// What `kernels/hopper/tma_epilogue.cuh` needs, if it is used. A warp's part of a tile has these extents and columns.
pub fn declare_tma_epilogue(e: &mut Emitter, epilogue: Option<&TmaEpilogue>, extents: &[usize], cols: usize) {
    e.flag("HAS_RESIDUAL", epilogue.is_some_and(|epilogue| epilogue.residual.is_some()));
    let Some(TmaEpilogue { result, residual }) = epilogue else { return };
    let map =
        |view: &View| TensorMapPlan::tiles(view.clone(), extents, dividing_slab(cols * view.dtype.size()));
    e.int("result_cols", result.shape[result.rank() - 1]).tensor_map("result_map", map(result));
    if let Some(residual) = residual {
        e.tensor_map("residual_map", map(residual));
    }
}

pub fn gemm(
    mut e: Emitter,
    step: &Step,
    gemm: &Gemm,
    tiling: hopper::Tiling,
    gpu: Properties,
) -> Result<Launch> {
    let (tma, layer) = (gemm.tma.expect("only then is this variant offered"), gemm.clone());
    let numbers = Size::call(&gemm.extents(), move |extents| {
        let size = GemmSize::new(&layer, std::array::from_fn(|index| extents[index] as usize));
        let cover = tiling.cover(&size, tma.slab_bytes, gpu);
        let hopper::Pipeline { blocks, stages, filters_stay, shared_bytes } = tiling.pipeline(&cover, gpu);
        let numbers = [
            cover.tiles,
            cover.slabs,
            cover.slabs_per_tap,
            blocks,
            stages,
            filters_stay.into(),
            shared_bytes,
        ];
        Ok(numbers.map(|number| number as i64).into())
    })?;
    let [tiles, slabs, slabs_per_tap, blocks, stages, filters_stay, shared_bytes] = numbers[..] else {
        unreachable!("the call gives seven numbers")
    };

    declare(&mut e, step, gemm, gemm.row_axes);
    declare_pipeline(&mut e, step, gemm, tiling);
    declare_gate(&mut e, step, gemm);
    declare_tma_epilogue(
        &mut e,
        gemm.tma_epilogue.as_ref().filter(|_| tiling.has_tma_epilogue),
        &[WARP_ROWS],
        tiling.cols,
    );
    e.flag("HAS_TMA_EPILOGUE", tiling.has_tma_epilogue);
    e.constant("SPLITS", tiling.splits).flag("TAKES_WHOLE_ROWS", false);
    e.constant("THREADS", tiling.threads()).constant("BLOCKS_PER_SM", tiling.most_residents());
    e.constant("REGISTERS", tiling.registers()).constant("PRODUCT_REGISTERS", tiling.product_registers());
    e.flag("TRADES_REGISTERS", tiling.trades_registers());
    e.int("tiles", tiles).int("stages", stages).int("filters_stay", filters_stay);
    e.int("slabs", slabs).divisor("slabs_per_tap", slabs_per_tap);
    let grid = Grid {
        blocks: [blocks, tiling.cluster().into()],
        threads: tiling.threads().into(),
        shared_bytes,
        clustered: tiling.cluster() > 1,
    };
    let templates = templates!(
        "tensor_core.cuh",
        "tf32.cuh",
        "finish.cuh",
        "gate.cuh",
        "hopper/primitives.cuh",
        "hopper/tma_epilogue.cuh",
        "hopper/pipeline.cuh",
        "hopper/gemm.cu"
    );
    Ok(e.finish("gemm_hopper", templates, grid))
}

pub fn patches(mut e: Emitter, step: &Step, gemm: &Gemm, tiling: patch::Tiling, gpu: Properties) -> Launch {
    let layout =
        gemm.patches.and_then(|layer| tiling.layout(&layer, gpu)).expect("only then is this variant offered");
    let (input, plane, slab_bytes) = (whole_input(step, gemm), &gemm.plane, tiling.slab_bytes);
    let [tiles_y, tiles_x] = [0, 1].map(|axis| plane.out[axis].div_ceil(tiling.tile()[axis]));
    let tiles_n = gemm.shape.cols.div_ceil(tiling.cols);
    let (across, down) = (tiles_n * gemm.shape.batches, input.shape[0] * tiles_y * tiles_x);
    // A block keeps to its filters if the grid is a whole number of rows of tiles.
    let blocks = (Size::from(gpu.multiprocessors * layout.residents) / across).max(1).min(down) * across;

    declare(&mut e, step, gemm, gemm.row_axes);
    e.constant("WARPGROUPS", tiling.warpgroups).constant("SQUARES", tiling.squares);
    e.constant("TILE_N", tiling.cols)
        .constant("SLAB", slab_bytes)
        .constant("BLOCKS_PER_SM", layout.residents);
    e.constants("WINDOW", &plane.kernel)
        .constants("DILATION", &plane.dilations)
        .constants("PATCH", &layout.patch);
    e.constant("PATCH_STAGE_BYTES", layout.patch_stage_bytes).flag("FILTERS_STAY", layout.filters_stay);
    e.declare(wgmma::definition(gemm.dtype, tiling.cols, Factors::Shared));
    e.tensor_map(
        "input_map",
        TensorMapPlan::tiles(input, &[1, layout.patch[0], layout.patch[1]], slab_bytes),
    );
    e.tensor_map("filter_map", filter_map(step.operands[1].view(), tiling.cols, slab_bytes));
    e.int("patch_stages", layout.patch_stages).int("filter_stages", layout.filter_stages);
    e.int("channels", gemm.shape.channels).int("out_height", plane.out[0]).int("out_width", plane.out[1]);
    e.int("tiles", across * down).divisor("tiles_n", tiles_n).divisor("batches", gemm.shape.batches);
    e.int("tiles_down", down).divisor("tiles_y", tiles_y).divisor("tiles_x", tiles_x);
    let grid = Grid { shared_bytes: layout.shared_bytes.into(), ..Grid::new(blocks, 32 * tiling.warps()) };
    e.finish("gemm_patches", templates!("hopper/primitives.cuh", "finish.cuh", "hopper/patches.cu"), grid)
}
