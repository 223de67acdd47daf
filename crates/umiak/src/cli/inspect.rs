//! `umiak inspect`

use std::cmp::Reverse;

use umiak_ir::Result;

use super::arguments::ModelArguments;
use super::terminal::{self, table};
use crate::{Inspection, Refusal, TensorInfo};

const EXAMPLES: &str = "\
Examples:
  umiak inspect ch_PP-OCRv4_det_infer
  umiak inspect inference.json --json
  umiak inspect inference.json --graph     # value names, for --outputs and --keep-fp32";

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
    #[command(flatten)]
    model: ModelArguments,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let (model, options) = (arguments.model.open()?, arguments.model.options());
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
