//! A bounded number of contexts, lent to one thread at a time.

use std::cell::Cell;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use umiak_ir::{Result, interrupt};

/// How often a waiting caller looks for an interruption.
const POLL: Duration = Duration::from_millis(10);

thread_local! {
    /// How many items of any pool this thread has borrowed.
    static BORROWED: Cell<usize> = const { Cell::new(0) };
}

pub struct Pool<T> {
    most: usize,
    state: Mutex<State<T>>,
    returned: Condvar,
}

struct State<T> {
    /// The last is the warmest.
    idle: Vec<T>,
    lent: usize,
    waiting: usize,
}

impl<T> Pool<T> {
    pub fn new(most: usize) -> Self {
        let state = State { idle: Vec::new(), lent: 0, waiting: 0 };
        Self { most: most.max(1), state: Mutex::new(state), returned: Condvar::new() }
    }

    /// Lends `work` an idle item, or a new one, or waits for one. An item is discarded if `work` panics.
    pub fn lend<R>(
        &self,
        make: impl FnOnce() -> Result<T>,
        work: impl FnOnce(&mut T) -> Result<R>,
    ) -> Result<R> {
        let idle = self.reserve()?;
        let mut loan = Loan { pool: self, returned: None };
        let mut item = idle.map_or_else(make, Ok)?;
        let result = work(&mut item);
        loan.returned = Some(item);
        result
    }

    fn reserve(&self) -> Result<Option<T>> {
        let mut state = self.lock();
        // A thread that already has a loan could be waiting for itself: Rayon's threads take up other jobs
        // while they wait for a kernel.
        while state.lent >= self.most && BORROWED.get() == 0 {
            drop(state);
            interrupt::check()?;
            state = self.lock();
            state.waiting += 1;
            let waited = self.returned.wait_timeout_while(state, POLL, |state| state.lent >= self.most);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            state.waiting -= 1;
        }
        state.lent += 1;
        BORROWED.set(BORROWED.get() + 1);
        Ok(state.idle.pop())
    }

    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Loan<'a, T> {
    pool: &'a Pool<T>,
    returned: Option<T>,
}

impl<T> Drop for Loan<'_, T> {
    fn drop(&mut self) {
        BORROWED.set(BORROWED.get() - 1);
        let mut state = self.pool.lock();
        state.lent -= 1;
        if state.lent + state.idle.len() < self.pool.most {
            state.idle.extend(self.returned.take());
        }
        // Waking nobody would still cost a system call.
        if state.waiting > 0 {
            self.pool.returned.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::thread;

    use umiak_ir::ErrorKind;

    use super::*;

    #[test]
    fn callers_run_side_by_side_on_no_more_items_than_the_bound() {
        let (pool, made, pairs) = (Pool::new(2), AtomicUsize::new(0), Barrier::new(2));
        let call = || pool.lend(|| Ok(made.fetch_add(1, Ordering::Relaxed)), |_| Ok(pairs.wait()));
        thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(call))));
        assert_eq!(made.into_inner(), 2);
    }

    #[test]
    fn a_wait_can_be_interrupted_and_a_thread_never_waits_for_itself() -> Result<()> {
        let pool = Pool::new(1);
        let borrow = || pool.lend(|| Ok(()), |()| Ok(()));
        let while_lent = |_: &mut ()| {
            let other = thread::scope(|scope| scope.spawn(|| interrupt::asking(|| true, borrow)).join());
            assert_eq!(other.unwrap().unwrap_err().kind(), ErrorKind::Interrupted);
            borrow()
        };
        pool.lend(|| Ok(()), while_lent)?;
        assert_eq!(pool.lock().idle.len(), 1);
        Ok(())
    }
}
