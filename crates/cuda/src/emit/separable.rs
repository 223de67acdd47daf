//! A depthwise convolution on tensor cores, with the layers that share its kernel.

use umiak_gpu::Properties;
use umiak_ir::Result;
use umiak_schedule::{Expression, Function, Operand, Sink, Size};

use super::chain::{RangeCheck, computing_terms};
use super::emitter::{Emitter, templates};
use super::fragments::declare_image;
use super::matrix::Matrix;
use crate::launch::{Grid, Launch};
use crate::step::{FirstLayer, Separable, SmallLayer, Step};
use crate::variants::separable::{Share, TILE_WIDTH, Tiling};

/// The kernel with these files for its source and its sink.
macro_rules! assembled {
    ($($file:literal),+) => {
        templates!("tensor_core.cuh", "finish.cuh", "fragments.cuh", "separable/patch.cuh", "separable/weights.cuh", $($file,)+ "separable/convolve.cu")
    };
}

fn kernel(layer: &Separable) -> (&'static str, &'static [&'static str]) {
    use SmallLayer::{First, Pointwise};
    match (layer.expansion, layer.projection.is_some()) {
        (None, false) => ("depthwise_tiles", assembled!("separable/fetch.cuh", "separable/store.cuh")),
        (None, true) => ("depthwise_project", assembled!("separable/fetch.cuh", "separable/project.cuh")),
        (Some(Pointwise { .. }), false) => (
            "expand_depthwise",
            assembled!("separable/pixels.cuh", "separable/expand.cuh", "separable/store.cuh"),
        ),
        (Some(Pointwise { .. }), true) => (
            "expand_depthwise_project",
            assembled!("separable/pixels.cuh", "separable/expand.cuh", "separable/project.cuh"),
        ),
        (Some(First(_)), false) => {
            ("first_depthwise", assembled!("image.cuh", "separable/expand.cuh", "separable/store.cuh"))
        }
        (Some(First(_)), true) => (
            "first_depthwise_project",
            assembled!("image.cuh", "separable/expand.cuh", "separable/project.cuh"),
        ),
    }
}

/// A lane has two channels of a pixel.
fn declare_epilogue(e: &mut Emitter, name: &'static str, epilogue: &Operand) {
    e.biased_epilogue(name, &Matrix::input(epilogue.source(), &epilogue.shape(), &[0, 2, 3], &[1]), 2);
}

/// What a sink computes, and one that stores that where it would.
fn split_before_store(sink: &Sink) -> (Expression, Sink) {
    let (computing, mut store) = (computing_terms(&sink.expression), Sink::plain(sink.destination.clone()));
    if let [shift, _] = &sink.expression.terms[computing.len()..] {
        store.expression =
            store.expression.combined(Function::Displace, Expression { terms: vec![shift.clone()] });
    }
    (Expression { terms: computing.into() }, store)
}

pub fn emit(
    mut e: Emitter,
    step: &Step,
    layer: &Separable,
    tiling: Tiling,
    gpu: Properties,
) -> Result<Launch> {
    let (plane, layout, filters) = (&layer.plane, tiling.layout(layer, gpu), step.operands[1].view());
    let (tiles_y, tiles_x) = (plane.out[0].div_ceil(tiling.height), plane.out[1].div_ceil(TILE_WIDTH));
    let (tiles, copy, residents) = (layer.pixels[0] * tiles_y * tiles_x, *layer, layout.residents);
    let numbers = Size::call(&[tiles], move |tiles| {
        let spread = tiling.spread(&copy, tiles[0] as usize, residents * gpu.multiprocessors);
        Ok([spread.parts, spread.part_chunks, spread.tiles_at_once].map(|number| number as i64).into())
    })?;
    let [parts, part_chunks, tiles_at_once] = numbers[..] else {
        unreachable!("the call gives three numbers")
    };

    e.alias("Element", filters.dtype).constant("CHANNELS", layer.channels).constant("CHUNK", tiling.chunk);
    e.constant("WARPS", tiling.warps)
        .constant("THREADS", 32 * tiling.warps)
        .constant("BLOCKS_PER_SM", residents);
    e.constant("TILE_H", tiling.height).constant("SPAN_H", layout.span[0]).constant("SPAN_W", layout.span[1]);
    e.constants("WINDOW", &plane.kernel).constants("STRIDE", &plane.strides);
    e.constant("PHASE_WIDTH", layout.phase_width).constant("PATCH_BYTES", layout.patch_bytes);
    e.constant("SOURCE_BYTES", layout.source_bytes).constant("RESULT_PLANE", layout.result_plane);
    e.flag("HAS_ONE_CHUNK", tiling.most_chunks(layer) == 1);
    e.pointer("filters", filters).ints("before", &plane.before);
    e.int("height", layer.pixels[1]).int("width", layer.pixels[2]);
    e.int("out_height", plane.out[0]).int("out_width", plane.out[1]);
    e.divisor("parts", parts).int("part_channels", part_chunks * tiling.chunk);
    e.int("tiles", tiles)
        .int("tiles_at_once", tiles_at_once)
        .divisor("tiles_y", tiles_y)
        .divisor("tiles_x", tiles_x);
    declare_source(&mut e, step, layer);
    declare_sink(&mut e, step, layer, layout.projection);

    let (name, templates) = kernel(layer);
    let grid = Grid {
        shared_bytes: layout.shared_bytes.into(),
        ..Grid::new(tiles_at_once * parts, 32 * tiling.warps)
    };
    Ok(e.finish(name, templates, grid))
}

/// Filters that a kernel lacks are stood in for by the depthwise ones, of which it then fetches nothing.
fn declare_source(e: &mut Emitter, step: &Step, layer: &Separable) {
    e.constant("EXPAND_STEPS", layer.expansion.map_or(0, |expansion| expansion.steps()));
    e.pointer("expand_filters", step.operands[if layer.expansion.is_some() { 3 } else { 1 }].view());
    match &layer.expansion {
        Some(SmallLayer::First(first)) => declare_image(e, &step.operands[0], first, FirstLayer::SIDE),
        _ => {
            e.tensor("x", step.operands[0].view());
        }
    }
    if layer.expansion.is_some() {
        declare_epilogue(e, "Expanded", &step.operands[2]);
    }
}

fn declare_sink(e: &mut Emitter, step: &Step, layer: &Separable, projection: Option<Share>) {
    e.constant("PACKED_COLS", layer.projection.map_or(0, |filters| filters.next_multiple_of(32)));
    let (epilogue, sink, filters) = match (projection, &step.operands[..]) {
        (Some(share), [.., epilogue, filters]) => {
            e.constant("WARPS_N", share.warps_across)
                .constant("PROJECT_ROWS", share.rows)
                .constant("PROJECT_COLS", share.cols);
            (epilogue.clone(), step.sink.clone(), filters)
        }
        _ => {
            let (epilogue, store) = split_before_store(&step.sink);
            (Operand::Deferred(epilogue, store.destination.shape.clone()), store, &step.operands[1])
        }
    };
    declare_epilogue(e, "Convolved", &epilogue);
    e.pointer("project_filters", filters.view());
    e.output(&Matrix::by_last_axis(&sink, &step.order), 8, RangeCheck::Fast);
}
