//! The CUDA driver's C interface.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::OnceLock;

use libloading::Library;
use umiak_ir::{Result, bail, error, libraries};

use crate::library::functions;
use crate::properties::Version;

/// A device pointer.
pub type Address = u64;

/// A context, stream, event, module, function, graph or pool.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(crate) struct Handle(pub *mut c_void);

// SAFETY: the driver's objects may be used from any thread.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    pub const NULL: Self = Self(ptr::null_mut());
    /// The legacy default stream, on which other libraries work unless they are told otherwise.
    pub const DEFAULT_STREAM: Self = Self::NULL;
}

pub(crate) const CLUSTER_DIMENSION: u32 = 4;
pub(crate) const ALLOWS_PDL: u32 = 6;

#[repr(C)]
pub(crate) struct LaunchAttribute {
    pub id: u32,
    pub value: AttributeValue,
}

/// A union, of whose members only those made of `unsigned` words are used.
#[repr(C, align(8))]
pub(crate) struct AttributeValue([u32; 16]);

impl LaunchAttribute {
    pub fn new(id: u32, first_words: [u32; 3]) -> Self {
        let mut words = [0; 16];
        words[..3].copy_from_slice(&first_words);
        Self { id, value: AttributeValue(words) }
    }
}

#[repr(C)]
pub(crate) struct KernelNode {
    pub function: Handle,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub arguments: *const *const u8,
    /// Extra options, a library's kernel and its context.
    pub unused: [Handle; 3],
}

#[repr(C)]
pub(crate) struct EdgeData {
    pub from_port: u8,
    pub to_port: u8,
    pub kind: u8,
    pub reserved: [u8; 5],
}

#[repr(C)]
pub(crate) struct LaunchConfig {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub stream: Handle,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: u32,
}

#[repr(C)]
pub(crate) struct PoolProperties {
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
    fn cuCtxGetCurrent(*mut Handle);
    fn cuCtxSynchronize();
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
    fn cuMemPoolTrimTo(Handle, usize);
    fn cuMemAllocFromPoolAsync(*mut Address, usize, Handle, Handle);
    fn cuMemFreeAsync(Address, Handle);
    fn cuMemAlloc_v2(*mut Address, usize);
    fn cuMemFree_v2(Address);
    fn cuMemsetD8Async(Address, u8, usize, Handle);
    fn cuMemHostAlloc(*mut *mut u8, usize, u32);
    fn cuMemFreeHost(*mut u8);
    fn cuMemcpyAsync(Address, Address, usize, Handle);

    fn cuStreamCreate(*mut Handle, u32);
    fn cuStreamDestroy_v2(Handle);
    fn cuStreamSynchronize(Handle);
    fn cuStreamQuery(Handle);
    fn cuStreamWaitEvent(Handle, Handle, u32);
    fn cuGraphCreate(*mut Handle, u32);
    fn cuGraphAddKernelNode_v2(*mut Handle, Handle, *const Handle, usize, *const KernelNode);
    fn cuGraphKernelNodeSetAttribute(Handle, u32, *const AttributeValue);
    fn cuGraphInstantiateWithFlags(*mut Handle, Handle, u64);
    fn cuGraphDestroy(Handle);
    fn cuGraphLaunch(Handle, Handle);
    fn cuGraphExecKernelNodeSetParams_v2(Handle, Handle, *const KernelNode);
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

    optional fn cuGraphAddDependencies_v2(Handle, *const Handle, *const Handle, *const EdgeData, usize);
});

pub(crate) const OUT_OF_MEMORY: i32 = 2;

const NAME: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

/// Whether Umiak or any other library has loaded the driver, so that a forked child may be unable to use the GPU.
pub fn is_driver_loaded() -> bool {
    #[cfg(unix)]
    // SAFETY: with this flag nothing is loaded, so no initialiser runs.
    return unsafe { libloading::os::unix::Library::open(Some(NAME), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }
        .is_ok();
    #[cfg(windows)]
    return libloading::os::windows::Library::open_already_loaded(NAME).is_ok();
}

impl Driver {
    pub fn get() -> Result<&'static Self> {
        static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();
        DRIVER.get_or_init(Self::load).as_ref().map_err(Clone::clone)
    }

    fn load() -> Result<Self> {
        let remedy = "it needs an NVIDIA GPU and its driver, version 525 or later";
        let mut paths = libraries::find(NAME, &[]).into_iter().chain([NAME.into()]);
        // SAFETY: loading runs the library's initialisers, which have no preconditions.
        let library = paths.find_map(|path| unsafe { Library::new(path) }.ok());
        let library = library.ok_or_else(|| error!(Unavailable, "CUDA cannot load {NAME}: {remedy}"))?;
        Self::from_library(library)
            .map_err(|cause| error!(Unavailable, "CUDA cannot start: {remedy} ({cause})"))
    }

    /// The newest version of CUDA that it runs. Asking does not start CUDA.
    pub fn version(&self) -> Result<Version> {
        let mut version = 0;
        // SAFETY: the pointer is to a live local.
        self.check("cuDriverGetVersion", unsafe { (self.cuDriverGetVersion)(&mut version) })?;
        Ok(Version { major: version as u32 / 1000, minor: version as u32 % 1000 / 10 })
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
pub(crate) use call;
