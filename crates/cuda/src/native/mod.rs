//! NVIDIA's libraries, loaded at run time. All of the crate's `unsafe` calls end here.

mod device;
mod driver;
mod memory;
pub mod nvrtc;
mod replay;
mod stream;
mod tensor_map;

use std::path::PathBuf;

use libloading::Library;
use umiak_ir::{Result, error, libraries};

pub use device::{Device, Function};
pub use memory::{Memory, PinnedMemory, Pool};
pub use replay::{Call, Replay};
pub use stream::{Event, Geometry, Stream};
pub use tensor_map::{TENSOR_MAP_BYTES, TensorMap, Windows};

/// A device pointer.
pub type Address = u64;

/// Declares a table of a library's functions, each of which returns a status code unless it says otherwise.
macro_rules! functions {
    ($table:ident { $(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)* }) => {
        #[allow(non_snake_case)]
        pub(super) struct $table {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> $crate::native::functions!(@result $($result)?),)*
            _library: libloading::Library,
        }

        impl $table {
            fn from_library(library: libloading::Library) -> umiak_ir::Result<Self> {
                let too_old = |cause| umiak_ir::error!(Unavailable, "a CUDA library is too old: {cause}");
                Ok(Self {
                    // SAFETY: the signature is that of NVIDIA's header, and the table keeps the library loaded.
                    $($name: *unsafe { library.get(stringify!($name).as_bytes()) }.map_err(too_old)?,)*
                    _library: library,
                })
            }
        }
    };
    (@result) => { i32 };
    (@result $result:ty) => { $result };
}
use functions;

/// Loads the first of `names` that is on the search path, in a Python wheel or known to the system's loader.
fn load_library(names: &[&str], wheel_folders: &[&str], remedy: &str) -> Result<Library> {
    let found = names.iter().filter_map(|name| libraries::find(name, wheel_folders));
    let mut paths = found.chain(names.iter().map(PathBuf::from));
    // SAFETY: loading runs the library's initialisers, which for NVIDIA's libraries have no preconditions.
    let library = paths.find_map(|path| unsafe { Library::new(path) }.ok());
    library.ok_or_else(|| error!(Unavailable, "the CUDA back end cannot load {}: {remedy}", names[0]))
}
