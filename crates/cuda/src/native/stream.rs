//! Queues of GPU work, and events on them.

use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use umiak_ir::Result;

use super::driver::{CLUSTER_DIMENSION, Handle, LaunchAttribute, LaunchConfig, MAY_START_EARLY, call};
use super::{Address, Call, Device, Replay};

const NON_BLOCKING: u32 = 1;
const WITHOUT_TIMING: u32 = 2;

/// How many threads run a kernel, and with how much dynamic shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub grid: [usize; 3],
    pub threads: usize,
    pub shared_bytes: usize,
    /// Whether blocks that differ only in `y` form a cluster.
    pub clustered: bool,
}

impl Geometry {
    pub fn new(blocks: usize, threads: usize) -> Self {
        Self { grid: [blocks, 1, 1], threads, shared_bytes: 0, clustered: false }
    }

    pub(super) fn cluster(&self) -> [u32; 3] {
        [1, self.grid[1] as u32, 1]
    }
}

pub struct Stream {
    pub(super) device: Device,
    pub(super) handle: Handle,
}

impl Stream {
    pub fn new(device: Device) -> Result<Arc<Self>> {
        let mut handle = Handle::NULL;
        // SAFETY: the pointer is to a live local.
        unsafe { call!(device.driver, cuStreamCreate(&mut handle, NON_BLOCKING))? };
        Ok(Arc::new(Self { device, handle }))
    }

    pub fn synchronize(&self) -> Result<()> {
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

    /// Queues a kernel, which from Hopper on may start before the previous one ends (see `prelude.cuh`).
    ///
    /// # Safety
    /// `params` must be the kernel's `Params`, and the memory that they name must outlive the run.
    pub unsafe fn launch(&self, Call { function, geometry, params }: Call) -> Result<()> {
        let attributes = [
            LaunchAttribute::new(MAY_START_EARLY, [1, 0, 0]),
            LaunchAttribute::new(CLUSTER_DIMENSION, geometry.cluster()),
        ];
        let config = LaunchConfig {
            grid: geometry.grid.map(|extent| extent as u32),
            block: [geometry.threads as u32, 1, 1],
            shared_bytes: geometry.shared_bytes as u32,
            stream: self.handle,
            attributes: attributes.as_ptr(),
            attribute_count: u32::from(self.device.target.starts_kernels_early())
                + u32::from(geometry.clustered),
        };
        // SAFETY: the configuration points at live locals, and the caller vouches for the parameters.
        unsafe {
            call!(
                self.device.driver,
                cuLaunchKernelEx(&config, function.handle, &params.as_ptr(), ptr::null())
            )
        }
    }

    /// # Safety
    /// The kernels and the memory that the graph uses must still be live.
    pub unsafe fn replay(&self, replay: &Replay) -> Result<()> {
        // SAFETY: the caller vouches for what the graph uses.
        unsafe { call!(self.device.driver, cuGraphLaunch(replay.handle, self.handle)) }
    }

    pub fn mark(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { call!(self.device.driver, cuEventRecord(event.handle, self.handle)) }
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

    /// Cheaper to mark, but of no use to [`Self::since`].
    pub fn untimed(device: Device) -> Result<Self> {
        Self::with_flags(device, WITHOUT_TIMING)
    }

    fn with_flags(device: Device, flags: u32) -> Result<Self> {
        let mut handle = Handle::NULL;
        // SAFETY: the pointer is to a live local.
        unsafe { call!(device.driver, cuEventCreate(&mut handle, flags))? };
        Ok(Self { device, handle })
    }

    /// Waits until the GPU has reached this point. It returns at once if the event was never marked.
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
