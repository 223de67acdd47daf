//! The memory of one launch of a plan.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use umiak_ir::interpreter::Segment;
use umiak_ir::{DType, Result, Value};
use umiak_runtime::{Datum, DeviceMemory, DeviceTensor};
use umiak_schedule::{Output, Sizes};

use super::growing::Growing;
use super::loaded_plan::{Frame, LoadedPlan};
use super::workspace::{VECTOR_BYTES, Workspace};

/// The caller's GPU memory for a result.
#[derive(Clone, Copy)]
pub struct Destination {
    pub address: u64,
    pub capacity: usize,
}

impl DeviceMemory for Destination {
    fn is_foreign(&self) -> bool {
        true
    }
}

/// A frame, with the tensors that keep its memory alive.
pub struct Ports {
    pub frame: Frame,
    _inputs: Vec<DeviceTensor>,
    pub outputs: Vec<Datum>,
}

impl Ports {
    pub fn new(
        (segment, plan): (&Segment, &Arc<LoadedPlan>),
        sizes: &Sizes,
        inputs: &[Datum],
        (destinations, growing): (&FxHashMap<Value, Destination>, &mut Growing),
        workspace: &mut Workspace,
    ) -> Result<Self> {
        let arena = workspace.arena(sizes.extent(plan.arena.bytes))?;
        let mut frame = Frame { arena, inputs: vec![0; inputs.len()], outputs: vec![0; plan.outputs.len()] };
        let mut read = Vec::with_capacity(plan.read_inputs.len());
        for &position in &plan.read_inputs {
            frame.inputs[position] = read.push_mut(workspace.on_device(&inputs[position])?).address();
        }
        let mut outputs = Vec::with_capacity(plan.outputs.len());
        for (position, output) in plan.outputs.iter().enumerate() {
            outputs.push(match output {
                Output::Known(known) => Datum::Host(known.at(sizes)),
                Output::Stored(view) => {
                    let destination =
                        segment.outputs.get(position).and_then(|value| destinations.get(value)).copied();
                    let shape = sizes.extents(&view.shape);
                    let tensor = match plan.appends.iter().find(|append| append.output == position) {
                        Some(append) => growing.extend(&inputs[append.input], &shape, workspace)?,
                        None => result_tensor(view.dtype, &shape, destination, workspace)?,
                    };
                    frame.outputs[position] = tensor.address();
                    Datum::Device(tensor)
                }
            });
        }
        Ok(Self { frame, _inputs: read, outputs })
    }
}

/// In the caller's memory, if kernels can write there.
fn result_tensor(
    dtype: DType,
    shape: &[usize],
    destination: Option<Destination>,
    workspace: &Workspace,
) -> Result<DeviceTensor> {
    // An atomic update of a small element touches its whole word.
    let bytes = (shape.iter().product::<usize>() * dtype.size()).next_multiple_of(4);
    match destination.filter(|to| to.capacity >= bytes && to.address.is_multiple_of(VECTOR_BYTES as u64)) {
        Some(to) => {
            // SAFETY: it has room for the tensor on this GPU, and the run's caller keeps it valid.
            Ok(unsafe { DeviceTensor::new(dtype, shape, to.address, workspace.device.ordinal, Arc::new(to)) })
        }
        None => workspace.allocate_tensor(dtype, shape),
    }
}
