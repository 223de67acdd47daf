//! Two uses of an input's statistics by channel, neither of which costs time when the model runs.

use umiak_ir::{Activation, Builder, Graph, Node, Op, Result, Tensor, Uses, Value};

use crate::fold::is_affine;
use crate::layer::is_depthwise;
use crate::weight::step_for;

/// A channel that the samples hardly excite may still be large on other inputs.
const MAX_GAIN: f32 = 64.0;

/// The largest magnitude and the sum of each channel of the images seen so far.
pub(super) struct ChannelStatistics {
    pub ranges: Vec<f32>,
    sums: Vec<f64>,
    count: usize,
}

impl ChannelStatistics {
    pub fn new(channels: usize) -> Self {
        Self { ranges: vec![0.0; channels], sums: vec![0.0; channels], count: 0 }
    }

    pub fn add(&mut self, images: &Tensor) {
        let (channels, pixels) = (self.sums.len(), images.shape()[2..].iter().product::<usize>());
        for (channel, plane) in (0..channels).cycle().zip(images.values::<f32>().chunks(pixels.max(1))) {
            self.ranges[channel] = plane.iter().fold(self.ranges[channel], |range, x| range.max(x.abs()));
            self.sums[channel] += plane.iter().map(|&x| f64::from(x)).sum::<f64>();
        }
        self.count += images.len() / channels;
    }

    pub fn means(&self) -> Vec<f32> {
        self.sums.iter().map(|sum| (sum / self.count.max(1) as f64) as f32).collect()
    }
}

/// Whether [`equalize`] is free for this layer, since what makes its input can absorb the gains.
pub(super) fn can_equalize(graph: &Graph, uses: &Uses, layer: &Node) -> bool {
    let sole_producer = |value: Value| graph.producer(value).filter(|_| uses.count(value) == 1);
    let producer = sole_producer(layer.inputs[0]);
    let producer =
        producer.and_then(|node| if is_relu(node) { sole_producer(node.inputs[0]) } else { Some(node) });
    is_depthwise(graph, layer)
        && producer.is_some_and(|node| matches!(node.op, Op::Conv { .. }) || is_affine(graph, node))
}

fn is_relu(node: &Node) -> bool {
    node.op == Op::Activation(Activation::Relu)
}

/// Amplifies each channel of a depthwise convolution's input `x` to the largest range, so that all use
/// every level, and changes its `weight` and the `means` to match. Gives the new input and its step.
pub(super) fn equalize(
    b: &mut Builder,
    x: Value,
    ranges: &[f32],
    weight: &mut Tensor,
    means: Option<&mut [f32]>,
) -> Result<(Value, f32)> {
    let largest = ranges.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
    let gains: Vec<_> = ranges.iter().map(|range| (largest / range).clamp(1.0, MAX_GAIN)).collect();
    let filters = weight.to_f32s();
    let filters = filters.chunks(filters.len() / gains.len()).zip(&gains);
    *weight = Tensor::new(
        weight.shape(),
        filters.flat_map(|(taps, gain)| taps.iter().map(move |tap| tap / gain)).collect(),
    );
    means.into_iter().flatten().zip(&gains).for_each(|(mean, gain)| *mean *= gain);

    let before_relu = b.producer(x).filter(|node| is_relu(node)).map(|relu| relu.inputs[0]);
    let gains = b.tensor(Tensor::vector(&gains));
    let gains = b.align_to_axis(gains, x, 1)?;
    let amplified = b.mul(before_relu.unwrap_or(x), gains)?;
    let amplified = if before_relu.is_some() { b.relu(amplified)? } else { amplified };
    Ok((amplified, step_for(largest).unwrap_or(1.0)))
}

/// A convolution's bias, less what rounding its weight adds to the result on an average input.
pub(super) fn corrected_bias(
    b: &mut Builder,
    bias: Option<Value>,
    exact: &Tensor,
    rounded: &Tensor,
    means: &[f32],
) -> Result<Value> {
    let (filters, depth) = (exact.shape()[0], exact.shape()[1]);
    let (taps, filters_per_group) = (exact.len() / filters / depth, filters / (means.len() / depth));
    let (exact, rounded) = (exact.values::<f32>(), rounded.values::<f32>());
    let mut corrections = vec![0.0f32; filters];
    for (kernel, (exact, rounded)) in exact.chunks(taps).zip(rounded.chunks(taps)).enumerate() {
        let filter = kernel / depth;
        let lost: f32 = exact.iter().zip(rounded).map(|(exact, rounded)| exact - rounded).sum();
        corrections[filter] += lost * means[filter / filters_per_group * depth + kernel % depth];
    }
    let corrections = b.tensor(Tensor::vector(&corrections));
    bias.map_or(Ok(corrections), |bias| b.add(bias, corrections))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_filter_is_corrected_by_the_means_of_its_own_group() {
        let exact = Tensor::new(&[2, 2, 1], vec![1.5f32, 1.0, 0.75, 1.25]);
        let mut b = Builder::new();
        let bias = corrected_bias(
            &mut b,
            None,
            &exact,
            &Tensor::new(&[2, 2, 1], vec![1.0f32; 4]),
            &[2.0, 3.0, 4.0, 12.0],
        );
        assert_eq!(b.constant(bias.unwrap()).unwrap().to_f32s(), [1.0, 2.0]);
    }
}
