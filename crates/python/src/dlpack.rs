//! GPU tensors in and out through DLPack, without a copy.

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};
use std::slice;

use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyTuple};
use umiak::{DType, DeviceTensor};
use umiak_ir::MAX_RANK;

use crate::host::bad_input;

/// A consumer renames the capsule when it takes over the duty to call the deleter.
const UNCONSUMED: &CStr = c"dltensor";
const CUDA_DEVICE: i32 = 2;
const LEGACY_DEFAULT_STREAM: isize = 1;

/// Each type with its `DLDataTypeCode`.
const TYPE_CODES: [(DType, u8); 9] = [
    (DType::I8, 0),
    (DType::I32, 0),
    (DType::I64, 0),
    (DType::U8, 1),
    (DType::F16, 2),
    (DType::F32, 2),
    (DType::F64, 2),
    (DType::BF16, 4),
    (DType::Bool, 6),
];

/// `DLManagedTensor`, with its nested structs spelled out.
#[repr(C)]
struct Managed {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    rank: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements. Null stands for row-major.
    strides: *const i64,
    byte_offset: u64,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Managed)>,
}

/// Borrows the tensor in a capsule. The capsule stays unconsumed, so dropping it releases the tensor.
pub fn borrow(name: &str, capsule: &Bound<'_, PyCapsule>) -> PyResult<DeviceTensor> {
    let refuse = |fault: &str| bad_input(format!("`{name}` {fault}"));
    // SAFETY: a capsule of this name points at a `DLManagedTensor`, which lives as long as the capsule.
    let managed = unsafe { capsule.pointer_checked(Some(UNCONSUMED))?.cast::<Managed>().as_ref() };
    let device = usize::try_from(managed.device_id).ok().filter(|_| managed.device_type == CUDA_DEVICE);
    let device = device.ok_or_else(|| refuse("is not on an NVIDIA GPU"))?;
    let is_same = |&&(dtype, code): &&(DType, u8)| {
        (code, dtype.size() * 8, 1) == (managed.type_code, managed.bits.into(), managed.lanes)
    };
    let &(dtype, _) = TYPE_CODES.iter().find(is_same).ok_or_else(|| refuse("has a type that Umiak lacks"))?;
    let rank = usize::try_from(managed.rank).ok().filter(|&rank| rank <= MAX_RANK);
    let rank = rank.ok_or_else(|| refuse("has too many axes"))?;
    // SAFETY: each of the two lists is null or has one entry for each axis.
    let list =
        |entries: *const i64| (!entries.is_null()).then(|| unsafe { slice::from_raw_parts(entries, rank) });
    let extents = list(managed.shape).unwrap_or_default();
    if list(managed.strides).is_some_and(|strides| !is_row_major(extents, strides)) {
        return Err(refuse("is not contiguous; make a row-major copy, as `contiguous()` does"));
    }
    let shape: Vec<_> = extents.iter().map(|&extent| extent as usize).collect();
    let address = managed.data.addr() as u64 + managed.byte_offset;
    // SAFETY: the producer vouches for a dense tensor on this GPU while the capsule lives.
    Ok(unsafe { DeviceTensor::from_raw(dtype, &shape, address, device, capsule.clone().unbind()) })
}

/// The stride of an axis with one element is arbitrary.
fn is_row_major(extents: &[i64], strides: &[i64]) -> bool {
    let fits =
        |axis: usize| extents[axis] == 1 || strides[axis] == extents[axis + 1..].iter().product::<i64>();
    extents.contains(&0) || (0..extents.len()).all(fits)
}

/// A result on the GPU. Hand it to `from_dlpack` of PyTorch, CuPy or the like.
#[pyclass(frozen, module = "umiak")]
pub struct GpuTensor {
    pub tensor: DeviceTensor,
}

/// What a capsule points at. The consumer sees only its first field.
#[repr(C)]
struct Export {
    managed: Managed,
    shape: Vec<i64>,
    tensor: DeviceTensor,
}

#[pymethods]
impl GpuTensor {
    /// The name of the element type, such as `float32`.
    #[getter]
    fn dtype(&self) -> &'static str {
        self.tensor.dtype().name()
    }

    /// The extent of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.tensor.shape())
    }

    fn __dlpack_device__(&self) -> (i32, usize) {
        (CUDA_DEVICE, self.tensor.device())
    }

    /// The tensor is complete, so no stream has to wait for it. But its memory must not be reused while the
    /// consumer's stream still reads it. Every DLPack version reads this layout.
    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<isize>,
        max_version: Option<Bound<'py, PyAny>>,
        dl_device: Option<(i32, usize)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let _ = max_version;
        if copy == Some(true) || dl_device.is_some_and(|device| device != self.__dlpack_device__()) {
            return Err(PyBufferError::new_err("a GpuTensor can only be shared where it is, not copied"));
        }
        self.tensor.lend_to_stream(stream.unwrap_or(LEGACY_DEFAULT_STREAM).cast_unsigned());
        let export = NonNull::from(Box::leak(Box::new(self.export()))).cast::<Managed>();
        // SAFETY: the pointer stays valid until the consumer or `destroy_capsule` calls `release`, once.
        unsafe {
            let capsule =
                ffi::PyCapsule_New(export.as_ptr().cast(), UNCONSUMED.as_ptr(), Some(destroy_capsule));
            Bound::from_owned_ptr_or_err(py, capsule).inspect_err(|_| release(export.as_ptr()))
        }
    }
}

impl GpuTensor {
    fn export(&self) -> Export {
        let dtype = self.tensor.dtype();
        let shape: Vec<_> = self.tensor.shape().iter().map(|&extent| extent as i64).collect();
        let managed = Managed {
            data: ptr::without_provenance_mut(self.tensor.address() as usize),
            device_type: CUDA_DEVICE,
            device_id: self.tensor.device() as i32,
            rank: shape.len() as i32,
            type_code: TYPE_CODES.iter().find(|(known, _)| *known == dtype).map_or(0, |&(_, code)| code),
            bits: 8 * dtype.size() as u8,
            lanes: 1,
            shape: shape.as_ptr(),
            strides: ptr::null(),
            byte_offset: 0,
            context: ptr::null_mut(),
            deleter: Some(release),
        };
        Export { managed, shape, tensor: self.tensor.clone() }
    }
}

unsafe extern "C" fn release(managed: *mut Managed) {
    // SAFETY: this deleter is only ever set on the first field of a leaked `Export`.
    drop(unsafe { Box::from_raw(managed.cast::<Export>()) });
}

unsafe extern "C" fn destroy_capsule(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes a live capsule, which still owns its tensor if it still has its name.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, UNCONSUMED.as_ptr()) == 1 {
            release(ffi::PyCapsule_GetPointer(capsule, UNCONSUMED.as_ptr()).cast());
        }
    }
}
