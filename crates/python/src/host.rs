//! Living inside Python: its lock, its signals, its exceptions and its log.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Once;
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use umiak::cli::escape_message;
use umiak::{Error, ErrorKind};
use umiak_ir::interrupt;

/// How often a job takes the GIL to let Python's signal handlers run.
const POLL: Duration = Duration::from_millis(50);

/// Does `job` on this thread, without the GIL. It is stopped when a signal handler raises, as that of Ctrl-C does.
pub fn work<T: Send>(py: Python<'_>, job: impl FnOnce() -> umiak::Result<T> + Send) -> PyResult<T> {
    forward_log();
    let (outcome, raised) = py.detach(|| {
        let raised = Rc::new(RefCell::new(None));
        let (shared, last_asked) = (raised.clone(), Cell::new(Instant::now()));
        let should_stop = move || {
            if last_asked.get().elapsed() < POLL {
                return false;
            }
            let exception = Python::try_attach(|py| py.check_signals().err()).flatten();
            last_asked.set(Instant::now());
            exception.map(|exception| shared.replace(Some(exception))).is_some()
        };
        (interrupt::asking(should_stop, job), raised.take())
    });
    raised.map_or_else(|| outcome.map_err(exception), Err)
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
    let raised = match error.kind() {
        ErrorKind::Model => errors::ModelError::new_err(message),
        ErrorKind::Unsupported => errors::UnsupportedError::new_err(message),
        ErrorKind::Input => errors::InputError::new_err(message),
        ErrorKind::Unavailable => errors::UnavailableError::new_err(message),
        ErrorKind::Runtime | ErrorKind::Overflow => errors::BackendError::new_err(message),
        ErrorKind::Io => errors::FileError::new_err(message),
        _ => errors::Error::new_err(message),
    };
    let culprits = [
        ("operator", error.operator()),
        ("operator_output", error.operator_output()),
        ("input", error.input()),
    ];
    let describe =
        |py: Python| culprits.iter().try_for_each(|&(field, name)| raised.value(py).setattr(field, name));
    Python::attach(describe).err().unwrap_or(raised)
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
