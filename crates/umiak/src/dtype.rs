//! Element types.

use std::fmt;

use serde::{Serialize, Serializer};
use umiak_ir::DType as Stored;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// One byte, 0 or 1.
    Bool,
    /// `i8`
    I8,
    /// `u8`
    U8,
    /// `i32`
    I32,
    /// `i64`
    I64,
    /// IEEE half precision.
    F16,
    /// bfloat16, the upper half of an `f32`. An input of this type also takes `f32` from the host, and rounds it.
    BF16,
    /// `f32`
    F32,
    /// `f64`
    F64,
}

impl DType {
    /// The type that NumPy and Paddle call `name`, such as `float32`.
    pub fn from_name(name: &str) -> Option<Self> {
        Stored::ALL.into_iter().find(|dtype| dtype.name() == name).map(Self::of)
    }

    /// The name that NumPy and Paddle use.
    pub fn name(self) -> &'static str {
        self.stored().name()
    }

    /// Bytes in one element.
    pub fn size(self) -> usize {
        self.stored().size()
    }

    pub(crate) fn stored(self) -> Stored {
        match self {
            Self::Bool => Stored::Bool,
            Self::I8 => Stored::I8,
            Self::U8 => Stored::U8,
            Self::I32 => Stored::I32,
            Self::I64 => Stored::I64,
            Self::F16 => Stored::F16,
            Self::BF16 => Stored::BF16,
            Self::F32 => Stored::F32,
            Self::F64 => Stored::F64,
        }
    }

    pub(crate) fn of(stored: Stored) -> Self {
        match stored {
            Stored::Bool => Self::Bool,
            Stored::I8 => Self::I8,
            Stored::U8 => Self::U8,
            Stored::I32 => Self::I32,
            Stored::I64 => Self::I64,
            Stored::F16 => Self::F16,
            Stored::BF16 => Self::BF16,
            Stored::F32 => Self::F32,
            Stored::F64 => Self::F64,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Serialize for DType {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// A Rust number that a tensor can hold: `i8`, `u8`, `i32`, `i64`, `f32` or `f64`.
/// No other crate can implement it.
pub trait Element: umiak_ir::Element {}

impl Element for i8 {}
impl Element for u8 {}
impl Element for i32 {}
impl Element for i64 {}
impl Element for f32 {}
impl Element for f64 {}
