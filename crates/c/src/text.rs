//! Strings, paths and lists that come from C.

use std::ffi::{CStr, CString, c_char};
use std::path::PathBuf;
use std::slice;

/// A NUL would end the string early, so it is left out.
pub fn c_string(text: impl AsRef<str>) -> CString {
    CString::new(text.as_ref().replace('\0', "")).unwrap_or_default()
}

/// A `const char*` argument. The caller of the function vouches that it is null or terminated.
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    /// Null is the empty string.
    pub fn get(&self) -> &CStr {
        // SAFETY: only C makes a `Text`, for the length of one call.
        if self.0.is_null() { c"" } else { unsafe { CStr::from_ptr(self.0) } }
    }
}

/// # Safety
/// `items` must be null, or point at `count` items that outlive the result.
pub unsafe fn list<'a, T>(items: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller vouches for it.
    if items.is_null() || count == 0 { &[] } else { unsafe { slice::from_raw_parts(items, count) } }
}

#[cfg(unix)]
pub fn path(text: &CStr) -> PathBuf {
    <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(text.to_bytes()).into()
}

/// PaddleSharp passes the ANSI code page, as Paddle expects, and Go passes UTF-8.
#[cfg(windows)]
pub fn path(text: &CStr) -> PathBuf {
    use std::os::windows::ffi::OsStringExt;

    const ANSI_CODE_PAGE: u32 = 0;
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn MultiByteToWideChar(
            page: u32,
            flags: u32,
            from: *const u8,
            length: i32,
            to: *mut u16,
            room: i32,
        ) -> i32;
    }

    if let Some(path) = text.to_str().ok().map(PathBuf::from).filter(|path| path.exists()) {
        return path;
    }
    let bytes = text.to_bytes();
    let (mut wide, length) = (vec![0; bytes.len()], i32::try_from(bytes.len()).unwrap_or(0));
    // SAFETY: both buffers hold at least `length` items, and no code page gives more units than it has bytes.
    let written =
        unsafe { MultiByteToWideChar(ANSI_CODE_PAGE, 0, bytes.as_ptr(), length, wide.as_mut_ptr(), length) };
    std::ffi::OsString::from_wide(&wide[..written as usize]).into()
}
