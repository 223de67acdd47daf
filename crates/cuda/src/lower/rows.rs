//! Softmax and the norms (`kernels/rows.cu`).

use umiak_gpu::Geometry;
use umiak_ir::{DType, Node, Op, Result};

use super::pointwise::aligned;
use crate::codegen::{Kernel, Layout, templates, widened};
use crate::plan::Planner;
use crate::plan::expression::{Expression, Sink};
use crate::plan::fusion::Group;

/// How many elements of a row one thread keeps in registers.
const MOST_CACHED: usize = 32;

pub fn softmax(planner: &mut Planner, group: &Group, node: &Node, axis: usize) -> Result<()> {
    let x = planner.source(node.inputs[0])?;
    let sink =
        planner.sink(group, Expression::head(x.dtype()), &x.order(planner.graph.rank(node.output())))?;
    push(planner, &node.op, x, &sink, |other| other == axis, 0.0);
    Ok(())
}

pub fn layer_norm(
    planner: &mut Planner,
    group: &Group,
    node: &Node,
    axis: usize,
    epsilon: f32,
) -> Result<()> {
    let (x, sink) = scaled_and_shifted(planner, group, node, axis)?;
    push(planner, &node.op, x, &sink, |other| other >= axis, epsilon);
    Ok(())
}

pub fn group_norm(
    planner: &mut Planner,
    group: &Group,
    node: &Node,
    groups: usize,
    epsilon: f32,
) -> Result<()> {
    let (x, sink) = scaled_and_shifted(planner, group, node, 1)?;
    let channels = sink.destination.shape[1] / groups;
    let x = x.map_views(|view| view.split_axis(1, channels));
    push(planner, &node.op, x, &sink.split_axis(1, channels), |axis| axis >= 2, epsilon);
    Ok(())
}

/// A norm's input, and a sink that applies its scale and bias, which start at `axis`.
fn scaled_and_shifted(
    planner: &mut Planner,
    group: &Group,
    node: &Node,
    axis: usize,
) -> Result<(Expression, Sink)> {
    let (x, shape) = (planner.source(node.inputs[0])?, planner.shape(node.output()));
    let mut head = Expression::head(x.dtype()).times(aligned(planner, node.inputs[1], axis, &shape)?);
    if let Some(&bias) = node.inputs.get(2) {
        head = head.plus(aligned(planner, bias, axis, &shape)?);
    }
    let sink = planner.sink(group, head, &x.order(shape.len()))?;
    Ok((x, sink))
}

fn push(
    planner: &mut Planner,
    op: &Op,
    x: Expression,
    sink: &Sink,
    is_normalized: impl Fn(usize) -> bool,
    epsilon: f32,
) {
    let (shape, dtype) = (&sink.destination.shape, x.dtype());
    let (cols, rows): (Vec<usize>, Vec<usize>) =
        x.order(shape.len()).into_iter().partition(|&axis| is_normalized(axis));
    let is_fast = x.views().all(|view| view.dtype == DType::F16);
    let (input, output) = (Layout::input(x, shape, &rows, &cols), Layout::output(sink, &rows, &cols));
    let lanes = input.widest_lanes();
    let vectors = input.col_count() / lanes;
    // Up to a warp, more threads cost nothing. Beyond it they must meet in shared memory.
    let needed = vectors.div_ceil(MOST_CACHED / lanes).next_power_of_two();
    let sharers = needed.clamp(vectors.next_power_of_two().min(32), 1024);
    let cached = vectors.div_ceil(sharers).min(MOST_CACHED / lanes);
    let cached = if cached > 4 { cached.next_power_of_two() } else { cached };
    let threads = sharers.max(128);

    let mut kernel = Kernel::new();
    kernel
        .alias("Real", widened(dtype))
        .constant("LANES", lanes)
        .constant("SHARERS", sharers)
        .constant("CACHED", cached);
    kernel.flag("OVERFLOWS", sharers * cached < vectors).flag("IS_FAST", is_fast && dtype != DType::F64);
    kernel.flag("IS_SOFTMAX", matches!(op, Op::Softmax { .. } | Op::LogSoftmax { .. }));
    kernel
        .flag("TAKES_LOG", matches!(op, Op::LogSoftmax { .. }))
        .flag("SUBTRACTS_MEAN", !matches!(op, Op::RmsNorm { .. }));
    kernel.int("rows", input.row_count()).int("cols", input.col_count()).float("epsilon", epsilon);
    kernel.input(&input, lanes).output(&output, lanes);
    let geometry = Geometry::new(input.row_count().div_ceil(threads / sharers), threads);
    planner.push(kernel.finish("rows", templates!("rows.cu"), geometry));
}
