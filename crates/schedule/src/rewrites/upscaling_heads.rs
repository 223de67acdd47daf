//! Keeps the tensor between two transposed convolutions small, as at the end of a segmentation head.
//!
//! Where windows tile the result, each input pixel makes its own patch. The first layer can then leave that patch side
//! by side in the channels, as a 1x1 convolution, and the second makes the patches of all its pixels at once.

use rustc_hash::FxHashMap;
use umiak_ir::{Builder, Graph, Node, Op, Result, Tensor, Uses, Value, Window, rebuild};

use super::weights::taken;

/// The second layer's weights are then mostly zeros, which cost nothing only while its results fit one tile.
const MOST_RESULTS_PER_PIXEL: usize = 32;

struct Upscaling<'a> {
    node: &'a Node,
    /// `[channel, filter, y, x]`
    weight: &'a Tensor,
}

impl<'a> Upscaling<'a> {
    fn find(graph: &'a Graph, node: &'a Node) -> Option<Self> {
        let Op::ConvTranspose { window, groups: 1, output_padding } = &node.op else { return None };
        let tiles = window.kernel == window.strides && window.dilations == [1, 1] && window.is_unpadded();
        let has_constant_bias = node.inputs.get(2).is_none_or(|&bias| graph.constant(bias).is_some());
        let weight = graph.constant(node.inputs[1])?;
        (tiles && output_padding == &[0, 0] && has_constant_bias).then_some(Self { node, weight })
    }

    fn shape(&self) -> [usize; 4] {
        std::array::from_fn(|axis| self.weight.shape()[axis])
    }
}

struct Head<'a> {
    first: Upscaling<'a>,
    activation: &'a Node,
    second: Upscaling<'a>,
}

impl<'a> Head<'a> {
    fn find(graph: &'a Graph, uses: &Uses, node: &'a Node) -> Option<Self> {
        let first = Upscaling::find(graph, node)?;
        let activation = graph.node(uses.sole_reader(node.output())?);
        matches!(activation.op, Op::Activation(_)).then_some(())?;
        let second = Upscaling::find(graph, graph.node(uses.sole_reader(activation.output())?))?;
        let results: usize = first.shape()[2..].iter().chain(&second.shape()[1..]).product();
        (results <= MOST_RESULTS_PER_PIXEL).then_some(Self { first, activation, second })
    }

    fn build(
        &self,
        b: &mut Builder,
        x: Value,
        [first_bias, second_bias]: [Option<Value>; 2],
    ) -> Result<Vec<Value>> {
        let ([channels, middle, rows, cols], [_, filters, height, width]) =
            (self.first.shape(), self.second.shape());
        let (pixels, patch) = (rows * cols, [rows * height, cols * width]);
        let pointwise =
            rearranged(self.first.weight, [pixels * middle, channels, 1, 1], |[filter, channel, ..]| {
                Some((channel * middle + filter % middle) * pixels + filter / middle)
            })?;
        let mut operands = vec![x, b.tensor(pointwise)];
        if let Some(bias) = first_bias {
            operands.push(b.concat(&vec![bias; pixels], 0)?);
        }
        let side_by_side = b.op(Op::Conv { window: Window::plain(&[1, 1]), groups: 1 }, &operands)?;
        let activated = b.op(self.activation.op.clone(), &[side_by_side])?;

        let shape = [pixels * middle, filters, patch[0], patch[1]];
        let spread = rearranged(self.second.weight, shape, |[channel, filter, y, x]| {
            let is_own_pixel = channel / middle == y / height * cols + x / width;
            is_own_pixel
                .then(|| ((channel % middle * filters + filter) * height + y % height) * width + x % width)
        })?;
        let operands = Vec::from_iter([activated, b.tensor(spread)].into_iter().chain(second_bias));
        let window = Window { strides: patch.into(), ..Window::plain(&patch) };
        b.apply(Op::ConvTranspose { window, groups: 1, output_padding: vec![0, 0] }, &operands)
    }
}

/// `source` gives the row-major position in `weight` of each element, or `None` for a zero.
fn rearranged(
    weight: &Tensor,
    shape: [usize; 4],
    source: impl Fn([usize; 4]) -> Option<usize>,
) -> Result<Tensor> {
    let index = |flat: usize| {
        std::array::from_fn(|axis| flat / shape[axis + 1..].iter().product::<usize>() % shape[axis])
    };
    let sources = Vec::from_iter((0..shape.iter().product()).map(|flat| source(index(flat))));
    taken(&weight.clone().reshaped(&[weight.len()])?, 0, &sources)?.reshaped(&shape)
}

pub fn upscale_once(graph: Graph) -> Result<Graph> {
    let uses = graph.uses();
    let heads = graph.all_nodes().into_iter().filter_map(|node| Head::find(&graph, &uses, node));
    let heads: FxHashMap<_, _> = heads.map(|head| (head.second.node.id, head)).collect();
    if heads.is_empty() {
        return Ok(graph);
    }
    rebuild(&graph, |r, node| {
        let Some(head) = heads.get(&node.id) else { return Ok(None) };
        let (first, second) = (r.mapped_all(&head.first.node.inputs)?, r.mapped_all(&node.inputs)?);
        head.build(r, first[0], [first.get(2).copied(), second.get(2).copied()]).map(Some)
    })
}

#[cfg(test)]
mod tests {
    use umiak_ir::Activation;

    use super::super::testing::{Network, assert_same_results, channels_of, image_network};
    use super::*;

    fn upscaled(network: &mut Network, x: Value, shape: [usize; 4]) -> Result<Value> {
        let window = Window { strides: shape[2..].into(), ..Window::plain(&shape[2..]) };
        let operands = [x, network.numbers(&shape), network.numbers(&shape[1..2])];
        network.b.op(Op::ConvTranspose { window, groups: 1, output_padding: vec![0, 0] }, &operands)
    }

    #[test]
    fn two_upscalings_become_a_pointwise_convolution_and_one() -> Result<()> {
        let graph = image_network(5, |network, x| {
            let y = upscaled(network, x, [5, 3, 2, 3])?;
            let y = network.b.activation(Activation::Relu, y)?;
            upscaled(network, y, [3, 2, 1, 2])
        })?;
        let rewritten = upscale_once(graph.clone())?;
        assert_eq!(
            (channels_of(&rewritten, "Conv"), channels_of(&rewritten, "ConvTranspose")),
            (vec![18], vec![2])
        );
        assert_same_results(&graph, &rewritten)
    }
}
