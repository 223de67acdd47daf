//! Compiled kernels and timed choices, kept between processes.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::PathBuf;

use umiak_ir::write_atomically;

const DIGEST_BYTES: usize = 16;

/// A file for each entry, named after its key and starting with a digest of its contents.
#[derive(Clone)]
pub struct DiskCache {
    folder: Option<PathBuf>,
    /// The GPU and the library versions, which are part of every key.
    setting: String,
}

pub fn digest(data: &(impl Hash + ?Sized)) -> u128 {
    let half = |salt: u8| {
        let mut hasher = DefaultHasher::new();
        (salt, data).hash(&mut hasher);
        u128::from(hasher.finish())
    };
    half(0) << 64 | half(1)
}

impl DiskCache {
    /// Without a folder, nothing is kept.
    pub fn new(folder: Option<PathBuf>, setting: String) -> Self {
        Self { folder, setting }
    }

    pub fn keeps_entries(&self) -> bool {
        self.folder.is_some()
    }

    fn path(&self, key: &str) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(format!("{:032x}", digest(&(&self.setting, key)))))
    }

    /// A damaged entry counts as missing, and is replaced by the next `put`.
    pub fn get(&self, key: &str) -> Option<Vec<u8>> {
        let stored = std::fs::read(self.path(key)?).ok()?;
        let (expected, contents) = stored.split_first_chunk::<DIGEST_BYTES>()?;
        (*expected == digest(contents).to_le_bytes()).then(|| contents.to_vec())
    }

    /// A cache that cannot be written only costs time.
    pub fn put(&self, key: &str, contents: &[u8]) {
        let Some(path) = self.path(key) else { return };
        let entry = [&digest(contents).to_le_bytes(), contents].concat();
        if let Err(error) = write_atomically(&path, |file| Ok(file.write_all(&entry)?)) {
            log::info!("the kernel cache is not updated: {error}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_are_found_only_whole_and_only_for_the_same_gpu() {
        let folder = tempfile::tempdir().unwrap();
        let cache = DiskCache::new(Some(folder.path().into()), "H100".into());
        cache.put("kernel", b"code");
        assert_eq!(cache.get("kernel").unwrap(), b"code");
        assert_eq!(DiskCache::new(Some(folder.path().into()), "A100".into()).get("kernel"), None);

        let path = cache.path("kernel").unwrap();
        let whole = std::fs::read(&path).unwrap();
        for damaged in [&whole[..whole.len() - 1], &whole[..3], &[&whole[..16], b"coda"].concat()] {
            std::fs::write(&path, damaged).unwrap();
            assert_eq!(cache.get("kernel"), None);
        }
        cache.put("kernel", b"code");
        assert_eq!(cache.get("kernel").unwrap(), b"code");
    }
}
