//! Convolutions with few weights, which tensor cores read straight from registers, and which may share a kernel.

use std::fmt;

use umiak_schedule::{Size, Sizes};

use super::Plane;

/// A convolution of a small window over an image of very few channels (see `kernels/image.cuh`).
#[derive(Clone, Copy, Debug)]
pub struct FirstLayer {
    pub plane: Plane,
    pub channels: usize,
}

impl FirstLayer {
    /// A step of the depth is a row of this many pixels, with this many channels each.
    pub const SIDE: usize = 4;

    /// The height and width of the input for so many results.
    pub fn image(&self, [height, width]: [usize; 2]) -> [usize; 2] {
        let Plane { strides, kernel, .. } = self.plane;
        [(height - 1) * strides[0] + kernel[0], (width - 1) * strides[1] + Self::SIDE]
    }
}

/// A first layer, and the max pooling after it (see `kernels/stem.cu`).
#[derive(Clone, Copy, Debug)]
pub struct Stem {
    pub layer: FirstLayer,
    pub pooling: Plane,
}

impl Stem {
    /// Each row of a window is read as this many pixels.
    pub const TAPS: usize = 8;
}

#[derive(Clone, Copy, Debug)]
pub enum SmallLayer {
    Pointwise { channels: usize },
    First(FirstLayer),
}

impl SmallLayer {
    /// The products that make one result.
    pub fn depth(&self) -> usize {
        match self {
            Self::Pointwise { channels } => *channels,
            Self::First(layer) => layer.channels * layer.plane.taps(),
        }
    }

    /// How many tensor-core instructions those take.
    pub fn steps(&self) -> usize {
        match self {
            Self::Pointwise { channels } => channels.div_ceil(16),
            Self::First(layer) => layer.plane.kernel[0],
        }
    }
}

/// A depthwise convolution on tensor cores (see `kernels/separable/patch.cuh`).
///
/// Its operands are the input and the depthwise filters. An expansion adds its epilogue and its packed filters. A
/// projection then adds the depthwise epilogue, and its own packed filters.
#[derive(Clone, Copy, Debug)]
pub struct Separable {
    pub plane: Plane,
    /// `[image, y, x]` of the depthwise convolution's input.
    pub pixels: [Size; 3],
    pub channels: usize,
    /// The convolution before it.
    pub expansion: Option<SmallLayer>,
    /// How many filters the 1x1 convolution after it has.
    pub projection: Option<usize>,
}

impl Separable {
    /// Channels are packed in multiples of this, which every chunk divides.
    pub const LARGEST_CHUNK: usize = 64;

    pub fn multiply_adds(&self, sizes: &Sizes) -> usize {
        let [images, height, width] = self.pixels.map(|extent| sizes.extent(extent));
        let results: usize = sizes.extents(&self.plane.out).iter().product();
        let before = height * width * self.expansion.map_or(0, |layer| layer.depth());
        (before + results * (self.plane.taps() + self.projection.unwrap_or(0))) * images * self.channels
    }
}

impl fmt::Display for Separable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (before, after) =
            (self.expansion.map_or("", |_| "Expand + "), self.projection.map_or("", |_| " + Project"));
        write!(f, "{before}Depthwise {}x{}{after}", self.plane.kernel[0], self.plane.kernel[1])
    }
}

/// How `kernels/pack_fragments.cu` orders a matrix.
#[derive(Clone, Copy, Debug)]
pub struct Fragments {
    pub run: usize,
    /// Whether the rows are the filters of a kernel's last layer.
    pub shuffles_rows: bool,
    pub is_depth_major: bool,
    /// The padded extents of the depth's two inner axes.
    pub inner: [usize; 2],
}

impl Fragments {
    /// The order in which `ldmatrix` and the sums of a product hold a matrix.
    pub const NATURAL: Self = Self { run: 2, shuffles_rows: false, is_depth_major: false, inner: [1; 2] };
}
