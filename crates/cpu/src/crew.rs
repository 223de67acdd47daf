//! Threads that help a caller through the jobs of one step.
//!
//! A step can be as short as ten microseconds, so the caller works too, never waits for a helper to wake, and
//! helpers spin briefly between steps. A work-stealing pool such as Rayon's puts its caller to sleep for each step.

use std::cell::UnsafeCell;
use std::hint::spin_loop;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::memory::Scratch;

/// How long an idle helper spins before it sleeps.
const SPIN: Duration = Duration::from_micros(200);

type Work<'a> = dyn Fn(usize, &mut Scratch) + Sync + 'a;

pub struct Crew {
    board: Arc<Board>,
    /// Started by the first step that is worth sharing.
    helpers: OnceLock<Vec<JoinHandle<()>>>,
    /// Held by the one caller whose jobs are on the board.
    turn: Mutex<()>,
    callers: AtomicUsize,
}

/// Counts as a caller while it lives.
pub struct Visit<'a>(&'a Crew);

/// Has a cache line to itself.
#[derive(Default)]
#[repr(align(128))]
struct Alone<T>(T);

struct Board {
    /// Odd while jobs are on offer.
    round: Alone<AtomicUsize>,
    /// How many helpers may be looking at the offer.
    present: Alone<AtomicUsize>,
    offer: UnsafeCell<Option<Offer>>,
    seats: Vec<Alone<Seat>>,
    has_panicked: AtomicBool,
    is_closed: AtomicBool,
}

// SAFETY: `offer` is written only in even rounds with no helper present, and read only by those present in odd ones.
unsafe impl Sync for Board {}

#[derive(Clone, Copy)]
struct Offer {
    work: &'static Work<'static>,
    jobs: usize,
    threads: usize,
}

#[derive(Default)]
struct Seat {
    /// How many jobs of this thread's share have been taken.
    taken: AtomicUsize,
    is_asleep: AtomicBool,
}

impl Crew {
    /// `threads` includes the caller.
    pub fn new(threads: usize) -> Self {
        let board = Board {
            round: Alone::default(),
            present: Alone::default(),
            offer: UnsafeCell::new(None),
            seats: (0..threads).map(|_| Alone::default()).collect(),
            has_panicked: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
        };
        Self { board: Arc::new(board), helpers: OnceLock::new(), turn: Mutex::new(()), callers: 0.into() }
    }

    pub fn visit(&self) -> Visit<'_> {
        self.callers.fetch_add(1, Relaxed);
        Visit(self)
    }

    /// Those that the system grants.
    fn helpers(&self) -> &[JoinHandle<()>] {
        let start = |seat| {
            let board = self.board.clone();
            thread::Builder::new().name("umiak".into()).spawn(move || board.help(seat)).ok()
        };
        self.helpers.get_or_init(|| (1..self.board.seats.len()).map_while(start).collect())
    }
}

impl Visit<'_> {
    /// Calls `work` once for each job. Every other caller takes the place of one helper.
    pub fn run(&self, jobs: usize, scratch: &mut Scratch, work: &Work) {
        let (crew, board) = (self.0, &*self.0.board);
        let threads = jobs.min((board.seats.len() + 1).saturating_sub(crew.callers.load(Relaxed)));
        let Some(turn) = (threads > 1).then(|| crew.turn.try_lock().ok()).flatten() else {
            return (0..jobs).for_each(|job| work(job, scratch));
        };
        // SAFETY: no helper is left with the reference when this function returns or unwinds.
        let work = unsafe { std::mem::transmute::<&Work, &'static Work<'static>>(work) };
        let (offer, helpers) = (Offer { work, jobs, threads }, crew.helpers());
        board.seats[..threads].iter().for_each(|seat| seat.0.taken.store(0, Relaxed));
        // SAFETY: the round is even, so no helper reads the offer.
        unsafe { *board.offer.get() = Some(offer) };
        board.round.0.fetch_add(1, SeqCst);
        for (helper, seat) in helpers.iter().zip(&board.seats[1..threads]) {
            if seat.0.is_asleep.load(SeqCst) {
                helper.thread().unpark();
            }
        }
        let own = catch_unwind(AssertUnwindSafe(|| board.take_jobs(offer, 0, scratch)));
        board.round.0.fetch_add(1, SeqCst);
        let mut spins = 0u32;
        while board.present.0.load(SeqCst) > 0 {
            spins = spins.saturating_add(1);
            if spins < 1 << 12 { spin_loop() } else { thread::yield_now() }
        }
        let has_helper_panicked = board.has_panicked.swap(false, Relaxed);
        drop(turn);
        own.unwrap_or_else(|panic| resume_unwind(panic));
        assert!(!has_helper_panicked, "a helper thread panicked");
    }
}

impl Board {
    /// A thread starts with its own share, whose data its cache holds from the step before.
    fn take_jobs(&self, Offer { work, jobs, threads }: Offer, seat: usize, scratch: &mut Scratch) {
        for share in (seat..threads).chain(0..seat) {
            let (first, end) = (jobs * share / threads, jobs * (share + 1) / threads);
            loop {
                let job = first + self.seats[share].0.taken.fetch_add(1, Relaxed);
                if job >= end {
                    break;
                }
                work(job, scratch);
            }
        }
    }

    fn help(&self, seat: usize) {
        let (mut scratch, mut last_round, mut last_work) = (Scratch::default(), 0, Instant::now());
        while !self.is_closed.load(SeqCst) {
            let round = self.round.0.load(SeqCst);
            if round % 2 == 1 && round != last_round {
                last_round = round;
                if self.join(round, seat, &mut scratch) {
                    last_work = Instant::now();
                }
            } else if last_work.elapsed() < SPIN {
                spin_loop();
            } else {
                let is_asleep = &self.seats[seat].0.is_asleep;
                is_asleep.store(true, SeqCst);
                if self.round.0.load(SeqCst) == round {
                    thread::park();
                    last_work = Instant::now();
                }
                is_asleep.store(false, SeqCst);
            }
        }
    }

    /// Tells whether the round had a seat for this helper.
    fn join(&self, round: usize, seat: usize, scratch: &mut Scratch) -> bool {
        self.present.0.fetch_add(1, SeqCst);
        // SAFETY: the round is still open, and the caller waits for those present before it changes the offer.
        let offer = (self.round.0.load(SeqCst) == round).then(|| unsafe { *self.offer.get() }).flatten();
        let offer = offer.filter(|offer| seat < offer.threads);
        if let Some(offer) = offer
            && catch_unwind(AssertUnwindSafe(|| self.take_jobs(offer, seat, scratch))).is_err()
        {
            self.has_panicked.store(true, Relaxed);
        }
        let had_seat = offer.is_some();
        self.present.0.fetch_sub(1, SeqCst);
        had_seat
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        self.0.callers.fetch_sub(1, Relaxed);
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.board.is_closed.store(true, SeqCst);
        for helper in self.helpers.take().into_iter().flatten() {
            helper.thread().unpark();
            // A helper catches the panics of its jobs.
            let _ = helper.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_job_runs_once_whoever_calls() {
        let crew = Crew::new(4);
        let call = || {
            let (visit, mut scratch) = (crew.visit(), Scratch::default());
            for jobs in (0..40).cycle().take(400) {
                let counts: Vec<_> = (0..jobs).map(|_| AtomicUsize::new(0)).collect();
                visit.run(jobs, &mut scratch, &|job, _| _ = counts[job].fetch_add(1, Relaxed));
                assert!(counts.iter().all(|count| count.load(Relaxed) == 1));
            }
        };
        thread::scope(|scope| (0..2).for_each(|_| drop(scope.spawn(call))));
    }

    #[test]
    fn idle_helpers_fall_asleep_and_wake_for_the_next_step() {
        let (crew, meeting) = (Crew::new(2), std::sync::Barrier::new(2));
        for _ in 0..2 {
            crew.visit().run(2, &mut Scratch::default(), &|_, _| _ = meeting.wait());
            while !crew.board.seats[1].0.is_asleep.load(SeqCst) {
                thread::sleep(SPIN);
            }
        }
    }
}
