//! `umiak completions`

use clap::CommandFactory;
use umiak_ir::Result;

use super::{CommandLine, terminal};

const EXAMPLES: &str = "\
Examples:
  umiak completions bash > ~/.local/share/bash-completion/completions/umiak
  umiak completions fish > ~/.config/fish/completions/umiak.fish";

/// Print a completion script for a shell
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    shell: clap_complete::Shell,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut CommandLine::command(), "umiak", &mut script);
    terminal::write_output(&script)
}
