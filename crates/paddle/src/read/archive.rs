//! Reads a tar archive in place. Nothing is written to disk.

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use umiak_ir::{Result, ensure, error};

use super::locate::stays_inside;
use crate::limits;

/// The regular files of the archive at `path`, as slices of it, by their paths below that one.
pub(super) fn files(path: &Path, archive: &Bytes) -> Result<BTreeMap<PathBuf, Bytes>> {
    let damaged = |cause| error!(Model, "the archive is damaged or cut short ({cause})");
    let mut files = Vec::new();
    let mut reader = tar::Archive::new(Headers { archive: Cursor::new(archive), bytes_read: 0 });
    for (count, entry) in reader.entries_with_seek().map_err(damaged)?.enumerate() {
        limits::check(count + 1, limits::ARCHIVE_ENTRIES, "entries")?;
        let entry = entry.map_err(damaged)?;
        let name = entry.path().map_err(damaged)?;
        limits::check(name.as_os_str().len(), limits::NAME_BYTES, "bytes in an entry's name")?;
        ensure!(stays_inside(&name), Model, "its entry `{}` points outside the archive", name.display());
        if entry.header().entry_type().is_file() {
            let start = entry.raw_file_position();
            let end = start.saturating_add(entry.size());
            let is_whole = end <= archive.len() as u64;
            ensure!(is_whole, Model, "the archive is cut short: `{}` is incomplete", name.display());
            files.push((path.join(name), archive.slice(start as usize..end as usize)));
        }
    }
    Ok(files.into_iter().collect())
}

/// An archive of which only so much can be read. The `tar` crate seeks over the files' contents, but
/// reads a long name into memory whatever its length.
struct Headers<'a> {
    archive: Cursor<&'a [u8]>,
    bytes_read: usize,
}

impl Read for Headers<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.archive.read(buffer)?;
        self.bytes_read += length;
        limits::check(self.bytes_read, limits::ARCHIVE_HEADER_BYTES, "bytes of headers")
            .map_err(io::Error::other)?;
        Ok(length)
    }
}

impl Seek for Headers<'_> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.archive.seek(position)
    }
}
