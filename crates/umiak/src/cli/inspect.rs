//! `umiak inspect`

use std::cmp::Reverse;

use umiak_ir::Result;

use super::arguments::CompileArguments;
use super::terminal::{self, table};
use crate::{Backend, Inspection, Refusal, TensorInfo};

const EXAMPLES: &str = "\
Examples:
  umiak inspect ch_PP-OCRv4_det_infer
  umiak inspect inference.json --json
  umiak inspect inference.json --graph     # value names, for --outputs and --keep-fp32
  umiak inspect inference.json --schedule --backend cuda --precision fp16 --input-shape x=1x3x640x640";

/// Show a model's format, inputs, outputs and operators, and what each back end cannot handle
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print the whole graph as Umiak imports it
    #[arg(long, conflicts_with = "json")]
    graph: bool,
    /// Print which operators share a kernel, and in which layout; this needs no GPU
    #[arg(long, conflicts_with_all = ["json", "graph"])]
    schedule: bool,
    /// Whose schedule to print
    #[arg(long, value_enum, default_value_t, requires = "schedule")]
    backend: Backend,
    #[command(flatten)]
    compile: CompileArguments,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let (model, options) = arguments.compile.open_mapped()?;
    if arguments.schedule {
        return terminal::print(model.schedule(arguments.backend, &options)?);
    }
    if arguments.graph {
        return terminal::print(model.import(&options)?);
    }
    let inspection = model.inspect(&options)?;
    if arguments.json { terminal::print_json(&inspection) } else { terminal::print(describe(&inspection)) }
}

fn describe(inspection: &Inspection) -> String {
    let tensors = |infos: &[TensorInfo]| table("  ", infos.iter().map(|x| [x.name.clone(), x.type_text()]));
    let mut operators: Vec<_> = inspection.operators.iter().collect();
    operators.sort_by_key(|&(_, count)| Reverse(count));
    let counts = operators.iter().map(|(name, count)| [name.to_string(), count.to_string()]);

    let missing = if inspection.has_weights { "" } else { " (the weights are missing)" };
    let quantized = if inspection.is_quantized { ", quantized" } else { "" };
    let mut lines = vec![
        format!("Format: {}{quantized}{missing}", inspection.format),
        format!("Inputs:\n{}", tensors(&inspection.inputs)),
        format!("Outputs:\n{}", tensors(&inspection.outputs)),
        format!("Operators ({}):\n{}", inspection.operators.values().sum::<usize>(), table("  ", counts)),
        "Back ends:".to_owned(),
    ];
    for (backend, refusals) in &inspection.unsupported {
        match inspection.lowest_opset {
            _ if !refusals.is_empty() => {
                lines
                    .push(format!("  {backend}: unsupported\n{}", table("    ", refusals.iter().map(cells))));
            }
            Some(opset) if backend == "onnx" => lines.push(format!("  onnx: supported, from opset {opset}")),
            _ => lines.push(format!("  {backend}: supported")),
        }
    }
    lines.join("\n")
}

fn cells(Refusal { operator, output, place, reason }: &Refusal) -> [String; 3] {
    [operator.clone(), format!("(output {output}, {place})"), reason.clone()]
}
