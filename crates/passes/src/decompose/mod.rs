//! Lowers operators that a back end lacks into simpler ones.
//!
//! Each decomposition gives the evaluator's results, keeps dynamic shapes dynamic, and uses only
//! operators that are simpler than its own, so that applying them repeatedly ends.

mod detection;
mod indexing;
mod pointwise;
mod pooling;
mod recurrent;
mod reductions;
mod sampling;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use umiak_ir::{Builder, DType, Graph, Node, Op, Rebuild, Result, Value};

pub use self::detection::nms as nms_as_loop;
use crate::legalize::legalize;

/// Replaces each node that `keep` rejects and that has a decomposition, also among the replacements.
/// A rejected node that has none stays, for the caller to report.
pub fn decompose(graph: &Graph, keep: &dyn Fn(&Graph, &Node) -> bool) -> Result<Graph> {
    legalize(graph, keep, decomposition).map(Cow::into_owned)
}

/// The results of `node` from simpler operators, if it has a decomposition.
pub fn decomposition(r: &mut Rebuild, node: &Node) -> Result<Option<Vec<Value>>> {
    let inputs = r.mapped_all(&node.inputs)?;
    lower(r, &node.op, &inputs)
}

fn lower(b: &mut Builder, op: &Op, inputs: &[Value]) -> Result<Option<Vec<Value>>> {
    match (op, inputs) {
        (&Op::Split { axis }, &[x, sizes]) => indexing::split(b, x, sizes, axis).map(Some),
        (&Op::Unique { axis }, &[x]) => indexing::unique(b, x, axis).map(Some),
        (&Op::Rnn { cell, direction }, _) => recurrent::rnn(b, inputs, cell, direction).map(Some),
        _ => Ok(lower_single(b, op, inputs)?.map(|result| vec![result])),
    }
}

fn lower_single(b: &mut Builder, op: &Op, inputs: &[Value]) -> Result<Option<Value>> {
    let last = |rest: &[Value]| rest.first().copied();
    let result = match (op, inputs) {
        (&Op::Unary(kind), &[x]) => return pointwise::unary(b, kind, x),
        (&Op::Activation(kind), &[x]) => return pointwise::activation(b, kind, x),
        (&Op::Binary(kind), &[x, y]) => return pointwise::binary(b, kind, x, y),
        (&Op::ChannelAffine { axis }, &[x, scale, bias]) => {
            pointwise::channel_affine(b, x, scale, bias, axis)
        }
        (&Op::Quantize { axis }, &[x, step, ref zero @ ..]) => {
            pointwise::quantize(b, x, step, last(zero), axis)
        }
        (&Op::Dequantize { axis }, &[q, step, ref zero @ ..]) => {
            pointwise::dequantize(b, q, step, last(zero), axis)
        }

        (Op::Reduce { kind, axes, keep_axes }, &[x]) => {
            return reductions::reduce(b, *kind, x, axes, *keep_axes);
        }
        (&Op::ArgExtreme { largest, axis, keep_axis }, &[x]) => {
            reductions::arg_extreme(b, x, largest, axis, keep_axis)
        }
        (&Op::LogSoftmax { axis }, &[x]) => reductions::log_softmax(b, x, axis),
        (&Op::LayerNorm { axis, epsilon }, &[x, scale, bias]) => {
            reductions::layer_norm(b, x, scale, bias, axis, epsilon)
        }
        (&Op::RmsNorm { axis, epsilon }, &[x, scale]) => reductions::rms_norm(b, x, scale, axis, epsilon),
        (&Op::GroupNorm { groups, epsilon }, &[x, scale, bias]) => {
            reductions::group_norm(b, x, scale, bias, groups, epsilon)
        }
        (&Op::Attention { scale }, &[query, key, value, ref mask @ ..]) => {
            reductions::attention(b, [query, key, value], last(mask), scale)
        }
        (Op::MatMul, &[x, y]) if !b.dtype(x).is_float() => reductions::integer_matmul(b, x, y),

        (&Op::OneHot(dtype), &[indices, depth]) => indexing::one_hot(b, indices, depth, dtype),
        (Op::NonZero, &[x]) => indexing::non_zero(b, x),
        (&Op::ScatterElements { axis, combine }, &[x, indices, updates]) => {
            return indexing::scatter_elements(b, [x, indices, updates], axis, combine);
        }
        (&Op::ScatterNd { combine }, &[x, indices, updates]) => {
            return indexing::scatter_nd(b, [x, indices, updates], combine);
        }

        (Op::Conv { window, groups }, _) => return pooling::conv(b, inputs, window, *groups),
        (Op::Pool { kind, window, ceil }, &[x]) => pooling::pool(b, x, *kind, window, *ceil),
        (Op::AdaptivePool { kind, size }, &[x]) => pooling::adaptive_pool(b, x, *kind, size),

        (&Op::Resize { interpolation, coordinates }, &[x, target]) => {
            sampling::resize(b, x, target, interpolation, coordinates)
        }
        (&Op::GridSample(settings), &[x, grid]) => sampling::grid_sample(b, x, grid, settings),
        (Op::DeformConv { window, groups, offset_groups }, &[x, weight, offsets, ref mask @ ..]) => {
            sampling::deform_conv(b, [x, weight, offsets], last(mask), window, *groups, *offset_groups)
        }
        (&Op::RoiAlign(settings), &[x, boxes, images]) => detection::roi_align(b, x, boxes, images, settings),
        (&Op::Nms(settings), &[boxes, candidates]) => detection::nms(b, boxes, candidates, settings),
        _ => return Ok(None),
    };
    result.map(Some)
}

/// Statistics and coordinates need at least float32.
fn precise(dtype: DType) -> DType {
    dtype.promote(DType::F32)
}

fn extent_as(b: &mut Builder, x: Value, axis: usize, dtype: DType) -> Result<Value> {
    let extent = b.extent(x, axis)?;
    b.cast(extent, dtype)
}

/// The positions along `axis`, shaped to broadcast against `x`.
fn positions(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    let extent = b.extent(x, axis)?;
    let positions = b.iota(extent)?;
    b.align_to_axis(positions, x, axis)
}
