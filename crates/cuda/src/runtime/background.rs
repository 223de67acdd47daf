//! Threads that compile and load kernels while stand-ins run.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread::{self, JoinHandle};

use umiak_ir::Result;

use super::locks::lock;

type Job = Box<dyn FnOnce() -> Result<()> + Send>;

pub struct Background {
    thread_count: usize,
    progress: Arc<Progress>,
    /// Started by the first job.
    workers: OnceLock<Workers>,
}

#[derive(Default)]
struct Progress {
    finished_jobs: AtomicUsize,
    is_cancelled: AtomicBool,
}

struct Workers {
    jobs: mpsc::Sender<Job>,
    threads: Vec<JoinHandle<()>>,
}

impl Background {
    /// It leaves most of the `available` threads to the callers.
    pub fn new(available: usize) -> Self {
        Self { thread_count: (available / 4).clamp(1, 4), progress: Arc::default(), workers: OnceLock::new() }
    }

    /// Grows whenever a stand-in may have become needless.
    pub fn finished_jobs(&self) -> usize {
        self.progress.finished_jobs.load(Ordering::Acquire)
    }

    /// A job that fails only costs speed.
    pub fn push(&self, job: impl FnOnce() -> Result<()> + Send + 'static) {
        drop(self.workers.get_or_init(|| self.start()).jobs.send(Box::new(job)));
    }

    fn start(&self) -> Workers {
        let (jobs, queue) = mpsc::channel::<Job>();
        let queue = Arc::new(Mutex::new(queue));
        let mut threads = Vec::new();
        for _ in 0..self.thread_count {
            let (queue, progress) = (queue.clone(), self.progress.clone());
            let next = move || lock(&queue).recv().ok();
            threads.push(thread::spawn(move || {
                while let Some(job) = next().filter(|_| !progress.is_cancelled.load(Ordering::Relaxed)) {
                    if let Err(error) = job() {
                        log::warn!("{error}");
                    }
                    progress.finished_jobs.fetch_add(1, Ordering::Release);
                }
            }));
        }
        Workers { jobs, threads }
    }
}

impl Drop for Background {
    /// The process must not exit while a thread is inside NVRTC.
    fn drop(&mut self) {
        let Some(workers) = self.workers.take() else { return };
        if umiak_gpu::is_forked() {
            // The threads exist only in the parent.
            return std::mem::forget(workers);
        }
        self.progress.is_cancelled.store(true, Ordering::Relaxed);
        drop(workers.jobs);
        workers.threads.into_iter().for_each(|thread| drop(thread.join()));
    }
}
