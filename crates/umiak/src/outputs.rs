//! Writing results without harming inputs or earlier results.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Component, Path, PathBuf};

use umiak_ir::{AtomicFile, Context, Result, create_like, ensure, sync_folder};

/// Refuses an `output` that is one of `inputs` under any spelling or link, or that no file may replace.
pub(crate) fn refuse_to_overwrite(output: &Path, inputs: &[PathBuf]) -> Result<()> {
    let (target, shown) = (destination(output)?, output.display());
    let Ok(existing) = target.metadata() else { return Ok(()) };
    ensure!(!existing.is_dir(), Input, "the output {shown} is a folder; give a file name");
    ensure!(existing.is_file(), Input, "the output {shown} is a device or a pipe; give a file name");
    // Comparing opens both, which a pipe would not survive.
    let mut files = inputs.iter().filter(|input| input.is_file());
    let is_input = files.any(|input| same_file::is_same_file(input, &target).unwrap_or(false));
    ensure!(!is_input, Input, "the output {shown} is one of the inputs; choose another path");
    Ok(())
}

/// Where `path` leads once its missing folders have been made, as in `new/../model.json`.
pub(crate) fn destination(path: &Path) -> Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(path).context(|| cannot_write(path))?.components() {
        if component == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(component);
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    Ok(resolved)
}

/// Writes `text` beside `path`, so that all that remains is to commit it once its companion is in place.
pub(crate) fn stage(path: &Path, text: &str) -> Result<AtomicFile> {
    let mut file = AtomicFile::create(path)?;
    file.write_all(text.as_bytes()).context(|| cannot_write(path))?;
    file.sync().map(|()| file)
}

/// Has `write` fill each of the named files in `folder`, and replaces none until all are whole.
pub(crate) fn write_together(
    folder: &Path,
    names: &[String],
    mut write: impl FnMut(usize, &mut File) -> std::io::Result<()>,
) -> Result<()> {
    // A folder of closed files, because a model may have more outputs than a process has handles.
    let staging = fs::create_dir_all(folder)
        .and_then(|()| tempfile::Builder::new().prefix(".umiak-").suffix(".partial").tempdir_in(folder))
        .context(|| format!("cannot write in the folder {}", folder.display()))?;
    for (index, name) in names.iter().enumerate() {
        let written = create_like(&staging.path().join(name), &folder.join(name))
            .and_then(|mut file| write(index, &mut file).and_then(|()| file.sync_all()));
        written.context(|| cannot_write(&folder.join(name)))?;
    }
    for name in names {
        let path = folder.join(name);
        fs::rename(staging.path().join(name), &path).context(|| cannot_write(&path))?;
    }
    sync_folder(folder);
    Ok(())
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_in_the_last_file_leaves_all_the_old_ones() {
        let (folder, names) = (tempfile::tempdir().unwrap(), ["a".to_owned(), "b".to_owned()]);
        write_together(folder.path(), &names, |_, file| file.write_all(b"old")).unwrap();
        let failure = write_together(folder.path(), &names, |index, file| match index {
            0 => file.write_all(b"new"),
            _ => Err(std::io::ErrorKind::StorageFull.into()),
        });
        assert!(failure.unwrap_err().to_string().contains("b: no storage space"));
        assert_eq!(names.map(|name| fs::read(folder.path().join(name)).unwrap()), [b"old"; 2]);
        assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    }
}
