//! The start of a `.npy` file, which gives the array's type, order and shape.

use std::io::Read;

use umiak_ir::{Error, MAX_RANK, Result, bail, ensure, error};

use super::read_exactly;
use crate::{DType, Tensor};

const MAGIC: &[u8; 6] = b"\x93NUMPY";
const MAX_TEXT_BYTES: usize = 1 << 16;
const ALIGNMENT: usize = 64;
/// Paddle gives NumPy the bits of bfloat16 as uint16.
const TYPE_CODES: [(DType, &str); 9] = [
    (DType::Bool, "b1"),
    (DType::I8, "i1"),
    (DType::U8, "u1"),
    (DType::I32, "i4"),
    (DType::I64, "i8"),
    (DType::F16, "f2"),
    (DType::BF16, "u2"),
    (DType::F32, "f4"),
    (DType::F64, "f8"),
];

pub struct Header {
    pub dtype: DType,
    pub big_endian: bool,
    pub fortran_order: bool,
    pub shape: Vec<usize>,
}

fn damaged() -> Error {
    error!(Input, "the header is damaged; save the array again with numpy.save")
}

impl Header {
    pub fn read(reader: &mut impl Read) -> Result<Self> {
        let mut start = Vec::new();
        reader.take(MAGIC.len() as u64).read_to_end(&mut start)?;
        ensure!(!start.starts_with(b"PK"), Input, "this is a .npz archive; give it that extension");
        ensure!(start == MAGIC, Input, "not a .npy file; save the array with numpy.save");
        let length_bytes = match read_exactly(reader, 2)?[0] {
            1 => 2,
            2 | 3 => 4,
            version => bail!(Input, "the .npy format has version {version}, but only 1 to 3 are known"),
        };
        let length = read_exactly(reader, length_bytes)?;
        let length = length.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
        if length > MAX_TEXT_BYTES {
            return Err(damaged());
        }
        Self::parse(&String::from_utf8_lossy(&read_exactly(reader, length)?))
    }

    /// The text is a Python dictionary with three keys, in any order.
    fn parse(text: &str) -> Result<Self> {
        let text = text.replace('"', "'").replace(char::is_whitespace, "");
        let value = |key: &str, ends: &[char]| {
            let found = text.split_once(key).and_then(|(_, rest)| rest.split_once(ends));
            found.map(|(value, _)| value).ok_or_else(damaged)
        };

        let descriptor = value("'descr':", &[',', '}'])?.trim_matches('\'');
        let code = descriptor.trim_start_matches(['<', '>', '|', '=']);
        // The bfloat16 of `ml_dtypes` is saved as two bytes of no type.
        let code = if descriptor == "<V2" { "u2" } else { code };
        let Some(&(dtype, _)) = TYPE_CODES.iter().find(|(_, known)| *known == code) else {
            let known = TYPE_CODES.map(|(dtype, _)| dtype.name()).join(", ");
            bail!(Input, "the element type {descriptor} is not one of {known}; convert it with astype");
        };
        let fortran_order = match value("'fortran_order':", &[',', '}'])? {
            "True" => true,
            "False" => false,
            _ => return Err(damaged()),
        };
        // Python 2 wrote an `L` after each extent.
        let extents = value("'shape':(", &[')'])?.split_terminator(',');
        let shape = extents.map(|extent| extent.trim_end_matches('L').parse().map_err(|_| damaged()));
        let shape = shape.collect::<Result<Vec<_>>>()?;
        ensure!(shape.len() <= MAX_RANK, Input, "rank {} is above the limit of {MAX_RANK}", shape.len());
        Ok(Self { dtype, big_endian: descriptor.starts_with('>'), fortran_order, shape })
    }
}

/// What goes before the bytes of `tensor`, in version 1 of the format.
pub fn encode(tensor: &Tensor) -> Vec<u8> {
    let code = TYPE_CODES.iter().find(|(dtype, _)| *dtype == tensor.dtype()).map_or("", |(_, code)| code);
    let extents: String = tensor.shape().iter().map(|extent| format!("{extent}, ")).collect();
    let text = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({extents})}}");
    let preamble = MAGIC.len() + 4;
    let width = (preamble + text.len() + 1).next_multiple_of(ALIGNMENT) - preamble - 1;
    let text = format!("{text:width$}\n");
    [MAGIC, &[1, 0][..], &(text.len() as u16).to_le_bytes(), text.as_bytes()].concat()
}
