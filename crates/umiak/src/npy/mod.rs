//! NumPy's `.npy` and `.npz` files.

mod archive;
mod header;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use umiak_ir::{Context, Result, bail, element_count, ensure};

use self::archive::Archive;
use self::header::Header;
use crate::{DType, Feed, Tensor};

/// Reads a `.npy` file, or from a `.npz` file the array called `name` or the only array.
pub(crate) fn read_named(path: &Path, name: &str) -> Result<Tensor> {
    let read = || {
        if !is_archive(path) {
            return read_array(BufReader::new(File::open(path)?));
        }
        let mut archive = Archive::open(path)?;
        match archive.names.iter().position(|found| found == name || archive.names.len() == 1) {
            Some(index) => archive.read(index),
            None => bail!(Input, "there is no array `{name}`, only: {}", archive.names.join(", ")),
        }
    };
    read().context(|| path.display())
}

/// Reads the tensors for all of `names` from one file: a `.npz`, or a `.npy` if there is just one name.
pub(crate) fn read_feed(path: &Path, names: &[String]) -> Result<Feed> {
    match names {
        _ if is_archive(path) => read_archive(path, names).context(|| path.display()),
        [only] => Ok(vec![(only.clone(), read_named(path, only)?)]),
        _ => bail!(
            Input,
            "{} holds one array, but the model has {} inputs ({}); name the input, or use a .npz file",
            path.display(),
            names.len(),
            names.join(", ")
        ),
    }
}

/// Arrays that were saved without names take `names` in order, if there are as many.
fn read_archive(path: &Path, names: &[String]) -> Result<Feed> {
    let mut archive = Archive::open(path)?;
    let is_unnamed = archive.names.iter().cloned().eq((0..names.len()).map(|index| format!("arr_{index}")));
    let names = if is_unnamed { names.to_vec() } else { archive.names.clone() };
    names.into_iter().enumerate().map(|(index, name)| Ok((name, archive.read(index)?))).collect()
}

pub(crate) fn is_archive(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npz"))
}

/// Writes the contents of a `.npy` file. NumPy has no bfloat16, so that becomes float32, which holds it exactly.
pub(crate) fn write(file: &mut impl Write, tensor: &Tensor) -> io::Result<()> {
    if tensor.dtype() == DType::BF16 {
        return write(file, &Tensor(tensor.0.cast(DType::F32.stored())));
    }
    file.write_all(&header::encode(tensor))?;
    file.write_all(tensor.bytes())
}

/// Takes either element order and either byte order.
fn read_array(mut reader: impl Read) -> Result<Tensor> {
    let header = Header::read(&mut reader)?;
    let size = header.dtype.size();
    let Some(length) = element_count(&header.shape).and_then(|count| count.checked_mul(size)) else {
        bail!(Input, "the shape {:?} is impossibly large", header.shape);
    };
    let mut data = read_exactly(&mut reader, length)?;
    if header.big_endian {
        data.chunks_exact_mut(size).for_each(<[u8]>::reverse);
    }
    if header.fortran_order {
        data = to_row_major(&data, &header.shape, size);
    }
    Tensor::from_bytes(header.dtype, &header.shape, data)
}

/// Allocates only as data arrives, since `length` comes from the file.
fn read_exactly(reader: &mut impl Read, length: usize) -> Result<Vec<u8>> {
    let mut data = Vec::new();
    reader.take(length as u64).read_to_end(&mut data)?;
    ensure!(data.len() == length, Input, "the file is cut short: {} bytes are missing", length - data.len());
    Ok(data)
}

fn to_row_major(data: &[u8], shape: &[usize], size: usize) -> Vec<u8> {
    let mut reordered = vec![0; data.len()];
    for (position, element) in data.chunks_exact(size).enumerate() {
        let (mut rest, mut target) = (position, 0);
        for extent in shape {
            target = target * extent + rest % extent;
            rest /= extent;
        }
        reordered[target * size..][..size].copy_from_slice(element);
    }
    reordered
}
