//! A dense, immutable, row-major tensor.

use std::borrow::Cow;
use std::fmt;

use bytemuck::Pod;
use bytes::Bytes;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::{DType, Element, Result, ensure};

/// Clones share their bytes, which may be an unaligned slice of a mapped file.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    bytes: Bytes,
}

/// The product of the extents, unless it overflows.
pub fn element_count(shape: &[usize]) -> Option<usize> {
    let nonzero = shape.iter().try_fold(1usize, |count, &extent| count.checked_mul(extent.max(1)))?;
    Some(if shape.contains(&0) { 0 } else { nonzero })
}

/// Lends a typed vector to [`Bytes`] without copying it.
struct Owner<T>(Vec<T>);

impl<T: Pod> AsRef<[u8]> for Owner<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

/// Evaluates `$body` with `$T` as the Rust type that stores `$dtype`.
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_element!(
            @ $dtype, $T, $body, Bool u8, U8 u8, I8 i8, I32 i32, I64 i64, F16 f16, BF16 bf16, F32 f32, F64 f64
        )
    };
    (@ $dtype:expr, $T:ident, $body:expr, $($variant:ident $rust:ty),*) => {
        match $dtype {
            $(DType::$variant => {
                type $T = $rust;
                $body
            })*
        }
    };
}

impl Tensor {
    /// Panics if `values` does not fill `shape`; sizes from a file go through [`Self::from_bytes`].
    pub fn new<T: Element>(shape: &[usize], values: Vec<T>) -> Self {
        Self::from_words(T::DTYPE, shape, values)
    }

    pub fn from_bools(shape: &[usize], values: impl IntoIterator<Item = bool>) -> Self {
        Self::from_words(DType::Bool, shape, values.into_iter().map(u8::from).collect())
    }

    pub fn scalar<T: Element>(value: T) -> Self {
        Self::new(&[], vec![value])
    }

    pub fn vector<T: Element>(values: &[T]) -> Self {
        Self::new(&[values.len()], values.to_vec())
    }

    pub fn zeros(dtype: DType, shape: &[usize]) -> Self {
        with_element!(dtype, T => Self::from_words(dtype, shape, vec![T::default(); shape.iter().product()]))
    }

    /// Wraps little-endian bytes without copying them.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: impl Into<Bytes>) -> Result<Self> {
        let bytes = bytes.into();
        let needed = element_count(shape).and_then(|count| count.checked_mul(dtype.size()));
        ensure!(
            needed == Some(bytes.len()),
            Model,
            "{} bytes do not make a {dtype}{shape:?} tensor",
            bytes.len()
        );
        Ok(Self { dtype, shape: shape.to_vec(), bytes })
    }

    pub(crate) fn from_words<W: Pod + Send>(dtype: DType, shape: &[usize], words: Vec<W>) -> Self {
        assert_eq!(size_of_val(&words[..]), shape.iter().product::<usize>() * dtype.size());
        Self { dtype, shape: shape.to_vec(), bytes: Bytes::from_owner(Owner(words)) }
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The same bytes under a shape with as many elements.
    pub fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        Self::from_bytes(self.dtype, shape, self.bytes.clone())
    }

    /// The stored bits, copied only when they are unaligned.
    pub(crate) fn words<W: Pod>(&self) -> Cow<'_, [W]> {
        match bytemuck::try_cast_slice(&self.bytes) {
            Ok(words) => Cow::Borrowed(words),
            Err(_) => Cow::Owned(
                self.bytes.chunks_exact(size_of::<W>()).map(bytemuck::pod_read_unaligned).collect(),
            ),
        }
    }

    /// The elements as `T`: borrowed if that is how they are stored, else converted as by `as`.
    pub fn values<T: Element>(&self) -> Cow<'_, [T]> {
        if self.dtype == T::DTYPE {
            return self.words();
        }
        Cow::Owned(with_element!(self.dtype, Stored => {
            let stored = self.words::<Stored>();
            if self.dtype.is_float() {
                stored.iter().map(|&x| T::from_f64(Element::to_f64(x))).collect()
            } else {
                stored.iter().map(|&x| T::from_i64(x.to_i64())).collect()
            }
        }))
    }

    /// The elements as `i64`, for shapes and indices.
    pub fn to_i64s(&self) -> Vec<i64> {
        self.values().into_owned()
    }

    pub fn to_f32s(&self) -> Vec<f32> {
        self.cast(DType::F32).values().into_owned()
    }

    pub fn to_f64s(&self) -> Vec<f64> {
        self.values().into_owned()
    }

    /// The value that all elements have, if there are any and they agree.
    pub fn uniform_value(&self) -> Option<f64> {
        let size = self.dtype.size();
        let first = self.bytes.get(..size)?;
        let agree = self.bytes[size..] == self.bytes[..self.bytes.len() - size];
        agree.then(
            || with_element!(self.dtype, T => Element::to_f64(bytemuck::pod_read_unaligned::<T>(first))),
        )
    }

    /// Floats truncate to integers and round to narrower floats; integers wrap; nonzero is true.
    pub fn cast(&self, to: DType) -> Self {
        match (self.dtype, to) {
            (from, _) if from == to => self.clone(),
            (_, DType::Bool) => Self::from_bools(&self.shape, self.values::<f64>().iter().map(|&x| x != 0.0)),
            (DType::F32, DType::F16) => {
                let mut halves = vec![f16::ZERO; self.len()];
                halves.convert_from_f32_slice(&self.words());
                Self::new(&self.shape, halves)
            }
            (DType::F16, DType::F32) => Self::new(&self.shape, self.words::<f16>().to_f32_vec()),
            (DType::F32, DType::BF16) => {
                Self::new(&self.shape, self.words().iter().map(|&x| bf16::from_f32(x)).collect())
            }
            (DType::BF16, DType::F32) => Self::new(&self.shape, self.words::<bf16>().to_f32_vec()),
            (from, DType::I8 | DType::U8) if from.is_float() => self.cast(DType::I64).cast(to),
            _ => with_element!(to, T => Self::new(&self.shape, self.values::<T>().into_owned())),
        }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)?;
        match self.len() {
            17.. => Ok(()),
            _ if self.dtype == DType::F64 => write!(f, " {:?}", self.to_f64s()),
            _ if self.dtype.is_float() => write!(f, " {:?}", self.to_f32s()),
            _ => write!(f, " {:?}", self.to_i64s()),
        }
    }
}
