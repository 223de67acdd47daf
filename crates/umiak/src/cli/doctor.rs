//! `umiak doctor`

use serde::Serialize;
use umiak_ir::Result;

use super::terminal;
use crate::Backend;

const EXAMPLES: &str = "\
Examples:
  umiak doctor
  umiak doctor --json";

/// Show which back ends are usable here, and how to get the others
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Finding {
    backend: String,
    usable: bool,
    /// What was found, or what to install.
    detail: String,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let probes = [
        (Backend::Cpu, Ok("built in, as is converting to ONNX".to_owned())),
        (Backend::OnnxRuntime, umiak_onnx::availability()),
        (Backend::Cuda, umiak_cuda::describe_device()),
        (Backend::TensorRt, umiak_tensorrt::availability()),
    ];
    let findings = probes.map(|(backend, probe)| Finding {
        backend: backend.to_string(),
        usable: probe.is_ok(),
        detail: probe.unwrap_or_else(|error| error.to_string()),
    });
    if arguments.json {
        return terminal::print_json(&findings);
    }
    let lines = findings.map(|Finding { backend, usable, detail }| {
        format!("{backend:12} {:9} {detail}", if usable { "usable" } else { "missing" })
    });
    terminal::print(lines.join("\n"))
}
