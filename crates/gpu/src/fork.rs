//! CUDA does not survive `fork`: in the child, its calls fail, hang or disturb the parent's work.

use std::sync::atomic::{AtomicBool, Ordering};

use umiak_ir::{Error, error};

static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// Whether this process was forked from one that had opened a GPU. It then lacks the parent's threads, and their
/// locks may be held for ever. [`Device::enter`](crate::Device::enter) fails, and drops leave the GPU alone.
pub fn is_forked() -> bool {
    IS_FORKED.load(Ordering::Relaxed)
}

/// Makes [`is_forked`] true in every later child.
pub(crate) fn watch() {
    #[cfg(unix)]
    {
        extern "C" fn in_child() {
            IS_FORKED.store(true, Ordering::Relaxed);
        }
        static IS_WATCHING: AtomicBool = AtomicBool::new(false);
        if !IS_WATCHING.swap(true, Ordering::Relaxed) {
            // SAFETY: the handler only stores to an atomic, which is allowed in a forked child.
            unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        }
    }
}

pub(crate) fn refusal() -> Error {
    error!(
        Unavailable,
        "CUDA cannot be used in a process that was forked after its parent had used it: make GPU sessions only \
         after the fork, or start workers afresh (in Python, with multiprocessing's \"spawn\" method)"
    )
}
