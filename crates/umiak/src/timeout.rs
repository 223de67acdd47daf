//! Bounding the time that a model may run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use umiak_ir::{ErrorKind, Result, error, interrupt};

const POLL: Duration = Duration::from_millis(10);

/// Stops the calls to Umiak that `work` makes on this thread once `limit` has passed, with an error of
/// the kind [`ErrorKind::Runtime`]. This bounds a model whose loop may never end. Work stops between
/// two operators, so a TensorRT engine that has started runs to its end.
///
/// ```
/// use std::time::Duration;
/// use umiak::{Backend, Model, Options, Tensor};
///
/// // This model subtracts `step` from `x` until nothing is left.
/// let model = Model::open("../../tests/data/countdown.json")?;
/// let session = model.session(Backend::Cpu, &Options::default())?;
/// let feed = [("x", Tensor::new(&[1], &[1.0f32])?), ("step", Tensor::new(&[1], &[0.0f32])?)];
///
/// let outputs = umiak::with_timeout(Duration::from_millis(50), || session.run(&feed));
/// assert_eq!(outputs.unwrap_err().kind(), umiak::ErrorKind::Runtime);
/// # Ok::<(), umiak::Error>(())
/// ```
pub fn with_timeout<T>(limit: Duration, work: impl FnOnce() -> Result<T>) -> Result<T> {
    within(limit, work)?.ok_or_else(|| error!(Runtime, "the model ran past its timeout ({limit:?})"))
}

/// `None` if `work` was stopped at `limit`.
pub(crate) fn within<T>(limit: Duration, work: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
    // A flag of its own, because setting that of the caller would stop what follows too.
    let (outer, stop) = (interrupt::current().unwrap_or_default(), Arc::new(AtomicBool::new(false)));
    let watch = |elapsed| stop.store(elapsed >= limit || outer.load(Ordering::Relaxed), Ordering::Relaxed);
    match watched(watch, || interrupt::watching(stop.clone(), work)) {
        Err(error) if error.kind() == ErrorKind::Interrupted => interrupt::check().map(|()| None),
        result => result.map(Some),
    }
}

/// Does `work`, while another thread keeps telling `watch` how long it has taken.
pub(crate) fn watched<T>(watch: impl Fn(Duration) + Send, work: impl FnOnce() -> T) -> T {
    let started = Instant::now();
    thread::scope(|scope| {
        let (_running, finished) = mpsc::channel::<()>();
        scope.spawn(move || {
            while finished.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                watch(started.elapsed());
            }
        });
        work()
    })
}
