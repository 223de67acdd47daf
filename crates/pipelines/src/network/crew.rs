//! The threads for the image work of a pipeline's callers.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};

use umiak_ir::threads::{self, Threads};

/// A lone page is answered sooner if idle cores share its work. With many pages at hand, each keeps to its
/// caller's thread, which wastes less.
pub(crate) struct Crew {
    all: Threads,
    caller_only: Threads,
    /// Up to this many callers get help.
    few: usize,
    callers: AtomicUsize,
}

impl Crew {
    pub fn new(count: usize) -> Self {
        Self {
            all: Threads::new(NonZeroUsize::new(count).filter(|_| count != threads::available())),
            caller_only: Threads::new(Some(NonZeroUsize::MIN)),
            few: (count / 8).max(1),
            callers: AtomicUsize::new(0),
        }
    }

    pub fn serve<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Leave<'a>(&'a AtomicUsize);
        impl Drop for Leave<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Ordering::Relaxed);
            }
        }
        let others = self.callers.fetch_add(1, Ordering::Relaxed);
        let _leave = Leave(&self.callers);
        if others < self.few { self.all.serve(work) } else { self.caller_only.serve(work) }
    }
}
