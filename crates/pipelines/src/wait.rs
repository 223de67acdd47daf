//! Waiting for another thread, in a way that can be interrupted.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use umiak_ir::{Result, interrupt};

/// How often a waiting thread looks for an interruption.
const POLL: Duration = Duration::from_millis(20);

/// The next message, or `None` once all senders are gone.
pub(crate) fn receive<T>(receiver: &Receiver<T>) -> Result<Option<T>> {
    loop {
        interrupt::check()?;
        match receiver.recv_timeout(POLL) {
            Err(RecvTimeoutError::Timeout) => {}
            received => return Ok(received.ok()),
        }
    }
}
