//! A GPU, and its context.

use std::ffi::CStr;
use std::marker::PhantomData;

use umiak_ir::{ErrorKind, Result, ensure};

use crate::driver::{Driver, Handle, call};
use crate::fork;
use crate::properties::{Properties, Version};

const MULTIPROCESSOR_COUNT: u32 = 16;
const CAPABILITY_MAJOR: u32 = 75;
const CAPABILITY_MINOR: u32 = 76;
const MAX_SHARED_MEMORY_PER_BLOCK_OPT_IN: u32 = 97;
const MEMORY_POOLS_SUPPORTED: u32 = 115;
const NOT_INITIALIZED: i32 = 3;
const OLDEST_CAPABILITY: u32 = 75;

/// One GPU, through the primary context that it shares with other CUDA users in the process.
#[derive(Clone, Copy)]
pub struct Device {
    pub(crate) driver: &'static Driver,
    pub(crate) id: i32,
    context: Handle,
    pub ordinal: usize,
    pub properties: Properties,
    /// Virtual GPUs, and Windows' TCC mode, have none.
    pub(crate) has_memory_pools: bool,
}

/// Keeps a device's context current on this thread. Every call on its streams needs one.
pub struct Entered {
    /// Absent if the context was current already.
    pushed_on: Option<&'static Driver>,
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl Device {
    pub fn open(ordinal: usize) -> Result<Self> {
        if fork::is_forked() {
            return Err(fork::refusal());
        }
        let driver = Driver::get()?;
        // SAFETY: the call has no preconditions.
        let status = unsafe { (driver.cuInit)(0) };
        // This is the driver's answer where another library had started it before a fork.
        if status == NOT_INITIALIZED {
            return Err(fork::refusal().context("the driver does not start. The usual cause"));
        }
        let (mut count, mut id, mut context) = (0, 0, Handle::NULL);
        // SAFETY: the pointer is to a live local.
        let counted = |()| unsafe { call!(driver, cuDeviceGetCount(&mut count)) };
        let started = driver.check("cuInit", status).and_then(counted);
        started
            .map_err(|cause| cause.context("CUDA finds no usable GPU").with_kind(ErrorKind::Unavailable))?;
        fork::watch();
        ensure!(
            ordinal < count as usize,
            Unavailable,
            "there is no GPU number {ordinal}: this machine has {count}"
        );
        // SAFETY: the pointers are to live locals. The context is never released, as making it again is slow.
        unsafe {
            call!(driver, cuDeviceGet(&mut id, ordinal as i32))?;
            call!(driver, cuDevicePrimaryCtxRetain(&mut context, id))?;
        }
        let attribute = |which| {
            let mut value = 0;
            // SAFETY: the pointer is to a live local.
            unsafe { call!(driver, cuDeviceGetAttribute(&mut value, which, id)) }.map(|()| value as u32)
        };
        let (major, minor) = (attribute(CAPABILITY_MAJOR)?, attribute(CAPABILITY_MINOR)?);
        let properties = Properties {
            capability: 10 * major + minor,
            multiprocessors: attribute(MULTIPROCESSOR_COUNT)? as usize,
            shared_bytes: attribute(MAX_SHARED_MEMORY_PER_BLOCK_OPT_IN)? as usize,
        };
        ensure!(
            properties.capability >= OLDEST_CAPABILITY,
            Unavailable,
            "Umiak needs compute capability 7.5 or later, and this GPU has {major}.{minor}"
        );
        let has_memory_pools = attribute(MEMORY_POOLS_SUPPORTED)? != 0;
        Ok(Self { driver, id, context, ordinal, properties, has_memory_pools })
    }

    /// Where the context is current already, this only reads a thread-local. In a forked child it fails, so call it
    /// before taking any lock.
    pub fn enter(&self) -> Result<Entered> {
        if fork::is_forked() {
            return Err(fork::refusal());
        }
        let mut current = Handle::NULL;
        // SAFETY: the pointer is to a live local.
        unsafe { call!(self.driver, cuCtxGetCurrent(&mut current))? };
        let must_push = current != self.context;
        if must_push {
            // SAFETY: the context is retained for the life of the process.
            unsafe { call!(self.driver, cuCtxPushCurrent_v2(self.context))? };
        }
        Ok(Entered { pushed_on: must_push.then_some(self.driver), _stays_on_its_thread: PhantomData })
    }

    /// Destroys an object of this device, from any thread. A failure here has no remedy.
    pub(crate) fn release(&self, destroy: impl FnOnce(&Driver) -> i32) {
        if let Ok(_entered) = self.enter() {
            destroy(self.driver);
        }
    }

    /// Waits for the work that other libraries have queued on the legacy default stream.
    pub fn await_default_stream(&self) -> Result<()> {
        // SAFETY: that stream is always live.
        unsafe { call!(self.driver, cuStreamSynchronize(Handle::DEFAULT_STREAM)) }
    }

    pub fn name(&self) -> Result<String> {
        let mut name = [0u8; 256];
        // SAFETY: the driver writes at most 255 bytes, so the text stays terminated.
        unsafe { call!(self.driver, cuDeviceGetName(name.as_mut_ptr().cast(), 255, self.id))? };
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
    }

    /// The newest version of CUDA that the driver runs.
    pub fn driver_version(&self) -> Result<Version> {
        self.driver.version()
    }

    /// Its name, its compute capability and its driver.
    pub fn describe(&self) -> Result<String> {
        let (name, driver, capability) = (self.name()?, self.driver_version()?, self.properties.capability);
        Ok(format!(
            "{name} (compute capability {}.{}), driver for CUDA {driver}",
            capability / 10,
            capability % 10
        ))
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        let Some(driver) = self.pushed_on.filter(|_| !fork::is_forked()) else { return };
        let mut popped = Handle::NULL;
        // SAFETY: this undoes the push that made the guard, on the same thread.
        unsafe { (driver.cuCtxPopCurrent_v2)(&mut popped) };
    }
}
