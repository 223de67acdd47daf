//! Stopping long work, without a thread that watches it.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use umiak_tensor::{Result, ensure};

struct Watch {
    flag: Arc<AtomicBool>,
    should_stop: Box<dyn Fn() -> bool>,
    outer: Option<Rc<Watch>>,
}

impl Watch {
    fn is_stopped(&self) -> bool {
        let is_stopped = self.flag.load(Ordering::Relaxed)
            || self.outer.as_ref().is_some_and(|outer| outer.is_stopped())
            || (self.should_stop)();
        if is_stopped {
            self.flag.store(true, Ordering::Relaxed);
        }
        is_stopped
    }
}

thread_local! {
    static INNERMOST: RefCell<Option<Rc<Watch>>> = const { RefCell::new(None) };
}

fn watch<T>(flag: Arc<AtomicBool>, should_stop: Box<dyn Fn() -> bool>, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Rc<Watch>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            INNERMOST.set(self.0.take());
        }
    }
    let outer = Restore(INNERMOST.take());
    INNERMOST.set(Some(Rc::new(Watch { flag, should_stop, outer: outer.0.clone() })));
    work()
}

/// Runs `work` on this thread; once `flag` is set, its next [`check`] fails.
pub fn watching<T>(flag: Arc<AtomicBool>, work: impl FnOnce() -> T) -> T {
    watch(flag, Box::new(|| false), work)
}

/// Runs `work` on this thread, each of whose checks asks `should_stop`, until that says yes.
pub fn asking<T>(should_stop: impl Fn() -> bool + 'static, work: impl FnOnce() -> T) -> T {
    watch(Arc::default(), Box::new(should_stop), work)
}

/// A flag for work that continues on other threads, if anything can stop this one. A deadline or a Python
/// signal sets it only in a [`check`], so this thread must go on checking while it waits.
pub fn current() -> Option<Arc<AtomicBool>> {
    INNERMOST.with_borrow(|watch| watch.as_ref().map(|watch| watch.flag.clone()))
}

/// Called between steps of anything that can take long.
pub fn check() -> Result<()> {
    // Not borrowed while it is asked, because a Python signal handler may call Umiak.
    let watch = INNERMOST.with_borrow(Clone::clone);
    ensure!(!watch.is_some_and(|watch| watch.is_stopped()), Interrupted, "interrupted");
    Ok(())
}
