//! Living inside Python: its lock, its signals, its exceptions and its log.

use std::panic;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Once};
use std::thread;
use std::time::Duration;

use pyo3::prelude::*;
use umiak::cli::escape_message;
use umiak::{Error, ErrorKind};
use umiak_ir::interrupt;

/// How often the waiting thread lets Python's signal handlers run.
const POLL: Duration = Duration::from_millis(50);
/// That of a main thread, which nested blocks are sure to fit.
const STACK_BYTES: usize = 8 << 20;

/// Does `job` without the GIL. Python runs signal handlers only on its main thread, so the job gets a
/// thread of its own, and is stopped when a handler raises, as that of Ctrl-C does.
pub fn work<T: Send>(py: Python<'_>, job: impl FnOnce() -> umiak::Result<T> + Send) -> PyResult<T> {
    forward_log();
    let stop = Arc::new(AtomicBool::new(false));
    let outcome = py.detach(|| {
        thread::scope(|scope| {
            let (running, finished) = mpsc::channel::<()>();
            let worker = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || {
                let _running = running;
                interrupt::watching(stop.clone(), job)
            })?;
            while finished.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                Python::attach(|py| py.check_signals())
                    .inspect_err(|_| stop.store(true, Ordering::Relaxed))?;
            }
            PyResult::Ok(worker.join().unwrap_or_else(|payload| panic::resume_unwind(payload)))
        })
    })?;
    outcome.map_err(exception)
}

mod errors {
    pyo3::import_exception!(umiak, Error);
    pyo3::import_exception!(umiak, ModelError);
    pyo3::import_exception!(umiak, UnsupportedError);
    pyo3::import_exception!(umiak, InputError);
    pyo3::import_exception!(umiak, UnavailableError);
    pyo3::import_exception!(umiak, BackendError);
    pyo3::import_exception!(umiak, FileError);
}

/// Python prints exceptions and log records as they are, so the model's names are escaped here.
pub fn exception(error: Error) -> PyErr {
    let message = escape_message(&error);
    match error.kind() {
        ErrorKind::Model => errors::ModelError::new_err(message),
        ErrorKind::Unsupported => errors::UnsupportedError::new_err(message),
        ErrorKind::Input => errors::InputError::new_err(message),
        ErrorKind::Unavailable => errors::UnavailableError::new_err(message),
        ErrorKind::Runtime => errors::BackendError::new_err(message),
        ErrorKind::Io => errors::FileError::new_err(message),
        _ => errors::Error::new_err(message),
    }
}

pub fn bad_input(message: String) -> PyErr {
    errors::InputError::new_err(message)
}

/// Reports cross as JSON, so that Python sees exactly what `--json` prints.
pub fn to_python<'py>(py: Python<'py>, report: &impl serde::Serialize) -> PyResult<Bound<'py, PyAny>> {
    let text = serde_json::to_string(report).map_err(|cause| errors::Error::new_err(cause.to_string()))?;
    py.import("json")?.call_method1("loads", (text,))
}

/// Not done on import, because the `umiak` command has a logger of its own.
fn forward_log() {
    static START: Once = Once::new();
    START.call_once(|| {
        if log::set_logger(&PythonLog).is_ok() {
            log::set_max_level(log::LevelFilter::Info);
        }
    });
}

/// Sends records to Python's logger `umiak`.
struct PythonLog;

impl log::Log for PythonLog {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        let method = match record.level() {
            log::Level::Error => "error",
            log::Level::Warn => "warning",
            _ => "info",
        };
        Python::try_attach(|py| {
            let logger =
                py.import("logging").and_then(|logging| logging.call_method1("getLogger", ("umiak",)));
            let message = escape_message(record.args());
            if let Err(error) = logger.and_then(|logger| logger.call_method1(method, (message,))) {
                error.write_unraisable(py, None);
            }
        });
    }

    fn flush(&self) {}
}
