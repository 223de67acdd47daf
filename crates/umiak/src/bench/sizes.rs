//! What it costs when the input size changes at every call.

use std::time::Duration;

use serde::Serialize;
use umiak_ir::{Graph, Result, Tensor, ensure};

use super::{Latency, Settings, Subject, host_bytes, milliseconds, random_inputs};
use crate::TensorInfo;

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
    pub most_extra_ms: f64,
    /// Memory in use after each tenth of the calls.
    pub host_bytes: Vec<u64>,
    pub device_bytes: Vec<u64>,
}

impl SizeRange {
    /// The position of its input.
    fn check(&self, declared: &[TensorInfo]) -> Result<usize> {
        let position = declared.iter().position(|input| input.name == self.name);
        let position = position
            .ok_or_else(|| umiak_ir::error!(Input, "--vary: the model has no input `{}`", self.name))?;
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

pub(super) fn measure(
    subject: &Subject,
    graph: &Graph,
    inputs: &[Tensor],
    settings: &Settings,
) -> Result<SizeReport> {
    let declared = &TensorInfo::list(graph, graph.inputs());
    let positions: Vec<_> =
        settings.size_ranges.iter().map(|range| range.check(declared)).collect::<Result<_>>()?;
    let calls = settings.size_count;
    let mut shapes: Vec<_> = inputs.iter().map(|input| input.shape().to_vec()).collect();
    let (mut extras, mut host, mut device) = (Vec::new(), Vec::new(), Vec::new());
    for call in 1..=calls {
        for (range, &position) in settings.size_ranges.iter().zip(&positions) {
            // Inputs with equal ranges draw equal sizes, as tokens and their mask must.
            shapes[position] = range.draw(&mut fastrand::Rng::with_seed(call as u64));
        }
        let inputs = random_inputs(graph, &shapes, 0)?;
        let (first, again) = (subject.timed_run(&inputs)?.1, subject.timed_run(&inputs)?.1);
        extras.push(first.saturating_sub(again));
        if call.is_multiple_of(calls.div_ceil(10)) {
            host.extend(host_bytes("VmRSS"));
            device.extend(
                subject.cuda().map(|session| session.memory_bytes()).transpose()?.map(|(now, _)| now),
            );
        }
    }
    let most_extra_ms = milliseconds(extras.iter().copied().max().unwrap_or(Duration::ZERO));
    Ok(SizeReport {
        calls,
        extra: Latency::of(extras),
        most_extra_ms,
        host_bytes: host,
        device_bytes: device,
    })
}
