//! `umiak verify`

use std::path::PathBuf;

use umiak_ir::{Result, ensure};

use super::arguments::{CompileArguments, InputArguments};
use super::terminal::{self, table};
use super::timeout::Timeout;
use crate::{Backend, Difference, Feed, Model, Options, Trial, VerifyOptions, npy};

const EXAMPLES: &str = "\
Examples:
  umiak verify ch_PP-OCRv4_det_infer --backend onnxruntime
  umiak verify ch_PP-OCRv4_rec_infer --backend cuda --precision fp16 --input x=line.npy
  umiak verify ch_PP-OCRv4_rec_infer --input x=line.npy --expect from_paddle.npy";

/// Check a back end's results, and find the first operator that goes wrong
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The back end to check
    #[arg(long, value_enum, default_value_t)]
    backend: Backend,
    #[command(flatten)]
    inputs: InputArguments,
    /// Paddle's results: one .npy for each output in fetch order, or a .npz of values by name (repeatable)
    #[arg(long, value_name = "FILE")]
    expect: Vec<PathBuf>,
    /// The largest relative error that passes [default: 0.001; 0.02 in FP16; 0.1 if quantized; 0.16 in BF16]
    #[arg(long, value_name = "ERROR")]
    tolerance: Option<f64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    timeout: Timeout,
    #[command(flatten)]
    compile: CompileArguments,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let (model, options) = arguments.compile.open()?;
    let verify = VerifyOptions {
        backend: arguments.backend,
        inputs: arguments.inputs.read(&model)?,
        expected: read_expected(&arguments.expect, &model, &options)?,
        tolerance: arguments.tolerance,
    };
    let outcome = arguments.timeout.bound(|| model.verify(&options, &verify))?;
    if arguments.json {
        terminal::print_json(&outcome)?;
    } else {
        terminal::print(outcome.trials.iter().map(describe).collect::<Vec<_>>().join("\n"))?;
    }

    let (backend, tolerance) = (verify.backend, outcome.tolerance);
    let place = match outcome.trials.iter().find_map(Trial::first_divergence) {
        Some(layer) => format!("the first operator to diverge is {}", layer.operator),
        None if verify.expected.is_empty() => {
            "no layer diverges when run alone, which points to a fusion".into()
        }
        None => "every layer agrees with Umiak's evaluator, so check that the files belong together".into(),
    };
    ensure!(outcome.passed, Runtime, "{backend} is outside the tolerance of {tolerance}: {place}");
    terminal::summary(format!("{backend} agrees with the reference, within {tolerance}"));
    Ok(())
}

fn read_expected(files: &[PathBuf], model: &Model, options: &Options) -> Result<Feed> {
    let names =
        if options.outputs.is_empty() { model.program.output_names() } else { options.outputs.clone() };
    let arrays = files.iter().filter(|path| !npy::is_archive(path)).count();
    let outputs = names.len();
    ensure!(
        arrays == 0 || arrays == outputs,
        Input,
        "the model has {outputs} outputs, but --expect gives {arrays}"
    );
    let mut unread = names.iter().map(std::slice::from_ref);
    let mut expected = Feed::new();
    for path in files {
        let names = if npy::is_archive(path) { &names } else { unread.next().unwrap_or_default() };
        expected.extend(npy::read_feed(path, names)?);
    }
    Ok(expected)
}

fn describe(trial: &Trial) -> String {
    let inputs: Vec<_> = trial.inputs.iter().map(|input| terminal::escape(&input.to_string())).collect();
    let mut text = format!("With {}:\n{}", inputs.join(", "), differences("output", &trial.outputs));
    if !trial.layers.is_empty() {
        text += &format!("\n\n{}", differences("layer", &trial.layers));
    }
    text
}

fn differences(kind: &str, rows: &[Difference]) -> String {
    let cells = |row: &Difference| {
        let verdict = if row.passed { "ok" } else { row.fault.as_deref().unwrap_or("MISMATCH") };
        [row.name.clone(), format!("{:.1e}", row.error), format!("{:.1e}", row.largest), verdict.to_owned()]
    };
    let heading = [kind, "error", "largest", ""].map(String::from);
    table("  ", [heading].into_iter().chain(rows.iter().map(cells)))
}
