//! The lists and strings that callers are given, and later hand back to be freed.

use std::alloc::{Layout, handle_alloc_error};
use std::ffi::{CStr, c_char};

use crate::text::{c_string, list};

/// Every `PD_OneDimArray`, and `PD_Cstr`, `PD_TwoDimArraySize` and `PD_IOInfos`.
#[repr(C)]
pub struct Array<T> {
    size: usize,
    data: *mut T,
}

#[repr(C)]
pub struct IoInfo {
    pub name: *mut Array<u8>,
    pub shape: *mut Array<i64>,
    pub dtype: i32,
}

/// Moves items into memory from `malloc`. It is never null, because Go slices even an empty list.
fn allocate<T>(items: Vec<T>) -> *mut T {
    // SAFETY: the memory has room for every item, and `calloc` aligns it for each of their types.
    unsafe {
        let data = libc::calloc(items.len().max(1), size_of::<T>()).cast::<T>();
        if data.is_null() {
            handle_alloc_error(Layout::for_value(&items[..]));
        }
        items.into_iter().enumerate().for_each(|(index, item)| data.add(index).write(item));
        data
    }
}

pub fn boxed<T>(item: T) -> *mut T {
    allocate(vec![item])
}

pub fn array<T>(items: impl IntoIterator<Item = T>) -> *mut Array<T> {
    let items = Vec::from_iter(items);
    boxed(Array { size: items.len(), data: allocate(items) })
}

/// A string that the caller releases with `free`.
pub fn malloced(text: &CStr) -> *mut c_char {
    allocate(text.to_bytes_with_nul().to_vec()).cast()
}

/// A `PD_Cstr`, whose size counts the NUL.
pub fn cstr(text: &str) -> *mut Array<u8> {
    array(c_string(text).into_bytes_with_nul())
}

pub fn strings<'a>(texts: impl IntoIterator<Item = &'a str>) -> *mut Array<*mut c_char> {
    array(texts.into_iter().map(|text| malloced(&c_string(text))))
}

impl<T> Array<T> {
    pub fn items(&self) -> &[T] {
        // SAFETY: whoever made the array, we or C, vouches for its size.
        unsafe { list(self.data, self.size) }
    }
}

/// # Safety
/// `array` must be null or from [`array`], and is not used again.
unsafe fn free<T>(array: *mut Array<T>, free_item: impl Fn(&T)) {
    // SAFETY: the caller vouches for it.
    unsafe {
        if let Some(whole) = array.as_ref() {
            whole.items().iter().for_each(free_item);
            libc::free(whole.data.cast());
            libc::free(array.cast());
        }
    }
}

/// Each row is a function, the type of the list's items, and what frees one of them.
macro_rules! destructors {
    ($($name:ident($item:ty) $free_item:expr;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(array: *mut Array<$item>) {
            // SAFETY: the caller hands back what this library gave it.
            unsafe { free(array, $free_item) }
        }
    )*};
}

destructors! {
    PD_OneDimArrayInt32Destroy(i32) |_| ();
    PD_OneDimArrayInt64Destroy(i64) |_| ();
    PD_OneDimArraySizeDestroy(usize) |_| ();
    PD_CstrDestroy(u8) |_| ();
    PD_OneDimArrayCstrDestroy(*mut c_char) |text| libc::free(text.cast());
    PD_TwoDimArraySizeDestroy(*mut Array<usize>) |&row| PD_OneDimArraySizeDestroy(row);
    PD_IOInfosDestroy(*mut IoInfo) |&info| PD_IOInfoDestroy(info);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PD_IOInfoDestroy(info: *mut IoInfo) {
    // SAFETY: the caller hands back what this library gave it.
    unsafe {
        if let Some(&IoInfo { name, shape, .. }) = info.as_ref() {
            PD_CstrDestroy(name);
            PD_OneDimArrayInt64Destroy(shape);
            libc::free(info.cast());
        }
    }
}
