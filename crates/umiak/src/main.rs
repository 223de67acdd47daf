//! The `umiak` program.

use std::env;
use std::process::ExitCode;

/// How many work queues CUDA's driver sets up. That is most of a short process's time, and one run
/// needs only one. The driver has no other interface for it.
const GPU_QUEUES: &str = "CUDA_DEVICE_MAX_CONNECTIONS";

fn main() -> ExitCode {
    if env::args_os().nth(1).is_some_and(|command| command == "run") && env::var_os(GPU_QUEUES).is_none() {
        // SAFETY: the process has no other thread yet.
        unsafe { env::set_var(GPU_QUEUES, "1") };
    }
    umiak::cli::main(env::args_os()).into()
}
