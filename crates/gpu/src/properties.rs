//! Facts about a GPU and its libraries, which can be stated without having one.

use std::fmt;

/// What compiling for a GPU needs to know of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Properties {
    /// Such as 90, for compute capability 9.0.
    pub capability: u32,
    pub multiprocessors: usize,
    /// The most shared memory that one block can have.
    pub shared_bytes: usize,
}

impl Properties {
    pub const H100: Self = Self { capability: 90, multiprocessors: 132, shared_bytes: 227 << 10 };

    pub fn is_hopper(&self) -> bool {
        self.capability == 90
    }

    pub fn has_bf16(&self) -> bool {
        self.capability >= 80
    }

    /// Whether three TF32 products are faster than one in FP32, as they are on the largest data-centre GPUs only.
    pub fn has_fast_tf32(&self) -> bool {
        matches!(self.capability, 80 | 90 | 100)
    }

    /// Programmatic dependent launch: whether a kernel can start before the previous one ends.
    pub fn has_pdl(&self) -> bool {
        self.capability >= 90
    }
}

/// A version of CUDA.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{}", self.major, self.minor)
    }
}
