//! `umiak convert`

use std::path::PathBuf;
use std::time::Instant;

use umiak_ir::{AtomicFile, Result, ensure};

use super::arguments::CompileArguments;
use super::terminal;
use crate::outputs::{destination, refuse_to_overwrite, stage};
use crate::{OnnxOptions, Target};

const EXAMPLES: &str = "\
Examples:
  umiak convert ch_PP-OCRv4_rec_infer -o rec.onnx
  umiak convert inference.json -o fixed.onnx --opset 13 --input-shape x=1x3x48x320
  umiak convert ppyoloe -o half.onnx --precision fp16 --target tensorrt";

/// Write a model as an ONNX file
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The file to write
    #[arg(short, long, value_name = "OUT.onnx")]
    output: PathBuf,
    /// Exactly this opset, from 10 to 23 [default: 17, raised if the model needs more]
    #[arg(long, value_name = "N")]
    opset: Option<u32>,
    /// The runtime to shape the graph for
    #[arg(long, value_enum, default_value_t)]
    target: Target,
    /// Put the weights in a file of their own, as is always done over 2 GB
    #[arg(long)]
    external_data: bool,
    /// Write a quantized model in floats, and its scales to this file, for TensorRT 8 and older
    #[arg(long, value_name = "FILE")]
    calibration_cache: Option<PathBuf>,
    #[command(flatten)]
    compile: CompileArguments,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let started = Instant::now();
    let Arguments { output, opset, target, external_data, calibration_cache: cache_path, compile } =
        arguments;
    let (model, options) = compile.open_mapped()?;
    let sources = compile.files(&model);
    refuse_to_overwrite(&output, &sources)?;
    if let Some(path) = &cache_path {
        refuse_to_overwrite(path, &sources)?;
        let is_output = destination(path)? == destination(&output)?;
        ensure!(!is_output, Input, "the calibration cache and the ONNX file need different paths");
    }
    let calibration_cache = cache_path.is_some();
    let onnx_options =
        OnnxOptions { opset, target, external_data, calibration_cache, ..OnnxOptions::default() };
    let onnx = model.to_onnx(&options, &onnx_options)?;

    // Staged first, so that a cache that cannot be written leaves the ONNX file as it was too.
    let cache = cache_path.as_ref().zip(onnx.calibration_cache());
    let cache = cache.map(|(path, text)| stage(path, text)).transpose()?;
    let mut files = onnx.save(&output)?;
    cache.map(AtomicFile::commit).transpose()?;
    files.extend(cache_path);

    let size = files.iter().filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).sum();
    let names: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
    terminal::summary(format!(
        "wrote {}: opset {}, {} nodes, {}, in {:.2} s",
        names.join(" and "),
        onnx.opset(),
        onnx.node_count(),
        terminal::byte_size(size),
        started.elapsed().as_secs_f64()
    ));
    Ok(())
}
