//! Reductions, running sums, softmax and the norms.

use umiak_ir::{DType, Op, Reduction};
use umiak_schedule::{Expression, Sink, Size, widened};

use super::chain::RangeCheck;
use super::emitter::{Emitter, at_least_32_bits, templates};
use super::map::head_type;
use super::matrix::Matrix;
use crate::launch::{Grid, Launch};
use crate::step::{REDUCTION_BLOCKS_PER_MULTIPROCESSOR, Step, Target};

/// As in `kernels/reduce.cu`.
const THREADS: usize = 256;
/// Threads and blocks share a result only as far as each thread still has this many loads, which it makes at once.
const LEAST_LOADS: usize = 8;
/// How many elements of a row one thread of `kernels/rows.cu` keeps in registers.
const MOST_CACHED: usize = 32;
const VECTORS_PER_THREAD: usize = 3;

pub fn reduce(mut e: Emitter, step: &Step, kind: Reduction, axes: &[usize], target: Target) -> Launch {
    e.flag("FINDS_POSITION", false);
    reduction(e, step, kind, axes, target)
}

pub fn arg_extreme(mut e: Emitter, step: &Step, largest: bool, axis: usize, target: Target) -> Launch {
    e.flag("FINDS_POSITION", true);
    reduction(e, step, if largest { Reduction::Max } else { Reduction::Min }, &[axis], target)
}

fn reduction(mut e: Emitter, step: &Step, kind: Reduction, axes: &[usize], target: Target) -> Launch {
    let (x, shape) = (step.operands[0].source(), step.operands[0].shape());
    let order = x.order(shape.len());
    let (reduced, kept): (Vec<usize>, Vec<usize>) = order.iter().partition(|axis| axes.contains(axis));
    let lanes_are_kept = order.last().is_some_and(|innermost| kept.contains(innermost));
    let (rows, cols) = if lanes_are_kept { (&reduced, &kept) } else { (&kept, &reduced) };
    let number = widened(x.dtype());
    let input = Matrix::input(x, &shape, rows, cols);
    let lanes = input.widest_lanes();

    let keeps_axes = step.sink.destination.rank() == shape.len();
    let in_result = |&axis: &usize| {
        if keeps_axes { axis } else { axis - axes.iter().filter(|&&gone| gone < axis).count() }
    };
    let output = Matrix::output(&step.sink, &[], &Vec::from_iter(kept.iter().map(in_result)));

    let (results_per_thread, steps) =
        if lanes_are_kept { (lanes, input.row_count()) } else { (1, input.col_count() / lanes) };
    let owners = output.col_count() / results_per_thread;
    // Neighbouring threads read neighbouring vectors, whichever way those run. Eight fill a cache line, but few
    // results are better spread over more blocks.
    let side_by_side = match (lanes_are_kept, target.is_batch_invariant) {
        (false, _) => 1.into(),
        (true, false) => (owners / 128).max(4).min(owners).min(8).next_power_of_two(),
        (true, true) => 8.into(),
    };
    let sharers = (Size::from(THREADS) / side_by_side).min(steps.div_ceil(LEAST_LOADS).next_power_of_two());
    let owners_in_block = Size::from(THREADS) / sharers;
    let blocks = owners.div_ceil(owners_in_block);
    let most_blocks = Size::from(REDUCTION_BLOCKS_PER_MULTIPROCESSOR * target.gpu.multiprocessors);
    let splits = (most_blocks / blocks).min(steps / (sharers * LEAST_LOADS)).max(1);
    let splits = if target.is_batch_invariant { 1.into() } else { splits };

    let (identity, combined) = match kind {
        Reduction::Sum | Reduction::Mean => ("0", "a + b"),
        Reduction::Prod => ("1", "a * b"),
        Reduction::Max => ("lowest<Number>()", "larger(a, b)"),
        Reduction::Min => ("highest<Number>()", "smaller(a, b)"),
    };
    e.declare(format_args!("#define IDENTITY {identity}\n#define COMBINE(a, b) ({combined})"));
    e.alias("Number", number).alias("Result", head_type(step));
    e.constant("LANES", lanes).flag("LANES_ARE_KEPT", lanes_are_kept);
    e.int("kept", output.col_count()).int("steps", steps);
    e.divisor("sharers", sharers).divisor("owners", owners_in_block);
    e.pointer("parts", &step.others[0]).counters();
    e.input(&input, lanes).output(&output, 1, RangeCheck::Exact);
    e.finish(
        "reduce",
        templates!("reduce.cu"),
        Grid { blocks: [blocks, splits], ..Grid::new(blocks, THREADS) },
    )
}

pub fn cumsum(mut e: Emitter, step: &Step, axis: usize, exclusive: bool, reverse: bool) -> Launch {
    let (x, shape) = (step.operands[0].source(), step.operands[0].shape());
    let rows: Vec<_> = step.order.iter().copied().filter(|&other| other != axis).collect();
    // Shuffles move no less than 32 bits.
    e.alias("Number", at_least_32_bits(x.dtype())).flag("IS_EXCLUSIVE", exclusive).flag("REVERSES", reverse);
    let input = Matrix::input(x, &shape, &rows, &[axis]);
    e.int("rows", input.row_count()).int("cols", shape[axis]);
    e.input(&input, 1).output(&Matrix::output(&step.sink, &rows, &[axis]), 1, RangeCheck::Exact);
    e.finish("cumsum", templates!("cumsum.cu"), Grid::new(input.row_count().div_ceil(4), 128))
}

pub fn softmax(e: Emitter, step: &Step, op: &Op, axis: usize) -> Launch {
    rows(e, op, step.operands[0].source(), &step.sink, |other| other == axis, 0.0)
}

pub fn layer_norm(e: Emitter, step: &Step, op: &Op, axis: usize, epsilon: f32) -> Launch {
    rows(e, op, step.operands[0].source(), &step.sink, |other| other >= axis, epsilon)
}

pub fn group_norm(e: Emitter, step: &Step, op: &Op, groups: usize, epsilon: f32) -> Launch {
    let channels = step.sink.destination.shape[1] / groups;
    let x = step.operands[0].source().map_views(|view| view.split_axis(1, channels));
    rows(e, op, x, &step.sink.clone().split_axis(1, channels), |axis| axis >= 2, epsilon)
}

fn rows(
    mut e: Emitter,
    op: &Op,
    x: Expression,
    sink: &Sink,
    is_normalized: impl Fn(usize) -> bool,
    epsilon: f32,
) -> Launch {
    let (shape, dtype) = (&sink.destination.shape, x.dtype());
    let (cols, rows): (Vec<usize>, Vec<usize>) =
        x.order(shape.len()).into_iter().partition(|&axis| is_normalized(axis));
    let is_fast =
        x.views().next().is_some() && x.views().all(|view| view.dtype.is_half()) && dtype != DType::F64;
    let (input, output) = (Matrix::input(x, shape, &rows, &cols), Matrix::output(sink, &rows, &cols));
    let lanes = input.widest_lanes();
    let vectors = input.col_count() / lanes;
    // A thread needs a few loads in flight to keep memory busy. Beyond a warp, threads must meet in shared memory.
    let needed = vectors.div_ceil(MOST_CACHED / lanes).next_power_of_two();
    let sharers =
        needed.max(vectors.div_ceil(VECTORS_PER_THREAD).next_power_of_two().min(32)).min(1024).pin() as usize;
    let cached = vectors.div_ceil(sharers).min(MOST_CACHED / lanes);
    let cached = if cached > 4 { cached.next_power_of_two() } else { cached }.pin() as usize;
    let threads = sharers.max(128);

    e.alias("Real", widened(dtype))
        .constant("LANES", lanes)
        .constant("SHARERS", sharers)
        .constant("CACHED", cached);
    e.flag("OVERFLOWS", vectors > sharers * cached).flag("IS_FAST", is_fast);
    e.flag("IS_SOFTMAX", matches!(op, Op::Softmax { .. } | Op::LogSoftmax { .. }));
    e.flag("TAKES_LOG", matches!(op, Op::LogSoftmax { .. }))
        .flag("SUBTRACTS_MEAN", !matches!(op, Op::RmsNorm { .. }));
    e.int("rows", input.row_count()).int("cols", input.col_count()).float("epsilon", epsilon);
    e.input(&input, lanes).output(&output, lanes, RangeCheck::Fast);
    e.finish("rows", templates!("rows.cu"), Grid::new(input.row_count().div_ceil(threads / sharers), threads))
}
