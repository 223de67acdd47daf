//! Whether a GPU really works: libraries that load can still refuse each other's code.

use umiak_ir::{Context, ErrorKind, Result, ensure};

use crate::copier::Copier;
use crate::device::Device;
use crate::graph::CudaGraph;
use crate::kernel::{Call, Function, Geometry};
use crate::memory::Pool;
use crate::nvrtc;
use crate::stream::Stream;

const KERNEL: &str = r#"extern "C" __global__ void increment(unsigned* number) { *number += 1; }"#;

/// Compiles a kernel and runs it on the GPU of this number. Names that GPU and the versions of its libraries, or says
/// what is missing.
pub fn self_test(ordinal: usize) -> Result<String> {
    let device = Device::open(ordinal)?;
    let description = format!("{}, NVRTC {}", device.describe()?, nvrtc::version()?);
    let outcome = run_kernel(device).context(|| format!("a test kernel fails on {description}"));
    outcome.map(|()| description).map_err(|error| error.with_kind(ErrorKind::Unavailable))
}

/// Once on its own and once in a graph, as sessions do.
fn run_kernel(device: Device) -> Result<()> {
    let _entered = device.enter()?;
    let function = Function::load(device, &nvrtc::compile(KERNEL, device.properties)?, "increment", false)?;
    let stream = Stream::new(device)?;
    let mut number = 40u32.to_le_bytes();
    let (memory, mut copier) =
        (Pool::shared(device)?.allocate(number.len(), &stream)?, Copier::new(stream.clone()));
    let call =
        Call { function: &function, geometry: &Geometry::new(1, 1), params: &memory.address.to_le_bytes() };
    // SAFETY: the kernel's argument is the address of one number, which is freed only after the stream's work.
    unsafe {
        let graph = CudaGraph::new(device, [call])?;
        copier.write(memory.address, &number)?;
        stream.launch(call)?;
        stream.synchronize()?;
        graph.launch(&stream)?;
        copier.read(memory.address, &mut number)?;
    }
    let number = u32::from_le_bytes(number);
    ensure!(number == 42, Runtime, "it gives {number} for 42");
    Ok(())
}
