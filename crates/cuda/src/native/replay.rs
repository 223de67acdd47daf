//! CUDA graphs, which launch a row of kernels for the cost of one.
//!
//! They are built node by node. Capturing a stream would fail whenever another thread of the process, such as
//! one of PyTorch's, waits for the whole GPU.

use std::ptr;

use umiak_ir::Result;

use super::driver::{CLUSTER_DIMENSION, EdgeData, Handle, KernelNode, LaunchAttribute, call};
use super::{Device, Function, Geometry};

/// The next kernel may start once this one has called the prelude's `release_next_kernel`.
const EARLY_START: EdgeData = EdgeData { from_port: 1, to_port: 0, kind: 1, reserved: [0; 5] };
const AFTER_COMPLETION: EdgeData = EdgeData { from_port: 0, to_port: 0, kind: 0, reserved: [0; 5] };

/// A kernel with all that launching it takes.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub function: &'a Function,
    pub geometry: &'a Geometry,
    /// The kernel's `Params`.
    pub params: &'a [u8],
}

/// An instantiated graph.
pub struct Replay {
    device: Device,
    pub(super) handle: Handle,
}

impl Replay {
    /// A graph that makes `calls` in order. Their parameters are copied.
    ///
    /// # Safety
    /// Each call's `params` must be its kernel's `Params`.
    pub unsafe fn new<'a>(device: Device, calls: impl IntoIterator<Item = Call<'a>>) -> Result<Self> {
        let draft = Draft::new(device)?;
        let mut previous = None;
        for call in calls {
            // SAFETY: the caller vouches for the parameters.
            previous = Some(unsafe { draft.append(previous, call)? });
        }
        let mut handle = Handle::NULL;
        // SAFETY: the pointer is to a live local, and the graph is live.
        unsafe { call!(device.driver, cuGraphInstantiateWithFlags(&mut handle, draft.handle, 0))? };
        Ok(Self { device, handle })
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        // SAFETY: the graph is ours; the driver lets a launch in flight finish.
        self.device.release(|driver| unsafe { (driver.cuGraphExecDestroy)(self.handle) });
    }
}

/// A graph that is not instantiated yet.
struct Draft {
    device: Device,
    handle: Handle,
}

impl Draft {
    fn new(device: Device) -> Result<Self> {
        let mut handle = Handle::NULL;
        // SAFETY: the pointer is to a live local.
        unsafe { call!(device.driver, cuGraphCreate(&mut handle, 0))? };
        Ok(Self { device, handle })
    }

    /// Adds a node after `previous`, and gives it.
    ///
    /// # Safety
    /// As for [`Replay::new`].
    unsafe fn append(
        &self,
        previous: Option<Handle>,
        Call { function, geometry, params }: Call,
    ) -> Result<Handle> {
        let (driver, arguments) = (self.device.driver, [params.as_ptr()]);
        let kernel = KernelNode {
            function: function.handle,
            grid: geometry.grid.map(|extent| extent as u32),
            block: [geometry.threads as u32, 1, 1],
            shared_bytes: geometry.shared_bytes as u32,
            arguments: arguments.as_ptr(),
            unused: [Handle::NULL; 3],
        };
        let cluster = LaunchAttribute::new(CLUSTER_DIMENSION, geometry.cluster());
        let edge = if self.device.target.starts_kernels_early() { EARLY_START } else { AFTER_COMPLETION };
        let mut node = Handle::NULL;
        // SAFETY: the pointers are to live locals, the nodes are this graph's, and the caller vouches for `params`.
        unsafe {
            call!(driver, cuGraphAddKernelNode_v2(&mut node, self.handle, ptr::null(), 0, &kernel))?;
            if geometry.clustered {
                call!(driver, cuGraphKernelNodeSetAttribute(node, cluster.id, &cluster.value))?;
            }
            if let Some(previous) = previous {
                call!(driver, cuGraphAddDependencies_v2(self.handle, &previous, &node, &edge, 1))?;
            }
        }
        Ok(node)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // SAFETY: the graph is ours, and its instances do not depend on it.
        self.device.release(|driver| unsafe { (driver.cuGraphDestroy)(self.handle) });
    }
}
