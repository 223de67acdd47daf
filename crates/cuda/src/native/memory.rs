//! Device memory and pinned host memory.

use std::ptr::{self, NonNull};
use std::sync::Arc;

use umiak_ir::{Context, Result, error};

use super::driver::{Handle, PoolProperties, call};
use super::{Address, Device, Stream};

const RELEASE_THRESHOLD: u32 = 4;
const USED_NOW: u32 = 7;
const USED_AT_MOST: u32 = 8;
const MAPPED_INTO_DEVICE: u32 = 2;

/// Where one session's device memory comes from. Freed memory is kept for reuse until [`Pool::trim`].
pub struct Pool {
    device: Device,
    handle: Handle,
}

impl Pool {
    pub fn new(device: Device) -> Result<Arc<Self>> {
        let properties = PoolProperties {
            allocation_type: 1,
            handle_types: 0,
            location_type: 1,
            device: device.id,
            reserved: [0; 9],
        };
        let mut pool = Self { device, handle: Handle::NULL };
        // SAFETY: the pointers are to live values of the types that the driver expects.
        unsafe {
            call!(device.driver, cuMemPoolCreate(&mut pool.handle, &properties))?;
            call!(device.driver, cuMemPoolSetAttribute(pool.handle, RELEASE_THRESHOLD, &u64::MAX))?;
        }
        Ok(Arc::new(pool))
    }

    /// The memory may be used by later work on `stream`, and by any work once that has been synchronised.
    pub fn allocate(self: &Arc<Self>, bytes: usize, stream: &Arc<Stream>) -> Result<Memory> {
        let mut address = 0;
        // SAFETY: the pointer is to a live local, and the handles are live.
        unsafe {
            call!(
                self.device.driver,
                cuMemAllocFromPoolAsync(&mut address, bytes.max(1), self.handle, stream.handle)
            )
        }
        .context(|| format!("cannot allocate {} MiB", bytes.div_ceil(1 << 20)))?;
        Ok(Memory { address, bytes, stream: stream.clone(), _pool: self.clone() })
    }

    /// Returns unused memory to the driver.
    pub fn trim(&self) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { call!(self.device.driver, cuMemPoolTrimTo(self.handle, 0)) }
    }

    pub fn bytes_in_use(&self) -> Result<u64> {
        self.attribute(USED_NOW)
    }

    pub fn peak_bytes(&self) -> Result<u64> {
        self.attribute(USED_AT_MOST)
    }

    fn attribute(&self, which: u32) -> Result<u64> {
        let mut value = 0;
        // SAFETY: the pointer is to a live local of the attribute's type.
        unsafe { call!(self.device.driver, cuMemPoolGetAttribute(self.handle, which, &mut value))? };
        Ok(value)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: every allocation keeps its pool alive, so none is left.
        self.device.release(|driver| unsafe { (driver.cuMemPoolDestroy)(self.handle) });
    }
}

/// An allocation, which is freed after the work that was queued on its stream.
pub struct Memory {
    pub address: Address,
    pub bytes: usize,
    stream: Arc<Stream>,
    _pool: Arc<Pool>,
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the allocation is ours, and the stream is live.
        self.stream
            .device
            .release(|driver| unsafe { (driver.cuMemFreeAsync)(self.address, self.stream.handle) });
    }
}

/// Page-locked host memory, which the GPU reads and writes at the same address.
pub struct PinnedMemory {
    device: Device,
    start: NonNull<u8>,
    bytes: usize,
}

// SAFETY: this owns its memory, like a `Box<[u8]>`.
unsafe impl Send for PinnedMemory {}

impl PinnedMemory {
    pub fn zeroed(device: Device, bytes: usize) -> Result<Self> {
        let mut start = ptr::null_mut();
        // SAFETY: the pointer is to a live local, and on success it points at `bytes` writable bytes.
        unsafe {
            call!(device.driver, cuMemHostAlloc(&mut start, bytes, MAPPED_INTO_DEVICE))?;
            start.write_bytes(0, bytes);
        }
        let start = NonNull::new(start).ok_or_else(|| error!(Runtime, "cannot pin {bytes} bytes"))?;
        Ok(Self { device, start, bytes })
    }

    pub fn address(&self) -> Address {
        self.start.as_ptr() as Address
    }

    /// # Safety
    /// No queued work may use this memory while the slice lives.
    pub unsafe fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the memory is ours and initialised, and the caller keeps the GPU off it.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.bytes) }
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        // SAFETY: the allocation is ours, and freeing waits for work that uses it.
        self.device.release(|driver| unsafe { (driver.cuMemFreeHost)(self.start.as_ptr()) });
    }
}
