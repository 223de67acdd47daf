//! Matrix products.

use umiak_ir::{DType, Node, Result};

use super::gemm::{self, Gemm, Pixel, Plane};
use super::map::{Map, map_templates};
use super::quantized::Factors;
use crate::codegen::{Kernel, Layout, widened};
use crate::plan::Planner;
use crate::plan::expression::{Expression, Sink};
use crate::plan::fusion::Group;
use crate::plan::view::{View, row_major};

/// Long enough that a vector of padding is nothing, as the scores of a vocabulary are.
const LONG_ROW: usize = 256;

pub fn lower(planner: &mut Planner, group: &Group, node: &Node) -> Result<()> {
    let (graph, shape) = (planner.graph, planner.shape(node.output()));
    let factors = Factors::new(graph, node.inputs[0], node.inputs[1], graph.rank(node.inputs[1]) - 1);
    let (a, b) = (planner.source(factors.input)?, planner.view(factors.weight)?);
    let head = factors.head(planner, graph.dtype(node.output()), shape.len() - 1, &shape)?;
    if shape.last().is_some_and(|&cols| cols >= LONG_ROW && !cols.is_multiple_of(8)) {
        planner.reserve_aligned_rows(group.result())?;
    }
    let sink = planner.sink(group, head, &row_major(shape.len()))?;
    push_product(planner, a, &planner.shape(factors.input), &b, &sink)
}

/// Multiplies `a[..., M, K]` by `b[..., K, N]`.
pub fn push_product(
    planner: &mut Planner,
    a: Expression,
    a_shape: &[usize],
    b: &View,
    sink: &Sink,
) -> Result<()> {
    let shape = &sink.destination.shape;
    let (batch, &[rows, cols]) = shape.split_last_chunk().expect("a product has two axes or more");
    let depth = a_shape[a_shape.len() - 1];
    let shares_b = b.count() == depth * cols;
    let batches = if shares_b { 1 } else { batch.iter().product() };
    // A product of plain integers must wrap, so it does not pass through FP32 as quantized sums do.
    let has_tiles = gemm::multiplies(b.dtype) && sink.expression.terms[0].1.is_float();
    if !has_tiles || depth == 0 || batches > gemm::MOST_BATCHES {
        return push_direct(planner, a, a_shape, b, sink);
    }

    let a = gemm::aligned_input(planner, a, a_shape, &row_major(a_shape.len()))?;
    let padded_depth = a.shape[a.rank() - 1];
    let rows_per_batch = sink.destination.count() / cols / batches;
    let a = planner.reshape(
        &a.broadcast(&[batch, &[rows, padded_depth]].concat()),
        &[batches, rows_per_batch, padded_depth],
    )?;
    let b = if shares_b { b.clone() } else { b.broadcast(&[batch, &[depth, cols]].concat()) };
    let b = planner.reshape(&b, &[batches, depth, cols, 1, 1])?.permuted(&[0, 2, 1, 3, 4]);
    let gemm = Gemm {
        input: a.with_axes(vec![1, 1, rows_per_batch, padded_depth], vec![0, 0, a.strides[1], 1]),
        plane: Plane::pointwise([1, rows_per_batch]),
        filters: gemm::pack_filters(planner, &b, 1, Pixel::plain(padded_depth), padded_depth)?,
        input_batch_stride: a.strides[0],
        batches_are_columns: false,
        output: Layout::output(sink, &row_major(shape.len() - 1), &[shape.len() - 1]),
    };
    gemm.push(planner, sink.destination.count() * depth);
    Ok(())
}

fn push_direct(planner: &mut Planner, a: Expression, a_shape: &[usize], b: &View, sink: &Sink) -> Result<()> {
    let shape = &sink.destination.shape;
    let over_batch = |x: &View| x.broadcast(&[&shape[..shape.len() - 2], &x.shape[x.rank() - 2..]].concat());
    let a = planner.materialize(a, a_shape, &row_major(a_shape.len()))?;
    let mut kernel = Kernel::new();
    kernel.tensor("a", &over_batch(&a)).tensor("b", &over_batch(b));
    let (order, result) = (row_major(shape.len()), widened(b.dtype.max(DType::I32)));
    let map = Map {
        name: "direct_matmul",
        templates: map_templates!("maps/direct_matmul.cuh"),
        order: &order,
        lanes: 1,
        result,
    };
    planner.push(map.launch(kernel, sink));
    Ok(())
}
