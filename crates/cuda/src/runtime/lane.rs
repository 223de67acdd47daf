//! What one run needs for itself: a stream, an arena, and buffers for copies to and from the host.

use std::sync::Arc;

use bytes::Bytes;
use umiak_gpu::{Address, Copier, Device, HostBuffers, Memory, PinnedMemory, Pool, Stream};
use umiak_ir::{Result, error};

use super::loaded::LoadedPlan;

/// Enough for `kernels/reduce.cu`, which needs one for each block of a grid that does not fill the GPU.
const COUNTERS_PER_MULTIPROCESSOR: usize = 4;
/// The size of the prelude's `Fault`.
const FAULT_BYTES: usize = 16;
/// Keeps a loop that needs nothing from the GPU from queueing work without end.
const MOST_IN_FLIGHT: usize = 256;

pub struct Lane {
    pub index: usize,
    pub device: Device,
    pub stream: Arc<Stream>,
    pool: Arc<Pool>,
    arena: Option<Memory>,
    counters: Memory,
    fault: PinnedMemory,
    copier: Copier,
    results: HostBuffers,
    /// Plans with queued work, which must outlive it.
    in_flight: Vec<Arc<LoadedPlan>>,
}

impl Lane {
    pub fn new(index: usize, device: Device, pool: Arc<Pool>) -> Result<Self> {
        let stream = Stream::new(device)?;
        let zeros =
            vec![0; device.properties.multiprocessors * COUNTERS_PER_MULTIPROCESSOR * size_of::<u32>()];
        let (counters, fault) =
            (pool.allocate(zeros.len(), &stream)?, PinnedMemory::zeroed(device, FAULT_BYTES)?);
        let copier = Copier::new(stream.clone());
        let mut lane = Self {
            index,
            device,
            stream,
            pool,
            arena: None,
            counters,
            fault,
            copier,
            results: HostBuffers::default(),
            in_flight: Vec::new(),
        };
        // SAFETY: the counters have the size of `zeros`.
        unsafe { lane.write(lane.counters.address, &zeros)? };
        Ok(lane)
    }

    pub fn arena(&self) -> Address {
        self.arena.as_ref().map_or(0, |arena| arena.address)
    }

    pub fn counters(&self) -> Address {
        self.counters.address
    }

    pub fn fault(&self) -> Address {
        self.fault.address()
    }

    pub fn allocate(&self, bytes: usize) -> Result<Memory> {
        self.pool.allocate(bytes, &self.stream)
    }

    /// Makes the arena large enough for `plan`, and keeps the plan until its work is done.
    pub fn admit(&mut self, plan: &Arc<LoadedPlan>) -> Result<()> {
        if self.arena.as_ref().is_none_or(|arena| arena.bytes < plan.arena_bytes) {
            // Room to spare makes growth rare when sizes vary.
            let spare = if self.arena.take().is_some() { plan.arena_bytes / 4 } else { 0 };
            self.arena =
                Some(self.allocate(plan.arena_bytes + spare).or_else(|_| self.allocate(plan.arena_bytes))?);
        }
        if self.in_flight.len() >= MOST_IN_FLIGHT {
            self.finish()?;
        }
        self.in_flight.push(plan.clone());
        Ok(())
    }

    /// Waits for all queued work, and reports an index that a kernel found out of range.
    pub fn finish(&mut self) -> Result<()> {
        self.stream.synchronize()?;
        let plans = std::mem::take(&mut self.in_flight);
        // SAFETY: the stream is idle.
        let fault = unsafe { self.fault.bytes() };
        let word = |range: std::ops::Range<usize>| {
            fault[range].iter().rev().fold(0, |word, &byte| word << 8 | i64::from(byte))
        };
        let (step, extent, index) = (word(0..4), word(4..8), word(8..16));
        if step == 0 {
            return Ok(());
        }
        fault.fill(0);
        let error = error!(Input, "index {index} is out of range for an axis of {extent} elements");
        Err(match plans.iter().find_map(|plan| plan.origin_of(step as u32)) {
            Some(origin) => error.context(origin),
            None => error,
        })
    }

    pub fn upload(&mut self, bytes: &[u8]) -> Result<Memory> {
        let memory = self.allocate(bytes.len())?;
        // SAFETY: the memory has just that size.
        unsafe { self.write(memory.address, bytes)? };
        Ok(memory)
    }

    /// # Safety
    /// `to` must be device memory for that many bytes, and stay so until the stream's queued work is done.
    pub unsafe fn write(&mut self, to: Address, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for `to`.
        unsafe { self.copier.write(to, bytes) }
    }

    /// Waits for all queued work, as [`Self::finish`] does.
    ///
    /// # Safety
    /// `from` must be device memory for `count` bytes.
    pub unsafe fn read(&mut self, from: Address, count: usize) -> Result<Bytes> {
        // SAFETY: the caller vouches for `from`.
        let bytes = self.results.filled(count, |bytes| unsafe { self.copier.read(from, bytes) })?;
        self.finish()?;
        Ok(bytes)
    }
}
