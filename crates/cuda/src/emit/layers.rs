//! The layers that are no GEMM.

use umiak_ir::{Cell, DType, Direction, Window};
use umiak_schedule::{Operand, View, product, widened};

use super::chain::RangeCheck;
use super::emitter::{Emitter, at_least_32_bits, templates};
use super::map::{Map, declare_window, head_type, map_templates};
use super::matrix::Matrix;
use crate::launch::{Grid, Launch};
use crate::step::{Plane, Step};
use crate::variants::depthwise::Tile;

/// As in `kernels/depthwise.cu`.
const DEPTHWISE_THREADS: usize = 128;

pub fn depthwise(mut e: Emitter, step: &Step, plane: &Plane, tile: Tile) -> Launch {
    let (x, filters) = (step.operands[0].view(), step.operands[1].view());
    let (tiles_y, tiles_x) = (plane.out[0].div_ceil(tile.height), plane.out[1].div_ceil(tile.width));
    let channel_vectors = x.shape[3] / tile.lanes;
    let threads = product(&[x.shape[0], tiles_y, tiles_x, channel_vectors]);
    e.alias("Element", x.dtype).alias("Filter", filters.dtype);
    e.constant("LANES", tile.lanes).constant("TILE_H", tile.height).constant("TILE_W", tile.width);
    e.constants("WINDOW", &plane.kernel)
        .constants("STRIDE", &plane.strides)
        .constants("DILATION", &plane.dilations);
    e.tensor("x", x).pointer("filters", filters).int("filters_are_constant", filters.is_constant());
    e.ints("before", &plane.before).int("out_height", plane.out[0]).int("out_width", plane.out[1]);
    e.divisor("tiles_y", tiles_y).divisor("tiles_x", tiles_x).divisor("channel_vectors", channel_vectors);
    e.int("threads", threads).output(
        &Matrix::by_last_axis(&step.sink, &step.order),
        tile.lanes,
        RangeCheck::Fast,
    );
    e.finish("depthwise", templates!("depthwise.cu"), Grid::covering(threads, DEPTHWISE_THREADS))
}

pub fn recurrent(mut e: Emitter, step: &Step, cell: Cell, direction: Direction) -> Launch {
    let operands: Vec<&View> = step.operands.iter().map(Operand::view).collect();
    let (projected, r, bias) = (operands[0], operands[1], operands[2]);
    let ((states, lengths), last) = (operands[3..].split_at(cell.states()), cell.states() - 1);
    let (size, gates, real) = (r.shape[2], r.shape[1], widened(r.dtype));
    let checks_overflow = e.checks_overflow && r.dtype == DType::F16;
    e.alias("Element", r.dtype).alias("Real", real).constant("GATES", cell.gates());
    e.flag("USES_RELU", cell == Cell::Relu).flag("HAS_LENGTHS", !lengths.is_empty());
    e.flag("CHECKS_OVERFLOW", checks_overflow);
    e.tensor("projected", projected).tensor("r", r).tensor("bias", bias).tensor("y", &step.sink.destination);
    // Operands that this kind of layer lacks are stood in for by others, which the kernel does not use as such.
    e.tensor("first_hidden", states[0]).tensor("first_cell", states[last]);
    e.tensor("last_hidden", &step.others[0]).tensor("last_cell", &step.others[last]);
    e.tensor("lengths", lengths.first().copied().unwrap_or(&bias.permuted(&[0])));
    e.int("first_reverses", direction == Direction::Reverse);
    let grid = Grid {
        blocks: [projected.shape[1], direction.count().into()],
        threads: gates.next_multiple_of(32).min(1024),
        shared_bytes: (size * 2 + gates) * real.size(),
        clustered: false,
    };
    e.finish("rnn", templates!("rnn.cu"), grid)
}

pub fn direct_convolution(
    mut e: Emitter,
    step: &Step,
    window: &Window,
    groups: usize,
    is_transposed: bool,
) -> Launch {
    let (x, weight) = (step.operands[0].view(), step.operands[1].view());
    declare_window(&mut e, window, &x.shape[2..]);
    e.flag("IS_TRANSPOSED", is_transposed).tensor("x", x).tensor("weight", weight);
    e.int("group_channels", x.shape[1] / groups)
        .int("group_filters", step.sink.destination.shape[1] / groups);
    Map { name: "direct_conv", templates: map_templates!("maps/direct_conv.cuh"), lanes: 1 }.launch(e, step)
}

pub fn direct_product(mut e: Emitter, step: &Step) -> Launch {
    e.tensor("a", step.operands[0].view()).tensor("b", step.operands[1].view());
    let map = Map { name: "direct_matmul", templates: map_templates!("maps/direct_matmul.cuh"), lanes: 1 };
    map.launch_in(e, step, at_least_32_bits(head_type(step)))
}
