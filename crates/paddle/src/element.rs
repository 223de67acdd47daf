//! Paddle's element types, and the three ways in which its files spell them.

use std::fmt;

use umiak_ir::{DType, Result, error};

/// An element type of Paddle, which the IR may lack.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ElementType {
    name: &'static str,
    /// Its number in `VarType.Type`.
    code: i64,
    pir_type: &'static str,
    /// Bytes in one element.
    pub size: usize,
    dtype: Option<DType>,
}

const fn row(
    name: &'static str,
    code: i64,
    pir_type: &'static str,
    size: usize,
    dtype: Option<DType>,
) -> ElementType {
    ElementType { name, code, pir_type, size, dtype }
}

const ALL: [ElementType; 12] = [
    row("bool", 0, "t_bool", 1, Some(DType::Bool)),
    row("int16", 1, "t_i16", 2, None),
    row("int32", 2, "t_i32", 4, Some(DType::I32)),
    row("int64", 3, "t_i64", 8, Some(DType::I64)),
    row("float16", 4, "t_f16", 2, Some(DType::F16)),
    row("float32", 5, "t_f32", 4, Some(DType::F32)),
    row("float64", 6, "t_f64", 8, Some(DType::F64)),
    row("uint8", 20, "t_ui8", 1, Some(DType::U8)),
    row("int8", 21, "t_i8", 1, Some(DType::I8)),
    row("bfloat16", 22, "t_bf16", 2, Some(DType::BF16)),
    row("complex64", 23, "t_c64", 8, None),
    row("complex128", 24, "t_c128", 16, None),
];

impl ElementType {
    pub fn from_code(code: i64) -> Result<Self> {
        let found = ALL.into_iter().find(|element| element.code == code);
        found.ok_or_else(|| error!(Unsupported, "element type {code} is not supported"))
    }

    pub fn from_name(name: &str) -> Result<Self> {
        let found = ALL.into_iter().find(|element| element.name == name);
        found.ok_or_else(|| error!(Unsupported, "element type `{name}` is not supported"))
    }

    pub fn from_pir_type(kind: &str) -> Option<Self> {
        ALL.into_iter().find(|element| element.pir_type == kind)
    }

    /// The type that converters compute in, which for bfloat16 is float32.
    pub fn dtype(self) -> Result<DType> {
        if self.is_bfloat16() { Ok(DType::F32) } else { self.stored() }
    }

    /// The type of weights, inputs and outputs.
    pub fn stored(self) -> Result<DType> {
        self.dtype.ok_or_else(|| error!(Unsupported, "element type {self} is not supported"))
    }

    pub fn is_complex(self) -> bool {
        self.part().is_some()
    }

    /// The type of a complex number's two parts.
    pub fn part(self) -> Option<DType> {
        match self.name {
            "complex64" => Some(DType::F32),
            "complex128" => Some(DType::F64),
            _ => None,
        }
    }

    pub fn is_bfloat16(self) -> bool {
        self.dtype == Some(DType::BF16)
    }

    pub fn is_int16(self) -> bool {
        self.name == "int16"
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
