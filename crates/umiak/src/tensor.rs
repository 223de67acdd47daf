//! The tensors that sessions take and return.

use std::borrow::Cow;
use std::fmt;

use umiak_ir::{Context, ErrorKind, Result};

use crate::{DType, Element};

/// A dense, immutable, row-major tensor in host memory. Clones share their data.
///
/// ```
/// let image = umiak::Tensor::new(&[1, 2, 2], &[0.0f32, 0.25, 0.5, 1.0])?;
/// assert_eq!(image.dtype(), umiak::DType::F32);
/// assert_eq!(image.values::<f32>()[3], 1.0);
/// # Ok::<(), umiak::Error>(())
/// ```
#[derive(Clone, PartialEq)]
pub struct Tensor(pub(crate) umiak_ir::Tensor);

/// Tensors by name: one set of inputs for a model.
pub type Feed = Vec<(String, Tensor)>;

impl Tensor {
    /// A copy of `values`, which must fill `shape`.
    pub fn new<T: Element>(shape: &[usize], values: &[T]) -> Result<Self> {
        Self::from_bytes(DType::of(T::DTYPE), shape, bytemuck::cast_slice(values).to_vec())
    }

    /// Takes over little-endian bytes without copying them. A bool is one byte, which is true unless it is 0.
    pub fn from_bytes(
        dtype: DType,
        shape: &[usize],
        bytes: impl AsRef<[u8]> + Send + 'static,
    ) -> Result<Self> {
        let tensor = umiak_ir::Tensor::from_bytes(dtype.stored(), shape, bytes::Bytes::from_owner(bytes));
        let tensor = tensor.map_err(|error| error.with_kind(ErrorKind::Input)).context(|| "bad tensor")?;
        // Kernels rely on 0 and 1, but NumPy lets a bool array hold any byte.
        if dtype == DType::Bool && tensor.bytes().iter().any(|&byte| byte > 1) {
            return Ok(Self(umiak_ir::Tensor::from_bools(
                shape,
                tensor.bytes().iter().map(|&byte| byte != 0),
            )));
        }
        Ok(Self(tensor))
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        DType::of(self.0.dtype())
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// The elements, little-endian.
    pub fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }

    /// The elements as `T`: borrowed if that is their type, else converted as by `as`.
    pub fn values<T: Element>(&self) -> Cow<'_, [T]> {
        self.0.values()
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
