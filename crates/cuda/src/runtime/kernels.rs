//! A session's kernels: compiled in parallel or read from the disk cache, and loaded once.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, JoinHandle};

use rustc_hash::{FxHashMap, FxHashSet};
use umiak_cache::Cache;
use umiak_gpu::{Device, Function, nvrtc};
use umiak_ir::{Result, interrupt};

use crate::Target;
use crate::codegen::{Launch, Source};

pub struct Kernels {
    device: Device,
    cache: Cache,
    loaded: FxHashMap<Source, Arc<Function>>,
    background: Option<Background>,
}

/// A thread that compiles kernels into the disk cache while stand-ins run.
struct Background {
    /// Each job holds its ticket until it is done.
    jobs: mpsc::Sender<(Source, Arc<()>)>,
    is_cancelled: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

fn machine_code(source: &Source, target: Target, cache: &Cache) -> Result<Vec<u8>> {
    let text = source.text();
    if let Some(code) = cache.get(&text) {
        return Ok(code);
    }
    let code = nvrtc::compile(&text, target)?;
    cache.put(&text, &code);
    Ok(code)
}

impl Kernels {
    pub fn new(device: Device, cache: Cache) -> Self {
        Self { device, cache, loaded: FxHashMap::default(), background: None }
    }

    /// The launch's kernel, which is compiled if need be.
    pub fn get(&mut self, launch: &Launch) -> Result<Arc<Function>> {
        self.load_all([launch])?;
        Ok(self.loaded[&launch.source].clone())
    }

    /// Whether the launch's kernel can be had without compiling.
    pub fn is_at_hand(&self, launch: &Launch) -> bool {
        self.loaded.contains_key(&launch.source) || self.cache.get(&launch.source.text()).is_some()
    }

    pub fn load_all<'a>(&mut self, launches: impl IntoIterator<Item = &'a Launch>) -> Result<()> {
        let mut seen = FxHashSet::default();
        let is_missing =
            |launch: &&'a Launch| !self.loaded.contains_key(&launch.source) && seen.insert(&launch.source);
        let missing: Vec<_> = launches.into_iter().filter(is_missing).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let codes = self.compile_all(&missing)?;
        for (Launch { source, geometry, .. }, code) in missing.into_iter().zip(codes) {
            let function =
                Function::load(self.device, &code, &source.entry_point(), geometry.shared_bytes > 0)?;
            self.loaded.insert(source.clone(), Arc::new(function));
        }
        Ok(())
    }

    /// On threads of its own: a pool's threads could, while they wait, take up a run that needs the caller's lock.
    fn compile_all(&self, launches: &[&Launch]) -> Result<Vec<Vec<u8>>> {
        let (target, flag) = (self.device.properties, interrupt::current().unwrap_or_default());
        let (next, cache) = (AtomicUsize::new(0), &self.cache);
        let codes: Vec<_> = launches.iter().map(|_| OnceLock::new()).collect();
        let work = || {
            loop {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let Some(launch) = launches.get(index) else { break };
                let is_wanted = interrupt::watching(flag.clone(), interrupt::check);
                codes[index]
                    .get_or_init(|| is_wanted.and_then(|()| machine_code(&launch.source, target, cache)));
            }
        };
        thread::scope(|scope| {
            let threads = thread::available_parallelism().map_or(1, usize::from).min(launches.len());
            (1..threads).for_each(|_| drop(scope.spawn(work)));
            work();
        });
        codes.into_iter().filter_map(OnceLock::into_inner).collect()
    }

    /// Puts a kernel into the disk cache soon. A clone of `ticket` lives until then. Without a cache this declines.
    pub fn compile_later(&mut self, source: &Source, ticket: &Arc<()>) -> bool {
        if !self.cache.keeps_entries() {
            return false;
        }
        let background = self.background.get_or_insert_with(|| {
            let (jobs, queue) = mpsc::channel::<(Source, Arc<()>)>();
            let is_cancelled = Arc::new(AtomicBool::new(false));
            let (target, cache, stops) = (self.device.properties, self.cache.clone(), is_cancelled.clone());
            let thread = thread::spawn(move || {
                for (source, _ticket) in queue.into_iter().take_while(|_| !stops.load(Ordering::Relaxed)) {
                    if let Err(error) = machine_code(&source, target, &cache) {
                        log::warn!("{error}");
                    }
                }
            });
            Background { jobs, is_cancelled, thread }
        });
        background.jobs.send((source.clone(), ticket.clone())).is_ok()
    }
}

impl Drop for Kernels {
    /// The process must not exit while a thread is inside NVRTC.
    fn drop(&mut self) {
        if let Some(Background { jobs, is_cancelled, thread }) = self.background.take() {
            is_cancelled.store(true, Ordering::Relaxed);
            drop(jobs);
            drop(thread.join());
        }
    }
}
