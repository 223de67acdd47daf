//! The bridge's functions and types, as `native/*.h` declares them.

use std::ffi::{CStr, CString, c_char, c_void};
use std::marker::PhantomData;

use umiak_ir::{DType, Result, error};

/// `createInferBuilder_INTERNAL` or `createInferRuntime_INTERNAL`.
pub type Factory = unsafe extern "C" fn(logger: *mut c_void, version: i32) -> *mut c_void;
pub type LogCallback = unsafe extern "C" fn(severity: i32, message: *const c_char);
pub type ProgressCallback =
    unsafe extern "C" fn(state: *const c_void, phase: *const c_char, step: i32, steps: i32) -> bool;
pub type AllocateCallback =
    unsafe extern "C" fn(state: *const c_void, index: usize, bytes: u64) -> *mut c_void;

#[repr(C)]
pub struct Network([u8; 0]);

#[repr(C)]
pub struct HostMemory([u8; 0]);

#[repr(C)]
pub struct Engine([u8; 0]);

#[repr(C)]
pub struct Execution([u8; 0]);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Integers<'a> {
    data: *const i64,
    count: usize,
    borrow: PhantomData<&'a [i64]>,
}

impl<'a> Integers<'a> {
    pub fn new(values: &'a [i64]) -> Self {
        Self { data: values.as_ptr(), count: values.len(), borrow: PhantomData }
    }
}

#[repr(C)]
pub struct Attribute<'a> {
    pub name: *const c_char,
    pub integers: Integers<'a>,
    pub number: f64,
    pub text: *const c_char,
    pub weights: *const c_void,
    pub weight_count: i64,
}

#[repr(C)]
pub struct LayerCall<'a> {
    pub kind: *const c_char,
    pub name: *const c_char,
    pub inputs: Integers<'a>,
    pub outputs: Integers<'a>,
    pub attributes: *const Attribute<'a>,
    pub attribute_count: usize,
}

#[repr(C)]
pub struct BuildSettings<'a> {
    pub workspace_bytes: u64,
    pub compute_capabilities: Integers<'a>,
    pub progress: ProgressCallback,
    pub progress_state: *const c_void,
}

#[repr(C)]
pub struct TensorType {
    dtype: *const c_char,
    rank: i32,
    extents: [i64; 8],
}

impl TensorType {
    pub fn blank() -> Self {
        Self { dtype: c"".as_ptr(), rank: 0, extents: [0; 8] }
    }

    pub fn dtype(&self) -> Option<DType> {
        use DType::*;
        // SAFETY: the name is the literal above, or one of the bridge's, which are never freed.
        let name = unsafe { CStr::from_ptr(self.dtype) };
        [Bool, I8, U8, I32, I64, F16, BF16, F32]
            .into_iter()
            .find(|dtype| dtype.name().as_bytes() == name.to_bytes())
    }

    /// An unknown extent is -1.
    pub fn shape(&self) -> &[i64] {
        &self.extents[..self.rank.clamp(0, 8) as usize]
    }
}

pub fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| error!(Unsupported, "TensorRT cannot take the name {text:?}"))
}

/// What TensorRT asks of the address of an input, on the host too.
pub const ALIGNMENT: usize = 256;

#[derive(Clone)]
#[repr(C, align(256))]
pub struct AlignedBytes([u8; ALIGNMENT]);

/// The bytes at an aligned address, which is not null even when there are none.
pub fn aligned_copy(bytes: &[u8]) -> Vec<AlignedBytes> {
    let mut blocks = vec![AlignedBytes([0; ALIGNMENT]); bytes.len() / ALIGNMENT + 1];
    for (block, chunk) in blocks.iter_mut().zip(bytes.chunks(ALIGNMENT)) {
        block.0[..chunk.len()].copy_from_slice(chunk);
    }
    blocks
}

// Those that return `false` or null have logged the cause.
unsafe extern "C" {
    pub fn umiak_trt_set_logger(callback: LogCallback);
    pub safe fn umiak_trt_header_version() -> i32;

    pub fn umiak_trt_network_new(create_builder: Factory) -> *mut Network;
    pub fn umiak_trt_network_free(network: *mut Network);
    pub fn umiak_trt_add_input(
        network: *mut Network,
        tensor: i64,
        name: *const c_char,
        dtype: *const c_char,
        shape: Integers,
    ) -> bool;
    pub fn umiak_trt_add_layer(network: *mut Network, call: &LayerCall) -> bool;
    pub fn umiak_trt_mark_output(network: *mut Network, tensor: i64, name: *const c_char) -> bool;
    pub fn umiak_trt_tensor_type(network: *mut Network, tensor: i64, ty: &mut TensorType) -> bool;
    pub fn umiak_trt_is_shape_tensor(network: *mut Network, tensor: i64) -> bool;
    pub fn umiak_trt_set_range(
        network: *mut Network,
        input: *const c_char,
        values: bool,
        bounds: &[Integers; 3],
    ) -> bool;
    pub fn umiak_trt_end_profile(network: *mut Network) -> bool;
    pub fn umiak_trt_build(network: *mut Network, settings: &BuildSettings) -> *mut HostMemory;
    pub fn umiak_trt_memory_data(memory: *const HostMemory, size: &mut usize) -> *const u8;
    pub fn umiak_trt_memory_free(memory: *mut HostMemory);

    pub fn umiak_trt_engine_new(create_runtime: Factory, bytes: *const u8, size: usize) -> *mut Engine;
    pub fn umiak_trt_engine_free(engine: *mut Engine);
    pub fn umiak_trt_is_on_host(engine: *mut Engine, name: *const c_char) -> bool;
    pub fn umiak_trt_execution_new(engine: *mut Engine) -> *mut Execution;
    pub fn umiak_trt_execution_free(execution: *mut Execution);
    pub fn umiak_trt_set_input(
        execution: *mut Execution,
        name: *const c_char,
        shape: Integers,
        data: *const c_void,
    ) -> bool;
    pub fn umiak_trt_set_output(
        execution: *mut Execution,
        name: *const c_char,
        index: usize,
        allocate: AllocateCallback,
        state: *const c_void,
    ) -> bool;
    pub fn umiak_trt_enqueue(execution: *mut Execution, stream: *mut c_void) -> bool;
    pub fn umiak_trt_output_type(execution: *mut Execution, name: *const c_char, ty: &mut TensorType)
    -> bool;
}
