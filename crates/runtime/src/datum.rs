//! Tensors on the host or on a GPU, and the caller's memory for results.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use umiak_ir::{DType, Result, Tensor};

/// Keeps the memory of a [`DeviceTensor`] alive.
pub trait DeviceMemory: Send + Sync {
    /// Whether another library owns it. That library's queued work may still be writing it, so a run first waits
    /// for the GPU's legacy default stream. Umiak's own results are complete.
    fn is_foreign(&self) -> bool;

    /// Another library will read the memory on this `CUstream`. Once dropped, it must not be reused before the
    /// work that is queued there by then has finished.
    fn lend_to_stream(&self, _stream: usize) {}
}

/// A dense, row-major tensor on a GPU, whichever back end or library made it. Clones share their memory.
#[derive(Clone)]
pub struct DeviceTensor {
    dtype: DType,
    shape: Vec<usize>,
    address: u64,
    device: usize,
    owner: Arc<dyn DeviceMemory>,
}

impl DeviceTensor {
    /// # Safety
    /// `address` must point at such a tensor, in the primary context of GPU `device`, while `owner` lives.
    pub unsafe fn new(
        dtype: DType,
        shape: &[usize],
        address: u64,
        device: usize,
        owner: Arc<dyn DeviceMemory>,
    ) -> Self {
        Self { dtype, shape: shape.to_vec(), address, device, owner }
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

    /// The GPU, in the driver's numbering.
    pub fn device(&self) -> usize {
        self.device
    }

    pub fn owner(&self) -> &Arc<dyn DeviceMemory> {
        &self.owner
    }

    pub fn byte_count(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.size()
    }
}

impl fmt::Debug for DeviceTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?} on GPU {}", self.dtype, self.shape, self.device)
    }
}

/// A tensor, wherever it is.
#[derive(Clone, Debug)]
pub enum Datum {
    Host(Tensor),
    Device(DeviceTensor),
}

impl Datum {
    pub fn dtype(&self) -> DType {
        match self {
            Self::Host(tensor) => tensor.dtype(),
            Self::Device(tensor) => tensor.dtype(),
        }
    }

    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Host(tensor) => tensor.shape(),
            Self::Device(tensor) => tensor.shape(),
        }
    }

    /// The same elements under a shape with as many.
    pub(crate) fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        Ok(match self {
            Self::Host(tensor) => Self::Host(tensor.reshaped(shape)?),
            Self::Device(tensor) => Self::Device(DeviceTensor { shape: shape.to_vec(), ..tensor.clone() }),
        })
    }

    pub fn byte_count(&self) -> usize {
        self.shape().iter().product::<usize>() * self.dtype().size()
    }
}

impl From<Tensor> for Datum {
    fn from(tensor: Tensor) -> Self {
        Self::Host(tensor)
    }
}

impl From<DeviceTensor> for Datum {
    fn from(tensor: DeviceTensor) -> Self {
        Self::Device(tensor)
    }
}

/// Where results are wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// In host memory.
    Host,
    /// Where the back end computes, which is the host unless it has a GPU.
    Device,
}

/// The caller's memory for one result, which may be larger than that.
pub enum Buffer<'a> {
    Host(&'a mut [u8]),
    Device(DeviceBuffer<'a>),
}

impl Buffer<'_> {
    pub fn reborrow(&mut self) -> Buffer<'_> {
        match self {
            Self::Host(bytes) => Buffer::Host(bytes),
            Self::Device(buffer) => Buffer::Device(DeviceBuffer { _borrow: PhantomData, ..*buffer }),
        }
    }

    /// In bytes.
    pub fn capacity(&self) -> usize {
        match self {
            Self::Host(bytes) => bytes.len(),
            Self::Device(buffer) => buffer.capacity,
        }
    }
}

/// Writable GPU memory of another library.
pub struct DeviceBuffer<'a> {
    address: u64,
    capacity: usize,
    device: usize,
    _borrow: PhantomData<&'a mut [u8]>,
}

impl DeviceBuffer<'_> {
    /// # Safety
    /// `address` must point at `capacity` bytes, in the primary context of GPU `device`, which nothing else uses
    /// while the buffer lives, apart from work already queued on the legacy default stream.
    pub unsafe fn new(address: u64, capacity: usize, device: usize) -> Self {
        Self { address, capacity, device, _borrow: PhantomData }
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn device(&self) -> usize {
        self.device
    }
}
