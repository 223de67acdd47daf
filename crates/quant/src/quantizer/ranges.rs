//! Measuring the range of each activation.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use umiak_ir::{Binary, Context, DType, Evaluator, Graph, Node, Op, Result, Tensor, Value, ensure};

use super::channels::{ChannelStatistics, can_equalize};
use super::plan::{input_channels, tensor_name};
use super::{Plan, Progress};
use crate::HIGHEST_LEVEL;

const BINS: usize = 4096;
/// How many ranges the search for the least squared error tries.
const TRIALS: usize = 256;

/// How a tensor's range follows from its magnitudes in the samples.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Method {
    /// The largest magnitude, so that no sample is clipped.
    MinMax,
    /// The magnitude that this percentage of the elements do not exceed.
    Percentile(f64),
    /// The range with the least squared error from rounding and clipping together.
    #[default]
    Mse,
}

/// A plan with no layers yet. It has the ranges of the layers' inputs, and of what a target may quantize
/// after them.
pub(super) fn measure(
    graph: &Graph,
    layers: &[&Node],
    samples: &[Vec<Tensor>],
    method: Method,
    progress: &mut Progress,
) -> Result<Plan> {
    if let Method::Percentile(share) = method {
        ensure!(
            share > 0.0 && share <= 100.0,
            Input,
            "the percentile is {share}, but must be above 0 and at most 100"
        );
    }
    let ends_kernel =
        |node: &&Node| matches!(node.op, Op::Conv { .. } | Op::Activation(_) | Op::Binary(Binary::Add));
    let results = graph.all_nodes().into_iter().filter(ends_kernel).map(Node::output);
    let watched = results
        .chain(layers.iter().map(|layer| layer.inputs[0]))
        .filter(|&value| graph.dtype(value) == DType::F32);
    let names: FxHashMap<_, _> =
        watched.filter_map(|value| Some((value, tensor_name(graph, value)?))).collect();
    let evaluator = Evaluator::new(graph.clone());

    let of_input =
        |layer: &&Node| Some((layer.inputs[0], ChannelStatistics::new(input_channels(graph, layer)?)));
    let mut channels: FxHashMap<_, _> = layers.iter().filter_map(of_input).collect();
    let mut largest = BTreeMap::<&str, f32>::new();
    observe(&evaluator, samples, ("ranges", progress), &mut |value, tensor| {
        let Some(name) = names.get(&value) else { return Ok(()) };
        let magnitude = largest_magnitude(&tensor.values());
        let is_layer_input = || layers.iter().any(|layer| layer.inputs[0] == value);
        ensure!(magnitude.is_finite() || !is_layer_input(), Input, "the tensor {name} is not finite");
        largest.entry(name).and_modify(|seen| *seen = seen.max(magnitude)).or_insert(magnitude);
        channels.get_mut(&value).into_iter().for_each(|statistics| statistics.add(tensor));
        Ok(())
    })?;
    largest.retain(|_, magnitude| magnitude.is_normal());
    let ranges = match method {
        Method::MinMax => largest.into_iter().map(|(name, range)| (name.into(), range)).collect(),
        _ => clipped_ranges(&evaluator, &names, largest, samples, method, progress)?,
    };

    let (mut plan, uses) = (Plan { ranges, ..Plan::default() }, graph.uses());
    for layer in layers {
        let (Some(name), Some(statistics)) = (names.get(&layer.inputs[0]), channels.get(&layer.inputs[0]))
        else {
            continue;
        };
        // Tensors that share a name have different channels.
        if names.values().filter(|&other| other == name).count() == 1 {
            plan.channel_means.insert(name.clone(), statistics.means());
            if can_equalize(graph, &uses, layer) {
                plan.channel_ranges.insert(name.clone(), statistics.ranges.clone());
            }
        }
    }
    Ok(plan)
}

/// Ranges up to the `largest` magnitudes, from a second pass over the samples.
fn clipped_ranges(
    evaluator: &Evaluator,
    names: &FxHashMap<Value, String>,
    largest: BTreeMap<&str, f32>,
    samples: &[Vec<Tensor>],
    method: Method,
    progress: &mut Progress,
) -> Result<BTreeMap<String, f32>> {
    let mut histograms: BTreeMap<_, _> =
        largest.into_iter().map(|(name, range)| (name, Histogram::new(range))).collect();
    observe(evaluator, samples, ("histograms", progress), &mut |value, tensor| {
        if let Some(histogram) = names.get(&value).and_then(|name| histograms.get_mut(name.as_str())) {
            histogram.add(&tensor.values());
        }
        Ok(())
    })?;
    let range_of = |histogram: Histogram| match method {
        Method::Percentile(share) => histogram.percentile(share),
        _ => histogram.least_squares(),
    };
    Ok(histograms.into_iter().map(|(name, histogram)| (name.into(), range_of(histogram))).collect())
}

/// Runs every sample, and shows `see` each input and each node's results.
pub(super) fn observe(
    evaluator: &Evaluator,
    samples: &[Vec<Tensor>],
    (stage, progress): (&'static str, &mut Progress),
    see: &mut dyn FnMut(Value, &Tensor) -> Result<()>,
) -> Result<()> {
    for (index, sample) in samples.iter().enumerate() {
        let mut inputs = evaluator.graph().inputs().iter().zip(sample);
        let seen = inputs.try_for_each(|(port, tensor)| see(port.value, tensor)).and_then(|()| {
            evaluator.run_observed(sample, &mut |node, results| {
                node.outputs.iter().zip(results).try_for_each(|(&value, tensor)| see(value, tensor))
            })
        });
        seen.context(|| format!("sample {}", index + 1))?;
        progress(stage, index + 1, samples.len());
    }
    Ok(())
}

/// Infinite if any element is not finite.
fn largest_magnitude(elements: &[f32]) -> f32 {
    // The bits of a magnitude sort as it does, with NaN above infinity.
    let bits = elements.iter().map(|x| x.abs().to_bits()).max().unwrap_or(0);
    f32::from_bits(bits.min(f32::INFINITY.to_bits()))
}

/// Counts of the magnitudes up to `largest`. Zeros are left out, as they are exact with any step.
struct Histogram {
    largest: f32,
    counts: Vec<u64>,
}

impl Histogram {
    fn new(largest: f32) -> Self {
        Self { largest, counts: vec![0; BINS] }
    }

    fn add(&mut self, elements: &[f32]) {
        let bins_per_unit = BINS as f32 / self.largest;
        for &x in elements {
            self.counts[((x.abs() * bins_per_unit) as usize).min(BINS - 1)] += u64::from(x != 0.0);
        }
    }

    /// The magnitude at which the first `bins` end.
    fn edge(&self, bins: usize) -> f32 {
        self.largest * (bins as f32 / BINS as f32)
    }

    fn percentile(&self, share: f64) -> f32 {
        let mut left = self.counts.iter().sum::<u64>() as f64 * share / 100.0;
        let last = self.counts.iter().position(|&count| {
            left -= count as f64;
            left <= 0.0
        });
        self.edge(last.map_or(BINS, |last| last + 1))
    }

    fn least_squares(&self) -> f32 {
        // In units of bins. A value in range is off by a uniform share of the step.
        let squared_error = |range: usize| {
            let rounding = (range as f64 / f64::from(HIGHEST_LEVEL)).powi(2) / 12.0;
            let (inside, outside) = self.counts.split_at(range);
            let clipping =
                outside.iter().zip(0..).map(|(&count, past)| count as f64 * (f64::from(past) + 0.5).powi(2));
            inside.iter().sum::<u64>() as f64 * rounding + clipping.sum::<f64>()
        };
        let trials =
            (1..=TRIALS).map(|trial| trial * BINS / TRIALS).map(|range| (squared_error(range), range));
        self.edge(trials.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(BINS, |(_, range)| range))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A million magnitudes spread evenly up to 1, as many zeros, and one outlier at 8.
    fn with_outlier() -> Histogram {
        let mut histogram = Histogram::new(8.0);
        histogram.add(&Vec::from_iter((1..=1_000_000).flat_map(|i| [-(i as f32) / 1e6, 0.0]).chain([8.0])));
        histogram
    }

    #[test]
    fn percentiles_count_the_nonzero_magnitudes() {
        assert!((with_outlier().percentile(50.0) - 0.5).abs() < 0.003);
        assert_eq!(with_outlier().percentile(100.0), 8.0);
    }

    #[test]
    fn least_squares_balances_rounding_against_clipping() {
        // The minimum of 1e6 * (r / 127)^2 / 12 + (8 - r)^2.
        let best = 8.0 / (1.0 + 1e6 / (12.0 * 127.0 * 127.0));
        assert!((with_outlier().least_squares() - best).abs() < 8.0 / TRIALS as f32);
    }

    #[test]
    fn a_nan_makes_the_largest_magnitude_infinite() {
        assert_eq!(largest_magnitude(&[1.0, -3.0]), 3.0);
        assert_eq!(largest_magnitude(&[1.0, f32::NAN]), f32::INFINITY);
    }
}
