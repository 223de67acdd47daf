//! What programs ask before they choose a device.

use std::sync::OnceLock;

use umiak_gpu::Device;

#[derive(Clone, Copy, Debug)]
pub struct GpuFacts {
    /// Such as 90, for compute capability 9.0.
    pub capability: u32,
    /// The major and minor version of CUDA that the driver supports.
    pub cuda: (u32, u32),
}

/// None unless a kernel really runs, so that a program which falls back to the CPU does so.
pub fn usable_gpus() -> &'static [GpuFacts] {
    static FOUND: OnceLock<Vec<GpuFacts>> = OnceLock::new();
    FOUND.get_or_init(|| {
        let devices: Vec<_> = (0..).map_while(|ordinal| Device::open(ordinal).ok()).collect();
        if let Some(Err(error)) = devices.first().map(|first| umiak_gpu::self_test(first.ordinal)) {
            log::warn!("there is a GPU, but it cannot be used: {error}");
            return Vec::new();
        }
        let describe = |device: &Device| {
            let version = device.driver_version().ok()?;
            Some(GpuFacts { capability: device.properties.capability, cuda: (version.major, version.minor) })
        };
        devices.iter().map_while(describe).collect()
    })
}
