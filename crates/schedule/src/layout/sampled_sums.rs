//! Deformable attention: a weighted sum of points that are sampled from several images, as one task.

use umiak_ir::{Binary, GridSample, Node, Op, Reduction, Value};

use super::factored::Factored;
use super::state::State;
use crate::expression::Sink;
use crate::fuse::Group;
use crate::region::Region;
use crate::size::Size;
use crate::task::{Operand, Work};
use crate::view::View;

/// Bounds a kernel's arguments.
const MOST_LEVELS: usize = 8;

/// `sum(concat(grid_sample(image, grid), ...) * weights)` over the last of `[batch, channel, query, point]`.
pub struct SampledSum<'a> {
    settings: GridSample,
    samplers: Vec<&'a Node>,
    weights: Value,
    /// All its nodes, the sum first.
    pub nodes: Vec<&'a Node>,
}

impl<'a> SampledSum<'a> {
    pub fn find(region: &Region<'a>, group: &Group<'a>) -> Option<Self> {
        let sum = group.anchor.filter(|_| region.abilities.sampled_sums && group.members.is_empty())?;
        (sum.op == Op::Reduce { kind: Reduction::Sum, axes: vec![3], keep_axes: false }).then_some(())?;
        let private = |value| region.producer(value).filter(|_| region.sole_reader(value).is_some());
        let product = private(sum.inputs[0]).filter(|node| node.op == Op::Binary(Binary::Mul))?;
        let shape = region.shape(product.output());
        let is_weights =
            |&value: &Value| matches!(region.shape(value)[..], [_, channels, _, _] if channels.is(1));
        let at =
            product.inputs.iter().position(is_weights).filter(|_| shape.len() == 4 && !shape[1].is(1))?;
        let (weights, samples) = (product.inputs[at], product.inputs[1 - at]);

        let mut nodes = vec![sum, product];
        let mut behind_views = |value: Value| {
            let mut node = private(value)?;
            nodes.push(node);
            while node.op.is_view() {
                node = private(node.inputs[0])?;
                nodes.push(node);
            }
            region.shape(node.output()).starts_with(&shape[..3]).then_some(node)
        };
        let joined = behind_views(samples)?;
        let samplers: Vec<_> = match joined.op {
            Op::Concat { axis: 3 } => {
                joined.inputs.iter().map(|&part| behind_views(part)).collect::<Option<_>>()?
            }
            _ => vec![joined],
        };
        let Op::GridSample(settings) = samplers[0].op else { return None };
        let is_alike = |node: &&Node| {
            let has_points =
                matches!(region.shape(node.output())[..], [_, _, _, points] if points.fixed() > Some(0));
            node.op == samplers[0].op && has_points && !region.shape(node.inputs[0]).contains(&0.into())
        };
        let is_whole = region.shape(samples) == shape
            && region.shape(weights) == [shape[0], 1.into(), shape[2], shape[3]];
        let fits = is_whole && samplers.len() <= MOST_LEVELS && samplers.iter().all(is_alike);
        fits.then_some(Self { settings, samplers, weights, nodes })
    }

    /// The batch is split into images and heads as the first level has them. A query's heads are stored side by side.
    pub fn add(&self, state: &mut State) {
        state.begin(self.nodes.iter().rev().copied());
        let (result, first) = (self.nodes[0].output(), self.samplers[0].inputs[0]);
        let shape = state.shape(result);
        let heads =
            state.factored(first, |x| x.split_only_at(0).map(|view| view.shape[1])).unwrap_or(shape[0]);
        let values = self.samplers.iter().flat_map(|sampler| &sampler.inputs).chain([&self.weights]);
        let operands = values.map(|&value| Operand::Stored(by_head(state, value, heads))).collect();

        let split = [shape[0] / heads, heads, shape[1], shape[2]];
        let order = [0, 3, 1, 2];
        let sums = state.storage.allocate(state.graph.dtype(result), &split, &order);
        state.push(
            Work::Operator(Op::GridSample(self.settings)),
            operands,
            Sink::plain(sums.clone()),
            &order,
        );
        state.define_factored(result, Factored::with_merged_batch(sums));
    }
}

fn by_head(state: &mut State, value: Value, heads: Size) -> View {
    let shape = state.shape(value);
    let split = [&[shape[0] / heads, heads], &shape[1..]].concat();
    let unmoved = state.factored(value, |x| x.as_view()?.reshaped(&split));
    unmoved.unwrap_or_else(|| state.view(value).split_axis(0, heads))
}
