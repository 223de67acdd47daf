//! Tensors with room after their end, which a loop appends to in place.

use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use umiak_gpu::{Address, Memory};
use umiak_ir::Result;
use umiak_runtime::{Datum, DeviceTensor};

use super::workspace::{VECTOR_BYTES, Workspace};

/// Of one run: by address, the memory of each such tensor, and how many bytes its longest version has.
#[derive(Default)]
pub struct Growing(FxHashMap<Address, (Weak<Memory>, usize)>);

impl Growing {
    /// A tensor of this shape that starts with the bytes of `start`. Only the longest version is extended in place,
    /// so no tensor's elements ever change.
    pub fn extend(
        &mut self,
        start: &Datum,
        shape: &[usize],
        workspace: &mut Workspace,
    ) -> Result<DeviceTensor> {
        let bytes = shape.iter().product::<usize>() * start.dtype().size();
        let known = if let Datum::Device(start) = start { self.0.get(&start.address()) } else { None };
        let longest =
            known.filter(|(_, used)| *used == start.byte_count()).and_then(|(memory, _)| memory.upgrade());
        let memory = match longest.filter(|memory| memory.bytes >= bytes.next_multiple_of(VECTOR_BYTES)) {
            Some(memory) => memory,
            None => {
                let memory = workspace.allocate(2 * bytes).or_else(|_| workspace.allocate(bytes))?;
                // SAFETY: the memory has room for `start`, and is freed in stream order.
                unsafe { workspace.write(memory.address, start)? };
                self.0.retain(|_, (memory, _)| memory.strong_count() > 0);
                Arc::new(memory)
            }
        };
        self.0.insert(memory.address, (Arc::downgrade(&memory), bytes));
        // SAFETY: the memory is large enough, and is on this GPU.
        Ok(unsafe {
            DeviceTensor::new(start.dtype(), shape, memory.address, workspace.device.ordinal, memory)
        })
    }
}
