//! The kernels that load operands straight into registers, and the one that packs those operands.

use umiak_gpu::Properties;
use umiak_ir::DType;
use umiak_schedule::{Expression, Operand, Size, product};

use super::chain::RangeCheck;
use super::emitter::{BLOCK, Emitter, templates};
use super::gemm::{declare_factors, declare_image_tiles};
use super::matrix::Matrix;
use crate::launch::{Grid, Launch};
use crate::overflow::stays_in_range;
use crate::step::{FirstLayer, Fragments, Stem, Step};

const WARPS: usize = 4;

fn declare_input_check(e: &mut Emitter, source: &Expression) {
    let may_overflow = source.dtype() == DType::F16 && !stays_in_range(&source.terms, source.result());
    e.flag("CHECKS_INPUT", e.checks_overflow && may_overflow);
}

/// What `kernels/image.cuh` needs to read these images, with so many taps in each row of a window.
pub fn declare_image(e: &mut Emitter, images: &Operand, layer: &FirstLayer, taps: usize) {
    let (source, shape) = (images.source(), images.shape());
    // An image is one row, counted as it is stored, so that finding an element takes no division.
    let channels_are_last = source.views().any(|view| !view.is_broadcast() && view.strides[1].is(1));
    let (cols, steps): (_, [Size; 3]) = if channels_are_last {
        ([2, 3, 1], [1.into(), shape[3] * shape[1], shape[1]])
    } else {
        ([1, 2, 3], [shape[2] * shape[3], shape[3], 1.into()])
    };
    declare_input_check(e, &source);
    e.constant("IMAGE_TAPS", taps)
        .constant("IMAGE_CHANNELS", layer.channels)
        .constants("IMAGE_WINDOW", &layer.plane.kernel);
    e.constants("IMAGE_STRIDE", &layer.plane.strides).ints("image_before", &layer.plane.before);
    e.ints("image_size", &shape[2..]).ints("image_steps", &steps);
    e.input(&Matrix::input(source, &shape, &[0], &cols), 1);
}

/// Gives the padded number of filters.
fn declare_layer(e: &mut Emitter, step: &Step) -> usize {
    let filters = step.operands[1].view();
    let packed_cols = 16 * filters.shape[2].pin() as usize;
    e.alias("Element", filters.dtype).constant("PACKED_COLS", packed_cols).pointer("filters", filters);
    e.output(&Matrix::by_last_axis(&step.sink, &step.order), 8, RangeCheck::Fast);
    packed_cols
}

pub fn first_layer(mut e: Emitter, step: &Step, layer: &FirstLayer, gpu: Properties) -> Launch {
    const TILE: [usize; 2] = [8, 16];
    let residents = if declare_layer(&mut e, step) <= 32 { 4 } else { 3 };
    let (out, images) = (layer.plane.out, step.sink.destination.shape[0]);
    declare_image(&mut e, &step.operands[0], layer, FirstLayer::SIDE);
    e.constant("SPAN_H", TILE[0]).constant("SPAN_W", TILE[1]);
    e.constant("THREADS", 32 * WARPS).constant("BLOCKS_PER_SM", residents);
    let tiles = declare_image_tiles(&mut e, images, out, TILE);
    e.int("out_height", out[0]).int("out_width", out[1]);
    let templates =
        templates!("tensor_core.cuh", "finish.cuh", "fragments.cuh", "image.cuh", "first_layer.cu");
    e.finish("first_layer", templates, Grid::new(tiles.min(residents * gpu.multiprocessors), 32 * WARPS))
}

pub fn stem(mut e: Emitter, step: &Step, Stem { layer, pooling }: &Stem, gpu: Properties) -> Launch {
    /// In pooled pixels: two strips of seven.
    const TILE_WIDTH: usize = 14;
    /// The filters and the next tile's pixels take all of a thread's registers.
    const RESIDENTS: usize = 2;
    let (filters, epilogue) = (step.operands[1].view(), &step.operands[2]);
    // Two warps share a strip, by its filters or else by its rows.
    let (warps_down, rows) = if filters.shape[1].is(64) { (1, 7) } else { (2, 4) };
    let tile = [warps_down * rows, TILE_WIDTH];

    declare_factors(&mut e, filters.dtype);
    e.pointer("filters", filters).constant("ROWS", rows).constant("WARPS_DOWN", warps_down);
    e.constant("SPAN_H", 2 * tile[0] + 1).constant("SPAN_W", 2 * tile[1] + 1);
    e.constant("THREADS", 32 * WARPS).constant("BLOCKS_PER_SM", RESIDENTS);
    let tiles = declare_image_tiles(&mut e, step.sink.destination.shape[0], pooling.out, tile);
    e.ints("convolved_size", &layer.plane.out).ints("pool_before", &pooling.before);
    e.int("out_height", pooling.out[0]).int("out_width", pooling.out[1]);
    declare_image(&mut e, &step.operands[0], layer, Stem::TAPS);
    e.inner_epilogue("Convolved", &Matrix::input(epilogue.source(), &epilogue.shape(), &[0, 2, 3], &[1]), 8);
    e.output(&Matrix::by_last_axis(&step.sink, &step.order), 8, RangeCheck::Fast);
    let templates = templates!("tensor_core.cuh", "finish.cuh", "image.cuh", "stem.cu");
    e.finish("stem", templates, Grid::new(tiles.min(RESIDENTS * gpu.multiprocessors), 32 * WARPS))
}

pub fn direct(mut e: Emitter, step: &Step, channels: usize, run: usize) -> Launch {
    const BLOCKS: usize = 2;
    let (source, shape) = (step.operands[0].source(), step.operands[0].shape());
    let rows = product(&[shape[0], shape[2], shape[3]]);
    declare_layer(&mut e, step);
    declare_input_check(&mut e, &source);
    e.constant("BLOCKS", BLOCKS).constant("DEPTH", channels).constant("RUN", run).int("rows", rows);
    e.input(&Matrix::input(source, &shape, &[0, 2, 3], &[1]), run);
    let templates = templates!("tensor_core.cuh", "finish.cuh", "fragments.cuh", "gemm_direct.cu");
    e.finish("gemm_direct", templates, Grid::new(rows.div_ceil(16 * BLOCKS * WARPS), 32 * WARPS))
}

pub fn pack(mut e: Emitter, step: &Step, order: Fragments) -> Launch {
    let (from, packed) = (step.operands[0].view(), &step.sink.destination);
    e.alias("Element", from.dtype).constant("RUN", order.run);
    e.flag("SHUFFLES_ROWS", order.shuffles_rows).flag("IS_DEPTH_MAJOR", order.is_depth_major);
    e.tensor("from", from).pointer("to", packed).int("count", packed.count());
    e.divisor("heads", packed.shape[1]).divisor("row_blocks", packed.shape[2]);
    e.divisor("steps", packed.shape[3] / 256)
        .divisor("middle", order.inner[0])
        .divisor("inner", order.inner[1]);
    e.finish("pack_fragments", templates!("pack_fragments.cu"), Grid::covering(packed.count(), BLOCK))
}
