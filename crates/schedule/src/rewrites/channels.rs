//! Widens the channels between two convolutions to whole vectors, so that the second needs no padded copy of them.

use rustc_hash::FxHashMap;
use umiak_ir::{Activation, Graph, Node, NodeId, Op, PadMode, Rebuild, Result, Uses, Value, rebuild};

/// The added filters are zero, and so are the weights that read their results.
pub fn pad_inner_channels(graph: Graph, lanes: usize) -> Result<Graph> {
    let uses = graph.uses();
    // For each convolution, how many filters and how many input channels it gains.
    let mut gains: FxHashMap<NodeId, [usize; 2]> = FxHashMap::default();
    for first in graph.all_nodes().into_iter().filter(|node| is_plain_convolution(&graph, node)) {
        let filters = graph.known_extent(first.output(), 1).unwrap_or(0);
        let gain = filters.next_multiple_of(lanes) - filters;
        if let Some(second) = sole_convolution(&graph, &uses, first.output()).filter(|_| gain > 0) {
            gains.entry(first.id).or_default()[0] = gain;
            gains.entry(second.id).or_default()[1] = gain;
        }
    }
    if gains.is_empty() {
        return Ok(graph);
    }
    rebuild(&graph, |r, node| {
        let Some(gains) = gains.get(&node.id) else { return Ok(None) };
        let mut operands = r.mapped_all(&node.inputs)?;
        for parameter in &mut operands[1..] {
            *parameter = padded(r, *parameter, gains)?;
        }
        r.apply(node.op.clone(), &operands).map(Some)
    })
}

fn is_plain_convolution(graph: &Graph, node: &Node) -> bool {
    matches!(node.op, Op::Conv { groups: 1, .. })
        && node.inputs[1..].iter().all(|&parameter| graph.constant(parameter).is_some())
}

/// The convolution that alone reads `value`, perhaps through an activation that keeps zero as it is.
fn sole_convolution<'a>(graph: &'a Graph, uses: &Uses, value: Value) -> Option<&'a Node> {
    use Activation::*;
    let reader = graph.node(uses.sole_reader(value)?);
    match reader.op {
        Op::Activation(Relu | HardSwish | Silu | Gelu) => sole_convolution(graph, uses, reader.output()),
        _ => is_plain_convolution(graph, reader).then_some(reader),
    }
}

/// With this many zeros after each of its leading axes.
fn padded(r: &mut Rebuild, x: Value, gains: &[usize]) -> Result<Value> {
    let rank = r.rank(x);
    let after = (0..rank).map(|axis| gains.get(axis).map_or(0, |&gain| gain as i64));
    let (pads, dtype) = (r.ints(&Vec::from_iter(std::iter::repeat_n(0, rank).chain(after))), r.dtype(x));
    let zero = r.scalar(dtype, 0);
    r.op(Op::Pad(PadMode::Constant), &[x, pads, zero])
}

#[cfg(test)]
mod tests {
    use umiak_ir::{Builder, DType, Evaluator, Executor, Tensor, Window};

    use super::*;

    #[test]
    fn inner_channels_fill_vectors_and_the_result_stays() -> Result<()> {
        let mut random = fastrand::Rng::with_seed(5);
        let mut whole_numbers = |shape: &[usize]| {
            Tensor::new(shape, (0..shape.iter().product()).map(|_| f32::from(random.i8(-4..4))).collect())
        };
        let mut b = Builder::new();
        let mut y = b.input("x", DType::F32, &[None, Some(3), None, None])?;
        for [channels, filters] in [[3, 6], [6, 12], [12, 5]] {
            let (weight, bias) =
                (b.tensor(whole_numbers(&[filters, channels, 2, 2])), b.tensor(whole_numbers(&[filters])));
            y = b.op(Op::Conv { window: Window::plain(&[2, 2]), groups: 1 }, &[y, weight, bias])?;
            y = b.activation(Activation::Relu, y)?;
        }
        b.output("y", y);
        let (graph, input) = (b.finish(), [whole_numbers(&[2, 3, 5, 6])]);
        let widened = pad_inner_channels(graph.clone(), 8)?;
        let convolutions = widened.all_nodes().into_iter().filter(|node| matches!(node.op, Op::Conv { .. }));
        assert_eq!(
            Vec::from_iter(convolutions.filter_map(|node| widened.known_extent(node.output(), 1))),
            [8, 16, 5]
        );
        assert_eq!(
            Evaluator::new(widened).run(&input)?[0].to_f32s(),
            Evaluator::new(graph).run(&input)?[0].to_f32s()
        );
        Ok(())
    }
}
