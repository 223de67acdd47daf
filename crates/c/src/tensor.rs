//! `PD_Tensor`

use std::ffi::{CString, c_char};
use std::ptr;

use umiak::{DType, Result};
use umiak_inference::Handle;
use umiak_ir::ensure;

use crate::arrays::{Array, array};
use crate::boundary::{destroy, guarded, present};
use crate::text::{c_string, list};

const UNKNOWN: i32 = -1;
const ON_CPU: i32 = 0;

pub struct Tensor {
    handle: Handle,
    name: CString,
}

impl Tensor {
    pub fn new(handle: Handle) -> Self {
        Self { name: c_string(handle.name()), handle }
    }
}

/// A `PD_DataType`. The two integer types are the other way round than in Python.
pub fn type_number(dtype: DType) -> i32 {
    let numbered = [DType::F32, DType::I32, DType::I64, DType::U8, DType::I8];
    numbered.iter().position(|&known| known == dtype).map_or(UNKNOWN, |number| number as i32)
}

fn with_handle<T>(
    function: &str,
    tensor: Option<&Tensor>,
    work: impl FnOnce(&Handle) -> Result<T>,
) -> Option<T> {
    guarded(function, || work(&present(tensor, "tensor")?.handle))
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_TensorDestroy(tensor: Option<Box<Tensor>>) {
    destroy("PD_TensorDestroy", tensor);
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_TensorGetName(tensor: Option<&Tensor>) -> *const c_char {
    tensor.map_or(c"", |tensor| &tensor.name).as_ptr()
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_TensorGetDataType(tensor: Option<&Tensor>) -> i32 {
    tensor.map_or(UNKNOWN, |tensor| type_number(tensor.handle.dtype()))
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_TensorGetShape(tensor: Option<&Tensor>) -> *mut Array<i32> {
    let shape = tensor.map_or(vec![0], |tensor| tensor.handle.shape());
    array(shape.into_iter().map(|extent| i32::try_from(extent).unwrap_or(UNKNOWN)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PD_TensorReshape(tensor: Option<&Tensor>, rank: usize, shape: *const i32) {
    // SAFETY: the caller vouches for the rank.
    let extents: Vec<_> = unsafe { list(shape, rank) }.iter().map(|&extent| extent.into()).collect();
    with_handle("PD_TensorReshape", tensor, |handle| handle.reshape(&extents));
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_TensorSetLod(tensor: Option<&Tensor>, lod: Option<&Array<Option<&Array<usize>>>>) {
    let levels = lod.into_iter().flat_map(Array::items).flatten().map(|level| level.items().to_vec());
    with_handle("PD_TensorSetLod", tensor, |handle| handle.set_lod(levels.collect()));
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_TensorGetLod(tensor: Option<&Tensor>) -> *mut Array<*mut Array<usize>> {
    array(tensor.into_iter().flat_map(|tensor| tensor.handle.lod()).map(array))
}

fn ensure_type(handle: &Handle, wanted: DType) -> Result<()> {
    ensure!(handle.dtype() == wanted, Input, "`{}` is {}, not {wanted}", handle.name(), handle.dtype());
    Ok(())
}

/// The four functions of each element type. A copy's length follows from the tensor's shape.
macro_rules! typed {
    ($($dtype:ident: $copy_from:ident, $copy_to:ident, $data:ident, $mutable_data:ident;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $copy_from(tensor: Option<&Tensor>, from: *const u8) {
            let elements = |length| {
                ensure!(length == 0 || !from.is_null(), Input, "the data is null");
                // SAFETY: the caller vouches for as many elements as it gave the tensor.
                Ok(unsafe { list(from, length) })
            };
            with_handle(stringify!($copy_from), tensor, |handle| handle.copy_from(DType::$dtype, elements));
        }

        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $copy_to(tensor: Option<&Tensor>, to: *mut u8) {
            with_handle(stringify!($copy_to), tensor, |handle| {
                ensure_type(handle, DType::$dtype)?;
                let data = handle.get()?;
                if !data.bytes().is_empty() {
                    ensure!(!to.is_null(), Input, "the destination is null");
                    // SAFETY: the caller vouches for room for the tensor's shape.
                    unsafe { to.copy_from(data.bytes().as_ptr(), data.bytes().len()) };
                }
                Ok(())
            });
        }

        #[unsafe(no_mangle)]
        pub extern "C" fn $data(tensor: Option<&Tensor>, place: Option<&mut i32>, size: Option<&mut i32>) -> *const u8 {
            let found = with_handle(stringify!($data), tensor, |handle| {
                ensure_type(handle, DType::$dtype)?;
                let (address, count) = handle.address()?;
                ensure!(i32::try_from(count).is_ok(), Input, "{count} elements are too many for this function");
                Ok((address, count as i32))
            });
            // Go slices the result even if it has no elements.
            static NOTHING: u64 = 0;
            let (address, count) = found.filter(|&(_, count)| count > 0).unwrap_or((ptr::from_ref(&NOTHING).cast(), 0));
            place.into_iter().for_each(|place| *place = ON_CPU);
            size.into_iter().for_each(|size| *size = count);
            address
        }

        #[unsafe(no_mangle)]
        pub extern "C" fn $mutable_data(tensor: Option<&Tensor>, place: i32) -> *mut u8 {
            let lent = with_handle(stringify!($mutable_data), tensor, |handle| {
                ensure!(place == ON_CPU, Unsupported, "only PD_PLACE_CPU is supported; a run copies it to the GPU");
                handle.lend(DType::$dtype)
            });
            lent.unwrap_or(ptr::null_mut())
        }
    )*};
}

typed! {
    F32: PD_TensorCopyFromCpuFloat, PD_TensorCopyToCpuFloat, PD_TensorDataFloat, PD_TensorMutableDataFloat;
    I32: PD_TensorCopyFromCpuInt32, PD_TensorCopyToCpuInt32, PD_TensorDataInt32, PD_TensorMutableDataInt32;
    I64: PD_TensorCopyFromCpuInt64, PD_TensorCopyToCpuInt64, PD_TensorDataInt64, PD_TensorMutableDataInt64;
    U8: PD_TensorCopyFromCpuUint8, PD_TensorCopyToCpuUint8, PD_TensorDataUint8, PD_TensorMutableDataUint8;
    I8: PD_TensorCopyFromCpuInt8, PD_TensorCopyToCpuInt8, PD_TensorDataInt8, PD_TensorMutableDataInt8;
}
