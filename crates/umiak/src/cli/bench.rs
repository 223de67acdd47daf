//! `umiak bench`

use std::io;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use umiak_ir::{Result, write_atomically};

use super::arguments::{CompileArguments, InputArguments};
use super::shapes::{bounds, fixed_shape, named};
use super::terminal::{self, byte_size, table};
use super::timeout::{Timeout, seconds};
use crate::Backend;
use crate::bench::{self, Latency, Profile, Report, Settings, SizeRange, SizeReport};
use crate::outputs::refuse_to_overwrite;

const EXAMPLES: &str = "\
Examples:
  umiak bench ch_PP-OCRv4_rec_infer --backend cuda --precision fp16 --input-shape x=64x3x48x320
  umiak bench resnet50.json --seeded-weights --backend cuda --check --profile --trace trace.json
  umiak bench ch_PP-OCRv4_det_infer --backend cuda --input page.npy --vary x=1x3x320x320:1x3x960x960:32";

/// Measure how fast a model runs
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    inputs: InputArguments,
    /// What runs the model
    #[arg(long, value_enum, default_value_t)]
    backend: Backend,
    /// How long to repeat the run for each latency
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = seconds)]
    seconds: Duration,
    /// Make up the weights, so that the graph file alone is enough
    #[arg(long)]
    seeded_weights: bool,
    /// Quantize every layer first, with ranges from the inputs, to see what INT8 would gain
    #[arg(long)]
    int8: bool,
    /// Choose CUDA kernels by estimate, as `run` does, instead of timing the candidates
    #[arg(long)]
    no_tune: bool,
    /// Use only the CUDA kernels that every supported GPU can run, not those for Hopper
    #[arg(long)]
    portable: bool,
    /// Compare the outputs with those of the unoptimised model on the CPU
    #[arg(long)]
    check: bool,
    /// Give the time of each Paddle operator (cuda and cpu)
    #[arg(long)]
    profile: bool,
    /// Write the profile as a Chrome trace
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Also run at random sizes in this range, and give what a new size costs (repeatable)
    #[arg(long, value_name = "NAME=MIN:MAX[:STEP]", value_parser = size_range)]
    vary: Vec<SizeRange>,
    /// How many random sizes to run
    #[arg(long, value_name = "COUNT", default_value = "100", requires = "vary")]
    sizes: NonZeroUsize,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    timeout: Timeout,
    #[command(flatten)]
    compile: CompileArguments,
}

fn size_range(text: &str) -> Result<SizeRange, String> {
    const FORM: &str = "NAME=MIN:MAX[:STEP], as in x=1x3x48x80:8x3x48x640";
    let (name, range) = named(text, FORM)?;
    let (least, most, step) = match bounds(&range)[..] {
        [least, most] => (least, most, "1"),
        [least, most, step] => (least, most, step),
        _ => return Err(format!("expected {FORM}")),
    };
    let step: NonZeroUsize =
        step.trim().parse().map_err(|_| format!("the step `{step}` is not a positive number"))?;
    Ok(SizeRange { name, least: fixed_shape(least)?, most: fixed_shape(most)?, step: step.get() })
}

pub fn run(arguments: Arguments) -> Result<()> {
    let (model, mut options) = arguments.compile.open()?;
    options.seeded_weights = arguments.seeded_weights;
    options.portable_kernels = arguments.portable;
    options.tune = !arguments.no_tune;
    if let Some(path) = &arguments.trace {
        refuse_to_overwrite(
            path,
            &[arguments.inputs.files(&model), arguments.compile.files(&model)].concat(),
        )?;
    }
    let settings = Settings {
        backend: arguments.backend,
        feed: arguments.inputs.read(&model)?,
        duration: arguments.seconds,
        quantizes: arguments.int8,
        checks: arguments.check,
        profiles: arguments.profile || arguments.trace.is_some(),
        size_ranges: arguments.vary,
        size_count: arguments.sizes.get(),
    };
    let mut report = arguments.timeout.bound(|| bench::measure(&model, &options, &settings))?;
    if let (Some(path), Some(profile)) = (&arguments.trace, &report.profile) {
        write_atomically(path, |file| {
            Ok(serde_json::to_writer(file, &profile.chrome_trace()).map_err(io::Error::from)?)
        })?;
        terminal::summary(format!("wrote {}", path.display()));
    }
    report.profile.take_if(|_| !arguments.profile);
    if arguments.json {
        return terminal::print_json(&report);
    }
    terminal::print(table("", overview(&report)))?;
    report.profile.map_or(Ok(()), |profile| terminal::print(format!("\n{}", profile_table(&profile))))
}

fn overview(report: &Report) -> Vec<[String; 2]> {
    let latency = |Latency { median_ms, p99_ms, runs }: &Latency| {
        format!("median {median_ms:.3} ms, p99 {p99_ms:.3} ms, {runs} runs")
    };
    let errors =
        |errors: &Vec<f64>| errors.iter().map(|error| format!("{error:.1e}")).collect::<Vec<_>>().join(", ");
    let whole_run = if report.device_latency.is_some() { "with host copies" } else { "latency" };
    let mut rows = vec![("back end", Some(report.backend.clone())), ("device", report.device.clone())];
    rows.extend(report.inputs.iter().map(|input| ("input", Some(input.to_string()))));
    rows.extend([
        ("first result", Some(format!("{:.0} ms", report.first_result_ms))),
        ("on the device", report.device_latency.as_ref().map(latency)),
        (whole_run, Some(latency(&report.latency))),
        ("throughput", Some(format!("{:.1} items/s", report.items_per_second))),
        ("peak host memory", report.peak_host_bytes.map(byte_size)),
        ("peak GPU memory", report.peak_device_bytes.map(byte_size)),
        ("error against CPU", report.errors.as_ref().map(errors)),
    ]);
    rows.extend(report.sizes.iter().flat_map(size_rows));
    rows.into_iter().filter_map(|(name, value)| Some([name.into(), value?])).collect()
}

fn size_rows(sizes: &SizeReport) -> [(&'static str, Option<String>); 3] {
    let course = |bytes: &[u64]| {
        (!bytes.is_empty()).then(|| bytes.iter().copied().map(byte_size).collect::<Vec<_>>().join(", "))
    };
    let extra = format!(
        "median {:.2} ms ({:.2} over a replay), at most {:.1} ms, {} calls",
        sizes.extra.median_ms, sizes.extra_over_replay.median_ms, sizes.most_extra_ms, sizes.calls
    );
    [
        ("extra for a new size", Some(extra)),
        ("host memory meanwhile", course(&sizes.host_bytes)),
        ("GPU memory meanwhile", course(&sizes.device_bytes)),
    ]
}

fn profile_table(profile: &Profile) -> String {
    let total: f64 = profile.0.iter().map(|step| step.ms).sum();
    let rows = profile.by_operator().into_iter().map(|(step, count)| {
        let (share, place) = (100.0 * step.ms / total, step.kernel.unwrap_or_else(|| "evaluator".into()));
        [
            format!("{:9.4}", step.ms),
            format!("{share:4.1}%"),
            count.to_string(),
            step.operators.join(" + "),
            step.output,
            place,
        ]
    });
    let heading = ["       ms", "share", "times", "operators", "output", "kernel"].map(String::from);
    table("", [heading].into_iter().chain(rows))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn size_ranges_take_any_spelling_of_a_shape_and_an_optional_step() {
        let range = SizeRange { name: "x".into(), least: vec![1, 32], most: vec![4, 96], step: 32 };
        assert_eq!(size_range("x=1x32:[4, 96]:32"), Ok(range));
        assert_eq!(size_range("x=1:9").unwrap().step, 1);
        for wrong in ["x=1x32", "x=1x?:4x96", "x=1:4:0", "1:4"] {
            assert!(size_range(wrong).is_err(), "{wrong}");
        }
    }
}
