//! Bounding the time that a model may run.

use std::time::{Duration, Instant};

use umiak_ir::{ErrorKind, Result, error, interrupt};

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
    let started = Instant::now();
    match interrupt::asking(move || started.elapsed() >= limit, work) {
        Err(error) if error.kind() == ErrorKind::Interrupted => interrupt::check().map(|()| None),
        result => result.map(Some),
    }
}
