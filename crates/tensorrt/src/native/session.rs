//! One loaded engine.

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex};

use umiak_ir::{Result, Tensor, error};

use super::device::{Buffer, Device};
use super::ffi::{self, Integers, c_string};
use super::library::{self, check, failure};
use crate::Plan;

pub struct Session {
    raw: NonNull<ffi::Session>,
    device: Arc<Device>,
    inputs: Vec<Buffer>,
    /// TensorRT asks for these while it runs.
    outputs: Vec<Mutex<Buffer>>,
}

// SAFETY: an execution context may move between threads; `run` takes it exclusively.
unsafe impl Send for Session {}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.device.enter();
        // SAFETY: the pointer came from `umiak_trt_session_new`, and is not used again.
        unsafe { ffi::umiak_trt_session_free(self.raw.as_ptr()) }
    }
}

impl Session {
    pub fn load(plan: &Plan, engine: &[u8], device: &Arc<Device>) -> Result<Self> {
        let create_runtime = library::load()?.create_runtime;
        device.enter()?;
        // SAFETY: the factory is the library's own, and the library copies what it needs of the engine.
        let raw = unsafe { ffi::umiak_trt_session_new(create_runtime, engine.as_ptr(), engine.len()) };
        Ok(Self {
            raw: NonNull::new(raw)
                .ok_or_else(|| failure(&format!("load the engine on the {}", device.name)))?,
            device: device.clone(),
            inputs: plan.inputs.iter().map(|_| Buffer::new(device.clone())).collect(),
            outputs: plan.output_bindings().map(|_| Mutex::new(Buffer::new(device.clone()))).collect(),
        })
    }

    /// Takes and gives the engine's own bindings.
    pub fn run(&mut self, plan: &Plan, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.device.enter()?;
        let raw = self.raw.as_ptr();
        // Shape tensors are read on the host, and must be aligned and alive when the engine is enqueued.
        let mut on_host = Vec::new();
        for ((input, tensor), buffer) in plan.inputs.iter().zip(inputs).zip(&mut self.inputs) {
            let name = c_string(&input.binding.name)?;
            let shape: Vec<_> = tensor.shape().iter().map(|&extent| extent as i64).collect();
            // SAFETY: the session is live.
            let data = if unsafe { ffi::umiak_trt_is_on_host(raw, name.as_ptr()) } {
                on_host.push(ffi::aligned_copy(tensor.bytes()));
                on_host[on_host.len() - 1].as_ptr().cast()
            } else {
                buffer.upload(tensor.bytes())?.cast_const()
            };
            // SAFETY: `data` holds the whole tensor, and outlives the run.
            let is_set = unsafe { ffi::umiak_trt_set_input(raw, name.as_ptr(), Integers::new(&shape), data) };
            check(is_set, || format!("take the input {}", input.binding.name))?;
        }
        let names =
            plan.output_bindings().map(|output| c_string(&output.name)).collect::<Result<Vec<_>>>()?;
        for (index, name) in names.iter().enumerate() {
            let state = ptr::from_ref(&self.outputs).cast();
            // SAFETY: `state` is what `on_allocate` expects, and does not move during the run.
            let is_set = unsafe { ffi::umiak_trt_set_output(raw, name.as_ptr(), index, on_allocate, state) };
            check(is_set, || format!("bind the output {name:?}"))?;
        }
        // SAFETY: every input and output has been bound above.
        let is_enqueued = unsafe { ffi::umiak_trt_enqueue(raw, self.device.stream) };
        let finished = self.device.synchronize();
        check(is_enqueued, || "run the engine".into()).and(finished)?;
        names.iter().enumerate().map(|(index, name)| self.output(index, name)).collect()
    }

    fn output(&self, index: usize, name: &std::ffi::CStr) -> Result<Tensor> {
        let mut ty = ffi::TensorType::blank();
        // SAFETY: the session is live.
        let is_known = unsafe { ffi::umiak_trt_output_type(self.raw.as_ptr(), name.as_ptr(), &mut ty) };
        check(is_known, || format!("give the shape of {name:?}"))?;
        let shape: Option<Vec<usize>> = ty.shape().iter().map(|&extent| extent.try_into().ok()).collect();
        let (dtype, shape) =
            ty.dtype().zip(shape).ok_or_else(|| error!(Runtime, "the type of {name:?} is unknown"))?;
        let buffer = self.outputs[index].lock().map_err(|_| error!(Runtime, "allocating {name:?} failed"))?;
        Tensor::from_bytes(dtype, &shape, buffer.download(shape.iter().product::<usize>() * dtype.size())?)
    }
}

unsafe extern "C" fn on_allocate(state: *const c_void, index: usize, bytes: u64) -> *mut c_void {
    // SAFETY: `state` is the `outputs` of the session that is running.
    let outputs = unsafe { &*state.cast::<Vec<Mutex<Buffer>>>() };
    let reserve = || outputs.get(index)?.lock().ok()?.reserve(bytes.try_into().ok()?).ok();
    reserve().unwrap_or(ptr::null_mut())
}
