//! The little of the CUDA driver that running an engine takes: a context, a stream and memory.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::Arc;

use umiak_ir::{Result, ensure, error};

type Handle = *mut c_void;

macro_rules! driver_functions {
    ($($field:ident = $symbol:literal($($argument:ty),*);)*) => {
        struct Driver {
            $($field: unsafe extern "system" fn($($argument),*) -> i32,)*
            _library: libloading::Library,
        }

        impl Driver {
            fn load() -> Result<Self, libloading::Error> {
                // SAFETY: the library is NVIDIA's driver, whose API gives these symbols these types.
                unsafe {
                    let library = libloading::Library::new(if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" })?;
                    Ok(Self { $($field: *library.get($symbol)?,)* _library: library })
                }
            }
        }
    };
}

driver_functions! {
    init = b"cuInit"(u32);
    device = b"cuDeviceGet"(*mut i32, i32);
    device_name = b"cuDeviceGetName"(*mut c_char, i32, i32);
    retain_context = b"cuDevicePrimaryCtxRetain"(*mut Handle, i32);
    release_context = b"cuDevicePrimaryCtxRelease_v2"(i32);
    set_context = b"cuCtxSetCurrent"(Handle);
    create_stream = b"cuStreamCreate"(*mut Handle, u32);
    destroy_stream = b"cuStreamDestroy_v2"(Handle);
    synchronize = b"cuStreamSynchronize"(Handle);
    allocate = b"cuMemAlloc_v2"(*mut u64, usize);
    free = b"cuMemFree_v2"(u64);
    upload = b"cuMemcpyHtoD_v2"(u64, *const u8, usize);
    download = b"cuMemcpyDtoH_v2"(*mut u8, u64, usize);
}

fn check(status: i32, attempt: &str) -> Result<()> {
    ensure!(status == 0, Runtime, "CUDA could not {attempt} (error {status})");
    Ok(())
}

/// The first visible GPU.
pub struct Device {
    driver: Driver,
    number: i32,
    context: Handle,
    /// It waits for plain copies, as they do for it.
    pub stream: Handle,
    pub name: String,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Device {}
// SAFETY: the driver's functions are thread-safe.
unsafe impl Sync for Device {}

impl Device {
    pub fn open() -> Result<Arc<Self>> {
        let unavailable = |cause: String| {
            error!(
                Unavailable,
                "running an engine needs an NVIDIA GPU and its driver ({cause}); \
                 `--backend tensorrt-plan` runs its layers on the CPU"
            )
        };
        let driver = Driver::load().map_err(|cause| unavailable(cause.to_string()))?;
        let (mut number, mut context, mut stream, mut name) =
            (0, ptr::null_mut(), ptr::null_mut(), [0u8; 256]);
        // SAFETY: each pointer is to a local of the type that the call writes, and the name has room.
        unsafe {
            check((driver.init)(0), "find a GPU").map_err(|cause| unavailable(cause.to_string()))?;
            check((driver.device)(&mut number, 0), "find a GPU")?;
            check((driver.device_name)(name.as_mut_ptr().cast(), name.len() as i32, number), "name the GPU")?;
            check((driver.retain_context)(&mut context, number), "make a context")?;
            check((driver.set_context)(context), "enter its context")?;
            check((driver.create_stream)(&mut stream, 0), "make a stream")?;
        }
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
        Ok(Arc::new(Self { driver, number, context, stream, name }))
    }

    /// Makes the context current on this thread.
    pub fn enter(&self) -> Result<()> {
        // SAFETY: the context is retained for as long as `self` lives.
        check(unsafe { (self.driver.set_context)(self.context) }, "enter its context")
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream lives as long as `self`.
        check(unsafe { (self.driver.synchronize)(self.stream) }, "run the engine")
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: both were made by `open`, and whatever used them held an `Arc` of `self`.
        unsafe {
            (self.driver.destroy_stream)(self.stream);
            (self.driver.release_context)(self.number);
        }
    }
}

/// Device memory that only grows.
pub struct Buffer {
    device: Arc<Device>,
    address: u64,
    capacity: usize,
}

impl Buffer {
    pub fn new(device: Arc<Device>) -> Self {
        Self { device, address: 0, capacity: 0 }
    }

    /// The address of at least `bytes` bytes. It is never null, which TensorRT needs of empty tensors too.
    pub fn reserve(&mut self, bytes: usize) -> Result<*mut c_void> {
        let bytes = bytes.max(1);
        if bytes > self.capacity {
            *self = Self::new(self.device.clone());
            // SAFETY: the driver writes one address.
            check(unsafe { (self.device.driver.allocate)(&mut self.address, bytes) }, "allocate memory")?;
            self.capacity = bytes;
        }
        Ok(self.address as *mut c_void)
    }

    pub fn upload(&mut self, bytes: &[u8]) -> Result<*mut c_void> {
        let address = self.reserve(bytes.len())?;
        if !bytes.is_empty() {
            // SAFETY: the buffer has room for the bytes.
            let status = unsafe { (self.device.driver.upload)(self.address, bytes.as_ptr(), bytes.len()) };
            check(status, "copy an input")?;
        }
        Ok(address)
    }

    pub fn download(&self, length: usize) -> Result<Vec<u8>> {
        ensure!(
            length <= self.capacity,
            Runtime,
            "an output is larger than the memory that TensorRT asked for"
        );
        let mut bytes = vec![0; length];
        if length > 0 {
            // SAFETY: both sides hold `length` bytes.
            let status = unsafe { (self.device.driver.download)(bytes.as_mut_ptr(), self.address, length) };
            check(status, "copy an output")?;
        }
        Ok(bytes)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.capacity > 0 {
            // SAFETY: the address came from `allocate`, and is not used again.
            unsafe { (self.device.driver.free)(self.address) };
        }
    }
}
