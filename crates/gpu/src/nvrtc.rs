//! NVRTC, which compiles CUDA C++ to machine code and needs no GPU.

use std::ffi::{CString, c_char};
use std::path::{Path, PathBuf};
use std::ptr;
use std::sync::OnceLock;

use libloading::Library;
use umiak_ir::{Result, bail, ensure, error, libraries};

use crate::driver::{Driver, Handle};
use crate::library::functions;
use crate::properties::{Properties, Version};

functions!(Nvrtc {
    fn nvrtcVersion(*mut i32, *mut i32);
    fn nvrtcGetNumSupportedArchs(*mut i32);
    fn nvrtcGetSupportedArchs(*mut u32);
    fn nvrtcCreateProgram(*mut Handle, *const c_char, *const c_char, i32, *const *const c_char, *const *const c_char);
    fn nvrtcDestroyProgram(*mut Handle);
    fn nvrtcCompileProgram(Handle, i32, *const *const c_char);
    fn nvrtcGetProgramLogSize(Handle, *mut usize);
    fn nvrtcGetProgramLog(Handle, *mut u8);
    fn nvrtcGetPTXSize(Handle, *mut usize);
    fn nvrtcGetPTX(Handle, *mut u8);
    fn nvrtcGetCUBINSize(Handle, *mut usize);
    fn nvrtcGetCUBIN(Handle, *mut u8);
});

/// Each major version of NVRTC, newest first, with its Python package. Its code needs a driver of that version.
const RELEASES: [(u32, &str); 2] = [(13, "nvidia-cuda-nvrtc"), (12, "nvidia-cuda-nvrtc-cu12")];
const WHEEL_FOLDERS: [&str; 4] =
    ["nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib", "nvidia/cu13/bin/x86_64", "nvidia/cuda_nvrtc/bin"];

fn file_name(major: u32) -> String {
    if cfg!(windows) { format!("nvrtc64_{major}0_0.dll") } else { format!("libnvrtc.so.{major}") }
}

fn builtins_name(Version { major, minor }: Version) -> String {
    if cfg!(windows) {
        format!("nvrtc-builtins64_{major}{minor}.dll")
    } else {
        format!("libnvrtc-builtins.so.{major}.{minor}")
    }
}

impl Nvrtc {
    fn get() -> Result<&'static Self> {
        static NVRTC: OnceLock<Result<Nvrtc>> = OnceLock::new();
        NVRTC.get_or_init(Self::load).as_ref().map_err(Clone::clone)
    }

    /// The first on the search path whose code the driver can run. Without a driver, any will do.
    fn load() -> Result<Self> {
        let driver = Driver::get().and_then(Driver::version).ok();
        let suits = |&(major, _): &(u32, &str)| driver.is_none_or(|driver| major <= driver.major);
        let releases = Vec::from_iter(RELEASES.into_iter().filter(suits));
        let names = Vec::from_iter(releases.iter().map(|&(major, _)| file_name(major)));
        let found = libraries::find_any(&Vec::from_iter(names.iter().map(String::as_str)), &WHEEL_FOLDERS);
        for path in found.into_iter().chain(names.iter().map(PathBuf::from)) {
            // SAFETY: loading runs the library's initialisers, which have no preconditions.
            let Ok(library) = (unsafe { Library::new(&path) }) else { continue };
            let nvrtc = Self::from_library(library)
                .map_err(|cause| error!(Unavailable, "NVRTC is unusable: {cause}"))?;
            nvrtc.load_builtins(&path);
            return Ok(nvrtc);
        }
        let (major, package) = *releases.first().unwrap_or(&RELEASES[RELEASES.len() - 1]);
        let reason =
            driver.map(|driver| format!(" (this driver runs CUDA up to {driver})")).unwrap_or_default();
        bail!(
            Unavailable,
            "the CUDA back end cannot load {}{reason}: install it with `pip install {package}`, or name its folder \
             in UMIAK_LIBRARY_PATH",
            file_name(major)
        )
    }

    /// NVRTC asks the system's loader for its built-ins by name, which finds those of a wheel only once they are
    /// loaded. If they are not beside it, its own search may still find them.
    fn load_builtins(&self, own_path: &Path) {
        let target = own_path.canonicalize().unwrap_or_else(|_| own_path.into());
        let paths = [own_path, &target].map(|path| path.with_file_name(builtins_name(self.version())));
        // SAFETY: as for NVRTC itself.
        std::mem::forget(paths.iter().find_map(|path| unsafe { Library::new(path) }.ok()));
    }

    fn version(&self) -> Version {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the pointers are to live locals.
        unsafe { (self.nvrtcVersion)(&mut major, &mut minor) };
        Version { major: major as u32, minor: minor as u32 }
    }

    /// The compute capabilities that it compiles for.
    fn capabilities(&self) -> Vec<u32> {
        let mut count = 0;
        // SAFETY: the list has the length that NVRTC has just asked for.
        unsafe {
            (self.nvrtcGetNumSupportedArchs)(&mut count);
            let mut capabilities = vec![0; count as usize];
            (self.nvrtcGetSupportedArchs)(capabilities.as_mut_ptr());
            capabilities
        }
    }
}

pub fn version() -> Result<Version> {
    Ok(Nvrtc::get()?.version())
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

#[derive(Clone, Copy)]
pub(crate) enum Output {
    /// Machine code for just this GPU.
    Cubin(Properties),
    /// Code that the driver compiles, when it is loaded, for this GPU or any later one.
    Ptx { capability: u32 },
}

/// Code that [`Function::load`](crate::Function::load) can load on such a GPU: PTX if it is newer than NVRTC.
pub fn compile(source: &str, gpu: Properties) -> Result<Vec<u8>> {
    let known = Nvrtc::get()?.capabilities();
    let output = match known.into_iter().filter(|&capability| capability <= gpu.capability).max() {
        Some(capability) if capability < gpu.capability => Output::Ptx { capability },
        _ => Output::Cubin(gpu),
    };
    compile_to(source, output)
}

pub(crate) fn compile_to(source: &str, output: Output) -> Result<Vec<u8>> {
    let nvrtc = Nvrtc::get()?;
    let text = |text: &str| CString::new(text).map_err(|cause| error!(Runtime, "{cause}"));
    let source = text(source)?;
    let architecture = match output {
        // The suffix brings wgmma.
        Output::Cubin(gpu) if gpu.is_hopper() => "sm_90a".into(),
        Output::Cubin(gpu) => format!("sm_{}", gpu.capability),
        Output::Ptx { capability } => format!("compute_{capability}"),
    };
    let architecture = text(&format!("--gpu-architecture={architecture}"))?;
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
    Ok(match output {
        Output::Cubin(_) => program.fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN),
        Output::Ptx { .. } => program.fetch(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX),
    })
}
