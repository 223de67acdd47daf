//! Matrix products.

use umiak_ir::{Op, Result};
use umiak_schedule::{Operand, Sink, View, product, row_major};

use super::gemm::{self, Factors};
use super::selector::Selector;
use crate::step::{Kernel, Packing, Pixel, Plane};

/// Multiplies `a[..., M, K]` by `b[..., K, N]`.
pub fn select(selector: &mut Selector, a: &Operand, b: &View, sink: &Sink) -> Result<()> {
    let (shape, a_shape) = (&sink.destination.shape, a.shape());
    let (batch, &[rows, cols]) = shape.split_last_chunk().expect("a product has two axes or more");
    let depth = a_shape[a_shape.len() - 1];
    let shares_b = b.shape[..b.rank() - 2].iter().all(|extent| extent.is(1));
    let (batches, rows_per_batch) =
        if shares_b { (1.into(), product(&shape[..shape.len() - 1])) } else { (product(batch), rows) };
    // A product of plain integers must wrap, so it does not pass through FP32 as quantized sums do.
    let has_tiles = gemm::multiplies(b.dtype) && sink.expression.terms[0].1.is_float();
    if !has_tiles || depth == 0 || batches > gemm::MOST_BATCHES {
        return direct(selector, a, b, sink);
    }

    let a = gemm::aligned_input(selector, a.source(), &a_shape, &row_major(a_shape.len()))?;
    let padded_depth = a.shape[a.rank() - 1];
    let a = a.broadcast(&[batch, &[rows, padded_depth]].concat());
    let a = selector.reshape(&a, &[batches, rows_per_batch, padded_depth])?;
    let b = if shares_b { b.clone() } else { b.broadcast(&[batch, &[depth, cols]].concat()) };
    let b =
        selector.reshape(&b, &[batches, b.shape[b.rank() - 2], b.shape[b.rank() - 1], 1.into(), 1.into()])?;
    let packing =
        Packing { groups_per_batch: 1, pixel: Pixel::plain(padded_depth), row_length: padded_depth };
    let factors = Factors {
        gate: None,
        input: a.sliced(0, 0, 1).with_unit_axis(0),
        plane: Plane::pointwise([1.into(), rows_per_batch]),
        filters: gemm::pack_filters(selector, &b.permuted(&[0, 2, 1, 3, 4]), packing)?,
        input_batch_stride: a.strides[0],
        batches_are_columns: false,
        products_per_result: depth,
    };
    factors.multiply(selector, sink.clone(), &row_major(shape.len() - 1), &[shape.len() - 1])
}

fn direct(selector: &mut Selector, a: &Operand, b: &View, sink: &Sink) -> Result<()> {
    let shape = &sink.destination.shape;
    let over_batch = |x: &View| {
        Operand::Stored(x.broadcast(&[&shape[..shape.len() - 2], &x.shape[x.rank() - 2..]].concat()))
    };
    let operands = vec![over_batch(&selector.stored(a)?), over_batch(b)];
    selector.add(Kernel::Operator(Op::MatMul), operands, sink.clone(), &row_major(shape.len()))
}
