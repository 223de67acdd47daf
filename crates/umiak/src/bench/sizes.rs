//! What it costs when the input size changes at every call.

use std::time::Duration;

use serde::Serialize;
use umiak_ir::{Graph, Result, Tensor, ensure, error};
use umiak_runtime::Compiled;

use super::{Latency, host_bytes, milliseconds, timed_run};
use crate::{TensorInfo, samples};

/// Each extent of the named input is `least + k * step`, up to `most`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SizeRange {
    pub name: String,
    pub least: Vec<usize>,
    pub most: Vec<usize>,
    pub step: usize,
}

#[derive(Serialize)]
pub(crate) struct SizeReport {
    pub calls: usize,
    /// How much longer a call takes than its immediate repetition.
    pub extra: Latency,
    /// The same over the call's fourth run, by when a GPU replays it as a CUDA graph.
    pub extra_over_replay: Latency,
    pub most_extra_ms: f64,
    /// Memory in use after each tenth of the calls.
    pub host_bytes: Vec<u64>,
    pub device_bytes: Vec<u64>,
}

impl SizeRange {
    /// The position of its input.
    fn check(&self, declared: &[TensorInfo]) -> Result<usize> {
        let position = declared.iter().position(|input| input.name == self.name);
        let position =
            position.ok_or_else(|| error!(Input, "--vary: the model has no input `{}`", self.name))?;
        let input = &declared[position];
        [&self.least, &self.most].iter().try_for_each(|shape| input.check(input.dtype, shape))?;
        ensure!(
            self.least.iter().zip(&self.most).all(|(least, most)| least <= most),
            Input,
            "--vary: MIN is above MAX for `{}`",
            self.name
        );
        Ok(position)
    }

    fn draw(&self, random: &mut fastrand::Rng) -> Vec<usize> {
        self.least
            .iter()
            .zip(&self.most)
            .map(|(least, most)| least + random.usize(..=(most - least) / self.step) * self.step)
            .collect()
    }
}

/// Each range, checked, after the position of its input.
pub(super) fn varied_inputs<'a>(
    ranges: &'a [SizeRange],
    declared: &[TensorInfo],
) -> Result<Vec<(usize, &'a SizeRange)>> {
    ranges.iter().map(|range| Ok((range.check(declared)?, range))).collect()
}

pub(super) fn measure(
    compiled: &Compiled,
    graph: &Graph,
    inputs: &[Tensor],
    varied: &[(usize, &SizeRange)],
    calls: usize,
) -> Result<SizeReport> {
    let mut shapes: Vec<_> = inputs.iter().map(|input| input.shape().to_vec()).collect();
    let (mut extras, mut host, mut device) = (Vec::new(), Vec::new(), Vec::new());
    let (mut extras_over_replay, mut previous) = (Vec::new(), inputs.to_vec());
    for call in 1..=calls {
        for &(position, range) in varied {
            // Inputs with equal ranges draw equal sizes, as tokens and their mask must.
            shapes[position] = range.draw(&mut fastrand::Rng::with_seed(call as u64));
        }
        let inputs = samples::with_shapes(graph, &shapes, 0)?;
        // Making up the inputs has cooled the caches and let threads fall asleep, which is no cost of their size.
        timed_run(compiled, &previous)?;
        let times = (0..4).map(|_| timed_run(compiled, &inputs)).collect::<Result<Vec<_>>>()?;
        log::debug!("call {call} of {shapes:?} and its repetitions took {times:.2?}");
        extras.push(times[0].saturating_sub(times[1]));
        extras_over_replay.push(times[0].saturating_sub(times[3]));
        previous = inputs;
        if call.is_multiple_of(calls.div_ceil(10)) {
            host.extend(host_bytes("VmRSS"));
            device.extend(compiled.runner().executable().device_memory()?.map(|memory| memory.now));
        }
    }
    let most_extra_ms = milliseconds(extras.iter().copied().max().unwrap_or(Duration::ZERO));
    Ok(SizeReport {
        calls,
        extra: Latency::of(extras),
        extra_over_replay: Latency::of(extras_over_replay),
        most_extra_ms,
        host_bytes: host,
        device_bytes: device,
    })
}
