//! Convolves an image before a nearest upsampling rather than after it.

mod blocks;
mod phases;
mod sums;
#[cfg(test)]
mod tests;

use rustc_hash::FxHashMap;
use umiak_ir::{
    Builder, Coordinates, Graph, Interpolation, Node, Op, Padding, Result, Tensor, Value, Window, rebuild,
};

use super::readers::readers;
use crate::layout::repeats_elements;
use phases::Phases;
use sums::Sum;

const MOST_WEIGHTS: usize = 1 << 24;

pub fn convolve_before_upsampling(graph: Graph) -> Result<Graph> {
    let uses = graph.uses();
    let (mut by_phases, mut sums) = (FxHashMap::default(), FxHashMap::default());
    for layer in graph.all_nodes().into_iter().filter_map(|node| Convolution::find(&graph, node)) {
        // Any other reader would keep the upsampling.
        if !readers(&graph, &uses, layer.node.inputs[0]).all(|reader| matches!(reader.op, Op::Conv { .. })) {
            continue;
        }
        match Phases::find(&graph, &uses, &layer) {
            Some(phases) => by_phases.extend([(phases.last().id, phases)]),
            None => sums.extend(Sum::find(&graph, &uses, &layer).map(|sum| (layer.node.id, sum))),
        }
    }
    if by_phases.is_empty() && sums.is_empty() {
        return Ok(graph);
    }
    rebuild(&graph, |r, node| {
        let result = match (by_phases.get(&node.id), sums.get(&node.id)) {
            (Some(phases), _) => phases.build(r)?,
            (_, Some(sum)) => sum.build(r)?,
            _ => None,
        };
        Ok(result.map(|result| vec![result]))
    })
}

/// Some of a convolution's input channels: `value`, which repeats each pixel of `image` so often along both axes.
#[derive(Clone)]
struct Part {
    value: Value,
    image: Value,
    factor: usize,
    first: usize,
    channels: usize,
}

impl Part {
    fn new(graph: &Graph, value: Value, first: usize) -> Option<Self> {
        let channels =
            graph.known_extent(value, 1).filter(|&channels| channels > 0 && graph.rank(value) == 4)?;
        let upsampling = graph.producer(value).filter(|node| repeats_elements(&node.op)).and_then(|resize| {
            let (image, target) = (resize.inputs[0], resize.inputs[1]);
            let is_factor = |&factor: &usize| match graph.dtype(target).is_float() {
                true => graph.uniform_value(target) == Some(factor as f64),
                false => (2..4).all(|axis| graph.shape(value)[axis] == &graph.shape(image)[axis] * factor),
            };
            Some((image, [2, 4, 8, 16].into_iter().find(is_factor)?))
        });
        let (image, factor) = upsampling.unwrap_or((value, 1));
        Some(Self { value, image, factor, first, channels })
    }
}

/// A convolution with stride 1 and constant parameters, and the parts that its input is joined from.
#[derive(Clone)]
struct Convolution<'a> {
    node: &'a Node,
    window: &'a Window,
    weight: &'a Tensor,
    parts: Vec<Part>,
}

impl<'a> Convolution<'a> {
    fn parameters(graph: &'a Graph, node: &'a Node) -> Option<(&'a Window, &'a Tensor)> {
        let Op::Conv { window, groups: 1 } = &node.op else { return None };
        let is_plain =
            window.strides == [1, 1] && window.dilations == [1, 1] && window.padding != Padding::Same;
        let has_constants = graph.has_constant_parameters(node);
        // Weights are added up in FP32.
        let suits =
            |weight: &&Tensor| is_plain && has_constants && !weight.is_empty() && weight.dtype().size() <= 4;
        Some((window, graph.constant(node.inputs[1]).filter(suits)?))
    }

    fn find(graph: &'a Graph, node: &'a Node) -> Option<Self> {
        let (window, weight) = Self::parameters(graph, node)?;
        let concat = graph.producer(node.inputs[0]).filter(|node| node.op == Op::Concat { axis: 1 });
        let mut parts: Vec<Part> = Vec::new();
        for &value in concat.map_or(&node.inputs[..1], |concat| &concat.inputs) {
            parts.push(Part::new(graph, value, parts.last().map_or(0, |last| last.first + last.channels))?);
        }
        Some(Self { node, window, weight, parts })
    }

    fn filters(&self) -> usize {
        self.weight.shape()[0]
    }
}

fn upsampled(b: &mut Builder, image: Value, factor: usize) -> Result<Value> {
    let scales = b.tensor(Tensor::vector(&[factor as f32; 2]));
    let (interpolation, coordinates) = (Interpolation::NearestFloor, Coordinates::Asymmetric);
    b.op(Op::Resize { interpolation, coordinates }, &[image, scales])
}
