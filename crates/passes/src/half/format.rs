//! The two 16-bit floats that a graph can be converted to.

use std::fmt;

use umiak_ir::DType;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HalfFormat {
    /// 11 bits of precision, and a range that results can leave.
    #[default]
    Fp16,
    /// 8 bits of precision, and the range of float32.
    Bf16,
}

impl HalfFormat {
    pub fn dtype(self) -> DType {
        match self {
            Self::Fp16 => DType::F16,
            Self::Bf16 => DType::BF16,
        }
    }

    /// Whether results that float32 holds can become infinite.
    pub fn can_overflow(self) -> bool {
        self == Self::Fp16
    }

    /// The largest finite number. Even BF16 rounds float32's own, a common mask, to infinity.
    pub(super) fn largest(self) -> f32 {
        self.dtype().range().1 as f32
    }

    /// Whether a magnitude lies between zero and the smallest normal number.
    pub(super) fn is_tiny(self, magnitude: f32) -> bool {
        let smallest = match self {
            Self::Fp16 => 6.103_515_6e-5,
            Self::Bf16 => f32::MIN_POSITIVE,
        };
        magnitude > 0.0 && magnitude < smallest
    }

    /// Far enough below any score to mask it, and far enough from overflow for a score to be added.
    pub(super) fn mask_limit(self) -> f32 {
        match self {
            Self::Fp16 => 30_000.0,
            Self::Bf16 => 1e38,
        }
    }
}

impl fmt::Display for HalfFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Fp16 => "FP16",
            Self::Bf16 => "BF16",
        })
    }
}
