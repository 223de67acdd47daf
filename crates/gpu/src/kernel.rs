//! Loaded kernels, and what launching one takes.

use std::ffi::CString;

use umiak_ir::{Result, error};

use crate::device::Device;
use crate::driver::{Handle, call};

const MAX_DYNAMIC_SHARED_BYTES: u32 = 8;

/// A loaded kernel.
pub struct Function {
    device: Device,
    module: Handle,
    pub(crate) handle: Handle,
}

impl Function {
    /// Loads the kernel `name` from code that [`nvrtc::compile`](crate::nvrtc::compile) made.
    pub fn load(device: Device, code: &[u8], name: &str, uses_dynamic_shared_memory: bool) -> Result<Self> {
        let name = CString::new(name).map_err(|cause| error!(Runtime, "{cause}"))?;
        let mut module = Handle::NULL;
        // SAFETY: `code` is a whole image, fresh from NVRTC or checked against its stored digest.
        unsafe { call!(device.driver, cuModuleLoadData(&mut module, code.as_ptr()))? };
        let mut function = Self { device, module, handle: Handle::NULL };
        // SAFETY: the module is live, and the name is terminated.
        unsafe {
            call!(device.driver, cuModuleGetFunction(&mut function.handle, module, name.as_ptr()))?;
            if uses_dynamic_shared_memory {
                let limit = device.properties.shared_bytes as i32;
                call!(device.driver, cuFuncSetAttribute(function.handle, MAX_DYNAMIC_SHARED_BYTES, limit))?;
            }
        }
        Ok(function)
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        // SAFETY: the module is ours, and unloading waits for its running kernels.
        self.device.release(|driver| unsafe { (driver.cuModuleUnload)(self.module) });
    }
}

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

    pub(crate) fn cluster(&self) -> Option<[u32; 3]> {
        self.clustered.then_some([1, self.grid[1] as u32, 1])
    }
}

/// A kernel with all that launching it takes.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub function: &'a Function,
    pub geometry: &'a Geometry,
    /// The kernel's only argument.
    pub params: &'a [u8],
}
