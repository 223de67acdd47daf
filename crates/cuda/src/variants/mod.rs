//! The tilings of the kernels that have several, and which of them an estimate prefers at a given size.

pub mod hopper;
mod model;
pub mod warp;

use std::fmt;

use umiak_gpu::Properties;
use umiak_schedule::{Size, Sizes};

use crate::step::{GemmShape, Kernel, Step};
pub use model::GemmSize;

/// Every variant of a step is right at every input size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Variant {
    Only,
    Hopper(hopper::Tiling),
    Warps(warp::Tiling),
    Depthwise(Tile),
    /// A block has this many warps, and takes this many keys at a time.
    Attention {
        warps: usize,
        keys: usize,
    },
}

/// What one thread of a depthwise convolution computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tile {
    pub lanes: usize,
    pub height: usize,
    pub width: usize,
}

impl Variant {
    /// Whether the two add up the same numbers in the same order, so that either can stand in for the other.
    pub fn gives_bits_of(self, other: Self) -> bool {
        match (self, other) {
            (Self::Hopper(a), Self::Hopper(b)) => a.splits == b.splits,
            (Self::Warps(_), Self::Warps(_)) | (Self::Depthwise(_), Self::Depthwise(_)) => true,
            (Self::Attention { keys: a, .. }, Self::Attention { keys: b, .. }) => a == b,
            _ => self == other,
        }
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Only => Ok(()),
            Self::Hopper(tiling) => tiling.fmt(f),
            Self::Warps(tiling) => write!(f, "warps {}x{}", tiling.tile[0], tiling.tile[1]),
            Self::Depthwise(Tile { lanes, height, width }) => write!(f, "{height}x{width} pixels of {lanes}"),
            Self::Attention { warps, keys } => write!(f, "{warps} warps, {keys} keys"),
        }
    }
}

/// The extents that decide which variant of a step is fastest.
pub type Workload = [usize; 5];

fn symbolic_workload(step: &Step) -> [Size; 5] {
    let shape = |operand: usize| &step.operands[operand].view().shape;
    match &step.work {
        Kernel::Gemm(gemm) => gemm.shape.to_array(),
        Kernel::Depthwise { plane, .. } => [shape(0)[0], plane.out[0], plane.out[1], shape(0)[3], 0.into()],
        Kernel::Attention { .. } => [shape(0)[0], shape(0)[1], shape(0)[2], shape(0)[3], shape(1)[2]],
        _ => [0.into(); 5],
    }
}

pub fn workload(step: &Step, sizes: &Sizes) -> Workload {
    symbolic_workload(step).map(|size| sizes.extent(size))
}

/// Offers each sensible variant with a cost. Of two that cost the same, the earlier is better.
fn estimate(step: &Step, workload: Workload, gpu: Properties, offer: &mut dyn FnMut(usize, Variant)) {
    match &step.work {
        Kernel::Gemm(gemm) => {
            let size = GemmSize::new(gemm, GemmShape::from_array(workload));
            hopper::estimate(&size, gpu, |cycles, tiling| {
                if !gemm.has_one_order || tiling.splits == 1 {
                    offer(cycles, Variant::Hopper(tiling));
                }
            });
            if !gemm.has_one_order || gemm.tma.is_none() {
                warp::estimate(&size, gpu, |cycles, tiling| offer(cycles, Variant::Warps(tiling)));
            }
        }
        Kernel::Depthwise { plane, lanes: widest } => {
            // Large tiles share the most work, so they come first, unless they would leave the GPU short of threads.
            let large = if plane.kernel[1] > 3 {
                [(2, 3, 8), (4, 3, 4), (2, 6, 4), (4, 2, 4)]
            } else {
                [(4, 3, 4), (4, 2, 4), (8, 1, 4), (8, 2, 2)]
            };
            let small = [(4, 2, 2), (2, 3, 4), (8, 1, 2), (4, 1, 2), (4, 1, 1), (2, 1, 1)];
            let [images, rows, cols, channels, _] = workload;
            for (lanes, height, width) in large.into_iter().chain(small) {
                let tile = Tile { lanes: lanes.min(*widest), height, width };
                let threads = images * rows.div_ceil(height) * cols.div_ceil(width) * channels / tile.lanes;
                offer((gpu.multiprocessors * 256).saturating_sub(threads), Variant::Depthwise(tile));
            }
        }
        Kernel::Attention { depth, .. } => {
            let tiles = [(4, 64), (8, 64), (4, 128), (2, 128)];
            for &(warps, keys) in if *depth <= 64 { &tiles[..] } else { &tiles[..1] } {
                offer(0, Variant::Attention { warps, keys });
            }
        }
        _ => offer(0, Variant::Only),
    }
}

/// The first of [`ranked`].
pub fn best(step: &Step, workload: Workload, gpu: Properties) -> Variant {
    let mut best = (usize::MAX, Variant::Only);
    estimate(step, workload, gpu, &mut |cost, variant| {
        if cost < best.0 {
            best = (cost, variant);
        }
    });
    best.1
}

/// The sensible variants, the most promising first.
pub fn ranked(step: &Step, workload: Workload, gpu: Properties) -> Vec<Variant> {
    let mut costs: Vec<(usize, Variant)> = Vec::new();
    estimate(step, workload, gpu, &mut |cost, variant| {
        if costs.iter().all(|&(_, other)| other != variant) {
            costs.push((cost, variant));
        }
    });
    costs.sort_by_key(|&(cost, _)| cost);
    costs.into_iter().map(|(_, variant)| variant).collect()
}

/// Variants that can stand in for whichever is best at other input sizes, where `chosen` cannot.
pub fn spares(step: &Step, workload: Workload, gpu: Properties, chosen: Variant) -> Vec<Variant> {
    let mut variants = vec![chosen];
    if let Kernel::Gemm(gemm) = &step.work
        && gemm.shape.rows.fixed().is_none()
    {
        for rows in (4..22).flat_map(|power| [2 << power, 3 << power]) {
            let other = best(step, GemmShape { rows, ..GemmShape::from_array(workload) }.to_array(), gpu);
            if !variants.iter().any(|variant| variant.gives_bits_of(other)) {
                variants.push(other);
            }
        }
    }
    variants.split_off(1)
}
