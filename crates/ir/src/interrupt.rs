//! Stopping long work from another thread.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use umiak_tensor::{Result, ensure};

thread_local! {
    static FLAG: RefCell<Option<Arc<AtomicBool>>> = const { RefCell::new(None) };
}

/// Runs `work` on this thread; once `flag` is set, its next [`check`] fails.
pub fn watching<T>(flag: Arc<AtomicBool>, work: impl FnOnce() -> T) -> T {
    let outer = FLAG.replace(Some(flag));
    let result = work();
    FLAG.set(outer);
    result
}

/// The flag that this thread watches, for work that continues on other threads.
pub fn current() -> Option<Arc<AtomicBool>> {
    FLAG.with_borrow(Clone::clone)
}

/// Called between steps of anything that can take long.
pub fn check() -> Result<()> {
    let is_set = FLAG.with_borrow(|flag| flag.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed)));
    ensure!(!is_set, Interrupted, "interrupted");
    Ok(())
}
