//! NVRTC, which compiles CUDA C++ to machine code and needs no GPU.

use std::ffi::{CString, c_char};
use std::ptr;
use std::sync::OnceLock;

use libloading::Library;
use umiak_ir::{Result, bail, ensure, error, libraries};

use crate::driver::Handle;
use crate::library::functions;
use crate::properties::{Properties, Version};

functions!(Nvrtc {
    fn nvrtcVersion(*mut i32, *mut i32);
    fn nvrtcCreateProgram(*mut Handle, *const c_char, *const c_char, i32, *const *const c_char, *const *const c_char);
    fn nvrtcDestroyProgram(*mut Handle);
    fn nvrtcCompileProgram(Handle, i32, *const *const c_char);
    fn nvrtcGetProgramLogSize(Handle, *mut usize);
    fn nvrtcGetProgramLog(Handle, *mut u8);
    fn nvrtcGetCUBINSize(Handle, *mut usize);
    fn nvrtcGetCUBIN(Handle, *mut u8);
});

#[cfg(not(windows))]
const NAMES: [&str; 2] = ["libnvrtc.so.13", "libnvrtc.so.12"];
#[cfg(windows)]
const NAMES: [&str; 2] = ["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"];
const BUILTINS: &str = if cfg!(windows) { "nvrtc-builtins64_" } else { "libnvrtc-builtins.so." };
const WHEEL_FOLDERS: [&str; 4] =
    ["nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib", "nvidia/cu13/bin/x86_64", "nvidia/cuda_nvrtc/bin"];

fn load_library(names: &[&str], remedy: &str) -> Result<Library> {
    let found = names.iter().filter_map(|name| libraries::find(name, &WHEEL_FOLDERS));
    let mut paths = found.chain(names.iter().map(Into::into));
    // SAFETY: loading runs the library's initialisers, which have no preconditions.
    let library = paths.find_map(|path| unsafe { Library::new(path) }.ok());
    library.ok_or_else(|| error!(Unavailable, "the CUDA back end cannot load {}: {remedy}", names[0]))
}

fn library() -> Result<&'static Nvrtc> {
    static NVRTC: OnceLock<Result<Nvrtc>> = OnceLock::new();
    let load = || {
        // NVRTC asks the system's loader for its built-ins by name, which finds those of a wheel only once loaded.
        std::mem::forget(load_library(&[BUILTINS], ""));
        let remedy =
            "install it with `pip install nvidia-cuda-nvrtc`, or name its folder in UMIAK_LIBRARY_PATH";
        Nvrtc::from_library(load_library(&NAMES, remedy)?)
            .map_err(|cause| error!(Unavailable, "NVRTC is too old: {cause}"))
    };
    NVRTC.get_or_init(load).as_ref().map_err(Clone::clone)
}

pub fn version() -> Result<Version> {
    let (mut major, mut minor) = (0, 0);
    // SAFETY: the pointers are to live locals.
    unsafe { (library()?.nvrtcVersion)(&mut major, &mut minor) };
    Ok(Version { major: major as u32, minor: minor as u32 })
}

struct Program(&'static Nvrtc, Handle);

impl Program {
    fn fetch(
        &self,
        size: unsafe extern "C" fn(Handle, *mut usize) -> i32,
        read: unsafe extern "C" fn(Handle, *mut u8) -> i32,
    ) -> Vec<u8> {
        let mut length = 0;
        // SAFETY: the program is live, and the buffer has the length that NVRTC has just asked for.
        unsafe {
            size(self.1, &mut length);
            let mut bytes = vec![0; length];
            read(self.1, bytes.as_mut_ptr());
            bytes
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is ours.
        unsafe { (self.0.nvrtcDestroyProgram)(&mut self.1) };
    }
}

/// Code that [`Function::load`](crate::Function::load) can load on such a GPU.
pub fn compile(source: &str, gpu: Properties) -> Result<Vec<u8>> {
    let nvrtc = library()?;
    let text = |text: &str| CString::new(text).map_err(|cause| error!(Runtime, "{cause}"));
    let source = text(source)?;
    let suffix = if gpu.is_hopper() { "a" } else { "" };
    let architecture = text(&format!("--gpu-architecture=sm_{}{suffix}", gpu.capability))?;
    let options = [architecture.as_ptr(), c"--std=c++17".as_ptr(), c"-default-device".as_ptr()];
    let mut program = Program(nvrtc, Handle::NULL);
    // SAFETY: the strings are terminated and outlive the calls, and no headers are passed.
    let status = unsafe {
        let created = (nvrtc.nvrtcCreateProgram)(
            &mut program.1,
            source.as_ptr(),
            ptr::null(),
            0,
            ptr::null(),
            ptr::null(),
        );
        ensure!(created == 0, Runtime, "NVRTC cannot start (status {created})");
        (nvrtc.nvrtcCompileProgram)(program.1, options.len() as i32, options.as_ptr())
    };
    if status != 0 {
        let log = program.fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog);
        bail!(
            Runtime,
            "NVRTC cannot compile a kernel:\n{}",
            String::from_utf8_lossy(&log).trim_end_matches('\0')
        );
    }
    Ok(program.fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN))
}
