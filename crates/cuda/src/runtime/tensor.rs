//! Tensors in GPU memory.

use std::any::Any;
use std::sync::Arc;

use umiak_gpu::Memory;
use umiak_ir::{DType, Result, Tensor};

use super::lane::Lane;

/// A dense, row-major tensor on a GPU. Clones share their memory.
#[derive(Clone)]
pub struct DeviceTensor {
    dtype: DType,
    shape: Vec<usize>,
    address: u64,
    _owner: Arc<dyn Any + Send + Sync>,
}

impl DeviceTensor {
    /// Borrows memory from another library, as DLPack does.
    ///
    /// # Safety
    /// `address` must point at such a tensor, on the GPU of the session that will read it, for as long as `owner` lives.
    pub unsafe fn from_raw(
        dtype: DType,
        shape: &[usize],
        address: u64,
        owner: Arc<dyn Any + Send + Sync>,
    ) -> Self {
        Self { dtype, shape: shape.to_vec(), address, _owner: owner }
    }

    pub(super) fn new(dtype: DType, shape: &[usize], memory: Memory) -> Self {
        let tensor = Self { dtype, shape: shape.to_vec(), address: memory.address, _owner: Arc::new(()) };
        assert_eq!(tensor.byte_count(), memory.bytes);
        Self { _owner: Arc::new(memory), ..tensor }
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The device pointer, which is valid while this or a clone lives.
    pub fn address(&self) -> u64 {
        self.address
    }

    fn byte_count(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.size()
    }
}

/// A tensor during a run, wherever it happens to be.
#[derive(Clone)]
pub enum Datum {
    Host(Tensor),
    Device(DeviceTensor),
}

impl Datum {
    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Host(tensor) => tensor.shape(),
            Self::Device(tensor) => tensor.shape(),
        }
    }

    pub fn to_host(&self, lane: &mut Lane) -> Result<Tensor> {
        match self {
            Self::Host(tensor) => Ok(tensor.clone()),
            Self::Device(tensor) => {
                // SAFETY: a device tensor's memory holds all of its elements.
                let bytes = unsafe { lane.read(tensor.address, tensor.byte_count())? };
                Tensor::from_bytes(tensor.dtype, &tensor.shape, bytes)
            }
        }
    }

    pub fn to_device(&self, lane: &mut Lane) -> Result<DeviceTensor> {
        match self {
            Self::Host(tensor) => {
                Ok(DeviceTensor::new(tensor.dtype(), tensor.shape(), lane.upload(tensor.bytes())?))
            }
            Self::Device(tensor) => Ok(tensor.clone()),
        }
    }

    /// # Safety
    /// `to` must be device memory for all of this tensor, and stay so until the lane's queued work is done.
    pub unsafe fn copy_to(&self, to: u64, lane: &mut Lane) -> Result<()> {
        // SAFETY: the caller vouches for `to`. Our tensors are freed in stream order, and a run borrows the others.
        unsafe {
            match self {
                Self::Host(tensor) => lane.write(to, tensor.bytes()),
                Self::Device(tensor) => lane.stream.copy(to, tensor.address, tensor.byte_count()),
            }
        }
    }
}
