//! Measuring how fast a model runs on a back end.

mod profile;
mod sizes;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde::Serialize;
use umiak_ir::{Evaluator, Executor, Graph, Result, Tensor, error, interrupt, kernels};
use umiak_runtime::{Compiled, Runner};

use crate::signature::Signature;
use crate::verify::{detections, difference};
use crate::{Backend, Feed, Model, Options, TensorInfo, samples};
pub(crate) use profile::Profile;
pub(crate) use sizes::{SizeRange, SizeReport};

const LEAST_RUNS: usize = 5;
const MOST_RUNS: usize = 20_000;
/// Calibration runs on the CPU, so a large batch is cut down to this.
const CALIBRATION_BATCH: usize = 4;

/// What to measure.
pub(crate) struct Settings {
    pub backend: Backend,
    /// If this is empty, inputs are made up.
    pub feed: Feed,
    /// How long each series of runs lasts.
    pub duration: Duration,
    /// Whether to quantize every layer first, with ranges from the inputs.
    pub quantizes: bool,
    pub checks: bool,
    pub profiles: bool,
    /// With any, `size_count` further runs are made at random sizes.
    pub size_ranges: Vec<SizeRange>,
    pub size_count: usize,
}

#[derive(Serialize)]
pub(crate) struct Report {
    pub backend: String,
    pub device: Option<String>,
    pub inputs: Vec<TensorInfo>,
    /// From the mapped model files to the first outputs, with all compiling.
    pub first_result_ms: f64,
    /// From host tensors to host tensors.
    pub latency: Latency,
    /// With the inputs already on the GPU, and the outputs left there.
    pub device_latency: Option<Latency>,
    /// Entries of the first input's first axis, at the shorter of the two median latencies.
    pub items_per_second: f64,
    pub peak_host_bytes: Option<u64>,
    pub peak_device_bytes: Option<u64>,
    /// For each output, the norm of its difference from the CPU's FP32 result, over the norm of that.
    pub errors: Option<Vec<f64>>,
    pub sizes: Option<SizeReport>,
    pub profile: Option<Profile>,
}

#[derive(Serialize)]
pub(crate) struct Latency {
    pub median_ms: f64,
    pub p99_ms: f64,
    pub runs: usize,
}

impl Latency {
    fn of(mut times: Vec<Duration>) -> Self {
        times.sort();
        let percentile = |percent: usize| milliseconds(times[(times.len() * percent).div_ceil(100) - 1]);
        Self { median_ms: percentile(50), p99_ms: percentile(99), runs: times.len() }
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// Collects times for a while, of which the first tenth only warms up.
struct Series {
    started: Instant,
    duration: Duration,
    times: Vec<Duration>,
}

impl Series {
    fn new(duration: Duration) -> Self {
        Self { started: Instant::now(), duration, times: Vec::new() }
    }

    /// Whether more runs are wanted.
    fn record(&mut self, time: Duration) -> bool {
        let elapsed = self.started.elapsed();
        if elapsed >= self.duration / 10 {
            self.times.push(time);
        }
        let is_done = self.times.len() >= if elapsed < self.duration { MOST_RUNS } else { LEAST_RUNS };
        !is_done && interrupt::check().is_ok()
    }

    fn finish(self) -> Result<Latency> {
        interrupt::check().map(|()| Latency::of(self.times))
    }
}

fn timed_run(compiled: &Compiled, inputs: &[Tensor]) -> Result<Duration> {
    let started = Instant::now();
    let _outputs = compiled.run(inputs)?;
    Ok(started.elapsed())
}

fn latency(compiled: &Compiled, inputs: &[Tensor], duration: Duration) -> Result<Latency> {
    let mut series = Series::new(duration);
    while series.record(timed_run(compiled, inputs)?) {}
    series.finish()
}

fn device_latency(runner: &Runner, inputs: &[Tensor], duration: Duration) -> Result<Latency> {
    let mut series = Series::new(duration);
    runner.with_context(|context| context.time_on_device(inputs, &mut |time| series.record(time)))?;
    series.finish()
}

pub(crate) fn measure(model: &Model, options: &Options, settings: &Settings) -> Result<Report> {
    let started = Instant::now();
    let mut imported = model.import(options)?;
    let signature = Signature::new(model, &imported);
    let varied = sizes::varied_inputs(&settings.size_ranges, &signature.inputs)?;
    let inputs = if settings.feed.is_empty() {
        made_up(&imported, &signature.inputs)?
    } else {
        signature.arrange(&settings.feed)?
    };
    if settings.quantizes {
        imported = quantized(&imported, &signature.inputs, &inputs)?;
    }
    let compiled = model.load(settings.backend, imported.clone(), options)?;
    compiled.run(&inputs)?;
    let first_result_ms = milliseconds(started.elapsed());

    let (runner, executable) = (compiled.runner(), compiled.runner().executable());
    let device_latency =
        executable.device().map(|_| device_latency(runner, &inputs, settings.duration)).transpose()?;
    let latency = latency(&compiled, &inputs, settings.duration)?;
    let batch = inputs.first().and_then(|input| input.shape().first().copied()).unwrap_or(1);
    let measure_sizes = || sizes::measure(&compiled, &imported, &inputs, &varied, settings.size_count);
    // The peaks are read before the optional measurements, which need memory of their own.
    Ok(Report {
        backend: settings.backend.to_string(),
        device: executable.describe_device()?,
        inputs: TensorInfo::as_given(&imported, &inputs),
        first_result_ms,
        items_per_second: batch as f64 * 1e3 / device_latency.as_ref().unwrap_or(&latency).median_ms,
        latency,
        device_latency,
        peak_host_bytes: host_bytes("VmHWM"),
        peak_device_bytes: executable.device_memory()?.map(|memory| memory.peak),
        errors: settings.checks.then(|| errors(&imported, &inputs, compiled.run(&inputs)?)).transpose()?,
        sizes: (!varied.is_empty()).then(measure_sizes).transpose()?,
        profile: settings.profiles.then(|| Profile::measure(runner, &inputs)).transpose()?,
    })
}

/// A free first axis is a batch of one. Guessing other extents would time the wrong thing.
fn made_up(graph: &Graph, declared: &[TensorInfo]) -> Result<Vec<Tensor>> {
    let shape = |input: &TensorInfo| {
        let extents =
            input.shape.iter().enumerate().map(|(axis, extent)| extent.or((axis == 0).then_some(1)));
        extents.collect::<Option<Vec<_>>>().ok_or_else(|| {
            error!(
                Input,
                "input {input} has free axes; fix them with --input-shape, or give a file with --input"
            )
        })
    };
    samples::with_shapes(graph, &declared.iter().map(shape).collect::<Result<Vec<_>>>()?, 0)
}

fn quantized(graph: &Graph, declared: &[TensorInfo], inputs: &[Tensor]) -> Result<Graph> {
    let first_items = |(info, input): (&TensorInfo, &Tensor)| match (info.shape.first(), input.shape()) {
        (Some(None), [batch, rest @ ..]) => {
            kernels::slice(input, &[], &[&[CALIBRATION_BATCH.min(*batch)], rest].concat())
        }
        _ => input.clone(),
    };
    let sample = declared.iter().zip(inputs).map(first_items).collect();
    umiak_quant::quantize_all(&umiak_passes::optimize(graph, &Default::default())?, &[sample])
}

/// A figure from the kernel's account of this process, where the system keeps one.
fn host_bytes(field: &str) -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

fn errors(graph: &Graph, inputs: &[Tensor], outputs: Vec<Tensor>) -> Result<Vec<f64>> {
    let names = || graph.outputs().iter().map(|port| port.name.clone());
    let expected: HashMap<_, _> = names().zip(Evaluator::new(graph.clone()).run(inputs)?).collect();
    let mut found = names().zip(outputs).collect();
    detections::align(graph, &mut found, &expected)?;
    let error = |name| {
        let measured = difference::measure(&found[&name], &expected[&name]);
        measured
            .map(|(error, _)| error)
            .map_err(|fault| error!(Runtime, "an output differs from the CPU's: {fault}"))
    };
    names().map(error).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_times_that_were_measured() {
        let latency = Latency::of((1..=200).rev().map(Duration::from_millis).collect());
        assert_eq!((latency.median_ms, latency.p99_ms, latency.runs), (100.0, 198.0, 200));
        assert_eq!(Latency::of(vec![Duration::from_millis(7)]).p99_ms, 7.0);
    }
}
