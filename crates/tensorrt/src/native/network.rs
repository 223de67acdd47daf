//! Hands a plan to the builder.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use log::Level;
use umiak_ir::{Bytes, Context, Result, Tensor, Type, ensure, error, interrupt};

use super::ffi::{self, Integers, c_string};
use super::library::{Library, check, failure};
use super::reports;
use crate::plan::calls::{Attribute, Call};
use crate::plan::{Input, Plan, TensorId};
use crate::{Bounds, BuildOptions, InputShape, Profile, Progress, shell_word};

/// A defined network. TensorRT reads the plan's weights until the engine is built.
pub struct Definition<'a> {
    raw: NonNull<ffi::Network>,
    plan: &'a Plan,
    /// Copies of the weights that a mapped file holds unaligned.
    aligned_weights: Vec<Vec<ffi::AlignedBytes>>,
}

impl Drop for Definition<'_> {
    fn drop(&mut self) {
        // SAFETY: the pointer came from `umiak_trt_network_new`, and is not used again.
        unsafe { ffi::umiak_trt_network_free(self.raw.as_ptr()) }
    }
}

fn number(tensor: TensorId) -> i64 {
    tensor.0 as i64
}

impl<'a> Definition<'a> {
    /// `types` are those that the library must infer, by tensor.
    pub fn define(library: &Library, plan: &'a Plan, types: &[Option<Type>]) -> Result<Self> {
        // SAFETY: the factory is the library's own, which is never unloaded.
        let raw = NonNull::new(unsafe { ffi::umiak_trt_network_new(library.create_builder) });
        let mut network =
            Self { raw: raw.ok_or_else(|| failure("start its builder"))?, plan, aligned_weights: Vec::new() };
        plan.inputs.iter().try_for_each(|input| network.add_input(input))?;
        let calls = plan.calls();
        for call in &calls {
            network.add_layer(call).context(|| call.origin)?;
        }
        for output in plan.output_bindings() {
            let name = c_string(&output.name)?;
            // SAFETY: the network is live, and the library copies the name.
            let marked = unsafe {
                ffi::umiak_trt_mark_output(network.raw.as_ptr(), number(output.tensor), name.as_ptr())
            };
            check(marked, || format!("mark the output {}", output.name))?;
        }
        // Only now, because a loop has no types until its recurrences are closed.
        for call in &calls {
            for &tensor in &call.outputs {
                network.compare_type(call, tensor, types[tensor.0].as_ref()).context(|| call.origin)?;
            }
        }
        let (name, count) = (&library.description, calls.len());
        reports::log(
            Level::Info,
            format!("{name} infers the expected type and shape for all {count} layers"),
        );
        Ok(network)
    }

    fn add_input(&mut self, input: &Input) -> Result<()> {
        let (name, dtype) = (c_string(&input.binding.name)?, c_string(input.dtype.name())?);
        let shape: Vec<_> =
            input.shape.iter().map(|extent| extent.map_or(-1, |extent| extent as i64)).collect();
        let (raw, tensor) = (self.raw.as_ptr(), number(input.binding.tensor));
        // SAFETY: the network is live, and the library copies the strings and the shape.
        let added = unsafe {
            ffi::umiak_trt_add_input(raw, tensor, name.as_ptr(), dtype.as_ptr(), Integers::new(&shape))
        };
        check(added, || format!("add the input {}", input.binding.name))
    }

    fn add_layer(&mut self, call: &Call<'a>) -> Result<()> {
        // Moving a `CString` does not move its text.
        let mut strings: Vec<CString> = Vec::new();
        let mut keep = |text: &str| -> Result<*const c_char> {
            strings.push(c_string(text)?);
            Ok(strings[strings.len() - 1].as_ptr())
        };
        let mut attributes = Vec::new();
        for (name, value) in &call.attributes {
            let (name, integers) = (keep(name)?, Integers::new(&[]));
            let mut raw = ffi::Attribute {
                name,
                integers,
                number: 0.0,
                text: c"".as_ptr(),
                weights: ptr::null(),
                weight_count: 0,
            };
            match value {
                Attribute::Integers(values) => raw.integers = Integers::new(values),
                Attribute::Number(value) => raw.number = (*value).into(),
                Attribute::Name(text) => raw.text = keep(text)?,
                Attribute::Weights(tensor) => {
                    raw.text = keep(tensor.dtype().name())?;
                    (raw.weights, raw.weight_count) = (self.aligned(tensor), tensor.len() as i64);
                }
            }
            attributes.push(raw);
        }
        let inputs: Vec<_> = call.inputs.iter().map(|input| input.map_or(-1, number)).collect();
        let outputs: Vec<_> = call.outputs.iter().copied().map(number).collect();
        let raw = ffi::LayerCall {
            kind: keep(call.kind)?,
            name: keep(&call.name)?,
            inputs: Integers::new(&inputs),
            outputs: Integers::new(&outputs),
            attributes: attributes.as_ptr(),
            attribute_count: attributes.len(),
        };
        // SAFETY: all that `raw` points to outlives the call, and its weights outlive the network.
        check(unsafe { ffi::umiak_trt_add_layer(self.raw.as_ptr(), &raw) }, || {
            format!("add a {} layer", call.kind)
        })
    }

    fn aligned(&mut self, tensor: &'a Tensor) -> *const c_void {
        let bytes = tensor.bytes();
        if bytes.as_ptr().addr().is_multiple_of(tensor.dtype().size()) {
            return bytes.as_ptr().cast();
        }
        self.aligned_weights.push(ffi::aligned_copy(bytes));
        self.aligned_weights[self.aligned_weights.len() - 1].as_ptr().cast()
    }

    /// A difference means that Umiak has misread a layer, so the engine could not be trusted.
    fn compare_type(&self, call: &Call, tensor: TensorId, expected: Option<&Type>) -> Result<()> {
        let mut found = ffi::TensorType::blank();
        // SAFETY: the network is live.
        let inferred = unsafe { ffi::umiak_trt_tensor_type(self.raw.as_ptr(), number(tensor), &mut found) };
        check(inferred, || format!("infer the shape of a {} layer", call.kind))?;
        let Some(expected) = expected else { return Ok(()) };
        let fits = |(&found, dim): (&i64, &umiak_ir::Dim)| {
            found < 0 || dim.known().is_none_or(|known| known == found)
        };
        let agrees = found.dtype() == Some(expected.dtype)
            && found.shape().len() == expected.rank()
            && found.shape().iter().zip(&expected.shape).all(fits);
        let (dtype, shape) = (found.dtype().map_or("another type", |dtype| dtype.name()), found.shape());
        ensure!(
            agrees,
            Runtime,
            "TensorRT infers {dtype}{shape:?} for a {} layer, but Umiak expects {expected}",
            call.kind
        );
        Ok(())
    }

    /// Whether the input's values decide shapes, so that profiles must bound them.
    pub fn is_shape_tensor(&self, input: &Input) -> bool {
        // SAFETY: the network is live.
        unsafe { ffi::umiak_trt_is_shape_tensor(self.raw.as_ptr(), number(input.binding.tensor)) }
    }

    fn add_profile(&mut self, profile: &Profile) -> Result<()> {
        let shape =
            |input: &Input| InputShape { name: input.binding.name.clone(), shape: input.shape.clone() };
        profile.check(&Vec::from_iter(self.plan.inputs.iter().map(shape)))?;
        for input in &self.plan.inputs {
            let name = &input.binding.name;
            if input.shape.contains(&None) {
                self.set_range(name, false, &profile.shapes[name])?;
            }
            if self.is_shape_tensor(input) {
                self.set_range(name, true, value_bounds(input, profile)?)?;
            }
        }
        // SAFETY: the network is live.
        check(unsafe { ffi::umiak_trt_end_profile(self.raw.as_ptr()) }, || "add a profile".into())
    }

    fn set_range(&mut self, input: &str, of_values: bool, bounds: &Bounds) -> Result<()> {
        let (name, bounds) =
            (c_string(input)?, [&bounds.min, &bounds.opt, &bounds.max].map(|bound| Integers::new(bound)));
        // SAFETY: the network is live, and the library copies the name and the bounds.
        let set = unsafe { ffi::umiak_trt_set_range(self.raw.as_ptr(), name.as_ptr(), of_values, &bounds) };
        check(set, || format!("take the range of {input}"))
    }

    /// The time that the library's builder took, and the engine.
    pub fn build(mut self, options: &BuildOptions, progress: &Progress) -> Result<(Duration, Bytes)> {
        if options.profiles.is_empty() {
            self.add_profile(&Profile::default())?;
        }
        options.profiles.iter().try_for_each(|profile| self.add_profile(profile))?;
        let capabilities: Vec<_> = options.compute_capabilities.iter().copied().map(i64::from).collect();
        let watcher = Watcher { progress, stop: interrupt::current().unwrap_or_default() };
        let settings = ffi::BuildSettings {
            workspace_bytes: options.workspace.unwrap_or(0),
            compute_capabilities: Integers::new(&capabilities),
            progress: on_progress,
            progress_state: ptr::from_ref(&watcher).cast(),
        };
        let started = Instant::now();
        // SAFETY: the network and its weights are live, and the watcher outlives the call.
        let engine =
            NonNull::new(unsafe { ffi::umiak_trt_build(self.raw.as_ptr(), &settings) }).map(Serialized);
        let builder_time = started.elapsed();
        // The builder logs errors for approaches that it then abandons, so only its result counts.
        let cause = failure("build the engine");
        ensure!(!is_interrupted(&watcher), Interrupted, "interrupted");
        Ok((builder_time, Bytes::from_owner(engine.ok_or(cause)?)))
    }
}

/// The library's own copy of an engine, which is as large as the weights.
struct Serialized(NonNull<ffi::HostMemory>);

// SAFETY: it is plain host memory that nothing else refers to.
unsafe impl Send for Serialized {}

impl AsRef<[u8]> for Serialized {
    fn as_ref(&self) -> &[u8] {
        let mut size = 0;
        // SAFETY: the memory holds `size` bytes until it is dropped.
        unsafe {
            let data = ffi::umiak_trt_memory_data(self.0.as_ptr(), &mut size);
            std::slice::from_raw_parts(data, size)
        }
    }
}

impl Drop for Serialized {
    fn drop(&mut self) {
        // SAFETY: the pointer came from `umiak_trt_build`, and is not used again.
        unsafe { ffi::umiak_trt_memory_free(self.0.as_ptr()) }
    }
}

fn value_bounds<'p>(input: &Input, profile: &'p Profile) -> Result<&'p Bounds> {
    let (name, count) = (&input.binding.name, input.shape.iter().flatten().product::<usize>());
    let example = ["1", "4", "16"].map(|value| vec![value; count].join(",")).join(":");
    profile.values.get(name).filter(|bounds| bounds.min.len() == count).ok_or_else(|| {
        error!(
            Input,
            "the values of `{name}` decide shapes, so TensorRT needs their range MIN:OPT:MAX; \
             add, with your own values:\n  --values {}={example}",
            shell_word(name)
        )
    })
}

struct Watcher<'a> {
    progress: &'a Progress<'a>,
    stop: Arc<AtomicBool>,
}

unsafe extern "C" fn on_progress(state: *const c_void, phase: *const c_char, step: i32, steps: i32) -> bool {
    // SAFETY: `state` is the watcher of the running build, and `phase` is a terminated string.
    let (watcher, phase) = unsafe { (&*state.cast::<Watcher>(), CStr::from_ptr(phase)) };
    (watcher.progress)(&phase.to_string_lossy(), step.max(0) as u32, steps.max(0) as u32);
    !is_interrupted(watcher)
}

/// A child is stopped by its parent. The builder's other threads see only the flag.
fn is_interrupted(watcher: &Watcher) -> bool {
    !reports::is_child() && (interrupt::check().is_err() || watcher.stop.load(Ordering::Relaxed))
}
