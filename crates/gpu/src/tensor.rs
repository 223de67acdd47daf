//! Device memory as the runtime's tensors.

use std::sync::Arc;

use umiak_ir::DType;
use umiak_runtime::{DeviceMemory, DeviceTensor};

use crate::memory::{Borrower, Memory};

impl Memory {
    /// The tensor at its start. The work that fills it must be complete before a caller gets it.
    pub fn into_tensor(self, dtype: DType, shape: &[usize]) -> DeviceTensor {
        assert!(shape.iter().product::<usize>() * dtype.size() <= self.bytes);
        // SAFETY: the memory is large enough, and is on that GPU for as long as it lives.
        unsafe { DeviceTensor::new(dtype, shape, self.address, self.device().ordinal, Arc::new(self)) }
    }
}

impl DeviceMemory for Memory {
    fn is_foreign(&self) -> bool {
        false
    }

    fn lend_to_stream(&self, stream: usize) {
        // Null and `CU_STREAM_LEGACY` both name the legacy default stream.
        self.lend(if stream <= 1 { Borrower::DefaultStream } else { Borrower::OtherStream });
    }
}
