//! Copies between host and GPU through pinned buffers, with the host's and the GPU's halves overlapped.

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use umiak_ir::{Context, Result, error};

use crate::device::Device;
use crate::driver::Address;
use crate::fork;
use crate::pinned::PinnedMemory;
use crate::stream::{Event, Stream};

/// The host works on one pinned buffer of this size while the GPU works on the other.
const CHUNK_BYTES: usize = 512 << 10;
/// The driver's own staging is as fast for copies up to this size.
const UNSTAGED_BYTES: usize = 64 << 10;
/// One core cannot keep up with the bus, so a copy gets a thread for each share of this size.
const LEAST_SHARE_BYTES: usize = 1 << 20;
const MOST_THREADS: usize = 8;

/// Copies in the order of one stream.
pub struct Copier {
    stream: Arc<Stream>,
    most_threads: usize,
    /// For the calling thread's share. It and the helpers are made on first use, and kept.
    relay: Option<Relay>,
    helpers: Vec<Helper>,
}

/// Two buffers, each with an event that marks the last copy that used it.
struct Relay([(PinnedMemory, Event); 2]);

/// A thread with a relay of its own, which sleeps between copies.
struct Helper {
    shares: mpsc::Sender<Transfer>,
    outcomes: mpsc::Receiver<Result<()>>,
    thread: JoinHandle<()>,
}

#[derive(Clone, Copy)]
enum Direction {
    ToDevice,
    ToHost,
}

/// A copy or a share of one. The host's side is an address because helpers outlive the borrow.
#[derive(Clone, Copy)]
struct Transfer {
    direction: Direction,
    host: Address,
    device: Address,
    bytes: usize,
}

impl Copier {
    pub fn new(stream: Arc<Stream>) -> Self {
        let most_threads = thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
        Self { stream, most_threads, relay: None, helpers: Vec::new() }
    }

    /// Uses at most this many threads, counting the caller's.
    pub fn limit_threads(&mut self, threads: usize) {
        self.most_threads = threads.clamp(1, MOST_THREADS);
    }

    /// Queues a copy to the GPU. `bytes` have been read on return.
    ///
    /// # Safety
    /// `to` must be device memory for that many bytes, and stay so until the stream's queued work is done.
    pub unsafe fn write(&mut self, to: Address, bytes: &[u8]) -> Result<()> {
        let host = bytes.as_ptr() as Address;
        if bytes.len() <= UNSTAGED_BYTES {
            // SAFETY: the caller vouches for `to`, and the driver has read unpinned memory when it returns.
            return unsafe { self.stream.copy(to, host, bytes.len()) };
        }
        // SAFETY: the caller vouches for `to`, and `bytes` is borrowed until the return.
        unsafe {
            self.share_out(Transfer { direction: Direction::ToDevice, host, device: to, bytes: bytes.len() })
        }
    }

    /// Copies from the GPU, after the stream's queued work. `bytes` are filled on return.
    ///
    /// # Safety
    /// `from` must be device memory for that many bytes.
    pub unsafe fn read(&mut self, from: Address, bytes: &mut [u8]) -> Result<()> {
        let (host, _waiting) = (bytes.as_mut_ptr() as Address, self.stream.begin_waiting()?);
        if bytes.len() <= UNSTAGED_BYTES {
            // SAFETY: the caller vouches for `from`, and the driver has filled unpinned memory when it returns.
            return unsafe { self.stream.copy(host, from, bytes.len()) };
        }
        // SAFETY: the caller vouches for `from`, and `bytes` is borrowed until the return.
        unsafe {
            self.share_out(Transfer { direction: Direction::ToHost, host, device: from, bytes: bytes.len() })
        }
    }

    /// Copies the first share on this thread, and each other on a helper. All are done with the host's memory on
    /// return, also after a failure.
    ///
    /// # Safety
    /// As for [`Relay::transfer`].
    unsafe fn share_out(&mut self, whole: Transfer) -> Result<()> {
        let threads = (whole.bytes / LEAST_SHARE_BYTES).clamp(1, self.most_threads);
        let share_bytes = whole.bytes.div_ceil(threads).next_multiple_of(CHUNK_BYTES);
        let share = |index: usize| {
            let start = index * share_bytes;
            let (host, device) = (whole.host + start as Address, whole.device + start as Address);
            Transfer { host, device, bytes: share_bytes.min(whole.bytes - start), ..whole }
        };
        let helper_count = whole.bytes.div_ceil(share_bytes) - 1;
        while self.helpers.len() < helper_count {
            self.helpers.push(Helper::start(self.stream.clone())?);
        }
        let relay = match &mut self.relay {
            Some(relay) => relay,
            none => none.insert(Relay::new(self.stream.device)?),
        };
        let helpers = &self.helpers[..helper_count];
        for (index, helper) in helpers.iter().enumerate() {
            // A helper that has gone is reported below.
            helper.shares.send(share(index + 1)).ok();
        }
        // SAFETY: the share lies within `whole`, and no other overlaps it.
        let mut outcome = unsafe { relay.transfer(&self.stream, share(0)) };
        for helper in helpers {
            let theirs =
                helper.outcomes.recv().unwrap_or_else(|_| Err(error!(Runtime, "a copying thread ended")));
            outcome = outcome.and(theirs);
        }
        outcome
    }
}

impl Drop for Copier {
    /// The process must not exit while a thread is inside the driver.
    fn drop(&mut self) {
        let helpers = std::mem::take(&mut self.helpers);
        if fork::is_forked() {
            return std::mem::forget(helpers);
        }
        for Helper { shares, thread, .. } in helpers {
            drop(shares);
            drop(thread.join());
        }
    }
}

impl Helper {
    fn start(stream: Arc<Stream>) -> Result<Self> {
        let mut relay = Relay::new(stream.device)?;
        let ((shares, queue), (report, outcomes)) = (mpsc::channel(), mpsc::channel());
        let work = move || {
            for share in queue {
                // SAFETY: `share_out` sends only valid shares, and waits for their outcomes.
                let copy = |_entered| unsafe { relay.transfer(&stream, share) };
                report.send(stream.device.enter().and_then(copy)).ok();
            }
        };
        let thread = thread::Builder::new().name("umiak-copy".into()).spawn(work);
        Ok(Self { shares, outcomes, thread: thread.context(|| "cannot start a copying thread")? })
    }
}

impl Relay {
    fn new(device: Device) -> Result<Self> {
        let buffer =
            || -> Result<_> { Ok((PinnedMemory::zeroed(device, CHUNK_BYTES)?, Event::untimed(device)?)) };
        Ok(Self([buffer()?, buffer()?]))
    }

    /// # Safety
    /// Both ranges must be valid, and nothing else may use the host's in a conflicting way until the return.
    unsafe fn transfer(&mut self, stream: &Stream, transfer: Transfer) -> Result<()> {
        let Transfer { direction, host, device, bytes } = transfer;
        // SAFETY: the caller vouches for both ranges.
        unsafe {
            match direction {
                Direction::ToDevice => {
                    self.write(stream, device, std::slice::from_raw_parts(host as _, bytes))
                }
                Direction::ToHost => {
                    self.read(stream, device, std::slice::from_raw_parts_mut(host as _, bytes))
                }
            }
        }
    }

    /// # Safety
    /// As for [`Copier::write`].
    unsafe fn write(&mut self, stream: &Stream, to: Address, bytes: &[u8]) -> Result<()> {
        for (index, chunk) in bytes.chunks(CHUNK_BYTES).enumerate() {
            let (buffer, last_use) = &mut self.0[index % 2];
            last_use.wait()?;
            // SAFETY: the buffer's last copy is done, and the caller vouches for `to`.
            unsafe {
                buffer.bytes()[..chunk.len()].copy_from_slice(chunk);
                stream.copy(to + (index * CHUNK_BYTES) as Address, buffer.address(), chunk.len())?;
            }
            stream.record(last_use)?;
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Copier::read`].
    unsafe fn read(&mut self, stream: &Stream, from: Address, bytes: &mut [u8]) -> Result<()> {
        let total = bytes.len();
        let request = |relay: &Self, index: usize| {
            let ((buffer, last_use), start) = (&relay.0[index % 2], index * CHUNK_BYTES);
            // SAFETY: the range lies within `from`, and the buffer's previous contents have been taken.
            unsafe {
                stream.copy(
                    buffer.address(),
                    from + start as Address,
                    CHUNK_BYTES.min(total.saturating_sub(start)),
                )?
            };
            stream.record(last_use)
        };
        request(self, 0)?;
        for (index, chunk) in bytes.chunks_mut(CHUNK_BYTES).enumerate() {
            request(self, index + 1)?;
            let (buffer, last_use) = &mut self.0[index % 2];
            last_use.wait()?;
            // SAFETY: the buffer's last copy is done.
            chunk.copy_from_slice(unsafe { &buffer.bytes()[..chunk.len()] });
        }
        Ok(())
    }
}
