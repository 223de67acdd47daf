//! A GPU, and the kernels loaded on it.

use std::ffi::{CStr, CString};
use std::marker::PhantomData;

use umiak_ir::{ErrorKind, Result, ensure, error};

use super::driver::{Driver, Handle, call};
use crate::Target;

const MULTIPROCESSOR_COUNT: u32 = 16;
const CAPABILITY_MAJOR: u32 = 75;
const CAPABILITY_MINOR: u32 = 76;
const MAX_SHARED_MEMORY_PER_BLOCK_OPT_IN: u32 = 97;
const MAX_DYNAMIC_SHARED_BYTES: u32 = 8;
const OLDEST_CAPABILITY: u32 = 75;

/// One GPU, through the primary context that it shares with other CUDA users in the process.
#[derive(Clone, Copy)]
pub struct Device {
    pub(super) driver: &'static Driver,
    pub(super) id: i32,
    context: Handle,
    pub ordinal: usize,
    pub target: Target,
}

/// Keeps a device's context current on this thread. Every call on its streams needs one.
pub struct Entered(&'static Driver, PhantomData<*const ()>);

impl Device {
    pub fn open(ordinal: usize) -> Result<Self> {
        let driver = Driver::get()?;
        let (mut count, mut id, mut context) = (0, 0, Handle::NULL);
        // SAFETY: the pointer is to a live local.
        unsafe { call!(driver, cuInit(0)).and_then(|()| call!(driver, cuDeviceGetCount(&mut count))) }
            .map_err(|cause| {
                cause.context("the CUDA back end finds no usable GPU").with_kind(ErrorKind::Unavailable)
            })?;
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
        let target = Target {
            capability: 10 * major + minor,
            multiprocessors: attribute(MULTIPROCESSOR_COUNT)? as usize,
            shared_bytes: attribute(MAX_SHARED_MEMORY_PER_BLOCK_OPT_IN)? as usize,
        };
        ensure!(
            target.capability >= OLDEST_CAPABILITY,
            Unavailable,
            "the CUDA back end needs compute capability 7.5 or later, and this GPU has {major}.{minor}"
        );
        Ok(Self { driver, id, context, ordinal, target })
    }

    pub fn enter(&self) -> Result<Entered> {
        // SAFETY: the context is retained for the life of the process.
        unsafe { call!(self.driver, cuCtxPushCurrent_v2(self.context))? };
        Ok(Entered(self.driver, PhantomData))
    }

    /// Destroys an object of this device, from any thread. A failure here has no remedy.
    pub(super) fn release(&self, destroy: impl FnOnce(&Driver) -> i32) {
        if let Ok(_entered) = self.enter() {
            destroy(self.driver);
        }
    }

    /// Waits for the work that other libraries have queued on the legacy default stream.
    pub fn await_default_stream(&self) -> Result<()> {
        // SAFETY: the null handle names that stream.
        unsafe { call!(self.driver, cuStreamSynchronize(Handle::NULL)) }
    }

    pub fn name(&self) -> Result<String> {
        let mut name = [0u8; 256];
        // SAFETY: the driver writes at most 255 bytes, so the text stays terminated.
        unsafe { call!(self.driver, cuDeviceGetName(name.as_mut_ptr().cast(), 255, self.id))? };
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
    }

    /// The newest CUDA version that the driver runs, such as 13000 for 13.0.
    pub fn driver_version(&self) -> Result<u32> {
        let mut version = 0;
        // SAFETY: the pointer is to a live local.
        unsafe { call!(self.driver, cuDriverGetVersion(&mut version))? };
        Ok(version as u32)
    }

    /// Loads the kernel `name` from machine code that NVRTC made.
    pub fn load(&self, code: &[u8], name: &str, uses_dynamic_shared_memory: bool) -> Result<Function> {
        let name = CString::new(name).map_err(|cause| error!(Runtime, "{cause}"))?;
        let mut function = Function { device: *self, module: Handle::NULL, handle: Handle::NULL };
        // SAFETY: `code` is a whole image, fresh from NVRTC or checked against its stored digest.
        unsafe {
            call!(self.driver, cuModuleLoadData(&mut function.module, code.as_ptr()))?;
            call!(self.driver, cuModuleGetFunction(&mut function.handle, function.module, name.as_ptr()))?;
            if uses_dynamic_shared_memory {
                let limit = self.target.shared_bytes as i32;
                call!(self.driver, cuFuncSetAttribute(function.handle, MAX_DYNAMIC_SHARED_BYTES, limit))?;
            }
        }
        Ok(function)
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        let mut popped = Handle::NULL;
        // SAFETY: this undoes the push that made the guard, on the same thread.
        unsafe { (self.0.cuCtxPopCurrent_v2)(&mut popped) };
    }
}

/// A loaded kernel.
pub struct Function {
    device: Device,
    module: Handle,
    pub(super) handle: Handle,
}

impl Drop for Function {
    fn drop(&mut self) {
        // SAFETY: the module is ours, and unloading waits for its running kernels.
        self.device.release(|driver| unsafe { (driver.cuModuleUnload)(self.module) });
    }
}
