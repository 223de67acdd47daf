//! A kernel's source, and its arguments as far as they are known before a run.

use std::hash::{Hash, Hasher};
use std::sync::OnceLock;

use umiak_gpu::{Geometry, TENSOR_MAP_BYTES, TensorMap, Windows};
use umiak_ir::DType;
use umiak_schedule::{Buffer, Size, Sizes, View};

/// A template from `kernels/` behind a generated preamble.
#[derive(Clone, Debug)]
pub struct Source {
    /// Identifies the templates.
    pub name: &'static str,
    pub preamble: String,
    pub templates: &'static [&'static str],
    pub uses_dynamic_shared_memory: bool,
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        (self.name, &self.preamble) == (other.name, &other.preamble)
    }
}

impl Eq for Source {}

impl Hash for Source {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.name, &self.preamble).hash(state);
    }
}

impl Source {
    pub fn entry_point(&self) -> String {
        format!("umiak_{}", self.name)
    }

    pub fn text(&self) -> String {
        let common = [include_str!("../kernels/prelude.cuh"), include_str!("../kernels/math.cuh")];
        let entry = format!("#define KERNEL {}\n", self.entry_point());
        [&common[..], &[&entry[..], &self.preamble], self.templates].concat().concat()
    }
}

#[derive(Clone, Debug)]
pub struct Launch {
    pub source: Source,
    pub grid: Grid,
    /// The kernel's `Params`, with zeros where `numbers` and `pointers` go.
    pub params: Vec<u8>,
    /// What depends on the input's size, with its offset in `params`.
    pub numbers: Vec<(usize, Number)>,
    /// What depends on where the memory is.
    pub pointers: Vec<(usize, Pointer)>,
}

/// A [`Geometry`] for any input size.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub blocks: [Size; 2],
    pub threads: Size,
    pub shared_bytes: Size,
    pub clustered: bool,
}

impl Grid {
    pub fn new(blocks: Size, threads: impl Into<Size>) -> Self {
        Self { blocks: [blocks, 1.into()], threads: threads.into(), shared_bytes: 0.into(), clustered: false }
    }

    /// With a thread for each of `count` items.
    pub fn covering(count: Size, threads: usize) -> Self {
        Self::new(count.div_ceil(threads), threads)
    }

    pub fn at(&self, sizes: &Sizes) -> Geometry {
        Geometry {
            grid: [sizes.extent(self.blocks[0]), sizes.extent(self.blocks[1]), 1],
            threads: sizes.extent(self.threads),
            shared_bytes: sizes.extent(self.shared_bytes),
            clustered: self.clustered,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Number {
    /// Encoded as the elements of a [`Known`](umiak_schedule::Known) are. It is never FP16.
    Element(DType, Size),
    /// The prelude's `Divisor`.
    Divisor(Size),
}

impl Number {
    pub fn size(self) -> Size {
        let (Self::Element(_, size) | Self::Divisor(size)) = self;
        size
    }

    pub fn byte_count(self) -> usize {
        match self {
            Self::Element(dtype, _) => dtype.size(),
            Self::Divisor(_) => 12,
        }
    }

    /// Writes it at the start of `to`.
    pub fn write(self, sizes: &Sizes, to: &mut [u8]) {
        let (value, to) = (sizes.get(self.size()), &mut to[..self.byte_count()]);
        match self {
            Self::Element(DType::F32, _) => {
                to.copy_from_slice(&(f64::from_bits(value as u64) as f32).to_le_bytes())
            }
            Self::Element(..) => to.copy_from_slice(&value.to_le_bytes()[..to.len()]),
            Self::Divisor(_) => to.copy_from_slice(divisor_words(value).map(u32::to_le_bytes).as_flattened()),
        }
    }
}

/// The value, a multiplier and a shift.
fn divisor_words(value: i64) -> [u32; 3] {
    let value = value.clamp(1, 1 << 31) as u64;
    let shift = value.next_power_of_two().ilog2();
    let multiplier = (((1 << shift) - value) << 32) / value + 1;
    [value as u32, multiplier as u32, shift]
}

#[derive(Clone, Debug)]
pub enum Pointer {
    Data(Place),
    TensorMap(Place, Box<TensorMapPlan>),
    /// The prelude's `Check`: where to report a fault, and the step's number.
    Check,
    /// The prelude's `Sweep`.
    Sweep,
    /// Counters that are zero between kernels.
    Counters,
}

#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub buffer: Buffer,
    pub byte_offset: Size,
}

impl From<&View> for Place {
    fn from(view: &View) -> Self {
        Self { buffer: view.buffer, byte_offset: view.offset * view.dtype.size() }
    }
}

/// A [`TensorMap`] for any input size.
#[derive(Clone, Debug)]
pub struct TensorMapPlan {
    /// Its last axis is contiguous.
    pub view: View,
    pub tile_row_bytes: usize,
    /// Along each of the other axes, or with windows, just how many of those.
    pub tile_extents: Vec<usize>,
    /// The leading pads, last corner and strides of a convolution, each as `[y, x]`.
    pub windows: Option<([Size; 2], [Size; 2], [usize; 2])>,
    /// The map of a weight is the same at every size, so it is encoded once.
    pub encoded: OnceLock<[u8; TENSOR_MAP_BYTES]>,
}

impl TensorMapPlan {
    pub fn tiles(view: View, tile_extents: &[usize], tile_row_bytes: usize) -> Self {
        Self {
            view,
            tile_row_bytes,
            tile_extents: tile_extents.into(),
            windows: None,
            encoded: OnceLock::new(),
        }
    }

    pub fn at(&self, sizes: &Sizes) -> TensorMap {
        let (view, element_bytes) = (&self.view, self.view.dtype.size());
        let extents: Vec<_> = view.shape.iter().rev().map(|&extent| sizes.get(extent) as u64).collect();
        let mut strides = Vec::with_capacity(view.rank() - 1);
        let mut span = extents[0] * element_bytes as u64;
        for (&extent, &stride) in extents.iter().zip(view.strides.iter().rev()).skip(1) {
            // An axis of one element may have any stride, but the driver wants a plausible one.
            let stride = if extent == 1 {
                span.next_multiple_of(16)
            } else {
                sizes.get(stride) as u64 * element_bytes as u64
            };
            strides.push(stride);
            span = stride * extent;
        }
        let windows = self.windows.map(|(before, last_corner, strides)| Windows {
            first_corner: [1, 0].map(|axis| -sizes.get(before[axis]) as i32),
            last_corner: [1, 0].map(|axis| sizes.get(last_corner[axis]) as i32),
            strides: [1, 0].map(|axis| strides[axis] as u32),
        });
        TensorMap {
            element_bytes,
            extents,
            strides,
            tile_row_bytes: self.tile_row_bytes,
            tile_extents: self.tile_extents.iter().rev().map(|&extent| extent as u32).collect(),
            windows,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prepared_division_is_exact_below_two_to_the_31() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..10_000 {
            let bits = random.u32(1..=31);
            let (divisor, n) = (random.u32(1..1 << bits), random.u32(..1 << 31));
            let [_, multiplier, shift] = divisor_words(divisor.into());
            let high = ((u64::from(n) * u64::from(multiplier)) >> 32) as u32;
            assert_eq!((high + n) >> shift, n / divisor, "{n} / {divisor}");
        }
    }
}
