//! What calibration decides, and how that turns a float graph into a quantized one.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use umiak_ir::{Builder, DType, Graph, Node, Op, Result, Tensor, Value, bail, ensure, error};

use super::channels::{corrected_bias, equalize};
use crate::cache::with_ranges;
use crate::layer::{channel_axes, is_depthwise, round_trip};
use crate::weight::{Weight, step_for};

/// It refers to a model by Paddle's names, as `umiak_passes::fold_for_quantization` leaves them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    /// The output names of the Paddle operators that compute in INT8.
    pub layers: BTreeSet<String>,
    /// The magnitude that the highest level stands for, by tensor name.
    pub ranges: BTreeMap<String, f32>,
    /// The range of each channel, for the tensors whose channels are equalized.
    pub channel_ranges: BTreeMap<String, Vec<f32>>,
    /// The mean of each channel, for the inputs of convolutions.
    pub channel_means: BTreeMap<String, Vec<f32>>,
}

impl Plan {
    /// Refuses numbers that calibration cannot have given, as in a damaged file.
    pub fn check(&self) -> Result<()> {
        let is_range = |range: &f32| range.is_finite() && *range >= 0.0;
        let ranges = self.ranges.iter().map(|(name, range)| (name, is_range(range)));
        let by_channel = self.channel_ranges.iter().map(|(name, ranges)| (name, ranges.iter().all(is_range)));
        let means =
            self.channel_means.iter().map(|(name, means)| (name, means.iter().all(|mean| mean.is_finite())));
        if let Some((name, _)) = ranges.chain(by_channel).chain(means).find(|&(_, is_sound)| !is_sound) {
            bail!(Model, "a number for `{name}` is out of range");
        }
        Ok(())
    }

    /// Refuses an optimized float graph in which some part of the plan would have no effect.
    pub fn check_fit(&self, graph: &Graph) -> Result<()> {
        let layers = candidates(graph);
        let names: BTreeSet<_> = layers.iter().map(|layer| &layer.origin.output).collect();
        if let Some(name) = self.layers.iter().find(|name| !names.contains(name)) {
            bail!(Model, "the model has no layer `{name}` to quantize");
        }
        let input_of =
            |layer: &&Node| Some((tensor_name(graph, layer.inputs[0])?, input_channels(graph, layer)?));
        let inputs: BTreeSet<_> = layers.iter().filter_map(input_of).collect();
        for (name, numbers) in self.channel_ranges.iter().chain(&self.channel_means) {
            let channels = numbers.len();
            let is_read = inputs.contains(&(name.clone(), channels));
            ensure!(is_read, Model, "no convolution of the model reads `{name}` with {channels} channels");
        }
        Ok(())
    }

    /// Quantizes the optimized float graph. Weights get a step for each output channel.
    pub fn apply(&self, graph: &Graph) -> Result<Graph> {
        with_ranges(graph, &|value| self.range(graph, value), &mut |r, node| {
            if float_weight(graph, node).is_none() || !self.layers.contains(&node.origin.output) {
                return Ok(None);
            }
            let operands = r.mapped_all(&node.inputs)?;
            let result = self.quantized_layer(r, graph, node, operands)?;
            result.ok_or_else(|| error!(Model, "the input of {} has no range", node.origin)).map(Some)
        })
    }

    /// Builds the INT8 form of a layer of `graph`, on float `operands` that stand for its own.
    pub(super) fn quantized_layer(
        &self,
        b: &mut Builder,
        graph: &Graph,
        layer: &Node,
        mut operands: Vec<Value>,
    ) -> Result<Option<Value>> {
        let (Some((weight, axis)), Some(mut step)) =
            (float_weight(graph, layer), self.input_step(graph, layer))
        else {
            return Ok(None);
        };
        let (mut weight, mut means) =
            (weight.clone(), by_channel(&self.channel_means, graph, layer).map(Vec::from));
        if let Some(ranges) =
            by_channel(&self.channel_ranges, graph, layer).filter(|_| is_depthwise(graph, layer))
        {
            (operands[0], step) = equalize(b, operands[0], ranges, &mut weight, means.as_deref_mut())?;
        }
        let rounded = Weight::rounded(&weight, axis)?;
        (operands[0], operands[1]) = (round_trip(b, operands[0], step)?, rounded.build(b)?);
        if let Some(means) = means {
            let bias = corrected_bias(b, operands.get(2).copied(), &weight, &rounded.real()?, &means)?;
            operands.splice(2.., [bias]);
        }
        b.op(layer.op.clone(), &operands).map(Some)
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

/// The entry for a convolution's input, if it has a number for each channel.
fn by_channel<'a>(table: &'a BTreeMap<String, Vec<f32>>, graph: &Graph, layer: &Node) -> Option<&'a [f32]> {
    let numbers = table.get(&tensor_name(graph, layer.inputs[0])?)?;
    (input_channels(graph, layer) == Some(numbers.len())).then_some(numbers)
}

/// `None` unless the layer is a convolution.
pub(super) fn input_channels(graph: &Graph, layer: &Node) -> Option<usize> {
    let Op::Conv { groups, .. } = layer.op else { return None };
    Some(groups * graph.known_extent(layer.inputs[1], 1)?)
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
fn float_weight<'a>(graph: &'a Graph, node: &Node) -> Option<(&'a Tensor, usize)> {
    let axes = channel_axes(graph, node)?;
    let weight =
        graph.constant(node.inputs[1]).filter(|weight| weight.dtype() == DType::F32 && !weight.is_empty())?;
    Some((weight, axes.weight))
}
