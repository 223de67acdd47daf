//! `umiak convert`

use std::path::PathBuf;
use std::time::Instant;

use umiak_ir::Result;

use super::arguments::CompileArguments;
use super::terminal;
use crate::model::refuse_to_overwrite;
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
    #[command(flatten)]
    compile: CompileArguments,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let started = Instant::now();
    let Arguments { output, opset, target, external_data, compile } = arguments;
    let (model, options) = compile.open()?;
    refuse_to_overwrite(&output, &compile.sample)?;
    let onnx =
        model.to_onnx(&options, &OnnxOptions { opset, target, external_data, ..OnnxOptions::default() })?;
    let files = onnx.save(&output)?;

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
