//! Tensor maps: descriptors for TMA, Hopper's tensor copy engine.

use umiak_ir::Result;

use crate::device::Device;
use crate::driver::{Address, call};

pub const TENSOR_MAP_BYTES: usize = 128;
const PROMOTE_TO_128_BYTES: u32 = 2;

/// How TMA cuts tiles from a tensor. Axes are listed innermost first. What lies outside reads as zero.
#[derive(Clone, Debug)]
pub struct TensorMap {
    pub element_bytes: usize,
    pub extents: Vec<u64>,
    /// In bytes, for each axis after the first.
    pub strides: Vec<u64>,
    /// 32, 64 or 128, which is also the width of the swizzle.
    pub tile_row_bytes: usize,
    /// For each axis after the first.
    pub tile_extents: Vec<u32>,
    /// With this, a tile has just rows, which are successive convolution windows of a `[channel, x, y, image]` tensor.
    pub windows: Option<Windows>,
}

/// Each pair is `[x, y]`.
#[derive(Clone, Copy, Debug)]
pub struct Windows {
    /// Where the first window starts.
    pub first_corner: [i32; 2],
    /// The latest place where a window may start, counted from the last pixel.
    pub last_corner: [i32; 2],
    pub strides: [u32; 2],
}

#[repr(C, align(64))]
struct Encoded([u8; TENSOR_MAP_BYTES]);

impl TensorMap {
    pub fn encode(&self, device: &Device, address: Address) -> Result<[u8; TENSOR_MAP_BYTES]> {
        let rank = self.extents.len();
        let tile_axes = if self.windows.is_some() { 1 } else { rank - 1 };
        assert!(self.strides.len() == rank - 1 && self.tile_extents.len() == tile_axes);
        assert!(self.windows.is_none() || rank == 4);
        let mut encoded = Encoded([0; TENSOR_MAP_BYTES]);
        let (to, extents, strides) = (encoded.0.as_mut_ptr(), self.extents.as_ptr(), self.strides.as_ptr());
        // The driver numbers its unsigned types, and its swizzles, by the logarithm of their width.
        let (data_type, swizzle) = (self.element_bytes.ilog2(), (self.tile_row_bytes / 16).ilog2());
        let tile = [&[(self.tile_row_bytes / self.element_bytes) as u32], &self.tile_extents[..]].concat();
        let steps = vec![1; rank];
        match self.windows {
            // SAFETY: each array has the length that the rank calls for, and the output is aligned.
            None => unsafe {
                call!(
                    device.driver,
                    cuTensorMapEncodeTiled(
                        to,
                        data_type,
                        rank as u32,
                        address,
                        extents,
                        strides,
                        tile.as_ptr(),
                        steps.as_ptr(),
                        0,
                        swizzle,
                        PROMOTE_TO_128_BYTES,
                        0,
                    )
                )?;
            },
            // SAFETY: the same, for rank 4.
            Some(Windows { first_corner, last_corner, strides: [x, y] }) => unsafe {
                call!(
                    device.driver,
                    cuTensorMapEncodeIm2col(
                        to,
                        data_type,
                        4,
                        address,
                        extents,
                        strides,
                        first_corner.as_ptr(),
                        last_corner.as_ptr(),
                        tile[0],
                        tile[1],
                        [1, x, y, 1].as_ptr(),
                        0,
                        swizzle,
                        PROMOTE_TO_128_BYTES,
                        0,
                    )
                )?;
            },
        }
        Ok(encoded.0)
    }
}
