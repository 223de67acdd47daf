//! The CUDA driver's C interface.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::OnceLock;

use umiak_ir::{Result, bail};

use super::{Address, functions, load_library};

/// A context, stream, event, module, function, graph or pool.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(super) struct Handle(*mut c_void);

// SAFETY: the driver's objects may be used from any thread.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    pub const NULL: Self = Self(ptr::null_mut());
}

pub(super) const CLUSTER_DIMENSION: u32 = 4;
pub(super) const MAY_START_EARLY: u32 = 6;

#[repr(C)]
pub(super) struct LaunchAttribute {
    pub id: u32,
    pub value: AttributeValue,
}

/// A union, of whose members only those made of `unsigned` words are used.
#[repr(C, align(8))]
pub(super) struct AttributeValue([u32; 16]);

impl LaunchAttribute {
    pub fn new(id: u32, first_words: [u32; 3]) -> Self {
        let mut words = [0; 16];
        words[..3].copy_from_slice(&first_words);
        Self { id, value: AttributeValue(words) }
    }
}

#[repr(C)]
pub(super) struct KernelNode {
    pub function: Handle,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub arguments: *const *const u8,
    /// Extra options, a library's kernel and its context.
    pub unused: [Handle; 3],
}

#[repr(C)]
pub(super) struct EdgeData {
    pub from_port: u8,
    pub to_port: u8,
    pub kind: u8,
    pub reserved: [u8; 5],
}

#[repr(C)]
pub(super) struct LaunchConfig {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub stream: Handle,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: u32,
}

#[repr(C)]
pub(super) struct PoolProperties {
    pub allocation_type: u32,
    pub handle_types: u32,
    pub location_type: u32,
    pub device: i32,
    pub reserved: [u64; 9],
}

functions!(Driver {
    fn cuInit(u32);
    fn cuDriverGetVersion(*mut i32);
    fn cuGetErrorString(i32, *mut *const c_char);
    fn cuDeviceGetCount(*mut i32);
    fn cuDeviceGet(*mut i32, i32);
    fn cuDeviceGetName(*mut c_char, i32, i32);
    fn cuDeviceGetAttribute(*mut i32, u32, i32);
    fn cuDevicePrimaryCtxRetain(*mut Handle, i32);
    fn cuCtxPushCurrent_v2(Handle);
    fn cuCtxPopCurrent_v2(*mut Handle);

    fn cuModuleLoadData(*mut Handle, *const u8);
    fn cuModuleUnload(Handle);
    fn cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    fn cuFuncSetAttribute(Handle, u32, i32);
    fn cuLaunchKernelEx(*const LaunchConfig, Handle, *const *const u8, *const *const u8);

    fn cuMemPoolCreate(*mut Handle, *const PoolProperties);
    fn cuMemPoolDestroy(Handle);
    fn cuMemPoolSetAttribute(Handle, u32, *const u64);
    fn cuMemPoolGetAttribute(Handle, u32, *mut u64);
    fn cuMemPoolTrimTo(Handle, usize);
    fn cuMemAllocFromPoolAsync(*mut Address, usize, Handle, Handle);
    fn cuMemFreeAsync(Address, Handle);
    fn cuMemHostAlloc(*mut *mut u8, usize, u32);
    fn cuMemFreeHost(*mut u8);
    fn cuMemcpyAsync(Address, Address, usize, Handle);

    fn cuStreamCreate(*mut Handle, u32);
    fn cuStreamDestroy_v2(Handle);
    fn cuStreamSynchronize(Handle);
    fn cuGraphCreate(*mut Handle, u32);
    fn cuGraphAddKernelNode_v2(*mut Handle, Handle, *const Handle, usize, *const KernelNode);
    fn cuGraphKernelNodeSetAttribute(Handle, u32, *const AttributeValue);
    fn cuGraphAddDependencies_v2(Handle, *const Handle, *const Handle, *const EdgeData, usize);
    fn cuGraphInstantiateWithFlags(*mut Handle, Handle, u64);
    fn cuGraphDestroy(Handle);
    fn cuGraphLaunch(Handle, Handle);
    fn cuGraphExecDestroy(Handle);
    fn cuEventCreate(*mut Handle, u32);
    fn cuEventDestroy_v2(Handle);
    fn cuEventRecord(Handle, Handle);
    fn cuEventSynchronize(Handle);
    fn cuEventElapsedTime(*mut f32, Handle, Handle);

    fn cuTensorMapEncodeTiled(*mut u8, u32, u32, Address, *const u64, *const u64, *const u32, *const u32, u32, u32, u32, u32);
    fn cuTensorMapEncodeIm2col(
        *mut u8, u32, u32, Address, *const u64, *const u64, *const i32, *const i32, u32, u32, *const u32, u32, u32, u32, u32
    );
});

const OUT_OF_MEMORY: i32 = 2;

impl Driver {
    pub fn get() -> Result<&'static Self> {
        static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();
        let name = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
        let remedy = "it needs an NVIDIA GPU and its driver, version 550 or later";
        DRIVER
            .get_or_init(|| Self::from_library(load_library(&[name], &[], remedy)?))
            .as_ref()
            .map_err(Clone::clone)
    }

    pub fn check(&self, function: &str, status: i32) -> Result<()> {
        match status {
            0 => Ok(()),
            OUT_OF_MEMORY => bail!(Runtime, "the GPU is out of memory"),
            _ => bail!(Runtime, "{function} failed: {}", self.explain(status)),
        }
    }

    fn explain(&self, status: i32) -> String {
        let mut text = ptr::null();
        // SAFETY: on success the driver points `text` at a static C string.
        unsafe {
            match (self.cuGetErrorString)(status, &mut text) {
                0 => CStr::from_ptr(text).to_string_lossy().into_owned(),
                _ => format!("status {status}"),
            }
        }
    }
}

/// Calls a driver function and turns its status into a `Result`. It needs an `unsafe` block.
macro_rules! call {
    ($driver:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $driver.check(stringify!($function), ($driver.$function)($($argument),*))
    };
}
pub(super) use call;
