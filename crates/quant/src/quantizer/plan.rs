//! What calibration decides, and how that turns a float graph into a quantized one.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use umiak_ir::{DType, Graph, Node, Result, Tensor, Value};

use crate::cache::with_ranges;
use crate::layer::{channel_axes, round_trip};
use crate::weight::{Weight, step_for};

/// It refers to a model by Paddle's names alone, so it outlives changes to the rewrite rules.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    /// The output names of the Paddle operators that compute in INT8.
    pub layers: BTreeSet<String>,
    /// The magnitude that the highest level stands for, by tensor name.
    pub ranges: BTreeMap<String, f32>,
}

impl Plan {
    /// Quantizes the optimized float graph. Weights get a step for each output channel.
    pub fn apply(&self, graph: &Graph) -> Result<Graph> {
        with_ranges(graph, &|value| self.range(graph, value), &mut |r, node| {
            let Some((weight, axis)) =
                float_weight(graph, node).filter(|_| self.layers.contains(&node.origin.output))
            else {
                return Ok(None);
            };
            let Some(step) = self.input_step(graph, node) else {
                log::warn!(
                    "{} stays in float, as its input has no range; quantize the model again",
                    node.origin
                );
                return Ok(None);
            };
            let mut operands = r.mapped_all(&node.inputs)?;
            operands[0] = round_trip(r, operands[0], step)?;
            operands[1] = Weight::rounded(weight, axis)?.build(r)?;
            r.op(node.op.clone(), &operands).map(Some)
        })
    }

    pub(super) fn with_layers<'a>(&self, layers: impl IntoIterator<Item = &'a String>) -> Self {
        Self { layers: layers.into_iter().cloned().collect(), ..self.clone() }
    }

    pub(super) fn input_step(&self, graph: &Graph, layer: &Node) -> Option<f32> {
        step_for(self.range(graph, layer.inputs[0])?)
    }

    fn range(&self, graph: &Graph, value: Value) -> Option<f32> {
        self.ranges.get(&tensor_name(graph, value)?).copied()
    }
}

/// A value that Paddle does not name goes by the operator it is part of. Values with the same name
/// share one range.
pub(super) fn tensor_name(graph: &Graph, value: Value) -> Option<String> {
    let within_operator =
        || graph.producer(value).map(|node| format!("{}/{}", node.origin.output, node.op.name()));
    graph.name(value).map(String::from).or_else(within_operator)
}

/// The layers that can be quantized.
pub(super) fn candidates(graph: &Graph) -> Vec<&Node> {
    graph.all_nodes().into_iter().filter(|node| float_weight(graph, node).is_some()).collect()
}

/// The weight of a layer that can be quantized, and the axis of its output channels.
pub(super) fn float_weight<'a>(graph: &'a Graph, node: &Node) -> Option<(&'a Tensor, usize)> {
    let axes = channel_axes(graph, node)?;
    let weight =
        graph.constant(node.inputs[1]).filter(|weight| weight.dtype() == DType::F32 && !weight.is_empty())?;
    Some((weight, axes.weight))
}
