//! The `umiak` program.

use std::env;
use std::process::ExitCode;

/// How many work queues CUDA's driver sets up. That is most of a short process's time, and one run
/// needs only one. The driver has no other interface for it.
const GPU_QUEUES: &str = "CUDA_DEVICE_MAX_CONNECTIONS";

/// ONNX Runtime would otherwise start a thread that reports to its maker, whatever its interface is told.
const NO_TELEMETRY: &str = "ORT_DISABLE_TELEMETRY";

fn main() -> ExitCode {
    let is_run = env::args_os().nth(1).is_some_and(|command| command == "run");
    for variable in [NO_TELEMETRY].into_iter().chain(is_run.then_some(GPU_QUEUES)) {
        if env::var_os(variable).is_none() {
            // SAFETY: the process has no other thread yet.
            unsafe { env::set_var(variable, "1") };
        }
    }
    umiak::cli::main(env::args_os()).into()
}
