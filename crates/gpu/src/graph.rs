//! CUDA graphs, which launch a row of kernels for the cost of one.
//!
//! They are built node by node. Capturing a stream would fail whenever another thread of the process, such as
//! one of PyTorch's, waits for the whole GPU.

use std::ptr;

use umiak_ir::{Result, ensure};

use crate::device::Device;
use crate::driver::{CLUSTER_DIMENSION, EdgeData, Handle, KernelNode, LaunchAttribute, call};
use crate::kernel::{Call, Geometry};
use crate::stream::Stream;

/// The next kernel may start once this one has executed `griddepcontrol.launch_dependents`.
const PDL_EDGE: EdgeData = EdgeData { from_port: 1, to_port: 0, kind: 1, reserved: [0; 5] };

/// An instantiated graph of kernels that run in order.
pub struct CudaGraph {
    device: Device,
    /// What `instance` was made from. An update names its nodes, so it must stay.
    template: Handle,
    instance: Handle,
    nodes: Vec<Node>,
}

struct Node {
    handle: Handle,
    cluster: Option<[u32; 3]>,
}

fn kernel_node(Call { function, geometry, .. }: Call, arguments: &[*const u8; 1]) -> KernelNode {
    KernelNode {
        function: function.handle,
        grid: geometry.grid.map(|extent| extent as u32),
        block: [geometry.threads as u32, 1, 1],
        shared_bytes: geometry.shared_bytes as u32,
        arguments: arguments.as_ptr(),
        unused: [Handle::NULL; 3],
    }
}

impl CudaGraph {
    /// A graph that makes `calls` in order, with PDL where the GPU has it. Their parameters are copied.
    ///
    /// # Safety
    /// Each call's `params` must be its kernel's argument.
    pub unsafe fn new<'a>(device: Device, calls: impl IntoIterator<Item = Call<'a>>) -> Result<Self> {
        let mut template = Handle::NULL;
        // SAFETY: the pointer is to a live local.
        unsafe { call!(device.driver, cuGraphCreate(&mut template, 0))? };
        let mut graph = Self { device, template, instance: Handle::NULL, nodes: Vec::new() };
        for call in calls {
            // SAFETY: the caller vouches for the parameters.
            unsafe { graph.append(call)? };
        }
        // SAFETY: the pointer is to a live field, and the template is live.
        unsafe { call!(device.driver, cuGraphInstantiateWithFlags(&mut graph.instance, template, 0))? };
        Ok(graph)
    }

    /// # Safety
    /// As for [`Self::new`].
    unsafe fn append(&mut self, call: Call) -> Result<()> {
        let (driver, arguments) = (self.device.driver, [call.params.as_ptr()]);
        let (kernel, cluster) = (kernel_node(call, &arguments), call.geometry.cluster());
        let previous = self.nodes.last().map(|node| node.handle);
        // Edges with data came with CUDA 12.3.
        let add_pdl_edge = driver.cuGraphAddDependencies_v2.filter(|_| self.device.properties.has_pdl());
        let (after, count) = match (&previous, add_pdl_edge) {
            (Some(previous), None) => (ptr::from_ref(previous), 1),
            _ => (ptr::null(), 0),
        };
        let mut handle = Handle::NULL;
        // SAFETY: the pointers are to live locals, the nodes are this graph's, and the caller vouches for `params`.
        unsafe {
            call!(driver, cuGraphAddKernelNode_v2(&mut handle, self.template, after, count, &kernel))?;
            if let Some(cluster) = cluster {
                let attribute = LaunchAttribute::new(CLUSTER_DIMENSION, cluster);
                call!(driver, cuGraphKernelNodeSetAttribute(handle, attribute.id, &attribute.value))?;
            }
            if let Some((previous, add)) = previous.zip(add_pdl_edge) {
                driver
                    .check("cuGraphAddDependencies", add(self.template, &previous, &handle, &PDL_EDGE, 1))?;
            }
        }
        self.nodes.push(Node { handle, cluster });
        Ok(())
    }

    /// Whether [`Self::update`] can give the call at `index` this geometry: a node keeps its cluster's size.
    pub fn can_update(&self, index: usize, geometry: &Geometry) -> bool {
        self.nodes[index].cluster == geometry.cluster()
    }

    /// Replaces the kernel, grid and parameters of the call at `index`. Launches already queued are not affected.
    ///
    /// # Safety
    /// As for [`Self::new`].
    pub unsafe fn update(&mut self, index: usize, call: Call) -> Result<()> {
        ensure!(
            self.can_update(index, call.geometry),
            Runtime,
            "a CUDA graph's node cannot change its cluster"
        );
        let arguments = [call.params.as_ptr()];
        let (node, kernel) = (self.nodes[index].handle, kernel_node(call, &arguments));
        // SAFETY: the node is of the instance's template, and the caller vouches for `params`.
        unsafe { call!(self.device.driver, cuGraphExecKernelNodeSetParams_v2(self.instance, node, &kernel)) }
    }

    /// Queues all its kernels.
    ///
    /// # Safety
    /// The kernels and the memory that they use must stay live until they have run.
    pub unsafe fn launch(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the caller vouches for what the graph uses.
        unsafe { call!(self.device.driver, cuGraphLaunch(self.instance, stream.handle)) }
    }
}

impl Drop for CudaGraph {
    fn drop(&mut self) {
        // SAFETY: both are ours; the driver lets a launch in flight finish.
        self.device.release(|driver| unsafe {
            if self.instance != Handle::NULL {
                (driver.cuGraphExecDestroy)(self.instance);
            }
            (driver.cuGraphDestroy)(self.template)
        });
    }
}
