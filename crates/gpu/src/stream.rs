//! Queues of GPU work, and events on them.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use umiak_ir::{Result, threads};

use crate::device::Device;
use crate::driver::{ALLOWS_PDL, Address, CLUSTER_DIMENSION, Handle, LaunchAttribute, LaunchConfig, call};
use crate::kernel::Call;

const NON_BLOCKING: u32 = 1;
const SLEEPS: u32 = 1;
const WITHOUT_TIMING: u32 = 2;

/// How many threads are waiting for a stream.
static WAITING: AtomicUsize = AtomicUsize::new(0);

/// Counts its thread in [`WAITING`].
pub(crate) struct Waiting(());

impl Drop for Waiting {
    fn drop(&mut self) {
        WAITING.fetch_sub(1, Ordering::Relaxed);
    }
}

/// It does not wait for the legacy default stream unless it is told to.
pub struct Stream {
    pub(crate) device: Device,
    pub(crate) handle: Handle,
    /// How many threads may spin while they wait.
    pub(crate) most_spinning: usize,
}

impl Stream {
    pub fn new(device: Device) -> Result<Arc<Self>> {
        let mut handle = Handle::NULL;
        // SAFETY: the pointer is to a live local.
        unsafe { call!(device.driver, cuStreamCreate(&mut handle, NON_BLOCKING))? };
        Ok(Arc::new(Self { device, handle, most_spinning: threads::available().div_ceil(4) }))
    }

    /// The `CUstream`, for other libraries.
    pub fn as_raw(&self) -> *mut c_void {
        self.handle.0
    }

    /// The driver waits by spinning, which is quickest but takes a core. So where several threads wait already, this
    /// one first sleeps until the queued work is done.
    pub(crate) fn begin_waiting(&self) -> Result<Waiting> {
        let (others, waiting) = (WAITING.fetch_add(1, Ordering::Relaxed), Waiting(()));
        // SAFETY: the stream is live.
        if others >= self.most_spinning && unsafe { (self.device.driver.cuStreamQuery)(self.handle) } != 0 {
            let done = Event::with_flags(self.device, SLEEPS | WITHOUT_TIMING)?;
            self.record(&done)?;
            done.wait()?;
        }
        Ok(waiting)
    }

    pub fn synchronize(&self) -> Result<()> {
        let _waiting = self.begin_waiting()?;
        // SAFETY: the stream is live.
        unsafe { call!(self.device.driver, cuStreamSynchronize(self.handle)) }
    }

    /// Queues a copy between any two kinds of memory.
    ///
    /// # Safety
    /// Both ranges must be valid until the copy is done. For unpinned host memory that is on return.
    pub unsafe fn copy(&self, to: Address, from: Address, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the caller vouches for the ranges.
        unsafe { call!(self.device.driver, cuMemcpyAsync(to, from, bytes, self.handle)) }
    }

    /// Queues setting `bytes` bytes to `value`.
    ///
    /// # Safety
    /// The range must be device memory until that is done.
    pub unsafe fn memset(&self, to: Address, value: u8, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the caller vouches for the range.
        unsafe { call!(self.device.driver, cuMemsetD8Async(to, value, bytes, self.handle)) }
    }

    /// Queues a kernel, with PDL where the GPU has it: it may start before the previous one ends.
    ///
    /// # Safety
    /// `params` must be the kernel's argument, and the memory that they name must outlive the run.
    pub unsafe fn launch(&self, Call { function, geometry, params }: Call) -> Result<()> {
        // Every GPU with clusters has PDL, so those in use come first.
        let attributes = [
            LaunchAttribute::new(ALLOWS_PDL, [1, 0, 0]),
            LaunchAttribute::new(CLUSTER_DIMENSION, geometry.cluster().unwrap_or_default()),
        ];
        let config = LaunchConfig {
            grid: geometry.grid.map(|extent| extent as u32),
            block: [geometry.threads as u32, 1, 1],
            shared_bytes: geometry.shared_bytes as u32,
            stream: self.handle,
            attributes: attributes.as_ptr(),
            attribute_count: u32::from(self.device.properties.has_pdl()) + u32::from(geometry.clustered),
        };
        // SAFETY: the configuration points at live locals, and the caller vouches for the parameters.
        unsafe {
            call!(
                self.device.driver,
                cuLaunchKernelEx(&config, function.handle, &params.as_ptr(), ptr::null())
            )
        }
    }

    pub fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { call!(self.device.driver, cuEventRecord(event.handle, self.handle)) }
    }

    /// Makes later work wait for the event's last recording so far. The host does not wait.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { call!(self.device.driver, cuStreamWaitEvent(self.handle, event.handle, 0)) }
    }

    /// Makes later work wait for what is queued on the legacy default stream, by recording `event` there.
    pub fn wait_for_default_stream(&self, event: &Event) -> Result<()> {
        // SAFETY: the event is live.
        unsafe { call!(self.device.driver, cuEventRecord(event.handle, Handle::DEFAULT_STREAM))? };
        self.wait_for(event)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the stream is ours; the driver lets its queued work finish.
        self.device.release(|driver| unsafe { (driver.cuStreamDestroy_v2)(self.handle) });
    }
}

/// A point in a stream's work.
pub struct Event {
    device: Device,
    handle: Handle,
}

impl Event {
    pub fn new(device: Device) -> Result<Self> {
        Self::with_flags(device, 0)
    }

    /// Cheaper to record, but of no use to [`Self::since`].
    pub fn untimed(device: Device) -> Result<Self> {
        Self::with_flags(device, WITHOUT_TIMING)
    }

    fn with_flags(device: Device, flags: u32) -> Result<Self> {
        let mut handle = Handle::NULL;
        // SAFETY: the pointer is to a live local.
        unsafe { call!(device.driver, cuEventCreate(&mut handle, flags))? };
        Ok(Self { device, handle })
    }

    /// Waits until the GPU has reached this point. It returns at once if the event was never recorded.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event is live.
        unsafe { call!(self.device.driver, cuEventSynchronize(self.handle)) }
    }

    /// Waits for this event, and gives the GPU's time from `start` to it.
    pub fn since(&self, start: &Self) -> Result<Duration> {
        self.wait()?;
        let mut milliseconds = 0.0;
        // SAFETY: the pointer is to a live local, and both events are live.
        unsafe {
            call!(self.device.driver, cuEventElapsedTime(&mut milliseconds, start.handle, self.handle))?
        };
        Ok(Duration::from_secs_f32(milliseconds.max(0.0) / 1e3))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours.
        self.device.release(|driver| unsafe { (driver.cuEventDestroy_v2)(self.handle) });
    }
}
