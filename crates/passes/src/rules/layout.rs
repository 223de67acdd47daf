//! Transposes, reshapes, casts and broadcasts that cancel or merge.

use umiak_ir::{DType, Dim, Node, Op, Value};

use super::patterns::operand_of;
use crate::rewriter::{Matched, OrDecline, Rewriter, matches, require};

/// `f(transpose(x))` becomes `transpose(f(x))` for elementwise `f`, so that the transpose meets its
/// inverse and `f` meets the layer that can absorb it. Channels-last models lose their transposes so.
pub fn sink_transpose(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    let transpose = operand_layout(r, node, |op| matches!(op, Op::Transpose { .. }))?;
    let Op::Transpose { perm } = &transpose else { return None.matched() };
    require(!r.feeds_matmul, "a matrix product absorbs the transpose")?;
    let mut inverse = vec![0; perm.len()];
    perm.iter().enumerate().for_each(|(position, &axis)| inverse[axis] = position);
    sink(r, node, &transpose, Op::Transpose { perm: inverse }, perm)
}

/// `f(squeeze(x))` becomes `squeeze(f(x))` likewise. Paddle wraps each 1-D convolution in an unsqueeze
/// and a squeeze, which would otherwise part it from its bias, batch norm and activation.
pub fn sink_squeeze(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    let squeeze = operand_layout(r, node, |op| matches!(op, Op::Squeeze { .. }))?;
    let (Op::Squeeze { axes }, rank) = (&squeeze, r.rank(node.output())) else { return None.matched() };
    matches(rank == 3 && axes.len() == 1 && r.dtype(node.output()).is_float())?;
    let kept: Vec<_> = (0..=rank).filter(|axis| !axes.contains(axis)).collect();
    sink(r, node, &squeeze, Op::Unsqueeze { axes: axes.clone() }, &kept)
}

/// The operands that an elementwise node pairs up by position.
fn data_operands(node: &Node) -> &[Value] {
    if node.op.is_pointwise() { &node.inputs } else { &node.inputs[..1] }
}

/// The one operator of a kind that makes all computed operands, at least one of them for this node alone.
fn operand_layout(r: &Rewriter, node: &Node, is_of_kind: fn(&Op) -> bool) -> Matched<Op> {
    let mut sole_producers = data_operands(node).iter().filter_map(|&x| r.sole_producer(x).ok());
    let layout = sole_producers.find(|producer| is_of_kind(&producer.op)).matched()?;
    let suits = |&x: &Value| {
        r.constant(x).is_some()
            || operand_of(r, x, &layout.op).is_some() && r.rank(x) == r.rank(layout.output())
    };
    matches(r.rank(layout.output()) == r.rank(node.output()) && data_operands(node).iter().all(suits))?;
    Ok(layout.op.clone())
}

/// Applies `node` before `layout`, whose result has the axes `source_axes` of its operand.
fn sink(r: &mut Rewriter, node: &Node, layout: &Op, inverse: Op, source_axes: &[usize]) -> Matched<Value> {
    let mut operands = node.inputs.clone();
    for operand in &mut operands[..data_operands(node).len()] {
        *operand = match operand_of(r, *operand, layout) {
            Some(source) => source,
            None if r.ty(*operand).count().is(1) => *operand,
            None => {
                let constant = r.with_rank(*operand, source_axes.len())?;
                r.op(inverse.clone(), &[constant])?
            }
        };
    }
    let op = match node.op {
        Op::ChannelAffine { axis } => Op::ChannelAffine { axis: source_axes[axis] },
        _ => node.op.clone(),
    };
    let result = r.op(op, &operands)?;
    Ok(r.op(layout.clone(), &[result])?)
}

/// A reshape, squeeze or unsqueeze of another becomes one reshape to a constant shape.
pub fn merge_views(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    let inner = r.sole_producer(node.inputs[0])?;
    matches(inner.op.is_view())?;
    let (x, shape) = (inner.inputs[0], r.shape(node.output()));
    let target = constant_target(r.shape(x), shape).or_decline("the shape has several unknown extents")?;
    let target = r.ints(&target);
    Ok(r.op(Op::Reshape { zero_copies: true }, &[x, target])?)
}

/// Spells `shape` with known extents, zeros that copy from `source`, and at most one -1. The two are
/// never mixed, as a copied extent of 0 would leave the -1 undecided.
fn constant_target(source: &[Dim], shape: &[Dim]) -> Option<Vec<i64>> {
    let unknown: Vec<_> = (0..shape.len()).filter(|&axis| shape[axis].known().is_none()).collect();
    let filler = match unknown[..] {
        _ if unknown.iter().all(|&axis| source.get(axis) == Some(&shape[axis])) => 0,
        [_] => -1,
        _ => return None,
    };
    shape.iter().map(|dim| (!dim.is(0)).then(|| dim.known().unwrap_or(filler))).collect()
}

/// `squeeze(pad(unsqueeze(x)))`, which is how Paddle pads an image, becomes `pad(x)`.
pub fn pad_without_unit_axes(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    let pad = r.sole_producer(node.inputs[0])?;
    let (Op::Squeeze { axes }, &Op::Pad(mode)) = (&node.op, &pad.op) else { return None.matched() };
    let x = operand_of(r, pad.inputs[0], &Op::Unsqueeze { axes: axes.clone() }).matched()?;
    let (amounts, value) = (r.constant_ints(pad.inputs[1]).matched()?, pad.inputs[2]);
    let is_on_unit_axis = |position: &usize| axes.contains(&(position % (amounts.len() / 2)));
    let (dropped, kept): (Vec<_>, Vec<_>) = (0..amounts.len()).partition(is_on_unit_axis);
    matches(dropped.iter().all(|&position| amounts[position] == 0))?;
    let amounts = r.ints(&Vec::from_iter(kept.iter().map(|&position| amounts[position])));
    Ok(r.op(Op::Pad(mode), &[x, amounts, value])?)
}

/// Taking the only element of an axis copies nothing.
pub fn squeeze_instead_of_gather(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    let (&Op::Gather { axis }, &[x, index]) = (&node.op, &node.inputs[..]) else { return None.matched() };
    let is_first = r.rank(index) == 0 && matches!(r.uniform_value(index), Some(0.0 | -1.0));
    matches(is_first && r.known_extent(x, axis) == Some(1))?;
    Ok(r.squeeze(x, &[axis])?)
}

/// `cast(cast(x, wide), to)` becomes `cast(x, to)` where `wide` holds every value of `x`.
pub fn merge_casts(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    let inner = r.producer(node.inputs[0]).filter(|inner| matches!(inner.op, Op::Cast(_))).matched()?;
    let (x, to) = (inner.inputs[0], r.dtype(node.output()));
    matches(holds_all(r.dtype(inner.output()), r.dtype(x)))?;
    Ok(r.cast(x, to)?)
}

fn holds_all(wide: DType, narrow: DType) -> bool {
    match narrow {
        DType::Bool => true,
        _ if narrow.is_float() => wide.is_float() && wide.size() > narrow.size(),
        _ => wide.size() > narrow.size(),
    }
}

/// `f(expand(x), y)` becomes `f(x, y)` where `y` has the extents that `x` is expanded to.
pub fn drop_expand_before_broadcast(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    for (position, &operand) in node.inputs.iter().enumerate() {
        let Some(expand) = r.producer(operand).filter(|producer| producer.op == Op::Expand) else { continue };
        let mut operands = node.inputs.clone();
        operands[position] = expand.inputs[0];
        let result = r.op(node.op.clone(), &operands)?;
        if r.ty(result) == r.ty(node.output()) {
            return Ok(result);
        }
    }
    None.matched()
}

/// `f(expand(x), y)` becomes `expand(f(x, y))`, so that `f` has less to do and the expansion meets a broadcast that
/// makes it needless. Up to Paddle 2.6, `where` broadcasts its operands by adding zeros of all their shapes.
pub fn sink_expand(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    let (mut operands, mut shapes) = (node.inputs.clone(), Vec::new());
    for operand in &mut operands {
        while let Some(expand) = r.producer(*operand).filter(|producer| producer.op == Op::Expand) {
            *operand = expand.inputs[0];
            shapes.push(expand.inputs[1]);
        }
    }
    matches(!shapes.is_empty())?;
    let result = r.op(node.op.clone(), &operands)?;
    Ok(shapes.into_iter().try_fold(result, |result, shape| r.op(Op::Expand, &[result, shape]))?)
}

#[cfg(test)]
mod tests {
    use umiak_ir::{Builder, Result};

    use super::*;
    use crate::testing::*;

    fn channels_last_conv(b: &mut Builder, x: Value) -> Result<Value> {
        let x = b.transpose(x, &[0, 3, 1, 2])?;
        let y = conv(b, x, 4, 3, 1)?;
        let y = b.transpose(y, &[0, 2, 3, 1])?;
        let operands = [y, weights(b, &[4]), weights(b, &[4])];
        let y = b.op(Op::ChannelAffine { axis: 3 }, &operands)?;
        b.add(y, operands[1])
    }

    #[test]
    fn a_channels_last_residual_net_keeps_only_its_outer_transposes() {
        let graph = graph_of(&[ANY, 5, 6, 3], |b, x| {
            let y = channels_last_conv(b, x)?;
            let y = b.relu(y)?;
            let z = channels_last_conv(b, y)?;
            let z = b.tanh(z)?;
            b.add(y, z)
        });
        assert_rewrites(
            &graph,
            "sink_transpose",
            &["Transpose", "Conv", "Relu", "Conv", "Tanh", "Add", "Transpose"],
        );
    }

    #[test]
    fn one_dimensional_convs_keep_only_their_outer_views() {
        let graph = graph_of(&[ANY, 4, ANY], |b, x| {
            let mut y = x;
            for _ in 0..2 {
                y = b.unsqueeze(y, &[2])?;
                y = conv(b, y, 4, 3, 1)?;
                y = b.squeeze(y, &[2])?;
                let (bias, scale) = (weights(b, &[4, 1]), weights(b, &[4]));
                y = b.add(y, bias)?;
                y = b.op(Op::ChannelAffine { axis: 1 }, &[y, scale, scale])?;
                y = b.relu(y)?;
            }
            Ok(y)
        });
        assert_rewrites(&graph, "sink_squeeze", &["Unsqueeze", "Conv", "Relu", "Conv", "Relu", "Squeeze"]);
    }

    #[test]
    fn different_permutations_do_not_sink() {
        let graph = graph_of(&[3, 3, 3], |b, x| {
            let (y, z) = (b.transpose(x, &[1, 0, 2])?, b.transpose(x, &[0, 2, 1])?);
            b.add(y, z)
        });
        assert_declines(&graph, "sink_transpose");
    }

    #[test]
    fn views_merge() {
        let graph = graph_of(&[ANY, 4, 1, ANY], |b, x| {
            let y = b.squeeze(x, &[2])?;
            let y = b.unsqueeze(y, &[1])?;
            b.unsqueeze(y, &[4])
        });
        assert_rewrites(&graph, "merge_views", &["Reshape"]);
    }

    #[test]
    fn an_image_is_padded_in_its_own_rank() {
        let graph = graph_of(&[1, 2, 4, ANY], |b, x| {
            let amounts = b.ints(&[0, 0, 0, 1, 2, 0, 0, 0, 0, 1]);
            let operands = [b.unsqueeze(x, &[2])?, amounts, b.scalar(DType::F32, 0.0)];
            let padded = b.op(Op::Pad(umiak_ir::PadMode::Reflect), &operands)?;
            b.squeeze(padded, &[2])
        });
        assert_rewrites(&graph, "pad_without_unit_axes", &["Pad"]);
    }

    #[test]
    fn gathering_from_a_unit_axis_is_a_squeeze() {
        let graph = graph_of(&[ANY, 1, 3], |b, x| b.gather(x, -1, 1));
        assert_rewrites(&graph, "squeeze_instead_of_gather", &["Squeeze"]);
    }

    #[test]
    fn casts_merge_unless_the_first_loses_something() {
        let through = |middle: DType| {
            graph_of(&[ANY], |b, x| {
                let y = b.cast(x, middle)?;
                let y = b.cast(y, DType::F32)?;
                b.exp(y)
            })
        };
        assert_rewrites(&through(DType::F64), "merge_casts", &["Exp"]);
        assert_declines(&through(DType::F16), "merge_casts");
        assert_declines(&through(DType::I64), "merge_casts");
    }

    #[test]
    fn an_expand_goes_only_if_the_other_operand_has_its_extents() {
        let expanded_to = |rows: i64| {
            graph_of(&[1, ANY, 3], |b, x| {
                let (row, length) = (weights(b, &[3]), b.extent(x, 1)?);
                let rows = b.expand(row, &umiak_ir::operands![rows, length, 3])?;
                b.max(rows, x)
            })
        };
        assert_rewrites(&expanded_to(1), "drop_expand_before_broadcast", &["Max"]);
        assert_declines(&expanded_to(2), "drop_expand_before_broadcast");
    }

    #[test]
    fn arithmetic_comes_before_an_expand() {
        let graph = graph_of(&[1, ANY], |b, x| {
            let rows = b.expand(x, &[3, 1][..])?;
            b.mul(rows, x)
        });
        assert_rewrites(&graph, "sink_expand", &["Mul", "Expand"]);
    }

    #[test]
    fn a_where_loses_the_zeros_that_broadcast_its_operands() {
        let graph = graph_of(&[2, ANY, ANY], |b, x| {
            let first = b.slice(x, 0, 0, 1)?;
            let condition = b.binary(umiak_ir::Binary::Less, first, 0.0)?;
            let mut zeros_like = |like: Value| {
                let operands = [b.scalar(b.dtype(like), 0.0), b.op(Op::Shape, &[like])?];
                let zeros = b.op(Op::Expand, &operands)?;
                b.cast(zeros, DType::F32)
            };
            let zeros = [zeros_like(x)?, zeros_like(condition)?];
            let (zeros, ones) = (b.add(zeros[0], zeros[1])?, b.cast(condition, DType::F32)?);
            let [condition, fill, x] = [b.add(ones, zeros)?, b.add(zeros, -9.0)?, b.add(x, zeros)?];
            let condition = b.cast(condition, DType::Bool)?;
            b.select(condition, fill, x)
        });
        assert_rewrites(&graph, "sink_expand", &["Slice", "Less", "Where"]);
    }
}
