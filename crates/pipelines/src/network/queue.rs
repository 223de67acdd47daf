//! Samples that wait for a batch, and the rule for when one leaves.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use umiak_ir::{Result, Tensor};

use super::sample::Sample;
use crate::pixels::Size;

/// The longest that a batch waits for samples which other callers have announced.
const PATIENCE: Duration = Duration::from_millis(8);

/// The samples of one call share this.
pub(super) struct Caller {
    pub answers: Sender<(usize, Result<Vec<Tensor>>)>,
    pub has_left: Arc<AtomicBool>,
    pub since: Instant,
}

pub(super) struct Waiting {
    pub sample: Sample,
    /// Its place among the caller's samples.
    pub index: usize,
    pub caller: Arc<Caller>,
}

struct Bucket {
    /// The size of every batch with this canvas.
    rows: usize,
    waiting: VecDeque<Waiting>,
}

#[derive(Default)]
struct State {
    /// None is empty.
    buckets: BTreeMap<Size, Bucket>,
    /// Callers whose samples are on their way.
    announced: usize,
    is_closed: bool,
}

#[derive(Default)]
pub(super) struct Queue {
    state: Mutex<State>,
    changed: Condvar,
}

impl Queue {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn announce(&self) {
        self.lock().announced += 1;
    }

    /// Ends an announcement, with any number of samples, each with the size of its batches.
    pub fn deliver(&self, samples: Vec<(usize, Waiting)>) {
        let mut state = self.lock();
        state.announced -= 1;
        for (rows, waiting) in samples {
            let bucket = state.buckets.entry(waiting.sample.canvas);
            bucket.or_insert_with(|| Bucket { rows, waiting: VecDeque::new() }).waiting.push_back(waiting);
        }
        self.changed.notify_all();
    }

    pub fn close(&self) {
        self.lock().is_closed = true;
        self.changed.notify_all();
    }

    /// Waits for the next batch, and gives its size and its samples. A full batch can leave at once, and so can
    /// any if nothing more is on its way. Of those, the one with the oldest sample goes first, or the widest.
    pub fn next_batch(&self) -> Option<(usize, Vec<Waiting>)> {
        let mut state = self.lock();
        while !state.is_closed {
            let now = Instant::now();
            let due = |bucket: &Bucket| bucket.waiting[0].caller.since + PATIENCE;
            let can_leave = |bucket: &Bucket| {
                state.announced == 0 || bucket.waiting.len() >= bucket.rows || due(bucket) <= now
            };
            let ready = state.buckets.iter().rev().filter(|(_, bucket)| can_leave(bucket));
            if let Some((&canvas, _)) = ready.min_by_key(|(_, bucket)| due(bucket)) {
                let (rows, batch) = state.take(canvas)?;
                if !batch.is_empty() {
                    return Some((rows, batch));
                }
            } else if let Some(due) = state.buckets.values().map(due).min() {
                state = self.changed.wait_timeout(state, due - now).unwrap_or_else(PoisonError::into_inner).0;
            } else {
                state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
            }
        }
        None
    }
}

impl State {
    fn take(&mut self, canvas: Size) -> Option<(usize, Vec<Waiting>)> {
        let Bucket { rows, mut waiting } = self.buckets.remove(&canvas)?;
        let is_wanted = |waiting: &Waiting| !waiting.caller.has_left.load(Ordering::Relaxed);
        let batch = std::iter::from_fn(|| waiting.pop_front()).filter(is_wanted).take(rows).collect();
        if !waiting.is_empty() {
            self.buckets.insert(canvas, Bucket { rows, waiting });
        }
        Some((rows, batch))
    }
}
