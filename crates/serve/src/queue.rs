//! A bounded number of requests, which take turns at a fixed number of workers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use umiak_ir::interrupt;

use crate::failure::{Failure, Outcome};

pub struct Queue {
    places: Arc<Semaphore>,
    workers: Arc<Semaphore>,
    place_count: usize,
    worker_count: usize,
}

impl Queue {
    pub fn new(workers: usize, waiting: usize) -> Self {
        let worker_count = workers.max(1);
        let place_count = worker_count.saturating_add(waiting).min(Semaphore::MAX_PERMITS);
        let [places, workers] = [place_count, worker_count].map(|count| Arc::new(Semaphore::new(count)));
        Self { places, workers, place_count, worker_count }
    }

    pub fn accepted(&self) -> usize {
        self.place_count - self.places.available_permits()
    }

    pub fn busy_workers(&self) -> usize {
        self.worker_count - self.workers.available_permits()
    }

    pub fn worker_count(&self) -> usize {
        self.worker_count
    }

    /// Fails at once if the queue is full.
    pub fn enter(&self) -> Outcome<Place> {
        let place = self.places.clone().try_acquire_owned().map_err(|_| {
            Failure::unavailable(format!("the server is busy with {} requests; try again", self.place_count))
        })?;
        Ok(Place { place: Arc::new(place), workers: self.workers.clone(), has_left: Arc::default() })
    }
}

/// One request's place in the queue. Dropping it interrupts the request's work.
pub struct Place {
    /// Running work holds it too, so that clients who leave cannot start threads without bound.
    place: Arc<OwnedSemaphorePermit>,
    workers: Arc<Semaphore>,
    has_left: Arc<AtomicBool>,
}

impl Place {
    /// Runs light work, such as parsing, without waiting for a worker. A bad request then fails at once.
    pub async fn prepare<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Outcome<T> + Send + 'static,
    ) -> Outcome<T> {
        let (place, has_left) = (self.place.clone(), self.has_left.clone());
        let thread = tokio::task::spawn_blocking(move || {
            let _place = place;
            interrupt::watching(has_left, work)
        });
        thread.await.unwrap_or_else(|_| Err(Failure::internal("the work ended unexpectedly")))
    }

    /// Runs work on a worker. Workers are handed out in the order in which they were asked for.
    pub async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Outcome<T> + Send + 'static,
    ) -> Outcome<T> {
        let worker = self.workers.clone().acquire_owned().await;
        self.prepare(move || {
            let _worker = worker;
            work()
        })
        .await
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.has_left.store(true, Ordering::Relaxed);
    }
}
