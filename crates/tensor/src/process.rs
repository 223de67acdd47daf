//! State that a forked child cannot inherit.

use std::ops::Deref;
use std::sync::OnceLock;

/// A value that only the process that made it will drop. A forked child leaks its copy, because a destructor
/// that joins threads or frees GPU memory would hang or fail there.
pub struct ProcessBound<T> {
    process: u32,
    /// Taken only by `drop`.
    value: Option<T>,
}

impl<T> ProcessBound<T> {
    pub fn new(value: T) -> Self {
        Self { process: std::process::id(), value: Some(value) }
    }

    /// Whether this process was forked since the value was made.
    pub fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }
}

impl<T> Deref for ProcessBound<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("only `drop` takes the value")
    }
}

impl<T> Drop for ProcessBound<T> {
    fn drop(&mut self) {
        if self.is_inherited() {
            std::mem::forget(self.value.take());
        }
    }
}

/// A value that each process makes for itself, when it first needs it.
///
/// `fork` copies memory but no threads, so a child that used its parent's thread pool, or a lock that another
/// thread held, would wait for ever.
pub struct PerProcess<T> {
    /// That of the first process to ask, then those of its descendants.
    chain: OnceLock<Box<(ProcessBound<T>, PerProcess<T>)>>,
}

impl<T> PerProcess<T> {
    pub const fn new() -> Self {
        Self { chain: OnceLock::new() }
    }

    /// Threads that race may each call `make`: a lock around it could be inherited while it is held.
    pub fn get_or_init(&self, make: impl Fn() -> T) -> &T {
        let (value, descendants) = &**self.chain.get().unwrap_or_else(|| {
            let made = Box::new((ProcessBound::new(make()), Self::new()));
            self.chain.get_or_init(|| made)
        });
        if value.is_inherited() { descendants.get_or_init(make) } else { value }
    }
}

impl<T> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}
