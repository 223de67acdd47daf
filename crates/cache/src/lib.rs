//! What is slow to make and safe to lose, kept between processes: kernels, timed choices and engines.
//!
//! Entries hold weights and code, so only their owner can read them, and nobody else's are trusted.

mod private;

use std::fs::{self, File};
use std::hash::Hash;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use xxhash_rust::xxh3::{Xxh3, xxh3_128};

const CHECKSUM_BYTES: usize = size_of::<u128>();
/// A file's name starts with its key, in this many hexadecimal digits.
const KEY_DIGITS: usize = 32;
const DEFAULT_LIMIT_MIB: u64 = 4096;

/// `UMIAK_CACHE`, or `umiak` in the user's cache folder. Each back end has a [`Cache`] in a folder below it.
pub fn cache_folder() -> Option<PathBuf> {
    let chosen = std::env::var_os("UMIAK_CACHE").filter(|path| !path.is_empty());
    chosen.map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("umiak")))
}

fn limit_bytes() -> u64 {
    let chosen = std::env::var("UMIAK_CACHE_MIB").ok().filter(|text| !text.is_empty());
    let mebibytes = chosen.map_or(DEFAULT_LIMIT_MIB, |text| {
        text.trim().parse().unwrap_or_else(|_| {
            log::warn!("UMIAK_CACHE_MIB is {text:?}, not a whole number, so {DEFAULT_LIMIT_MIB} is used");
            DEFAULT_LIMIT_MIB
        })
    });
    mebibytes.saturating_mul(1 << 20)
}

/// A hash that is the same in every process, and long enough to stand for its data.
pub fn digest(data: &(impl Hash + ?Sized)) -> u128 {
    let mut hasher = Xxh3::new();
    data.hash(&mut hasher);
    hasher.digest128()
}

/// A folder with a file for each entry: its contents, then their checksum. When the folder outgrows its limit,
/// the entries that were used longest ago are deleted.
#[derive(Clone)]
pub struct Cache {
    folder: Option<PathBuf>,
    /// Part of every key.
    setting: u128,
    limit_bytes: u64,
    /// How much more can be written before the folder must be measured again.
    room: Arc<AtomicU64>,
}

impl Cache {
    /// `setting` is what all entries depend on, such as the GPU and the libraries' versions. Without a folder,
    /// nothing is kept.
    pub fn new(folder: Option<PathBuf>, setting: impl Hash) -> Self {
        Self { folder, setting: digest(&setting), limit_bytes: limit_bytes(), room: Arc::default() }
    }

    fn name(&self, key: &(impl Hash + ?Sized)) -> String {
        format!("{:0KEY_DIGITS$x}", digest(&(self.setting, key)))
    }

    /// A damaged entry counts as missing, and is replaced by the next `put`.
    pub fn get(&self, key: &(impl Hash + ?Sized)) -> Option<Vec<u8>> {
        let mut file = File::open(self.folder.as_ref()?.join(self.name(key))).ok()?;
        if !private::is_trusted(&file.metadata().ok()?) {
            return None;
        }
        let mut contents = Vec::new();
        file.read_to_end(&mut contents).ok()?;
        let checksum = contents.split_off(contents.len().checked_sub(CHECKSUM_BYTES)?);
        // The time of last use decides what is deleted first. A read-only cache still serves.
        drop(file.set_modified(SystemTime::now()));
        (checksum == xxh3_128(&contents).to_le_bytes()).then_some(contents)
    }

    /// A cache that cannot be written only costs time.
    pub fn put(&self, key: &(impl Hash + ?Sized), contents: &[u8]) {
        let Some(folder) = &self.folder else { return };
        if let Err(error) = self.write(folder, &self.name(key), contents) {
            log::info!("the cache in {} is not updated: {error}", folder.display());
        }
    }

    fn write(&self, folder: &Path, name: &str, contents: &[u8]) -> io::Result<()> {
        let bytes = (contents.len() + CHECKSUM_BYTES) as u64;
        if bytes > self.limit_bytes {
            return Err(io::Error::other("the entry is larger than UMIAK_CACHE_MIB allows"));
        }
        private::create_folder(folder)?;
        let take = |room: u64| room.checked_sub(bytes);
        if self.room.try_update(Ordering::Relaxed, Ordering::Relaxed, take).is_err() {
            self.make_room(folder, bytes)?;
        }
        // A temporary file is private from the start. The checksum makes syncing it needless.
        let mut staged = tempfile::Builder::new().prefix(name).suffix(".partial").tempfile_in(folder)?;
        staged.write_all(contents)?;
        staged.write_all(&xxh3_128(contents).to_le_bytes())?;
        staged.persist(folder.join(name))?;
        Ok(())
    }

    /// Deletes entries until `bytes` more fit, with a margin so that the next entries need no measuring.
    fn make_room(&self, folder: &Path, bytes: u64) -> io::Result<()> {
        let margin = self.limit_bytes / 16;
        let mut entries = entries(folder)?;
        entries.sort();
        let mut total = bytes + entries.iter().map(|(_, size, _)| size).sum::<u64>();
        for (_, size, path) in entries {
            if total + margin <= self.limit_bytes {
                break;
            }
            // Another process may have deleted it first.
            drop(fs::remove_file(path));
            total -= size;
        }
        self.room.store(margin.min(self.limit_bytes - total), Ordering::Relaxed);
        Ok(())
    }
}

/// The time of last use, size and path of each entry, counting those that a killed process left half written.
fn entries(folder: &Path) -> io::Result<Vec<(SystemTime, u64, PathBuf)>> {
    let describe = |entry: fs::DirEntry| {
        let (name, metadata) = (entry.file_name(), entry.metadata().ok()?);
        let is_ours = name.as_encoded_bytes().get(..KEY_DIGITS)?.iter().all(u8::is_ascii_hexdigit);
        is_ours.then_some((metadata.modified().ok()?, metadata.len(), entry.path()))
    };
    Ok(folder.read_dir()?.flatten().filter_map(describe).collect())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn entries_are_found_only_whole_and_only_in_the_same_setting() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::new(Some(folder.path().into()), "H100");
        cache.put("kernel", b"code");
        assert_eq!(cache.get("kernel").unwrap(), b"code");
        assert_eq!(Cache::new(Some(folder.path().into()), "A100").get("kernel"), None);

        let path = folder.path().join(cache.name("kernel"));
        let whole = fs::read(&path).unwrap();
        for damaged in [&whole[..whole.len() - 1], &whole[..3], &[b"coda", &whole[4..]].concat()] {
            fs::write(&path, damaged).unwrap();
            assert_eq!(cache.get("kernel"), None);
        }
        cache.put("kernel", b"code");
        assert_eq!(cache.get("kernel").unwrap(), b"code");
    }

    #[test]
    fn the_entries_used_longest_ago_make_way_and_other_files_stay() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache { limit_bytes: 3500, ..Cache::new(Some(folder.path().into()), "") };
        fs::write(folder.path().join("notes.txt"), [0; 9000]).unwrap();
        for key in 0..3 {
            cache.put(&key, &[0; 1000]);
            let file = File::open(folder.path().join(cache.name(&key))).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(key)).unwrap();
        }
        cache.get(&0u64).unwrap();
        cache.put(&3u64, &[0; 1000]);
        cache.put(&4u64, &[0; 4000]);
        assert_eq!(Vec::from_iter((0..5u64).filter(|key| cache.get(key).is_some())), [0, 2, 3]);
        assert!(folder.path().join("notes.txt").exists());
    }

    #[test]
    #[cfg(unix)]
    fn entries_are_private_and_one_that_others_can_write_is_not_trusted() {
        use std::os::unix::fs::PermissionsExt;
        let folder = tempfile::tempdir().unwrap();
        let set_mode =
            |path: &Path, mode| fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
        let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
        set_mode(folder.path(), 0o755);
        let cache = Cache::new(Some(folder.path().into()), "");
        cache.put("engine", b"weights");
        let path = folder.path().join(cache.name("engine"));
        assert_eq!((mode(folder.path()), mode(&path)), (0o700, 0o600));
        set_mode(&path, 0o666);
        assert_eq!(cache.get("engine"), None);
    }
}
