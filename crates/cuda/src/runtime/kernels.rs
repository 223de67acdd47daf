//! An engine's kernels: compiled in parallel or read from the disk cache, and loaded once.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use rustc_hash::{FxHashMap, FxHashSet};
use umiak_cache::Cache;
use umiak_gpu::{Device, Function, nvrtc};
use umiak_ir::{Result, interrupt};

use super::locks::lock;
use crate::launch::Source;

pub struct Kernels {
    pub device: Device,
    cache: Cache,
    threads: usize,
    loaded: Mutex<FxHashMap<Source, Arc<Function>>>,
}

impl Kernels {
    pub fn new(device: Device, cache: Cache, threads: usize) -> Self {
        Self { device, cache, threads, loaded: Mutex::default() }
    }

    /// The kernel, which is compiled if need be.
    pub fn get(&self, source: &Source) -> Result<Arc<Function>> {
        if let Some(function) = self.get_without_compiling(source)? {
            return Ok(function);
        }
        let text = source.text();
        let code = nvrtc::compile(&text, self.device.properties)?;
        self.cache.put(&text, &code);
        self.load(source, &code)
    }

    pub fn get_without_compiling(&self, source: &Source) -> Result<Option<Arc<Function>>> {
        if let Some(function) = lock(&self.loaded).get(source) {
            return Ok(Some(function.clone()));
        }
        self.cache.get(&source.text()).map(|code| self.load(source, &code)).transpose()
    }

    fn load(&self, source: &Source, code: &[u8]) -> Result<Arc<Function>> {
        let _entered = self.device.enter()?;
        let function =
            Function::load(self.device, code, &source.entry_point(), source.uses_dynamic_shared_memory)?;
        Ok(lock(&self.loaded).entry(source.clone()).or_insert_with(|| Arc::new(function)).clone())
    }

    /// Makes [`Self::get`] quick for all of these. It uses threads of its own: a pool's threads could, while they
    /// wait, take up a run that needs the caller's lock.
    pub fn load_all<'a>(&self, sources: impl IntoIterator<Item = &'a Source>) -> Result<()> {
        let mut missing: FxHashSet<_> = sources.into_iter().collect();
        missing.retain(|source| !lock(&self.loaded).contains_key(source));
        let (missing, next) = (Vec::from_iter(missing), AtomicUsize::new(0));
        let work = || {
            while let Some(source) = missing.get(next.fetch_add(1, Ordering::Relaxed)) {
                if let Err(error) = interrupt::check().and_then(|()| self.get(source)) {
                    next.store(missing.len(), Ordering::Relaxed);
                    return Err(error);
                }
            }
            Ok(())
        };
        thread::scope(|scope| {
            let helpers: Vec<_> = (1..self.threads.min(missing.len())).map(|_| scope.spawn(work)).collect();
            work()?;
            helpers
                .into_iter()
                .try_for_each(|helper| helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    }
}
