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
    let probe = |(_, backend): (_, Backend)| (backend, backend.implementation().availability());
    let finding = |(backend, probe): (Backend, Result<String>)| Finding {
        backend: backend.to_string(),
        usable: probe.is_ok(),
        detail: probe.unwrap_or_else(|error| error.to_string()),
    };
    let findings = Vec::from_iter(Backend::listed().map(probe).map(finding));
    if arguments.json {
        return terminal::print_json(&findings);
    }
    let lines = findings.iter().map(|Finding { backend, usable, detail }| {
        format!("{backend:12} {:9} {detail}", if *usable { "usable" } else { "missing" })
    });
    terminal::print(Vec::from_iter(lines).join("\n"))
}
