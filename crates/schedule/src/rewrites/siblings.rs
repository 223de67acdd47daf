//! Makes one convolution of those that read the same windows, such as the two branches of a cross-stage block.

use rustc_hash::FxHashMap;
use umiak_ir::{Activation, Graph, Node, NodeId, Op, Rebuild, Result, Tensor, Uses, Value, rebuild};

/// A convolution with constant parameters and its activation, which no further pointwise operator would join.
struct Layer<'a> {
    conv: &'a Node,
    activation: Option<Activation>,
    last: &'a Node,
    filters: usize,
}

impl<'a> Layer<'a> {
    fn find(graph: &'a Graph, uses: &Uses, conv: &'a Node) -> Option<Self> {
        let is_plain = matches!(conv.op, Op::Conv { groups: 1, .. }) && graph.has_constant_parameters(conv);
        let filters =
            graph.known_extent(conv.output(), 1).filter(|count| is_plain && count.is_multiple_of(8))?;
        let (last, activation) = match uses.sole_reader(conv.output()).map(|id| graph.node(id)) {
            Some(last @ &Node { op: Op::Activation(kind), .. }) => (last, Some(kind)),
            _ => (conv, None),
        };
        let could_join = |reader: &Node| {
            let mut axes = graph.shape(reader.output()).iter().zip(graph.shape(last.output()));
            reader.op.is_elementwise() && axes.all(|(a, b)| a.is(1) == b.is(1))
        };
        // A depthwise convolution may share the kernel too, and a slice may be written in place.
        let is_better_alone = |reader: &Node| {
            could_join(reader) || matches!(reader.op, Op::Conv { groups: 2.., .. } | Op::Slice { .. })
        };
        let mut readers = uses.readers(last.output()).iter().map(|&id| graph.node(id));
        (!uses.is_result(last.output()) && !readers.all(is_better_alone)).then_some(Self {
            conv,
            activation,
            last,
            filters,
        })
    }

    fn is_like(&self, other: &Self) -> bool {
        self.conv.op == other.conv.op && self.activation == other.activation
    }
}

pub fn merge_sibling_convolutions(graph: Graph) -> Result<Graph> {
    let uses = graph.uses();
    let mut by_input: FxHashMap<Value, Vec<Vec<Layer>>> = FxHashMap::default();
    for layer in graph.nodes(graph.main()).filter_map(|node| Layer::find(&graph, &uses, node)) {
        let families = by_input.entry(layer.conv.inputs[0]).or_default();
        match families.iter_mut().find(|family| family[0].is_like(&layer)) {
            Some(family) => family.push(layer),
            None => families.push(vec![layer]),
        }
    }
    let families = by_input.into_values().flatten().filter(|family| family.len() > 1);
    let mut by_eldest: FxHashMap<NodeId, _> = families.map(|family| (family[0].conv.id, family)).collect();
    if by_eldest.is_empty() {
        return Ok(graph);
    }
    // The part that starts a concatenation comes last, so that the rest of that can follow it in memory.
    for family in by_eldest.values_mut() {
        let is_joined = |&reader: &NodeId| matches!(graph.node(reader).op, Op::Concat { .. });
        family.sort_by_key(|layer| uses.readers(layer.last.output()).iter().any(is_joined));
    }
    let mut parts: FxHashMap<NodeId, Value> = FxHashMap::default();
    rebuild(&graph, |r, node| {
        if let Some(family) = by_eldest.get(&node.id) {
            parts.extend(family.iter().map(|layer| layer.last.id).zip(merged(r, family)?));
        }
        Ok(parts.get(&node.id).map(|&part| vec![part]))
    })
}

fn merged(r: &mut Rebuild, family: &[Layer]) -> Result<Vec<Value>> {
    let x = r.mapped(family[0].conv.inputs[0])?;
    let (dtype, mut weights, mut biases) = (r.dtype(x), Vec::new(), Vec::new());
    for layer in family {
        weights.push(r.mapped(layer.conv.inputs[1])?);
        biases.push(match layer.conv.inputs.get(2) {
            Some(&bias) => r.mapped(bias)?,
            None => r.tensor(Tensor::zeros(dtype, &[layer.filters])),
        });
    }
    let operands = [x, r.concat(&weights, 0)?, r.concat(&biases, 0)?];
    let y = r.op(family[0].conv.op.clone(), &operands)?;
    let y = family[0].activation.map_or(Ok(y), |kind| r.activation(kind, y))?;
    r.split(y, 1, &Vec::from_iter(family.iter().map(|layer| layer.filters)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rewrites::testing::*;

    #[test]
    fn only_convolutions_with_equal_windows_and_activations_merge() -> Result<()> {
        let graph = image_network(8, |n, x| {
            let mut parts = Vec::new();
            for (filters, kernel, has_relu) in [(8, 1, true), (16, 3, true), (24, 1, true), (8, 1, false)] {
                let y = n.conv(x, filters, kernel, 1)?;
                parts.push(if has_relu { n.b.relu(y)? } else { y });
            }
            parts[2] = n.conv(parts[2], 8, 3, 1)?;
            n.b.concat(&parts, 1)
        })?;
        let merged = merge_sibling_convolutions(graph.clone())?;
        assert_eq!(channels_of(&merged, "Conv"), [32, 16, 8, 8]);
        assert_same_results(&graph, &merged)
    }
}
