//! TensorRT's runtime: a loaded engine, and an execution context of it.

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, PoisonError};

use umiak_gpu::{Address, Device, Memory, Pool, Stream};
use umiak_ir::{Result, ensure, error};
use umiak_runtime::DeviceTensor;

use super::ffi::{self, Integers, c_string};
use super::library::{self, check, failure};
use crate::Plan;

pub struct LoadedEngine {
    raw: NonNull<ffi::Engine>,
    device: Device,
}

// SAFETY: an engine is only read once it is loaded, which TensorRT allows from several threads.
unsafe impl Send for LoadedEngine {}
// SAFETY: as above.
unsafe impl Sync for LoadedEngine {}

impl LoadedEngine {
    /// The device must be entered.
    pub fn new(engine: &[u8], device: Device) -> Result<Self> {
        let (create_runtime, attempt) =
            (library::load()?.create_runtime, format!("load the engine on the {}", device.name()?));
        let _inside = library::shared();
        // SAFETY: the factory is the library's own, and the library copies what it needs of the engine.
        let raw = unsafe { ffi::umiak_trt_engine_new(create_runtime, engine.as_ptr(), engine.len()) };
        Ok(Self { raw: NonNull::new(raw).ok_or_else(|| failure(&attempt))?, device })
    }

    /// Whether it reads this input from host memory, as it does shape tensors.
    pub fn is_on_host(&self, name: &str) -> Result<bool> {
        // SAFETY: the engine is live.
        Ok(unsafe { ffi::umiak_trt_is_on_host(self.raw.as_ptr(), c_string(name)?.as_ptr()) })
    }
}

impl Drop for LoadedEngine {
    fn drop(&mut self) {
        let Ok(_entered) = self.device.enter() else { return };
        let _inside = library::shared();
        // SAFETY: the pointer came from `umiak_trt_engine_new`, and each execution held the engine.
        unsafe { ffi::umiak_trt_engine_free(self.raw.as_ptr()) }
    }
}

pub struct Execution {
    raw: NonNull<ffi::Execution>,
    pub engine: Arc<LoadedEngine>,
}

// SAFETY: an execution context may move between threads; `run` takes it exclusively.
unsafe impl Send for Execution {}

/// Where an input's elements are.
pub struct Binding {
    pub shape: Vec<i64>,
    pub address: Address,
}

/// The memory that TensorRT asks for while it runs, by output.
struct Outputs<'a> {
    pool: &'a Arc<Pool>,
    stream: &'a Arc<Stream>,
    device: Device,
    memory: Mutex<Vec<Option<Memory>>>,
}

impl Execution {
    /// The device must be entered.
    pub fn new(engine: Arc<LoadedEngine>) -> Result<Self> {
        let _inside = library::shared();
        // SAFETY: the engine is live, and stays so for as long as the execution.
        let raw = NonNull::new(unsafe { ffi::umiak_trt_execution_new(engine.raw.as_ptr()) });
        Ok(Self { raw: raw.ok_or_else(|| failure("make an execution context"))?, engine })
    }

    /// Takes and gives the engine's own bindings, and waits for the results.
    ///
    /// # Safety
    /// Each input must be a whole tensor of its type, aligned to [`ffi::ALIGNMENT`], where the engine reads it.
    pub unsafe fn run(
        &mut self,
        plan: &Plan,
        inputs: &[Binding],
        pool: &Arc<Pool>,
        stream: &Arc<Stream>,
    ) -> Result<Vec<DeviceTensor>> {
        let (raw, _inside) = (self.raw.as_ptr(), library::shared());
        for (name, Binding { shape, address }) in
            plan.inputs.iter().map(|input| &input.binding.name).zip(inputs)
        {
            let (text, shape) = (c_string(name)?, Integers::new(shape));
            // SAFETY: the caller vouches for the memory.
            let is_set =
                unsafe { ffi::umiak_trt_set_input(raw, text.as_ptr(), shape, *address as *const c_void) };
            check(is_set, || format!("take the input {name}"))?;
        }
        let names =
            plan.output_bindings().map(|output| c_string(&output.name)).collect::<Result<Vec<_>>>()?;
        let memory = Mutex::new(names.iter().map(|_| None).collect());
        let outputs = Outputs { pool, stream, device: self.engine.device, memory };
        for (index, name) in names.iter().enumerate() {
            let state = ptr::from_ref(&outputs).cast();
            // SAFETY: `state` is what `on_allocate` expects, and does not move during the run.
            let is_set = unsafe { ffi::umiak_trt_set_output(raw, name.as_ptr(), index, on_allocate, state) };
            check(is_set, || format!("bind the output {name:?}"))?;
        }
        // SAFETY: every input and output has been bound above.
        let is_enqueued = unsafe { ffi::umiak_trt_enqueue(raw, stream.as_raw()) };
        let finished = stream.synchronize();
        check(is_enqueued, || "run the engine".into()).and(finished)?;
        let memory = outputs.memory.into_inner().unwrap_or_else(PoisonError::into_inner);
        let result = |(name, memory): (&std::ffi::CString, Option<Memory>)| {
            // An empty output may not be asked for.
            self.output(name, memory.map_or_else(|| pool.allocate(0, stream), Ok)?)
        };
        names.iter().zip(memory).map(result).collect()
    }

    fn output(&self, name: &CStr, memory: Memory) -> Result<DeviceTensor> {
        let mut ty = ffi::TensorType::blank();
        // SAFETY: the execution is live.
        let is_known = unsafe { ffi::umiak_trt_output_type(self.raw.as_ptr(), name.as_ptr(), &mut ty) };
        check(is_known, || format!("give the shape of {name:?}"))?;
        let shape: Option<Vec<usize>> = ty.shape().iter().map(|&extent| extent.try_into().ok()).collect();
        let (dtype, shape) =
            ty.dtype().zip(shape).ok_or_else(|| error!(Runtime, "the type of {name:?} is unknown"))?;
        let fits = shape.iter().product::<usize>() * dtype.size() <= memory.bytes;
        ensure!(fits, Runtime, "{name:?} is larger than the memory that TensorRT asked for");
        Ok(memory.into_tensor(dtype, &shape))
    }
}

impl Drop for Execution {
    fn drop(&mut self) {
        let Ok(_entered) = self.engine.device.enter() else { return };
        let _inside = library::shared();
        // SAFETY: the pointer came from `umiak_trt_execution_new`, and is not used again.
        unsafe { ffi::umiak_trt_execution_free(self.raw.as_ptr()) }
    }
}

impl Outputs<'_> {
    fn allocate(&self, index: usize, bytes: usize) -> Result<Address> {
        let _entered = self.device.enter()?;
        let memory = self.pool.allocate(bytes, self.stream)?;
        // TensorRT may fill it on a stream of its own.
        self.stream.synchronize()?;
        Ok(self.memory.lock().unwrap_or_else(PoisonError::into_inner)[index].insert(memory).address)
    }
}

unsafe extern "C" fn on_allocate(state: *const c_void, index: usize, bytes: u64) -> *mut c_void {
    // SAFETY: `state` is the `Outputs` of the run in progress.
    let outputs = unsafe { &*state.cast::<Outputs>() };
    outputs.allocate(index, bytes as usize).map_or(ptr::null_mut(), |address| address as *mut c_void)
}
