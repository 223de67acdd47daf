//! NVIDIA's driver and NVRTC, loaded at run time, for every back end that uses a GPU.
//!
//! Open a [`Device`] and [`enter`](Device::enter) it on the calling thread. Then make a [`Stream`], take [`Memory`]
//! from the GPU's [`Pool`], fill it with a [`Copier`], and launch kernels one by one or as a [`CudaGraph`].
//! Everything can be dropped on any thread, entered or not.

mod copier;
mod device;
mod driver;
mod fork;
mod graph;
mod host_buffers;
mod kernel;
mod library;
mod memory;
pub mod nvrtc;
#[cfg(test)]
mod on_gpu;
mod pinned;
mod properties;
mod self_test;
mod stream;
mod tensor;
mod tensor_map;

pub use copier::Copier;
pub use device::{Device, Entered};
pub use driver::{Address, is_driver_loaded};
pub use fork::is_forked;
pub use graph::CudaGraph;
pub use host_buffers::HostBuffers;
pub use kernel::{Call, Function, Geometry};
pub use memory::{Borrower, Memory, Pool};
pub use pinned::PinnedMemory;
pub use properties::{Properties, Version};
pub use self_test::self_test;
pub use stream::{Event, Stream};
pub use tensor_map::{TENSOR_MAP_BYTES, TensorMap, Windows};
