//! Running out of memory as an error. Rust aborts the process when an ordinary allocation fails.

use std::hint::black_box;

use crate::{DType, Result, Tensor, ensure};

/// Smaller needs are left to the margin of earlier checks, since asking costs two system calls.
const SMALL_BYTES: usize = 256 << 10;
/// For the small allocations that follow a large one.
const MARGIN_BYTES: usize = 16 << 20;

/// Fails unless the system would grant this much memory now. No page is touched.
pub fn ensure_room(bytes: usize) -> Result<()> {
    if bytes < SMALL_BYTES {
        return Ok(());
    }
    let mut trial = Vec::<u8>::new();
    let is_granted = trial.try_reserve_exact(bytes.saturating_add(MARGIN_BYTES)).is_ok();
    // An allocation that nothing uses may be optimised away, and then never fails.
    black_box(&mut trial);
    ensure!(is_granted, Runtime, "out of memory: {} MiB more are needed", bytes.div_ceil(1 << 20));
    Ok(())
}

impl Tensor {
    /// A copy that shares no memory, and whose elements are aligned.
    pub fn copied(&self) -> Result<Self> {
        Self::copy_of(self.dtype(), self.shape(), self.bytes())
    }

    /// As [`Self::from_bytes`], with an aligned copy of the bytes.
    pub fn copy_of(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        Self::from_bytes(dtype, shape, copy_bytes(bytes)?)
    }
}

/// A copy that is aligned for any element type.
pub fn copy_bytes(bytes: &[u8]) -> Result<bytes::Bytes> {
    ensure_room(bytes.len())?;
    let words = Tensor::filled(&[bytes.len().div_ceil(size_of::<i64>())], |words: &mut [i64]| {
        bytemuck::cast_slice_mut(words)[..bytes.len()].copy_from_slice(bytes);
    })?;
    Ok(words.bytes().slice(..bytes.len()))
}
