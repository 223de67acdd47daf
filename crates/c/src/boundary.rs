//! Errors, panics and warnings, none of which C can be handed.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use umiak::Result;
use umiak_ir::error;

use crate::text::c_string;

/// Paddle's `PD_Bool`.
pub type Bool = i8;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// `None` if `work` fails or panics. The reason is printed, since many callers ignore results.
pub fn guarded<T>(function: &str, work: impl FnOnce() -> Result<T>) -> Option<T> {
    static LOG: Once = Once::new();
    LOG.call_once(|| {
        if log::set_logger(&StandardError).is_ok() {
            log::set_max_level(log::LevelFilter::Warn);
        }
    });
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    let result = outcome.unwrap_or_else(|_| Err(error!(Runtime, "an internal error; please report it")));
    result.map_err(|error| report(&format!("{function}: {error}"))).ok()
}

fn report(message: &str) {
    let message = escaped(message);
    let _ = writeln!(io::stderr(), "umiak: error: {message}");
    // A finalizer may run while its thread ends.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_string(message)));
}

/// A model's names must not act on a terminal, or seem to start another message.
fn escaped(message: &str) -> String {
    let spell = |c: char| match c {
        '\n' => "\n  ".to_owned(),
        c if c.is_control() => c.escape_default().to_string(),
        c => c.to_string(),
    };
    message.chars().map(spell).collect()
}

pub fn present<T>(object: Option<T>, what: &str) -> Result<T> {
    object.ok_or_else(|| error!(Input, "the {what} is null; see the error from when it was made"))
}

/// Frees an object, whose destructor must not unwind either.
pub fn destroy<T>(function: &str, object: Option<Box<T>>) {
    guarded(function, || {
        drop(object);
        Ok(())
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn UmiakLastError() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

struct StandardError;

impl log::Log for StandardError {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        let _ = writeln!(io::stderr(), "umiak: warning: {}", escaped(&record.args().to_string()));
    }

    fn flush(&self) {}
}
