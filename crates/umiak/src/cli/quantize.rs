//! `umiak quantize`

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;
use umiak_ir::{Context, Result, ensure};
use umiak_pipelines::is_image;

use super::arguments::open_model;
use super::feeds::FeedReader;
use super::terminal;
use super::timeout::Timeout;
use crate::outputs::refuse_to_overwrite;
use crate::signature::Signature;
use crate::{Calibration, Feed, LayerError, Model, Options, QuantizeOptions, Quantized};

const EXAMPLES: &str = "\
Examples:
  umiak quantize ch_PP-OCRv4_rec_infer --data lines -o rec.umiak
  umiak quantize resnet50 --data images -o resnet50.umiak --method percentile --max-error 0.02
  umiak convert rec.umiak -o rec.onnx";

/// Quantize a float model to INT8 from sample inputs
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A graph file, a path prefix, a folder, or a .tar, .tar.gz or .zip archive
    #[arg(value_name = "MODEL")]
    model: PathBuf,
    /// A folder with a file for each sample: an image, a .npz, or a .npy if the model has one input
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// The file to write, which every command takes as a MODEL
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// How to choose the activations' ranges [default: mse, or percentile with --percentile]
    #[arg(long, alias = "calibration", value_enum)]
    method: Option<Calibration>,
    /// The percentage of each tensor's magnitudes that its range covers [default: 99.99]
    #[arg(long, value_name = "PERCENT")]
    percentile: Option<f64>,
    /// Leave the most sensitive layers in float, until the outputs' relative error is at most this [default: 0.05]
    #[arg(long, value_name = "ERROR")]
    max_error: Option<f64>,
    /// The weights file, if it is not named like the graph file
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    timeout: Timeout,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let options = options(&arguments)?;
    let model = open_model(&arguments.model, arguments.weights.as_deref())?;
    let files = sample_files(&arguments.data)?;
    if !arguments.output.is_dir() {
        refuse_to_overwrite(&arguments.output, &[&files, model.files()].concat())?;
    }
    let samples = read_samples(&model, &files)?;

    let quantized = arguments.timeout.bound(|| quantize_with_progress(&model, &samples, &options))?;
    let written = quantized.save(&arguments.output)?;

    if arguments.json {
        terminal::print_json(
            &json!({ "error": quantized.error(), "fit": quantized.is_fit(), "layers": quantized.layers() }),
        )?;
    } else {
        terminal::print(report(&quantized))?;
    }
    let (layers, error) = (quantized.layers(), percent(quantized.error()));
    let (in_int8, all) = (layers.iter().filter(|layer| layer.quantized).count(), layers.len());
    terminal::summary(format!(
        "wrote {}: {in_int8} of {all} layers in INT8, {} in float; outputs are off by {error} on {} samples",
        written.display(),
        all - in_int8,
        samples.len()
    ));
    let bound = percent(Quantized::ACCEPTABLE_ERROR);
    if quantized.is_fit() {
        terminal::summary(format!(
            "fit to ship: within {bound} of the float model, on inputs like the samples"
        ));
    } else if in_int8 == 0 {
        log::warn!("not fit to ship: no layer can be INT8 within the bound, so use the float model");
    } else {
        log::warn!("not fit to ship: the outputs are off by more than {bound}; lower --max-error");
    }
    Ok(())
}

fn quantize_with_progress(model: &Model, samples: &[Feed], options: &QuantizeOptions) -> Result<Quantized> {
    let bar = terminal::progress_bar("{msg:16} {wide_bar} {pos}/{len}");
    model.quantize(samples, options, |stage, done, all| {
        bar.set_message(stage.to_owned());
        bar.set_length(all as u64);
        bar.set_position(done as u64);
    })
}

fn options(arguments: &Arguments) -> Result<QuantizeOptions> {
    let defaults = QuantizeOptions::default();
    let implied = arguments.percentile.map(|_| Calibration::Percentile);
    let calibration = arguments.method.or(implied).unwrap_or(defaults.calibration);
    ensure!(
        implied.is_none_or(|implied| implied == calibration),
        Input,
        "--percentile needs --method percentile"
    );
    let percentile = arguments.percentile.unwrap_or(defaults.percentile);
    Ok(QuantizeOptions { calibration, percentile, max_error: arguments.max_error })
}

/// The NumPy files in a folder, or else its images, by name; or the one file that `data` is.
fn sample_files(data: &Path) -> Result<Vec<PathBuf>> {
    if data.is_file() {
        return Ok(vec![data.into()]);
    }
    let entries = fs::read_dir(data).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> =
        entries.context(|| format!("cannot read the samples in {}", data.display()))?;
    let name = |file: &PathBuf| file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    // macOS leaves a hidden `._` twin beside each file that it copies.
    files.retain(|file| !name(file).starts_with('.'));
    let is_numpy = |file: &PathBuf| name(file).ends_with(".npy") || name(file).ends_with(".npz");
    let has_numpy = files.iter().any(is_numpy);
    files.retain(|file| if has_numpy { is_numpy(file) } else { is_image(file) });
    ensure!(!files.is_empty(), Input, "there is no .npy or .npz file in {}, and no image", data.display());
    files.sort();
    Ok(files)
}

/// Checks each sample here, where its file can be named.
fn read_samples(model: &Model, files: &[PathBuf]) -> Result<Vec<Feed>> {
    let graph = model.import(&Options::default())?;
    let (signature, reader) = (Signature::new(model, &graph), FeedReader::new(model));
    let mut samples = Vec::new();
    for file in files {
        for feed in reader.all(file)? {
            signature.arrange(&feed).context(|| file.display())?;
            samples.push(feed);
        }
    }
    Ok(samples)
}

fn report(quantized: &Quantized) -> String {
    let row = |layer: &LayerError| {
        let (sensitivity, precision) =
            (layer.sensitivity.map_or("-".into(), percent), if layer.quantized { "int8" } else { "float" });
        [layer.name.clone(), layer.operator.clone(), percent(layer.error), sensitivity, precision.into()]
    };
    let heading = ["layer", "operator", "error", "sensitivity", "type"].map(String::from);
    terminal::table("", [heading].into_iter().chain(quantized.layers().iter().map(row)))
}

fn percent(share: f64) -> String {
    format!("{:.2}%", 100.0 * share)
}
