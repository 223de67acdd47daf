//! Removing the external data that a replaced model leaves behind, and never another model's.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use memchr::memmem;

const CHUNK_BYTES: u64 = 1 << 20;
/// The producer's name, which follows the format's version in the first bytes of a file from Umiak.
const SIGNATURE: &[u8] = b"\x12\x05umiak";

/// The data files beside `model` that were written for its name and that it refers to.
pub(crate) fn data_of(model: &Path, model_name: &str) -> Vec<PathBuf> {
    let is_data = |name: &str| {
        let fingerprint =
            name.strip_prefix(model_name).and_then(|rest| rest.strip_prefix('.')?.strip_suffix(".data"));
        fingerprint
            .is_some_and(|digits| digits.len() == 16 && digits.bytes().all(|digit| digit.is_ascii_hexdigit()))
    };
    let mut files = files_beside(model).unwrap_or_default();
    files.retain(|file| is_data(file_name(file)) && mentions(model, file_name(file)).unwrap_or(false));
    files
}

/// Removes `data` unless a model beside it, such as a copy of the replaced one, needs it. Where that
/// cannot be found out it stays, which costs only space.
pub(crate) fn remove_unless_used(data: &Path) {
    let may_use =
        |file: &PathBuf| is_model(file).and_then(|is_model| Ok(is_model && mentions(file, file_name(data))?));
    let is_unused =
        files_beside(data).is_ok_and(|files| !files.iter().any(|file| may_use(file).unwrap_or(true)));
    if is_unused && let Err(cause) = fs::remove_file(data) {
        log::warn!("cannot remove {}, which is no longer used: {cause}", data.display());
    }
}

fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Another writer's staged file is left out: it has its own copy of the data staged too.
fn files_beside(path: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(path.with_file_name("."))?.map(|entry| Ok(entry?.path()));
    let mut files = entries.collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.is_file() && !file_name(file).starts_with(".umiak-"));
    Ok(files)
}

/// Under any name if Umiak wrote it, and otherwise if its name says so.
fn is_model(file: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    File::open(file)?.take(16).read_to_end(&mut start)?;
    let name = file_name(file).to_lowercase();
    Ok(memmem::find(&start, SIGNATURE).is_some() || name.contains(".onnx") && !name.ends_with(".data"))
}

/// A model holds the name of its data file as plain text.
fn mentions(model: &Path, data_name: &str) -> io::Result<bool> {
    let (mut file, mut window) = (File::open(model)?, Vec::new());
    while (&mut file).take(CHUNK_BYTES).read_to_end(&mut window)? > 0 {
        if memmem::find(&window, data_name.as_bytes()).is_some() {
            return Ok(true);
        }
        window.drain(..window.len().saturating_sub(data_name.len()));
    }
    Ok(false)
}
