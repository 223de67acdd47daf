//! Page-locked host memory.

use std::ptr::{self, NonNull};

use umiak_ir::{Result, error};

use crate::device::Device;
use crate::driver::{Address, call};

const MAPPED_INTO_DEVICE: u32 = 2;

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
