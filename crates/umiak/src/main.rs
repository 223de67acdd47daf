//! The `umiak` program.

use std::process::ExitCode;

fn main() -> ExitCode {
    umiak::cli::main(std::env::args_os()).into()
}
