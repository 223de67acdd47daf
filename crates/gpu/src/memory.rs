//! Device memory.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use umiak_ir::{Context, Result};

use crate::device::Device;
use crate::driver::{Address, Driver, Handle, OUT_OF_MEMORY, PoolProperties, call};
use crate::stream::Stream;

const RELEASE_THRESHOLD: u32 = 4;
/// With this much in quarantine, one wait for the whole GPU frees it all.
const MOST_QUARANTINED: usize = 256;
const MOST_QUARANTINED_BYTES: usize = 128 << 20;

/// Where a GPU's memory comes from, for all sessions. Freed memory is kept for reuse until [`Pool::trim`], or until
/// the pool's last user has gone.
pub struct Pool {
    device: Device,
    /// Without one, memory comes straight from the driver, and freeing it waits for the GPU.
    handle: Option<Handle>,
    bytes_in_use: AtomicU64,
    peak_bytes: AtomicU64,
    /// The address and size of dropped memory that a stream unknown to us may still read.
    quarantine: Mutex<Vec<(Address, usize)>>,
}

impl Pool {
    /// The pool of this GPU.
    pub fn shared(device: Device) -> Result<Arc<Self>> {
        static POOLS: Mutex<Vec<Weak<Pool>>> = Mutex::new(Vec::new());
        let _entered = device.enter()?;
        let mut pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
        pools.retain(|pool| pool.strong_count() > 0);
        if let Some(pool) = pools.iter().filter_map(Weak::upgrade).find(|pool| pool.device.id == device.id) {
            return Ok(pool);
        }
        let pool = Arc::new(Self::new(device)?);
        pools.push(Arc::downgrade(&pool));
        Ok(pool)
    }

    pub(crate) fn new(device: Device) -> Result<Self> {
        let (bytes_in_use, peak_bytes, quarantine) = Default::default();
        let mut pool = Self { device, handle: None, bytes_in_use, peak_bytes, quarantine };
        if device.has_memory_pools {
            let properties = PoolProperties {
                allocation_type: 1,
                handle_types: 0,
                location_type: 1,
                device: device.id,
                reserved: [0; 9],
            };
            let mut handle = Handle::NULL;
            // SAFETY: the pointers are to live values of the types that the driver expects.
            unsafe {
                call!(device.driver, cuMemPoolCreate(&mut handle, &properties))?;
                pool.handle = Some(handle);
                call!(device.driver, cuMemPoolSetAttribute(handle, RELEASE_THRESHOLD, &u64::MAX))?;
            }
        }
        Ok(pool)
    }

    /// The memory may be used by later work on `stream`, and by any work once that has been synchronised. Before
    /// it reports that the GPU is full, this gives back what the pool keeps unused.
    pub fn allocate(self: &Arc<Self>, bytes: usize, stream: &Arc<Stream>) -> Result<Memory> {
        let (driver, mut address) = (self.device.driver, 0);
        // SAFETY: the pointer is to a live local, and the handles are live.
        let mut attempt = || unsafe {
            match self.handle {
                Some(pool) => {
                    (driver.cuMemAllocFromPoolAsync)(&mut address, bytes.max(1), pool, stream.handle)
                }
                None => (driver.cuMemAlloc_v2)(&mut address, bytes.max(1)),
            }
        };
        let mut status = attempt();
        if status == OUT_OF_MEMORY {
            stream.synchronize()?;
            self.trim()?;
            status = attempt();
        }
        driver
            .check("cuMemAlloc", status)
            .context(|| format!("cannot allocate {} MiB", bytes.div_ceil(1 << 20)))?;
        let in_use = self.bytes_in_use.fetch_add(bytes as u64, Ordering::Relaxed) + bytes as u64;
        self.peak_bytes.fetch_max(in_use, Ordering::Relaxed);
        Ok(Memory { address, bytes, borrowers: AtomicU8::new(0), stream: stream.clone(), pool: self.clone() })
    }

    /// Returns to the driver the memory whose freeing the host has waited for. Call it when a session has gone.
    pub fn trim(&self) -> Result<()> {
        let _entered = self.device.enter()?;
        self.empty_quarantine();
        // SAFETY: the handle is live.
        self.handle.map_or(Ok(()), |pool| unsafe { call!(self.device.driver, cuMemPoolTrimTo(pool, 0)) })
    }

    /// Of all sessions on this GPU.
    pub fn bytes_in_use(&self) -> u64 {
        self.bytes_in_use.load(Ordering::Relaxed)
    }

    pub fn peak_bytes(&self) -> u64 {
        self.peak_bytes.load(Ordering::Relaxed)
    }

    /// # Safety
    /// `address` must be an allocation of this pool that only work queued on `stream` still uses.
    unsafe fn free_after(&self, driver: &Driver, address: Address, stream: Handle) -> i32 {
        // SAFETY: the caller vouches for the allocation and the stream.
        unsafe {
            if self.handle.is_some() {
                return (driver.cuMemFreeAsync)(address, stream);
            }
            (driver.cuStreamSynchronize)(stream);
            (driver.cuMemFree_v2)(address)
        }
    }

    fn put_in_quarantine(&self, address: Address, bytes: usize) {
        let mut held = self.quarantine.lock().unwrap_or_else(PoisonError::into_inner);
        held.push((address, bytes));
        let held_bytes: usize = held.iter().map(|(_, bytes)| bytes).sum();
        let is_full = held.len() >= MOST_QUARANTINED || held_bytes >= MOST_QUARANTINED_BYTES;
        drop(held);
        if is_full {
            self.empty_quarantine();
        }
    }

    /// The device must be entered.
    fn empty_quarantine(&self) {
        let held = std::mem::take(&mut *self.quarantine.lock().unwrap_or_else(PoisonError::into_inner));
        let driver = self.device.driver;
        // SAFETY: the allocations are ours, and are freed only once every stream has done what was queued.
        unsafe {
            if !held.is_empty() && (driver.cuCtxSynchronize)() == 0 {
                for (address, _) in held {
                    (driver.cuMemFree_v2)(address);
                }
            }
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.device.release(|driver| {
            self.empty_quarantine();
            // SAFETY: every allocation keeps its pool alive, so none is left.
            self.handle.map_or(0, |pool| unsafe { (driver.cuMemPoolDestroy)(pool) })
        });
    }
}

/// Where another library queues its work on memory that it has borrowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Borrower {
    /// The legacy default stream.
    DefaultStream = 1,
    /// Any other. It may be destroyed before the memory is dropped, so nothing can be queued on it.
    OtherStream = 2,
}

/// An allocation, which is freed after the work that was queued on its stream.
pub struct Memory {
    pub address: Address,
    pub bytes: usize,
    /// A set of [`Borrower`]s.
    borrowers: AtomicU8,
    stream: Arc<Stream>,
    pool: Arc<Pool>,
}

impl Memory {
    pub(crate) fn device(&self) -> Device {
        self.pool.device
    }

    /// Notes that another library may have queued work on this memory when it is dropped, so that it is not reused
    /// before that work is done. Our own work on it must from now on be finished before the drop.
    pub fn lend(&self, borrower: Borrower) {
        self.borrowers.fetch_or(borrower as u8, Ordering::Relaxed);
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let (borrowers, pool) = (*self.borrowers.get_mut(), &self.pool);
        pool.bytes_in_use.fetch_sub(self.bytes as u64, Ordering::Relaxed);
        pool.device.release(|driver| {
            if borrowers & Borrower::OtherStream as u8 != 0 {
                pool.put_in_quarantine(self.address, self.bytes);
                return 0;
            }
            let last_user = if borrowers == 0 { self.stream.handle } else { Handle::DEFAULT_STREAM };
            // SAFETY: the allocation is ours, and only that stream's work can still use it.
            unsafe { pool.free_after(driver, self.address, last_user) }
        });
    }
}
