//! NumPy's `.npy` and `.npz` files.

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::path::Path;

use umiak_ir::{Context, MAX_RANK, Result, bail, element_count, ensure, error, write_atomically};

use crate::{DType, Feed, Tensor};

const MAGIC: &[u8; 6] = b"\x93NUMPY";
const MAX_HEADER_BYTES: usize = 1 << 16;
const HEADER_ALIGNMENT: usize = 64;
const TYPE_CODES: [(DType, &str); 8] = [
    (DType::Bool, "b1"),
    (DType::I8, "i1"),
    (DType::U8, "u1"),
    (DType::I32, "i4"),
    (DType::I64, "i8"),
    (DType::F16, "f2"),
    (DType::F32, "f4"),
    (DType::F64, "f8"),
];

/// Reads a `.npy` file, in either element order and either byte order.
pub(crate) fn read(path: &Path) -> Result<Tensor> {
    let read = || read_array(BufReader::new(File::open(path)?));
    read().context(|| path.display())
}

/// Reads the arrays of a `.npz` file, with their names.
fn read_archive(path: &Path) -> Result<Feed> {
    let damaged = |cause| error!(Input, "not a readable .npz file ({cause})");
    let read = || -> Result<Feed> {
        let mut archive = zip::ZipArchive::new(BufReader::new(File::open(path)?)).map_err(damaged)?;
        (0..archive.len())
            .map(|index| {
                let entry = archive.by_index(index).map_err(damaged)?;
                let name = entry.name().strip_suffix(".npy").unwrap_or(entry.name()).to_owned();
                let tensor = read_array(entry).context(|| &name)?;
                Ok((name, tensor))
            })
            .collect()
    };
    read().context(|| path.display())
}

/// Reads a `.npy` file, or from a `.npz` file the array called `name` or the only array.
pub(crate) fn read_named(path: &Path, name: &str) -> Result<Tensor> {
    if !is_archive(path) {
        return read(path);
    }
    let arrays = read_archive(path)?;
    let chosen = arrays.iter().find(|(found, _)| found == name || arrays.len() == 1);
    chosen.map(|(_, tensor)| tensor.clone()).ok_or_else(|| {
        let names: Vec<_> = arrays.iter().map(|(name, _)| name.as_str()).collect();
        error!(Input, "{} has no array `{name}`; it has: {}", path.display(), names.join(", "))
    })
}

/// Reads all inputs from one file: a `.npz`, or a `.npy` for a model whose `names` are just one.
pub(crate) fn read_feed(path: &Path, names: &[String]) -> Result<Feed> {
    match names {
        _ if is_archive(path) => read_archive(path),
        [only] => Ok(vec![(only.clone(), read(path)?)]),
        _ => bail!(
            Input,
            "{} holds one array, but the model has {} inputs ({}); name the input, or use a .npz file",
            path.display(),
            names.len(),
            names.join(", ")
        ),
    }
}

fn is_archive(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npz"))
}

/// Writes a `.npy` file.
pub(crate) fn write(path: &Path, tensor: &Tensor) -> Result<()> {
    let code = TYPE_CODES.iter().find(|(dtype, _)| *dtype == tensor.dtype()).map_or("", |(_, code)| code);
    let extents: String = tensor.shape().iter().map(|extent| format!("{extent}, ")).collect();
    let text = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({extents})}}");
    let preamble = MAGIC.len() + 4;
    let width = (preamble + text.len() + 1).next_multiple_of(HEADER_ALIGNMENT) - preamble - 1;
    let header = format!("{text:width$}\n");
    let length = (header.len() as u16).to_le_bytes();
    let parts: [&[u8]; 5] = [MAGIC, &[1, 0], &length, header.as_bytes(), tensor.bytes()];
    write_atomically(path, |file| Ok(parts.iter().try_for_each(|part| file.write_all(part))?))
}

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

struct Header {
    dtype: DType,
    big_endian: bool,
    fortran_order: bool,
    shape: Vec<usize>,
}

impl Header {
    fn read(reader: &mut impl Read) -> Result<Self> {
        let start = read_exactly(reader, MAGIC.len() + 2).unwrap_or_default();
        ensure!(!start.starts_with(b"PK"), Input, "this is a .npz archive; give it that extension");
        ensure!(start.starts_with(MAGIC), Input, "not a .npy file; save the array with numpy.save");
        let length = read_exactly(reader, if start[MAGIC.len()] == 1 { 2 } else { 4 })?;
        let length = length.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
        ensure!(length <= MAX_HEADER_BYTES, Input, "the header is damaged");
        Self::parse(&String::from_utf8_lossy(&read_exactly(reader, length)?))
    }

    /// The text is a Python dictionary with three keys.
    fn parse(text: &str) -> Result<Self> {
        let damaged = || error!(Input, "the header is damaged");
        let text = text.replace('"', "'").replace(' ', "");
        let after = |key: &str| text.split_once(key).map(|(_, rest)| rest).ok_or_else(damaged);
        let until = |key, end| after(key)?.split_once(end).map(|(value, _)| value).ok_or_else(damaged);

        let descriptor = until("'descr':", ',')?.trim_matches('\'');
        let code = descriptor.trim_start_matches(['<', '>', '|', '=']);
        let Some(&(dtype, _)) = TYPE_CODES.iter().find(|(_, known)| *known == code) else {
            let known = TYPE_CODES.map(|(dtype, _)| dtype.name()).join(", ");
            bail!(Input, "the element type {descriptor} is not one of {known}; convert it with astype");
        };
        let extents = until("'shape':(", ')')?.split_terminator(',');
        let shape = extents.map(|extent| extent.trim_end_matches('L').parse().map_err(|_| damaged()));
        let shape = shape.collect::<Result<Vec<_>>>()?;
        ensure!(shape.len() <= MAX_RANK, Input, "rank {} is above the limit of {MAX_RANK}", shape.len());
        let fortran_order = after("'fortran_order':")?.starts_with("True");
        Ok(Self { dtype, big_endian: descriptor.starts_with('>'), fortran_order, shape })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(header: &str, data: &[u8]) -> Vec<u8> {
        [MAGIC, &[1, 0][..], &(header.len() as u16).to_le_bytes(), header.as_bytes(), data].concat()
    }

    fn refusal(bytes: &[u8]) -> String {
        read_array(bytes).unwrap_err().to_string()
    }

    #[test]
    fn written_files_read_back() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("x.npy");
        for shape in [&[][..], &[0, 3], &[5], &[2, 1, 3]] {
            let values: Vec<i64> = (0..shape.iter().product::<usize>() as i64).collect();
            let tensor = Tensor::new(shape, &values).unwrap();
            write(&path, &tensor).unwrap();
            assert_eq!(read(&path).unwrap(), tensor);
        }
    }

    #[test]
    fn fortran_order_and_big_endian_are_undone() {
        let data: Vec<u8> = [1, 4, 2, 5, 3, 6].iter().flat_map(|x: &i32| x.to_be_bytes()).collect();
        let bytes = file("{'descr': '>i4', 'fortran_order': True, 'shape': (2, 3), }", &data);
        assert_eq!(read_array(&bytes[..]).unwrap(), Tensor::new(&[2, 3], &[1, 2, 3, 4, 5, 6]).unwrap());
    }

    #[test]
    fn compressed_archives_are_read_by_name() {
        let archive = tempfile::NamedTempFile::new().unwrap();
        let mut writer = zip::ZipWriter::new(archive.as_file());
        writer.start_file("图像.npy", zip::write::SimpleFileOptions::default()).unwrap();
        writer
            .write_all(&file("{'descr': '|u1', 'fortran_order': False, 'shape': (2,), }", &[7, 9]))
            .unwrap();
        writer.finish().unwrap();
        let expected = vec![("图像".to_owned(), Tensor::new(&[2], &[7u8, 9]).unwrap())];
        assert_eq!(read_archive(archive.path()).unwrap(), expected);
    }

    #[test]
    fn bad_files_name_their_fault() {
        let with = |descriptor, shape| {
            file(&format!("{{'descr': '{descriptor}', 'fortran_order': False, 'shape': {shape}, }}"), &[0; 4])
        };
        assert!(refusal(b"\x89PNG\r\n\x1a\n").contains("not a .npy file"));
        assert!(refusal(&with("<f4", "(1000000000000,)")).contains("cut short"));
        assert!(refusal(&with("<f4", "(4294967296, 4294967296)")).contains("impossibly large"));
        assert!(refusal(&with("<f4", "(-1,)")).contains("damaged"));
        assert!(refusal(&with("|O", "(1,)")).contains("element type |O"));
    }
}
