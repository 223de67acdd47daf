//! Reductions and running sums.

use umiak_gpu::Geometry;
use umiak_ir::{Binary, DType, Node, Reduction, Result, Tensor};

use crate::codegen::{Kernel, Layout, templates, widened};
use crate::plan::Planner;
use crate::plan::expression::{Expression, Function};
use crate::plan::fusion::Group;

/// As in `kernels/reduce.cu`.
const THREADS: usize = 256;
/// Threads share a result only as far as each still has this many loads.
const LEAST_LOADS: usize = 4;
/// The same for blocks, which take longer to meet.
const LEAST_LOADS_WHEN_SPLIT: usize = 16;

pub fn reduce(
    planner: &mut Planner,
    group: &Group,
    node: &Node,
    kind: Reduction,
    axes: &[usize],
) -> Result<()> {
    let dtype = planner.graph.dtype(node.output());
    let mut head = Expression::head(dtype);
    if kind == Reduction::Mean {
        let shape = planner.shape(node.inputs[0]);
        let count =
            Tensor::scalar(axes.iter().map(|&axis| shape[axis] as i64).product::<i64>()).cast(widened(dtype));
        head = head.combined(Function::Binary(Binary::Div), Expression::scalar(count));
    }
    push_reduction(planner, group, node, (kind, false), axes, head)
}

pub fn arg_extreme(
    planner: &mut Planner,
    group: &Group,
    node: &Node,
    axis: usize,
    largest: bool,
) -> Result<()> {
    let kind = if largest { Reduction::Max } else { Reduction::Min };
    push_reduction(planner, group, node, (kind, true), &[axis], Expression::head(DType::I64))
}

fn push_reduction(
    planner: &mut Planner,
    group: &Group,
    node: &Node,
    (kind, finds_position): (Reduction, bool),
    axes: &[usize],
    head: Expression,
) -> Result<()> {
    let (x, shape) = (planner.source(node.inputs[0])?, planner.shape(node.inputs[0]));
    let order = x.order(shape.len());
    let (reduced, kept): (Vec<usize>, Vec<usize>) = order.iter().partition(|axis| axes.contains(axis));
    let lanes_are_kept = order.last().is_some_and(|innermost| kept.contains(innermost));
    let (rows, cols) = if lanes_are_kept { (&reduced, &kept) } else { (&kept, &reduced) };
    let number = widened(x.dtype());
    let input = Layout::input(x, &shape, rows, cols);
    let lanes = input.widest_lanes();

    let keeps_axes = planner.graph.rank(node.output()) == shape.len();
    let in_result = |&axis: &usize| {
        if keeps_axes { axis } else { axis - axes.iter().filter(|&&gone| gone < axis).count() }
    };
    let result_order: Vec<_> = if keeps_axes { order.clone() } else { kept.iter().map(in_result).collect() };
    let result = widened(head.dtype());
    let sink = planner.sink(group, head, &result_order)?;
    let output = Layout::output(&sink, &[], &kept.iter().map(in_result).collect::<Vec<_>>());

    let (results_per_thread, steps) =
        if lanes_are_kept { (lanes, input.row_count()) } else { (1, input.col_count() / lanes) };
    let owners = output.col_count() / results_per_thread;
    // Neighbouring threads read neighbouring vectors, whichever way those run.
    let sharers = if lanes_are_kept { THREADS / owners.next_power_of_two().min(8) } else { THREADS };
    let sharers = sharers.min(steps.div_ceil(LEAST_LOADS).next_power_of_two());
    let blocks = owners.div_ceil(THREADS / sharers);
    let splits =
        (4 * planner.target.multiprocessors / blocks).min(steps / (sharers * LEAST_LOADS_WHEN_SPLIT)).max(1);
    // A partial result takes at most 16 bytes.
    let parts = planner.scratch(DType::I64, if splits > 1 { 2 * splits * output.col_count() } else { 0 })?;

    let (identity, combined) = match kind {
        Reduction::Sum | Reduction::Mean => ("0", "a + b"),
        Reduction::Prod => ("1", "a * b"),
        Reduction::Max => ("lowest<Number>()", "larger(a, b)"),
        Reduction::Min => ("highest<Number>()", "smaller(a, b)"),
    };
    let mut kernel = Kernel::new();
    kernel.declare(format_args!("#define IDENTITY {identity}\n#define COMBINE(a, b) ({combined})"));
    kernel.alias("Number", number).alias("Result", result).constant("LANES", lanes);
    kernel.flag("LANES_ARE_KEPT", lanes_are_kept).flag("FINDS_POSITION", finds_position);
    kernel
        .int("kept", output.col_count())
        .int("steps", steps)
        .int("sharers", sharers)
        .pointer("parts", &parts)
        .counters();
    kernel.input(&input, lanes).output(&output, results_per_thread);
    let geometry = Geometry { grid: [blocks, splits, 1], ..Geometry::new(blocks, THREADS) };
    planner.push(kernel.finish("reduce", templates!("reduce.cu"), geometry));
    Ok(())
}

pub fn cumsum(
    planner: &mut Planner,
    group: &Group,
    node: &Node,
    axis: usize,
    exclusive: bool,
    reverse: bool,
) -> Result<()> {
    let (x, shape) = (planner.source(node.inputs[0])?, planner.shape(node.inputs[0]));
    let (dtype, order) = (x.dtype(), x.order(shape.len()));
    let rows: Vec<_> = order.iter().copied().filter(|&other| other != axis).collect();
    let input = Layout::input(x, &shape, &rows, &[axis]);
    let sink = planner.sink(group, Expression::head(dtype), &order)?;
    let mut kernel = Kernel::new();
    // Shuffles move no less than 32 bits.
    kernel
        .alias("Number", widened(dtype.max(DType::I32)))
        .flag("IS_EXCLUSIVE", exclusive)
        .flag("REVERSES", reverse);
    kernel.int("rows", input.row_count()).int("cols", shape[axis]);
    kernel.input(&input, 1).output(&Layout::output(&sink, &rows, &[axis]), 1);
    planner.push(kernel.finish(
        "cumsum",
        templates!("cumsum.cu"),
        Geometry::new(input.row_count().div_ceil(4), 128),
    ));
    Ok(())
}
