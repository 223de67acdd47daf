//! The command line, as a function, so that the Python wheel can hold it too. Not a stable interface.

mod arguments;
mod feeds;
mod pages;
mod pipeline;
mod shapes;
mod statistics;
mod terminal;
mod timeout;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use clap::{Parser, Subcommand};
use log::LevelFilter;
use umiak_ir::threads::Threads;
use umiak_ir::{ErrorKind, Result, interrupt};

pub use self::pipeline::show_download;
pub use self::terminal::escape_message;

/// Each row names a module that has a `clap::Args` struct `Arguments` and `fn run(Arguments) -> Result<()>`.
/// The struct's doc comment is the command's help.
macro_rules! commands {
    ($($variant:ident => $module:ident,)*) => {
        #[derive(Subcommand)]
        enum Command {
            $($variant($module::Arguments),)*
        }

        impl Command {
            fn run(self) -> Result<()> {
                match self {
                    $(Self::$variant(arguments) => $module::run(arguments),)*
                }
            }
        }
    };
}

mod bench;
mod build;
mod completions;
mod convert;
mod doctor;
mod inspect;
mod ocr;
mod ops;
mod package;
mod predict;
mod quantize;
mod run;
mod serve;
mod verify;

commands! {
    Ocr => ocr,
    Predict => predict,
    Serve => serve,
    Convert => convert,
    Build => build,
    Run => run,
    Bench => bench,
    Verify => verify,
    Quantize => quantize,
    Package => package,
    Inspect => inspect,
    Ops => ops,
    Doctor => doctor,
    Completions => completions,
}

const EXAMPLES: &str = "\
Examples:
  umiak ocr scan.jpg report.pdf photos/
  umiak convert ch_PP-OCRv4_rec_infer -o rec.onnx
  umiak run ch_PP-OCRv4_rec_infer --input x=line.npy --output-dir out
  umiak inspect ch_PP-OCRv4_rec_infer

Exit status: 0 for success, 1 for a refusal, 2 for wrong usage.";

/// Converts PaddlePaddle inference models to ONNX and TensorRT, and runs them, without Paddle
#[derive(Parser)]
#[command(name = "umiak", bin_name = "umiak", version, after_help = EXAMPLES)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
    /// Print only results and errors
    #[arg(short, long, global = true, conflicts_with = "verbose", help_heading = "Messages")]
    quiet: bool,
    /// Say what is being done, such as which rewrite rules fired
    #[arg(short, long, global = true, action = clap::ArgAction::Count, help_heading = "Messages")]
    verbose: u8,
    /// How many CPU threads to compute on [default: all that the affinity mask and the container allow]
    #[arg(long, global = true, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

const REFUSED: u8 = 1;
/// What shells report for a program that Ctrl-C ended.
const INTERRUPTED: u8 = 130;
/// How long Ctrl-C and `--timeout` wait for work to stop by itself and remove its temporary files.
const GRACE: Duration = Duration::from_secs(2);

/// Runs a command line, whose first word is the program's name, and gives the exit status.
pub fn main(words: impl IntoIterator<Item = OsString>) -> u8 {
    let line = match CommandLine::try_parse_from(words) {
        Ok(line) => line,
        Err(usage) => {
            let _ = usage.print();
            return usage.exit_code() as u8;
        }
    };
    terminal::start_logging(match (line.quiet, line.verbose) {
        (true, _) => LevelFilter::Error,
        (_, 0) => LevelFilter::Warn,
        (_, 1) => LevelFilter::Info,
        _ => LevelFilter::Debug,
    });
    match interrupt::watching(flag_set_by_ctrl_c(), || {
        Threads::new(line.threads).serve(|| line.command.run())
    }) {
        Ok(()) => 0,
        Err(error) => {
            log::info!("kind of error: {:?}", error.kind());
            terminal::report_error(&error);
            if error.kind() == ErrorKind::Interrupted { INTERRUPTED } else { REFUSED }
        }
    }
}

fn flag_set_by_ctrl_c() -> Arc<AtomicBool> {
    let flag = Arc::new(AtomicBool::new(false));
    let shared = flag.clone();
    // Without a handler Ctrl-C still ends the program, only less tidily.
    let _ = ctrlc::set_handler(move || {
        shared.store(true, Ordering::Relaxed);
        std::thread::sleep(GRACE);
        std::process::exit(INTERRUPTED.into());
    });
    flag
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::CommandFactory;

    #[test]
    fn every_command_is_consistent_and_has_examples() {
        CommandLine::command().debug_assert();
        for command in CommandLine::command().get_subcommands() {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(help.contains(&format!("umiak {}", command.get_name())), "{}", command.get_name());
        }
    }
}
