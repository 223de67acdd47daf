//! NumPy arrays in and out, without copying the large ones.

use std::ops::Range;
use std::slice;

use numpy::ndarray::ArrayView1;
use numpy::npyffi::{_PyArray_GET_ITEM_DATA, NPY_ARRAY_WRITEABLE};
use numpy::{PyArray1, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use umiak::{DType, Tensor};

use crate::host::{bad_input, exception};

/// Smaller arrays are copied. That costs less than sharing them, and a back end may keep such an input, as a size.
const SHARED_BYTES: usize = 16 << 10;

/// The elements of a row-major, aligned array in the machine's byte order.
pub struct Elements {
    pub dtype: DType,
    pub shape: Vec<usize>,
    data: *mut u8,
    length: usize,
    /// NumPy refuses to resize an array that has other references.
    _array: Py<PyUntypedArray>,
}

// SAFETY: the reference keeps the memory alive, and any thread may read it.
unsafe impl Send for Elements {}

impl AsRef<[u8]> for Elements {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the array holds `length` bytes. As with any extension that releases the GIL, the caller must not
        // write to it during the call.
        if self.length == 0 { &[] } else { unsafe { slice::from_raw_parts(self.data, self.length) } }
    }
}

impl Elements {
    /// `None` if the array's layout needs a copy.
    fn in_place(name: &str, array: &Bound<'_, PyUntypedArray>) -> PyResult<Option<Self>> {
        let descriptor = array.dtype();
        let dtype = match (descriptor.kind(), descriptor.itemsize()) {
            (b'b', 1) => DType::Bool,
            (b'i', 1) => DType::I8,
            (b'u', 1) => DType::U8,
            (b'i', 4) => DType::I32,
            (b'i', 8) => DType::I64,
            (b'f', 2) => DType::F16,
            // Paddle gives NumPy the bits of bfloat16 as uint16, and `ml_dtypes` adds a type for it.
            (b'u', 2) => DType::BF16,
            (b'V', 2) if descriptor.getattr("name")?.eq("bfloat16")? => DType::BF16,
            (b'f', 4) => DType::F32,
            (b'f', 8) => DType::F64,
            _ => return Err(bad_input(format!("`{name}` is {descriptor}, which Umiak lacks"))),
        };
        if !array.is_c_contiguous() || !array.is_aligned() || descriptor.is_native_byteorder() == Some(false)
        {
            return Ok(None);
        }
        // SAFETY: the pointer is that of a live array.
        let data = unsafe { (*_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast() };
        let (shape, length) = (array.shape().to_vec(), array.len() * dtype.size());
        Ok(Some(Self { dtype, shape, data, length, _array: array.clone().unbind() }))
    }

    /// Of anything that NumPy can make an array of.
    fn of(name: &str, given: &Bound<'_, PyAny>) -> PyResult<Self> {
        if let Ok(array) = given.cast::<PyUntypedArray>()
            && let Some(elements) = Self::in_place(name, array)?
        {
            return Ok(elements);
        }
        let numpy = given.py().import("numpy")?;
        let array = numpy.call_method1("asarray", (given,))?;
        let native = array.getattr("dtype")?.call_method1("newbyteorder", ("=",))?;
        let array = numpy.call_method1("require", (array, native, "CA"))?;
        Self::in_place(name, array.cast()?)?
            .ok_or_else(|| bad_input(format!("`{name}` cannot be made row-major")))
    }

    /// Of an array that a result is to be written to.
    pub fn writable(name: &str, given: &Bound<'_, PyAny>) -> PyResult<Self> {
        let unfit =
            || bad_input(format!("`{name}` must be a writable, row-major NumPy array or a GPU tensor"));
        let array = given.cast::<PyUntypedArray>().map_err(|_| unfit())?;
        // SAFETY: the pointer is that of a live array.
        let is_writable =
            unsafe { (*_PyArray_GET_ITEM_DATA(array.as_array_ptr())).flags } & NPY_ARRAY_WRITEABLE != 0;
        Self::in_place(name, array)?.filter(|_| is_writable).ok_or_else(unfit)
    }

    /// # Safety
    /// The array must be writable, and nothing else may use its memory meanwhile.
    pub unsafe fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the array holds `length` bytes, and the caller vouches for the rest.
        if self.length == 0 { &mut [] } else { unsafe { slice::from_raw_parts_mut(self.data, self.length) } }
    }

    fn copied(&self) -> PyResult<Tensor> {
        let bytes = umiak_ir::copy_bytes(self.as_ref()).map_err(exception)?;
        Tensor::from_bytes(self.dtype, &self.shape, bytes).map_err(exception)
    }
}

/// A tensor that stays as it is, whatever happens to the array.
pub fn copy(name: &str, given: &Bound<'_, PyAny>) -> PyResult<Tensor> {
    Elements::of(name, given)?.copied()
}

/// A tensor for the length of one call.
pub fn borrow(name: &str, given: &Bound<'_, PyAny>) -> PyResult<Tensor> {
    let elements = Elements::of(name, given)?;
    if elements.length < SHARED_BYTES {
        return elements.copied();
    }
    Tensor::from_bytes(elements.dtype, &elements.shape.clone(), elements).map_err(exception)
}

pub fn addresses(bytes: &[u8]) -> Range<usize> {
    bytes.as_ptr().addr()..bytes.as_ptr().addr() + bytes.len()
}

pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

/// The base of an array that holds a result.
#[pyclass(frozen, module = "umiak._native")]
struct Owner(Tensor);

/// Writable arrays that share no memory with each other or with the `inputs` of the run that gave the `results`.
/// NumPy has no bfloat16, so that becomes float32, which holds it exactly.
pub fn to_arrays<'py>(
    py: Python<'py>,
    results: Vec<Tensor>,
    inputs: &[Range<usize>],
) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let mut taken = inputs.to_vec();
    let mut arrays = Vec::with_capacity(results.len());
    for mut result in results {
        if result.dtype() == DType::BF16 {
            result = Tensor::new(result.shape(), &result.values::<f32>()).map_err(exception)?;
        }
        let memory = addresses(result.bytes());
        let is_own =
            memory.start.is_multiple_of(result.dtype().size()) && !taken.iter().any(|x| overlap(x, &memory));
        arrays.push(if is_own && memory.len() >= SHARED_BYTES {
            lend(py, result)?
        } else {
            to_array(py, &result)?
        });
        taken.push(memory);
    }
    Ok(arrays)
}

/// A writable copy. As in Paddle, bfloat16 comes as its bits, in uint16.
pub fn to_array<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Bound<'py, PyAny>> {
    let bytes = umiak_ir::copy_bytes(tensor.bytes()).map_err(exception)?;
    lend(py, Tensor::from_bytes(tensor.dtype(), tensor.shape(), bytes).map_err(exception)?)
}

/// Nothing else may hold the tensor's memory, as the array can write to it.
fn lend(py: Python<'_>, tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    let owner = Bound::new(py, Owner(tensor))?;
    let tensor = &owner.get().0;
    // SAFETY: the bytes stay where they are for as long as their owner, which the array keeps as its base.
    let bytes =
        unsafe { PyArray1::borrow_from_array(&ArrayView1::from(tensor.bytes()), owner.clone().into_any()) };
    let name = if tensor.dtype() == DType::BF16 { "uint16" } else { tensor.dtype().name() };
    let elements = bytes.call_method1(intern!(py, "view"), (name,))?;
    elements.call_method1(intern!(py, "reshape"), (tensor.shape(),))
}
