//! `umiak ops`

use umiak_ir::{Result, ensure};

use super::terminal;
use crate::operators::{Operator, backend_names, markdown, operators};

const EXAMPLES: &str = "\
Examples:
  umiak ops
  umiak ops nms
  umiak ops --json";

/// List the Paddle operators, and what each back end supports
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// List only operators with this in a name
    filter: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print the operator page of the docs
    #[arg(long, hide = true, conflicts_with_all = ["json", "filter"])]
    markdown: bool,
}

pub fn run(arguments: Arguments) -> Result<()> {
    if arguments.markdown {
        return terminal::print(markdown().trim_end());
    }
    let filter = arguments.filter.unwrap_or_default();
    let mut listed = operators();
    listed.retain(|operator| operator.names.iter().any(|name| name.contains(&filter)));
    ensure!(!listed.is_empty(), Unsupported, "no supported operator has `{filter}` in its name");
    if arguments.json {
        return terminal::print_json(&listed);
    }
    let header = [columns(backend_names()), "operator".to_owned()];
    terminal::print(terminal::table("", [header].into_iter().chain(listed.iter().flat_map(rows))))
}

fn columns<'a>(cells: impl Iterator<Item = &'a str>) -> String {
    cells.map(|cell| format!("{cell:9}")).collect()
}

/// The operator's row, and below it its notes.
fn rows(operator: &Operator) -> Vec<[String; 2]> {
    let levels = columns(operator.backends.values().map(|support| support.level.word()));
    let notes = Some(operator.notes()).filter(|notes| !notes.is_empty());
    let notes = notes.map(|notes| [String::new(), format!("  {notes}")]);
    [[levels, operator.names.join(", ")]].into_iter().chain(notes).collect()
}
