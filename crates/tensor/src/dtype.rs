//! Element types.

use std::cmp::Ordering;
use std::fmt;

use half::{bf16, f16};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DType {
    /// One byte, 0 or 1.
    Bool,
    I8,
    U8,
    I32,
    I64,
    F16,
    /// The upper half of a float32: all of its range, and 8 bits of precision.
    BF16,
    F32,
    F64,
}

impl DType {
    pub const ALL: [Self; 9] =
        [Self::Bool, Self::I8, Self::U8, Self::I32, Self::I64, Self::F16, Self::BF16, Self::F32, Self::F64];

    /// Bytes in one element.
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::I64 | Self::F64 => 8,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether it is one of the two 16-bit floats, which are stored as such and computed with as float32.
    pub fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::I8 | Self::U8 | Self::I32 | Self::I64)
    }

    /// The type in which values of both types meet: a float beside an integer, and else the wider one.
    /// Where neither holds the other, as with float16 and bfloat16, it is the next type that holds both.
    pub fn promote(self, other: Self) -> Self {
        let width = |dtype: Self| (dtype.is_float(), dtype.is_integer(), dtype.size());
        match width(self).cmp(&width(other)) {
            Ordering::Greater => self,
            Ordering::Less => other,
            Ordering::Equal if self == other => self,
            Ordering::Equal if self.is_float() => Self::F32,
            Ordering::Equal => Self::I32,
        }
    }

    /// The name that NumPy and Paddle use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::I8 => "int8",
            Self::U8 => "uint8",
            Self::I32 => "int32",
            Self::I64 => "int64",
            Self::F16 => "float16",
            Self::BF16 => "bfloat16",
            Self::F32 => "float32",
            Self::F64 => "float64",
        }
    }

    /// The name in KServe's protocol and, after `TYPE_`, in Triton's configs.
    pub fn kserve_name(self) -> &'static str {
        match self {
            Self::Bool => "BOOL",
            Self::I8 => "INT8",
            Self::U8 => "UINT8",
            Self::I32 => "INT32",
            Self::I64 => "INT64",
            Self::F16 => "FP16",
            Self::BF16 => "BF16",
            Self::F32 => "FP32",
            Self::F64 => "FP64",
        }
    }

    /// The lowest and highest finite values.
    pub fn range(self) -> (f64, f64) {
        match self {
            Self::Bool => (0.0, 1.0),
            Self::I8 => (-128.0, 127.0),
            Self::U8 => (0.0, 255.0),
            Self::I32 => (i32::MIN.into(), i32::MAX.into()),
            Self::I64 => (i64::MIN as f64, i64::MAX as f64),
            Self::F16 => (f16::MIN.into(), f16::MAX.into()),
            Self::BF16 => (bf16::MIN.into(), bf16::MAX.into()),
            Self::F32 => (f32::MIN.into(), f32::MAX.into()),
            Self::F64 => (f64::MIN, f64::MAX),
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A Rust number that a tensor can hold. Conversions between them are those of `as`.
pub trait Element: bytemuck::Pod + Default + PartialOrd + Send + Sync + fmt::Debug {
    const DTYPE: DType;
    fn from_f64(value: f64) -> Self;
    fn from_i64(value: i64) -> Self;
    fn to_f64(self) -> f64;
    fn to_i64(self) -> i64;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
            #[inline]
            fn from_f64(value: f64) -> Self { value as Self }
            #[inline]
            fn from_i64(value: i64) -> Self { value as Self }
            #[inline]
            fn to_f64(self) -> f64 { self as f64 }
            #[inline]
            fn to_i64(self) -> i64 { self as i64 }
        }
    )*};
}

elements!(i8 => I8, u8 => U8, i32 => I32, i64 => I64, f32 => F32, f64 => F64);

impl Element for f16 {
    const DTYPE: DType = DType::F16;

    fn from_f64(value: f64) -> Self {
        f16::from_f64(value)
    }

    fn from_i64(value: i64) -> Self {
        f16::from_f64(value as f64)
    }

    fn to_f64(self) -> f64 {
        self.into()
    }

    fn to_i64(self) -> i64 {
        f32::from(self) as i64
    }
}

impl Element for bf16 {
    const DTYPE: DType = DType::BF16;

    /// Through float32, because `bf16::from_f64` drops the low bits, and so takes near ties for ties.
    fn from_f64(value: f64) -> Self {
        bf16::from_f32(value as f32)
    }

    fn from_i64(value: i64) -> Self {
        bf16::from_f32(value as f32)
    }

    fn to_f64(self) -> f64 {
        self.to_f32().into()
    }

    fn to_i64(self) -> i64 {
        self.to_f32() as i64
    }
}

#[cfg(test)]
mod tests {
    use super::DType::*;

    #[test]
    fn promotion_keeps_both_signs_and_prefers_floats() {
        for (a, b, both) in [(I8, U8, I32), (Bool, U8, U8), (I64, F16, F16), (F16, F32, F32), (I32, I32, I32)]
        {
            assert_eq!((a.promote(b), b.promote(a)), (both, both));
        }
    }

    #[test]
    fn the_two_halves_meet_in_float32() {
        for (other, both) in [(F16, F32), (BF16, BF16), (I64, BF16), (F32, F32), (F64, F64)] {
            assert_eq!((BF16.promote(other), other.promote(BF16)), (both, both));
        }
    }

    #[test]
    fn bfloat16_rounds_to_the_nearest_and_then_to_the_even() {
        let given = [257.0, 259.0, 257f32.next_up(), -1e30, f32::MAX];
        let rounded = [256.0, 260.0, 258.0, f32::from_bits(0xf14a_0000), f32::INFINITY];
        for source in [F32, F64] {
            assert_eq!(crate::Tensor::vector(&given).cast(source).cast(BF16).to_f32s(), rounded);
        }
    }
}
