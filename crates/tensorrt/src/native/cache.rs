//! Engines on disk, so that a second start builds nothing.

use std::hash::Hash;
use std::io::Write;
use std::path::Path;

use log::{info, warn};
use umiak_ir::{Bytes, Result, write_atomically};
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::library;
use crate::plan::calls::Attribute;
use crate::{BuildOptions, Plan};

/// A file holds the engine, then a checksum of it. A damaged file is rebuilt.
pub fn engine(folder: Option<&Path>, key: u128, build: impl FnOnce() -> Result<Bytes>) -> Result<Bytes> {
    let Some(folder) = folder else { return build() };
    let path = folder.join("tensorrt").join(format!("{key:032x}.cached"));
    if let Some(engine) = read(&path) {
        info!("using the cached engine {}", path.display());
        return Ok(engine.into());
    }
    let engine = build()?;
    let checksum = xxh3_128(&engine).to_le_bytes();
    let saved = write_atomically(&path, |file| {
        Ok(file.write_all(&engine).and_then(|()| file.write_all(&checksum))?)
    });
    saved.unwrap_or_else(|error| warn!("the engine is not cached: {error}"));
    Ok(engine)
}

fn read(path: &Path) -> Option<Vec<u8>> {
    let mut bytes = std::fs::read(path).ok()?;
    let checksum = bytes.split_off(bytes.len().checked_sub(size_of::<u128>())?);
    (checksum == xxh3_128(&bytes).to_le_bytes()).then_some(bytes)
}

/// Covers the layers and their weights, the options, the library, Umiak's version and the `device`.
pub fn key(plan: &Plan, options: &BuildOptions, device: &str) -> Result<u128> {
    let mut hasher = Xxh3::new();
    (env!("CARGO_PKG_VERSION"), &library::load()?.description, device, options, plan.to_string())
        .hash(&mut hasher);
    for (_, attribute) in plan.calls().into_iter().flat_map(|call| call.attributes) {
        if let Attribute::Weights(tensor) = attribute {
            tensor.hash(&mut hasher);
        }
    }
    Ok(hasher.digest128())
}

#[cfg(test)]
mod tests {
    use umiak_ir::{Builder, DType, Tensor, bail};

    use super::*;

    #[test]
    fn a_second_start_builds_nothing_unless_the_file_is_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let fetch = |bytes: Option<&[u8]>| match bytes {
            Some(bytes) => engine(Some(folder.path()), 7, || Ok(bytes.to_vec().into())).unwrap().to_vec(),
            None => engine(Some(folder.path()), 7, || bail!(Runtime, "built again")).unwrap().to_vec(),
        };
        assert_eq!(fetch(Some(b"first")), b"first");
        assert_eq!(fetch(None), b"first");
        let file = folder.path().join("tensorrt").read_dir().unwrap().next().unwrap().unwrap().path();
        std::fs::write(&file, &std::fs::read(&file).unwrap()[1..]).unwrap();
        assert_eq!(fetch(Some(b"second")), b"second");
        assert_eq!(fetch(None), b"second");
    }

    #[test]
    #[ignore = "needs TensorRT"]
    fn the_key_follows_weights_options_and_device() {
        let key_of = |last_weight: f32, workspace: Option<u64>, device: &str| {
            let mut b = Builder::new();
            let x = b.input("x", DType::F32, &[Some(100)]).unwrap();
            let weights = b.tensor(Tensor::vector(&[vec![2.0; 99], vec![last_weight]].concat()));
            let y = b.mul(x, weights).unwrap();
            b.output("y", y);
            key(&Plan::new(&b.finish()).unwrap(), &BuildOptions { workspace, ..Default::default() }, device)
                .unwrap()
        };
        let first = key_of(1.0, None, "a");
        assert_eq!(first, key_of(1.0, None, "a"));
        assert!(
            ![key_of(1.5, None, "a"), key_of(1.0, Some(9), "a"), key_of(1.0, None, "b")].contains(&first)
        );
    }
}
