//! Tensors on a GPU, and the caller's own memory for results.

use std::fmt;
use std::sync::Arc;

use umiak_runtime::{Datum, DeviceBuffer, DeviceMemory};

use crate::{DType, Element, Tensor};

/// A dense, immutable, row-major tensor on a GPU. Clones share their memory, and outlive the session that made them.
#[derive(Clone)]
pub struct DeviceTensor(umiak_runtime::DeviceTensor);

struct Foreign<T> {
    _owner: T,
}

impl<T: Send + Sync> DeviceMemory for Foreign<T> {
    fn is_foreign(&self) -> bool {
        true
    }
}

impl DeviceTensor {
    /// Borrows the memory of another library. A run starts after the work on that GPU's legacy default stream.
    ///
    /// # Safety
    /// `address` must point at such a tensor, in the primary context of GPU `device`, for as long as `owner` lives.
    pub unsafe fn from_raw(
        dtype: DType,
        shape: &[usize],
        address: u64,
        device: usize,
        owner: impl Send + Sync + 'static,
    ) -> Self {
        let owner = Arc::new(Foreign { _owner: owner });
        // SAFETY: the caller vouches for the same.
        Self(unsafe { umiak_runtime::DeviceTensor::new(dtype.stored(), shape, address, device, owner) })
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        DType::of(self.0.dtype())
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// The GPU, in the driver's numbering.
    pub fn device(&self) -> usize {
        self.0.device()
    }

    /// The device pointer, which is valid while this or a clone lives.
    pub fn address(&self) -> u64 {
        self.0.address()
    }

    /// Says that work on this `CUstream` will read the tensor; 1 is the legacy default stream. It can then be
    /// dropped while that work is still queued.
    pub fn lend_to_stream(&self, stream: usize) {
        self.0.owner().lend_to_stream(stream);
    }
}

impl fmt::Debug for DeviceTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A tensor on the host or on a GPU.
#[derive(Clone, Debug)]
pub enum Value {
    /// In host memory.
    Host(Tensor),
    /// In a GPU's memory.
    Device(DeviceTensor),
}

impl Value {
    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        match self {
            Self::Host(tensor) => tensor.dtype(),
            Self::Device(tensor) => tensor.dtype(),
        }
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Host(tensor) => tensor.shape(),
            Self::Device(tensor) => tensor.shape(),
        }
    }

    pub(crate) fn of(datum: Datum) -> Self {
        match datum {
            Datum::Host(tensor) => Self::Host(Tensor(tensor)),
            Datum::Device(tensor) => Self::Device(DeviceTensor(tensor)),
        }
    }

    pub(crate) fn datum(&self) -> Datum {
        match self {
            Self::Host(tensor) => Datum::Host(tensor.0.clone()),
            Self::Device(tensor) => Datum::Device(tensor.0.clone()),
        }
    }
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        Self::Host(tensor)
    }
}

impl From<DeviceTensor> for Value {
    fn from(tensor: DeviceTensor) -> Self {
        Self::Device(tensor)
    }
}

/// The caller's memory for one output of [`Session::run_into`](crate::Session::run_into). It may be larger than that.
pub struct Buffer<'a> {
    pub(crate) dtype: DType,
    pub(crate) memory: umiak_runtime::Buffer<'a>,
}

impl<'a> Buffer<'a> {
    /// Elements in host memory.
    pub fn new<T: Element>(elements: &'a mut [T]) -> Self {
        Self::from_bytes(DType::of(T::DTYPE), bytemuck::cast_slice_mut(elements))
    }

    /// Host memory for elements of any type.
    pub fn from_bytes(dtype: DType, bytes: &'a mut [u8]) -> Self {
        Self { dtype, memory: umiak_runtime::Buffer::Host(bytes) }
    }

    /// GPU memory, which is written after the work on that GPU's legacy default stream.
    ///
    /// # Safety
    /// `address` must point at `bytes` bytes, in the primary context of GPU `device`, which nothing else uses while
    /// the buffer lives.
    pub unsafe fn on_device(dtype: DType, address: u64, bytes: usize, device: usize) -> Self {
        // SAFETY: the caller vouches for the same.
        let buffer = unsafe { DeviceBuffer::new(address, bytes, device) };
        Self { dtype, memory: umiak_runtime::Buffer::Device(buffer) }
    }
}

impl fmt::Debug for Buffer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "room for {} of {}", self.memory.capacity() / self.dtype.size(), self.dtype)
    }
}
