//! Channel counts that keep convolution chains in ONNX Runtime's blocked (NCHWc) layout.
//!
//! Its CPU provider holds channels in blocks of 8 or 16, and copies a tensor back to the plain layout
//! for any operator whose channel count does not suit that. Giving the convolution that starts a chain
//! extra filters, and the one that ends it zero weights for them, avoids the copies.

use umiak_ir::{
    Binary, Builder, DType, Graph, Node, Op, PadMode, PoolKind, Rebuild, Reduction, Result, Value, rebuild,
};

use crate::report::Report;

/// Pooling needs whole blocks, and a convolution needs at least one.
const BLOCK: usize = 16;
/// Beyond one block, this is all that a convolution needs.
const CONV_ALIGNMENT: usize = 4;

/// What a node does with the channels of a float32 image.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// A dense convolution, whose input and output can be widened separately.
    Mixes,
    /// A convolution that treats each channel alone.
    Depthwise,
    Pools,
    /// Any other operator that treats each channel alone and keeps finite numbers finite.
    Passes,
    /// Its operands and results have to stay as they are.
    Fixes,
}

pub fn pad_channels(graph: Graph, report: &mut Report) -> Result<Graph> {
    let widths = choose_widths(&graph);
    if widths.iter().all(Option::is_none) {
        return Ok(graph);
    }
    rebuild(&graph, |r, node| {
        let width = |value: &Value| widths[value.index()];
        if node.inputs.iter().chain(&node.outputs).all(|value| width(value).is_none()) {
            return Ok(None);
        }
        let widened = widen(r, node, width(&node.inputs[0]), width(&node.output()))?;
        if width(&node.output()).is_some() {
            // It is no longer the tensor that the model knows by that name.
            let name = graph.name(node.output()).unwrap_or(&node.origin.output);
            r.set_name(widened, format!("{name}.padded"));
            if role(&graph, node) == Role::Mixes {
                report.record("pad_channels");
            }
        }
        Ok(Some(vec![widened]))
    })
}

fn widen(r: &mut Rebuild, node: &Node, input: Option<usize>, output: Option<usize>) -> Result<Value> {
    let (mut op, mut operands) = (node.op.clone(), r.mapped_all(&node.inputs)?);
    if let Op::Conv { .. } | Op::ChannelAffine { .. } = op {
        for parameter in &mut operands[1..] {
            *parameter = zero_extend(r, *parameter, 0, output)?;
        }
    }
    match (&mut op, output) {
        (Op::Conv { groups: 1, .. }, _) => operands[1] = zero_extend(r, operands[1], 1, input)?,
        (Op::Conv { groups, .. }, Some(width)) => *groups = width,
        _ => {}
    }
    r.op(op, &operands)
}

fn zero_extend(b: &mut Builder, x: Value, axis: usize, extent: Option<usize>) -> Result<Value> {
    let Some((extent, own)) = extent.zip(b.known_extent(x, axis)) else { return Ok(x) };
    let mut pads = vec![0; 2 * b.rank(x)];
    pads[b.rank(x) + axis] = (extent - own) as i64;
    let operands = [x, b.ints(&pads), b.scalar(DType::F32, 0.0)];
    b.op(Op::Pad(PadMode::Constant), &operands)
}

/// The channel count of a computed float32 image.
fn channels(g: &Graph, value: Value) -> Option<usize> {
    let is_image = g.dtype(value) == DType::F32 && g.rank(value) == 4 && g.producer(value).is_some();
    g.known_extent(value, 1).filter(|_| is_image)
}

fn role(g: &Graph, node: &Node) -> Role {
    let Some(count) = channels(g, node.output()) else { return Role::Fixes };
    let has_fixed_parameters = || g.has_constant_parameters(node);
    let keeps_count = |&input: &Value| channels(g, input) == Some(count);
    match &node.op {
        Op::Conv { groups: 1, .. } if has_fixed_parameters() => Role::Mixes,
        Op::Binary(Binary::Add | Binary::Sub | Binary::Mul)
            if node.inputs.iter().all(|input| keeps_count(input) || g.ty(*input).count().is(1)) =>
        {
            Role::Passes
        }
        _ if !node.inputs.first().is_some_and(keeps_count) => Role::Fixes,
        &Op::Conv { groups, .. } if groups == count && has_fixed_parameters() => Role::Depthwise,
        Op::Pool { kind: PoolKind::Max | PoolKind::Average { .. }, .. } => Role::Pools,
        Op::Reduce { kind: Reduction::Mean | Reduction::Max, axes, .. } if axes == &[2, 3] => Role::Pools,
        Op::Activation(_) | Op::Resize { .. } => Role::Passes,
        Op::ChannelAffine { axis: 1 } if has_fixed_parameters() => Role::Passes,
        _ => Role::Fixes,
    }
}

/// What is known of a set of values that must have one channel count.
#[derive(Clone, Copy, Default)]
struct Chain {
    is_fixed: bool,
    is_pooled: bool,
    /// Some value is larger than one pixel, so extra channels cost real work.
    has_extent: bool,
}

impl Chain {
    fn width(self, channels: usize) -> Option<usize> {
        let unit = if self.is_pooled || channels < BLOCK { BLOCK } else { CONV_ALIGNMENT };
        let width = channels.checked_next_multiple_of(unit)?;
        let is_affordable = width / 2 <= channels || !self.has_extent;
        (!self.is_fixed && width > channels && is_affordable).then_some(width)
    }
}

/// The new channel count of each value that gets one.
fn choose_widths(g: &Graph) -> Vec<Option<usize>> {
    let nodes: Vec<_> = g.all_nodes().into_iter().map(|node| (node, role(g, node))).collect();
    let mut sets = DisjointSets::new(g.value_count());
    for (node, _) in nodes.iter().filter(|(_, role)| !matches!(role, Role::Mixes | Role::Fixes)) {
        let images = node.inputs.iter().filter(|&&input| channels(g, input) == channels(g, node.output()));
        images.for_each(|input| sets.join(input.index(), node.output().index()));
    }

    let mut chains = vec![Chain::default(); g.value_count()];
    let uses = g.uses();
    for &(node, role) in &nodes {
        for &value in node.inputs.iter().chain(&node.outputs) {
            let chain = &mut chains[sets.find(value.index())];
            let is_broadcast = role == Role::Passes && channels(g, value) != channels(g, node.output());
            chain.is_fixed |= role == Role::Fixes || is_broadcast || uses.is_result(value);
            chain.is_pooled |= role == Role::Pools;
            chain.has_extent |= g.shape(value).iter().skip(2).any(|dim| !dim.is(1));
        }
    }
    let mut widths = vec![None; g.value_count()];
    for &value in nodes.iter().flat_map(|(node, _)| &node.outputs) {
        widths[value.index()] =
            channels(g, value).and_then(|count| chains[sets.find(value.index())].width(count));
    }
    widths
}

struct DisjointSets(Vec<usize>);

impl DisjointSets {
    fn new(count: usize) -> Self {
        Self((0..count).collect())
    }

    fn find(&mut self, mut item: usize) -> usize {
        while self.0[item] != item {
            self.0[item] = self.0[self.0[item]];
            item = self.0[item];
        }
        item
    }

    fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.find(a), self.find(b));
        self.0[a.max(b)] = a.min(b);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Target;
    use crate::testing::*;

    fn filter_counts(target: Target, graph: &Graph) -> Vec<usize> {
        let (optimized, _) = optimized_for(target, graph, "pad_channels");
        let convs = optimized.all_nodes().into_iter().filter(|node| matches!(node.op, Op::Conv { .. }));
        convs.map(|node| optimized.known_extent(node.output(), 1).unwrap()).collect()
    }

    #[test]
    fn a_squeeze_and_excite_block_gets_whole_blocks() {
        let graph = graph_of(&[ANY, 3, ANY, 5], |b, x| {
            let y = conv(b, x, 24, 1, 1)?;
            // A sigmoid makes the extra channels nonzero.
            let y = b.sigmoid(y)?;
            let y = conv(b, y, 24, 3, 24)?;
            let gate = b.reduce(Reduction::Mean, y, &[2, 3], true)?;
            let gate = conv(b, gate, 6, 1, 1)?;
            let gate = b.relu(gate)?;
            let gate = conv(b, gate, 24, 1, 1)?;
            let y = b.mul(y, gate)?;
            conv(b, y, 10, 1, 1)
        });
        assert_eq!(filter_counts(Target::OnnxRuntime, &graph), [32, 32, 16, 32, 10]);
        assert_eq!(filter_counts(Target::Any, &graph), [24, 24, 6, 24, 10]);
    }

    #[test]
    fn a_chain_is_left_if_another_operator_sees_its_channels_or_padding_costs_too_much() {
        let graph = graph_of(&[1, 3, 4, 4], |b, x| {
            let mut y = x;
            for filters in [18, 3, 12] {
                y = conv(b, y, filters, 1, 1)?;
                y = b.tanh(y)?;
            }
            let y = b.op(Op::Softmax { axis: 1 }, &[y])?;
            conv(b, y, 2, 1, 1)
        });
        assert_eq!(filter_counts(Target::OnnxRuntime, &graph), [20, 3, 12, 2]);
    }
}
