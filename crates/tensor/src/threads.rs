//! The threads that kernels and passes compute on.
//!
//! Nothing uses Rayon's global pool, which a forked child would inherit without its threads.

use std::cell::RefCell;
use std::num::NonZeroUsize;
use std::sync::Arc;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::PerProcess;

/// How many threads this process can keep busy, given its affinity mask and its container's CPU quota.
pub fn available() -> usize {
    std::thread::available_parallelism().map_or(1, NonZeroUsize::get)
}

/// A pool whose threads start when they are first needed, and again in a forked child.
#[derive(Clone)]
pub struct Threads(Arc<Pool>);

struct Pool {
    count: Option<NonZeroUsize>,
    /// `None` if the caller's own thread is all that is wanted, or all that the system grants.
    started: PerProcess<Option<ThreadPool>>,
}

thread_local! {
    static CHOSEN: RefCell<Option<Threads>> = const { RefCell::new(None) };
}

impl Threads {
    /// Without a count, the one pool of [`available`] threads that the whole process shares.
    pub fn new(count: Option<NonZeroUsize>) -> Self {
        static SHARED: PerProcess<Threads> = PerProcess::new();
        let new = || Self(Arc::new(Pool { count, started: PerProcess::new() }));
        if count.is_some() { new() } else { SHARED.get_or_init(new).clone() }
    }

    /// Runs `work` on this thread. The parallel kernels that it calls use these threads.
    pub fn serve<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Threads>);
        impl Drop for Restore {
            fn drop(&mut self) {
                CHOSEN.set(self.0.take());
            }
        }
        let _outer = Restore(CHOSEN.replace(Some(self.clone())));
        work()
    }

    fn pool(&self) -> Option<&ThreadPool> {
        let start = || {
            let count = self.0.count.map_or_else(available, NonZeroUsize::get);
            let builder = ThreadPoolBuilder::new().num_threads(count).thread_name(|_| "umiak".into());
            (count > 1).then(|| builder.build().ok())?
        };
        self.0.started.get_or_init(start).as_ref()
    }
}

/// Runs `work`, and tells it whether it may use Rayon.
pub(crate) fn enter<T: Send>(work: impl FnOnce(bool) -> T + Send) -> T {
    let threads = match CHOSEN.with_borrow(Clone::clone) {
        Some(chosen) => chosen,
        None if rayon::current_thread_index().is_some() => return work(true),
        None => Threads::new(None),
    };
    match threads.pool() {
        Some(pool) => pool.install(|| work(true)),
        None => work(false),
    }
}

/// Calls `work(index, chunk)` for each chunk of `size` items, in parallel.
pub fn for_each_chunk<T: Send>(items: &mut [T], size: usize, work: impl Fn(usize, &mut [T]) + Sync) {
    if items.len() <= size {
        return items.chunks_mut(size).for_each(|chunk| work(0, chunk));
    }
    enter(|is_parallel| {
        if is_parallel {
            items.par_chunks_mut(size).enumerate().for_each(|(index, chunk)| work(index, chunk));
        } else {
            items.chunks_mut(size).enumerate().for_each(|(index, chunk)| work(index, chunk));
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_stays_within_the_chosen_threads() {
        let pool_sizes = |count| {
            let mut seen = [None; 64];
            Threads::new(NonZeroUsize::new(count)).serve(|| {
                for_each_chunk(&mut seen, 1, |_, slot| {
                    slot[0] = rayon::current_thread_index().map(|_| rayon::current_num_threads());
                });
            });
            seen
        };
        assert_eq!(pool_sizes(1), [None; 64]);
        assert_eq!(pool_sizes(3), [Some(3); 64]);
    }
}
