//! Writing files so that a failure leaves the old one whole.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use umiak_tensor::{Context, Result};

/// A file that replaces its destination only on [`commit`](Self::commit). Dropping it removes it.
pub struct AtomicFile {
    staged: BufWriter<NamedTempFile>,
    destination: PathBuf,
}

impl AtomicFile {
    /// Makes the destination's folder if it is missing. A file that is replaced keeps its mode and owner.
    pub fn create(destination: &Path) -> Result<Self> {
        Self::create_like(destination, destination)
    }

    /// As [`Self::create`], with the mode and owner of the file `like`, if there is one.
    pub fn create_like(destination: &Path, like: &Path) -> Result<Self> {
        let folder = folder_of(destination);
        // Opened by hand, because a temporary file's own permissions hide it from other users.
        let open = |path: &Path| create_like(path, like);
        let staged = fs::create_dir_all(folder)
            .and_then(|()| {
                tempfile::Builder::new().prefix(".umiak-").suffix(".partial").make_in(folder, open)
            })
            .context(|| cannot_write(destination))?;
        Ok(Self { staged: BufWriter::with_capacity(1 << 16, staged), destination: destination.into() })
    }

    /// Waits until all that was written is on the disk. Some file systems only report being full then.
    pub fn sync(&mut self) -> Result<()> {
        let synced = self.staged.flush().and_then(|()| self.staged.get_ref().as_file().sync_all());
        synced.context(|| cannot_write(&self.destination))
    }

    /// The contents reach the disk before the name does, so a power cut leaves the old file or the new.
    pub fn commit(mut self) -> Result<()> {
        self.sync()?;
        let staged = self.staged.into_inner().map_err(io::IntoInnerError::into_error);
        let renamed = staged.and_then(|file| Ok(file.persist(&self.destination)?));
        renamed.context(|| cannot_write(&self.destination))?;
        sync_folder(folder_of(&self.destination));
        Ok(())
    }
}

fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}

/// Makes a new file that nobody can read who cannot read `like`, or an ordinary one if that is missing.
#[cfg(unix)]
pub fn create_like(path: &Path, like: &Path) -> io::Result<File> {
    use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};

    let Some(old) = like.metadata().ok().filter(fs::Metadata::is_file) else { return File::create_new(path) };
    let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(path)?;
    // Only root can give a file away, and only a member can give it to a group.
    let _ = fchown(&file, Some(old.uid()), None);
    let keeps_group = fchown(&file, None, Some(old.gid())).is_ok();
    let mode = old.mode() & if keeps_group { 0o777 } else { 0o707 | (old.mode() & 0o7) << 3 };
    // A file system without modes refuses this, and the file is then no more open than the old one.
    let _ = file.set_permissions(fs::Permissions::from_mode(mode));
    Ok(file)
}

/// Makes a new file, which inherits its access rights from its folder.
#[cfg(not(unix))]
pub fn create_like(path: &Path, _like: &Path) -> io::Result<File> {
    File::create_new(path)
}

/// Puts a folder's new names on the disk. Not every system can, and the files are whole either way.
pub fn sync_folder(folder: &Path) {
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.staged.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.staged.flush()
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Replaces `path` with what `write` writes, or leaves it as it was.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut AtomicFile) -> Result<()>) -> Result<()> {
    let mut file = AtomicFile::create(path)?;
    write(&mut file).context(|| cannot_write(path))?;
    file.commit()
}

#[cfg(test)]
mod tests {
    use super::*;
    use umiak_tensor::bail;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.onnx");
        write_atomically(&path, |file| Ok(file.write_all(b"old")?)).unwrap();
        let failure = write_atomically(&path, |file| {
            file.write_all(&[0; 1 << 20])?;
            bail!(Io, "the disk is full")
        });
        assert!(failure.unwrap_err().to_string().ends_with("model.onnx: the disk is full"));
        assert_eq!(std::fs::read(&path).unwrap(), b"old");
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
