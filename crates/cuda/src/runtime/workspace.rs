//! What one caller needs for itself: a stream, an arena, and buffers for copies to and from the host.

use std::sync::Arc;

use umiak_gpu::{Address, Copier, Device, Event, HostBuffers, Memory, PinnedMemory, Pool, Stream};
use umiak_ir::{DType, Error, Result, Tensor, error};
use umiak_runtime::{Datum, DeviceTensor};

use crate::step::REDUCTION_BLOCKS_PER_MULTIPROCESSOR;

/// Kernels move this many bytes at a time, so every tensor that they get starts at a multiple of it.
pub const VECTOR_BYTES: usize = 16;
/// Keeps a loop that needs nothing from the GPU from queueing work without end.
const MOST_IN_FLIGHT: usize = 256;

/// The prelude's `Fault`.
#[derive(Clone, Copy, bytemuck::AnyBitPattern)]
#[repr(C)]
struct Fault {
    step: u64,
    index: i64,
    extent: i64,
    overflowing_step: u64,
}

/// What must outlive queued work, and knows its steps by their numbers.
pub trait QueuedWork: Send + Sync {
    /// Names the step's operator in `error`, if the step is one of its own.
    fn blame(&self, step: u64, error: &Error) -> Option<Error>;
}

pub struct Workspace {
    pub device: Device,
    pub stream: Arc<Stream>,
    pool: Arc<Pool>,
    arena: Option<Memory>,
    /// One for each block of a reduction that is spread over the GPU.
    counters: Memory,
    fault: PinnedMemory,
    default_stream_mark: Event,
    copier: Copier,
    results: HostBuffers,
    in_flight: Vec<Arc<dyn QueuedWork>>,
}

impl Workspace {
    pub fn new(device: Device, pool: Arc<Pool>, threads: usize) -> Result<Self> {
        let stream = Stream::new(device)?;
        let blocks = device.properties.multiprocessors * REDUCTION_BLOCKS_PER_MULTIPROCESSOR;
        let counters = pool.allocate(blocks * size_of::<u32>(), &stream)?;
        // SAFETY: that is just the counters' memory, which is freed in stream order.
        unsafe { stream.memset(counters.address, 0, counters.bytes)? };
        let mut copier = Copier::new(stream.clone());
        copier.limit_threads(threads);
        Ok(Self {
            device,
            stream,
            pool,
            arena: None,
            counters,
            fault: PinnedMemory::zeroed(device, size_of::<Fault>())?,
            default_stream_mark: Event::untimed(device)?,
            copier,
            results: HostBuffers::default(),
            in_flight: Vec::new(),
        })
    }

    pub fn counters(&self) -> Address {
        self.counters.address
    }

    pub fn fault(&self) -> Address {
        self.fault.address()
    }

    /// Whole vectors, since an atomic update of a small element touches its neighbours.
    pub fn allocate(&self, bytes: usize) -> Result<Memory> {
        self.pool.allocate(bytes.next_multiple_of(VECTOR_BYTES), &self.stream)
    }

    pub fn allocate_tensor(&self, dtype: DType, shape: &[usize]) -> Result<DeviceTensor> {
        Ok(self.allocate(shape.iter().product::<usize>() * dtype.size())?.into_tensor(dtype, shape))
    }

    /// An arena of at least this size, which stays where it is until a larger one is needed.
    pub fn arena(&mut self, bytes: usize) -> Result<Address> {
        if let Some(arena) = self.arena.as_ref().filter(|arena| arena.bytes >= bytes) {
            return Ok(arena.address);
        }
        // Room to spare makes growth rare when sizes vary.
        let spare = if self.arena.take().is_some() { bytes / 4 } else { 0 };
        let arena = self.allocate(bytes + spare).or_else(|_| self.allocate(bytes))?;
        Ok(self.arena.insert(arena).address)
    }

    /// Keeps `work` until all that is queued next has been done.
    pub fn retain(&mut self, work: Arc<dyn QueuedWork>) -> Result<()> {
        if self.in_flight.len() >= MOST_IN_FLIGHT {
            self.finish()?;
        }
        self.in_flight.push(work);
        Ok(())
    }

    /// Makes later work wait for what other libraries have queued on the legacy default stream.
    pub fn follow_default_stream(&self) -> Result<()> {
        self.stream.wait_for_default_stream(&self.default_stream_mark)
    }

    /// Waits for all queued work, and reports what its kernels found wrong.
    pub fn finish(&mut self) -> Result<()> {
        self.stream.synchronize()?;
        let done = std::mem::take(&mut self.in_flight);
        // SAFETY: the stream is idle.
        let report = unsafe { self.fault.bytes() };
        let fault: Fault = bytemuck::pod_read_unaligned(&report[..size_of::<Fault>()]);
        let blame =
            |step, error: Error| done.iter().find_map(|work| work.blame(step, &error)).unwrap_or(error);
        // An overflow comes first, as it may be what spoiled an index.
        let error = match fault {
            Fault { overflowing_step: step @ 1.., .. } => {
                blame(step, error!(Overflow, "its result, or one that leads to it, leaves the range of FP16"))
            }
            Fault { step: step @ 1.., index, extent, .. } => {
                blame(step, error!(Input, "index {index} is out of range for an axis of {extent} elements"))
            }
            _ => return Ok(()),
        };
        report.fill(0);
        Err(error)
    }

    /// `datum` where kernels can read it, which is where it is unless that is the host or an unaligned address.
    pub fn on_device(&mut self, datum: &Datum) -> Result<DeviceTensor> {
        match datum {
            Datum::Device(tensor) if tensor.address().is_multiple_of(VECTOR_BYTES as u64) => {
                Ok(tensor.clone())
            }
            _ => {
                let copy = self.allocate_tensor(datum.dtype(), datum.shape())?;
                // SAFETY: the copy has the datum's size, and is freed in stream order.
                unsafe { self.write(copy.address(), datum)? };
                Ok(copy)
            }
        }
    }

    /// Queues a copy.
    ///
    /// # Safety
    /// `to` must be device memory for all of `from`, and stay so until the queued work is done.
    pub unsafe fn write(&mut self, to: Address, from: &Datum) -> Result<()> {
        // SAFETY: the caller vouches for `to`. Our tensors are freed in stream order, and a run borrows the others.
        unsafe {
            match from {
                Datum::Host(tensor) => self.copier.write(to, tensor.bytes()),
                Datum::Device(tensor) => self.stream.copy(to, tensor.address(), tensor.byte_count()),
            }
        }
    }

    /// Waits for all queued work if `datum` is on the GPU, as [`Self::finish`] does.
    pub fn on_host(&mut self, datum: &Datum) -> Result<Tensor> {
        let tensor = match datum {
            Datum::Host(tensor) => return Ok(tensor.clone()),
            Datum::Device(tensor) => tensor,
        };
        // SAFETY: a device tensor's memory holds all of its elements.
        let fill = |bytes: &mut [u8]| unsafe { self.copier.read(tensor.address(), bytes) };
        let bytes = self.results.filled(tensor.byte_count(), fill)?;
        self.finish()?;
        Tensor::from_bytes(tensor.dtype(), tensor.shape(), bytes)
    }

    /// Copies `from` to the start of `to`.
    pub fn read(&mut self, from: &Datum, to: &mut [u8]) -> Result<()> {
        let to = &mut to[..from.byte_count()];
        match from {
            Datum::Host(tensor) => to.copy_from_slice(tensor.bytes()),
            // SAFETY: a device tensor's memory holds all of its elements.
            Datum::Device(tensor) => unsafe { self.copier.read(tensor.address(), to)? },
        }
        Ok(())
    }
}
