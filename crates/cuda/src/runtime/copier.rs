//! Copies between host and GPU through pinned buffers, with the host's and the GPU's halves overlapped.

use std::sync::Arc;
use std::thread;

use umiak_ir::Result;

use crate::native::{Address, Device, Event, PinnedMemory, Stream};

/// The host works on one pinned buffer of this size while the GPU works on the other.
const CHUNK_BYTES: usize = 512 << 10;
/// The driver's own staging is as fast for copies up to this size.
const UNSTAGED_BYTES: usize = 64 << 10;
/// One core cannot keep up with the bus, so a copy gets a thread for each share of this size.
const LEAST_SHARE_BYTES: usize = 1 << 20;
const MOST_THREADS: usize = 8;

pub struct Copier {
    device: Device,
    stream: Arc<Stream>,
    most_threads: usize,
    /// One for each thread, made on first use.
    relays: Vec<Relay>,
}

/// Two buffers, each with an event that marks the last copy that used it.
struct Relay([(PinnedMemory, Event); 2]);

impl Copier {
    pub fn new(device: Device, stream: Arc<Stream>) -> Self {
        let most_threads = thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
        Self { device, stream, most_threads, relays: Vec::new() }
    }

    /// # Safety
    /// `to` must be device memory for that many bytes, and stay so until the stream's queued work is done.
    pub unsafe fn write(&mut self, to: Address, bytes: &[u8]) -> Result<()> {
        if bytes.len() <= UNSTAGED_BYTES {
            // SAFETY: the caller vouches for `to`, and the driver has read unpinned memory when it returns.
            return unsafe { self.stream.copy(to, bytes.as_ptr() as Address, bytes.len()) };
        }
        let share = self.share_bytes(bytes.len());
        // SAFETY: each share's address lies as far into `to` as the share does into `bytes`.
        self.share_out(bytes.chunks(share), |relay, stream, index, part| unsafe {
            relay.write(stream, to + (index * share) as Address, part)
        })
    }

    /// # Safety
    /// `from` must be device memory for that many bytes.
    pub unsafe fn read(&mut self, from: Address, bytes: &mut [u8]) -> Result<()> {
        if bytes.len() <= UNSTAGED_BYTES {
            // SAFETY: the caller vouches for `from`, and the driver has filled unpinned memory when it returns.
            return unsafe { self.stream.copy(bytes.as_mut_ptr() as Address, from, bytes.len()) };
        }
        let share = self.share_bytes(bytes.len());
        // SAFETY: as in `write`.
        self.share_out(bytes.chunks_mut(share), |relay, stream, index, part| unsafe {
            relay.read(stream, from + (index * share) as Address, part)
        })
    }

    fn share_bytes(&self, total: usize) -> usize {
        total.div_ceil((total / LEAST_SHARE_BYTES).clamp(1, self.most_threads)).next_multiple_of(CHUNK_BYTES)
    }

    /// Copies the first part on this thread, and each other on a thread of its own.
    fn share_out<Part: Send>(
        &mut self,
        parts: impl ExactSizeIterator<Item = Part>,
        copy: impl Fn(&mut Relay, &Stream, usize, Part) -> Result<()> + Sync,
    ) -> Result<()> {
        let (device, stream) = (self.device, &self.stream);
        while self.relays.len() < parts.len() {
            let buffer = || {
                Ok::<_, umiak_ir::Error>((
                    PinnedMemory::zeroed(device, CHUNK_BYTES)?,
                    Event::untimed(device)?,
                ))
            };
            self.relays.push(Relay([buffer()?, buffer()?]));
        }
        let work = &|(index, (part, relay)): (usize, (Part, &mut Relay))| {
            let _entered = device.enter()?;
            copy(relay, stream, index, part)
        };
        let mut jobs = parts.zip(&mut self.relays).enumerate();
        thread::scope(|scope| {
            let own = jobs.next();
            let helpers: Vec<_> = jobs.map(|job| scope.spawn(move || work(job))).collect();
            own.map_or(Ok(()), work)?;
            helpers
                .into_iter()
                .try_for_each(|helper| helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    }
}

impl Relay {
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
            stream.mark(last_use)?;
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
            stream.mark(last_use)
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
