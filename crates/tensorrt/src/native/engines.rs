//! A network's engines, from the disk cache or else from the builder.

use std::hash::{Hash, Hasher};
use std::path::PathBuf;

use log::info;
use umiak_cache::Cache;
use umiak_ir::{Bytes, Result};

use super::building;
use super::library::{self, RTX_CAPABILITIES};
use crate::plan::calls::Attribute;
use crate::{BuildOptions, Network, Plan, Profile};

/// The builder's choice of GPU for a session on one of this compute capability.
fn capabilities_for(capability: u32) -> Vec<u32> {
    let can_ask = !cfg!(feature = "tensorrt-enterprise") && RTX_CAPABILITIES.contains(&capability);
    Vec::from_iter(can_ask.then_some(capability))
}

pub struct Engines {
    network: Network,
    cache: Cache,
    compute_capabilities: Vec<u32>,
}

impl Engines {
    /// Engines hold the weights, so without a `folder` they never reach the disk.
    pub fn new(network: Network, gpu_name: &str, capability: u32, folder: Option<PathBuf>) -> Result<Self> {
        let versions = (env!("CARGO_PKG_VERSION"), &library::load()?.description);
        let compute_capabilities = capabilities_for(capability);
        network.check_rtx_gpus(&compute_capabilities)?;
        let contents = folder.is_some().then(|| network.plan().map(Contents)).transpose()?;
        Ok(Self { network, cache: Cache::new(folder, (versions, gpu_name, contents)), compute_capabilities })
    }

    pub fn get(&self, profile: &Profile) -> Result<Bytes> {
        let compute_capabilities = self.compute_capabilities.clone();
        let options = BuildOptions { profiles: vec![profile.clone()], compute_capabilities, workspace: None };
        if let Some(engine) = self.cache.get(&options) {
            info!("using a cached engine");
            return Ok(engine.into());
        }
        info!("building an engine for {profile:?}");
        let plan = self.network.within(&options.profiles)?.plan()?;
        let engine = building::build(&plan, &options, &|_, _, _| ())?.bytes;
        self.cache.put(&options, &engine);
        Ok(engine)
    }
}

/// Hashes the layers and all their weights.
struct Contents(Plan);

impl Hash for Contents {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.to_string().hash(hasher);
        for (_, attribute) in self.0.calls().into_iter().flat_map(|call| call.attributes) {
            if let Attribute::Weights(tensor) = attribute {
                tensor.hash(hasher);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use umiak_ir::{Builder, DType, Tensor};

    use super::*;

    #[test]
    fn a_session_builds_for_the_gpu_at_hand() {
        let expected = if cfg!(feature = "tensorrt-enterprise") { vec![] } else { vec![75] };
        assert_eq!((capabilities_for(75), capabilities_for(90)), (expected, vec![]));
    }

    #[test]
    #[ignore = "needs TensorRT"]
    #[cfg(unix)]
    fn engines_are_cached_privately_by_weights_and_gpu() {
        use std::os::unix::fs::MetadataExt;
        let folder = tempfile::tempdir().unwrap();
        let files_after = |last_weight: f32, gpu: &str, folder_to_use: Option<PathBuf>| {
            let mut b = Builder::new();
            let x = b.input("x", DType::F32, &[Some(100)]).unwrap();
            let weights = b.tensor(Tensor::vector(&[vec![2.0; 99], vec![last_weight]].concat()));
            let y = b.mul(x, weights).unwrap();
            b.output("y", y);
            let network = Network::new(&b.finish(), Default::default()).unwrap();
            Engines::new(network, gpu, 75, folder_to_use).unwrap().get(&Profile::default()).unwrap();
            let files = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().metadata().unwrap());
            Vec::from_iter(files.map(|file| (file.ino(), file.mode() & 0o777)))
        };
        let cached = || Some(folder.path().to_owned());
        assert_eq!(files_after(1.0, "T4", None), []);
        let first = files_after(1.0, "T4", cached());
        assert!(matches!(first[..], [(_, 0o600)]));
        assert_eq!(files_after(1.0, "T4", cached()), first);
        assert_eq!(files_after(1.5, "T4", cached()).len(), 2);
        assert_eq!(files_after(1.0, "RTX 2080", cached()).len(), 3);
    }
}
