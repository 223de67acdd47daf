//! `--timeout`, for the commands that run a model.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use umiak_ir::{Result, error};

use super::{GRACE, REFUSED, terminal};
use crate::timeout::within;

#[derive(clap::Args)]
pub struct Timeout {
    /// Give up on a model that runs for longer, such as one whose loop never ends
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    let duration = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or_else(|| "expected a number of seconds, as in 30 or 0.5".into())
}

impl Timeout {
    /// The program ends if `work` does not stop when it is asked to, so results are written after it.
    pub fn bound<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some(limit) = self.timeout else { return work() };
        let expired = move || error!(Runtime, "the model ran past --timeout ({limit:?})");
        // Nothing can stop a loop inside a TensorRT engine, or one very long operator.
        let (_running, finished) = mpsc::channel::<()>();
        thread::spawn(move || {
            if finished.recv_timeout(limit.saturating_add(GRACE)) == Err(RecvTimeoutError::Timeout) {
                terminal::report_error(expired());
                std::process::exit(REFUSED.into());
            }
        });
        within(limit, work)?.ok_or_else(expired)
    }
}
