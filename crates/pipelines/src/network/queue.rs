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

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::network::Pixels;
    use crate::pixels::Image;

    /// Delivers one sample of each width, for batches of two, from a caller who came at `since`.
    fn deliver(queue: &Queue, widths: &[usize], since: Instant) -> Arc<Caller> {
        let caller = Arc::new(Caller { answers: mpsc::channel().0, has_left: Arc::default(), since });
        let waiting = |(index, &width): (usize, &usize)| {
            let sample = Sample::new(Pixels::Bytes(Image::filled([1, 1], 0)), [width, 1]);
            (2, Waiting { sample, index, caller: caller.clone() })
        };
        queue.announce();
        queue.deliver(widths.iter().enumerate().map(waiting).collect());
        caller
    }

    fn next_widths(queue: &Queue) -> Vec<usize> {
        queue.next_batch().unwrap().1.iter().map(|waiting| waiting.sample.canvas[0]).collect()
    }

    /// Samples from then never run out of patience.
    fn far_ahead() -> Instant {
        Instant::now() + Duration::from_secs(3600)
    }

    #[test]
    fn a_lone_caller_does_not_wait_for_a_full_batch() {
        let queue = Queue::default();
        deliver(&queue, &[10, 20], far_ahead());
        assert_eq!([next_widths(&queue), next_widths(&queue)], [[20], [10]]);
    }

    #[test]
    fn while_more_is_on_its_way_callers_share_full_batches_and_old_samples_leave_anyway() {
        let queue = Queue::default();
        queue.announce();
        deliver(&queue, &[10, 20], far_ahead());
        deliver(&queue, &[10], far_ahead());
        assert_eq!(next_widths(&queue), [10, 10]);
        deliver(&queue, &[5], Instant::now());
        assert_eq!(next_widths(&queue), [5]);
    }

    #[test]
    fn the_samples_of_a_caller_who_left_are_dropped() {
        let queue = Queue::default();
        deliver(&queue, &[10, 20], Instant::now()).has_left.store(true, Ordering::Relaxed);
        deliver(&queue, &[10], Instant::now());
        assert_eq!(next_widths(&queue), [10]);
    }
}
