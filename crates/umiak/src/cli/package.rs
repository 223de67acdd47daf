//! `umiak package`

use std::path::PathBuf;

use umiak_ir::{Result, error};

use super::arguments::CompileArguments;
use super::build::EngineArguments;
use super::terminal;
use crate::triton::{Package, Runtime};

const EXAMPLES: &str = "\
Examples:
  umiak package ch_PP-OCRv4_rec_infer -o models --name rec
  umiak package resnet50 -o models --backend tensorrt --shape x=1x3x224x224:8x3x224x224:32x3x224x224";

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum TritonBackend {
    #[default]
    Onnxruntime,
    /// ONNX Runtime with its TensorRT accelerator, which builds on the server
    OnnxruntimeTensorrt,
    /// An engine, built here with the server's version of TensorRT
    Tensorrt,
}

/// Write a model repository for Triton Inference Server
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The repository's folder; other models in it are left alone
    #[arg(short, long, value_name = "REPO")]
    output: PathBuf,
    /// The name that clients ask for [default: that of the model's folder]
    #[arg(long)]
    name: Option<String>,
    /// What Triton runs the model with
    #[arg(long, value_enum, default_value_t)]
    backend: TritonBackend,
    /// The most requests to join into one batch, where the first axis allows it; 0 for none
    #[arg(long, value_name = "N", default_value_t = 8)]
    max_batch_size: u16,
    #[command(flatten)]
    engine: EngineArguments,
    #[command(flatten)]
    compile: CompileArguments,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let (model, options) = arguments.compile.open()?;
    let engine = arguments.engine.options();
    let name = arguments.name.or_else(|| model.default_name());
    let package = Package {
        name: name.ok_or_else(|| error!(Input, "give the model a --name"))?,
        max_batch_size: arguments.max_batch_size.into(),
        sources: [model.engine_sources(&engine), arguments.compile.files(&model)].concat(),
        runtime: match arguments.backend {
            TritonBackend::Onnxruntime => Runtime::Onnx,
            TritonBackend::OnnxruntimeTensorrt => Runtime::Accelerated(engine),
            TritonBackend::Tensorrt => Runtime::TensorRt(engine),
        },
    };
    let (folder, batch) = model.package(&arguments.output, &options, &package)?;
    let batching = match batch {
        None => "your edits to config.pbtxt kept".into(),
        Some(0) => "no batching".into(),
        Some(most) => format!("batches of up to {most}"),
    };
    terminal::summary(format!("wrote {}, with {batching}", folder.display()));
    Ok(())
}
