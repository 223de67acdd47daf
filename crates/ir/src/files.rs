//! Writing files so that a failure leaves the old one whole.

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
    /// Makes the destination's folder if it is missing.
    pub fn create(destination: &Path) -> Result<Self> {
        let folder = destination.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        // Opened by hand, because a temporary file's own permissions hide it from other users.
        let open = |path: &Path| std::fs::File::create_new(path);
        let staged = std::fs::create_dir_all(folder)
            .and_then(|()| {
                tempfile::Builder::new().prefix(".umiak-").suffix(".partial").make_in(folder, open)
            })
            .context(|| cannot_write(destination))?;
        Ok(Self { staged: BufWriter::with_capacity(1 << 16, staged), destination: destination.into() })
    }

    pub fn commit(self) -> Result<()> {
        let staged = self.staged.into_inner().map_err(io::IntoInnerError::into_error);
        let renamed = staged.and_then(|file| Ok(file.persist(&self.destination)?));
        renamed.map(drop).context(|| cannot_write(&self.destination))
    }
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

/// Where compiled kernels and engines are kept: `UMIAK_CACHE`, or `umiak` in the user's cache folder.
pub fn cache_folder() -> Option<PathBuf> {
    let chosen = std::env::var_os("UMIAK_CACHE").filter(|path| !path.is_empty());
    chosen.map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("umiak")))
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
