//! `.npz` files, which are zip archives of `.npy` files.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use umiak_ir::{Context, Error, Result, ensure, error};
use zip::ZipArchive;
use zip::result::ZipError;

use super::read_array;
use crate::Tensor;

/// How much larger than the file its arrays may be. Compression can hide a thousand bytes in each.
const MAX_EXPANSION: u64 = 4 << 30;

pub struct Archive {
    zip: ZipArchive<BufReader<File>>,
    /// Those of the arrays, in the archive's order.
    pub names: Vec<String>,
}

fn damaged(cause: ZipError) -> Error {
    error!(Input, "not a readable .npz file ({cause}); save the arrays again with numpy.savez")
}

impl Archive {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        let most = file.metadata()?.len().saturating_add(MAX_EXPANSION);
        let mut zip = ZipArchive::new(BufReader::new(file)).map_err(damaged)?;
        let (mut names, mut unpacked) = (Vec::new(), 0u64);
        for index in 0..zip.len() {
            let entry = zip.by_index_raw(index).map_err(damaged)?;
            names.push(entry.name().strip_suffix(".npy").unwrap_or(entry.name()).to_owned());
            unpacked = unpacked.saturating_add(entry.size());
        }
        ensure!(
            unpacked <= most,
            Input,
            "it unpacks to {unpacked} bytes, which is more than 4 GiB past its own size; \
             save arrays this large without compression"
        );
        Ok(Self { zip, names })
    }

    pub fn read(&mut self, index: usize) -> Result<Tensor> {
        let entry = self.zip.by_index(index).map_err(damaged)?;
        // The size that `open` checked is only a claim, and the decompressor is not bound by it.
        let size = entry.size();
        let mut entry = entry.take(size.saturating_add(1));
        let tensor = read_array(&mut entry).context(|| &self.names[index])?;
        // Only a read at the very end compares the checksum.
        let is_intact = entry.read(&mut [0]).is_ok_and(|count| count == 0) && entry.limit() == 1;
        ensure!(
            is_intact,
            Input,
            "the array `{}` is damaged; copy or save the file again",
            self.names[index]
        );
        Ok(tensor)
    }
}
