//! The tilings of the kernels that have several, and which of them an estimate prefers at a given size.

pub mod attention;
pub mod back_to_back;
pub mod bottleneck;
pub mod depthwise;
pub mod hopper;
mod model;
pub mod patch;
pub mod separable;
pub mod warp;

use std::array::from_fn;
use std::fmt;
use std::mem::discriminant;

use umiak_gpu::Properties;
use umiak_schedule::{Size, Sizes};

use crate::step::{Kernel, Plane, Step};
pub use model::GemmSize;

/// Every variant of a step is right at every input size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Variant {
    Only,
    Hopper(hopper::Tiling),
    Warps(warp::Tiling),
    Patches(patch::Tiling),
    BackToBack(back_to_back::Tiling),
    Bottleneck(bottleneck::Tiling),
    Depthwise(depthwise::Tile),
    Separable(separable::Tiling),
    Attention(attention::Tiling),
}

impl Variant {
    /// Whether the two add up the same numbers in the same order, so that either can stand in for the other.
    pub fn gives_bits_of(self, other: Self) -> bool {
        match (self, other) {
            (Self::Hopper(a), Self::Hopper(b)) => a.splits == b.splits,
            (Self::Patches(a), Self::Patches(b)) => a.slab_bytes == b.slab_bytes,
            (Self::Attention(a), Self::Attention(b)) => a.keys == b.keys,
            _ => discriminant(&self) == discriminant(&other),
        }
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Only => Ok(()),
            Self::Hopper(tiling) => tiling.fmt(f),
            Self::Warps(tiling) => write!(f, "warps {}x{}", tiling.tile[0], tiling.tile[1]),
            Self::Patches(tiling) => tiling.fmt(f),
            Self::BackToBack(tiling) => tiling.fmt(f),
            Self::Bottleneck(tiling) => tiling.fmt(f),
            Self::Depthwise(tile) => tile.fmt(f),
            Self::Separable(tiling) => tiling.fmt(f),
            Self::Attention(tiling) => tiling.fmt(f),
        }
    }
}

/// The extents that decide which variant of a step is fastest.
pub type Workload = [usize; 7];

/// Each extent, and the power of the input's area with which it grows.
fn symbolic_workload(step: &Step) -> [(Size, f64); 7] {
    let shape = &step.sink.destination.shape;
    let padded =
        |extents: &[(Size, f64)]| from_fn(|index| extents.get(index).copied().unwrap_or((0.into(), 0.0)));
    let images = |plane: &Plane| {
        padded(&[(shape[0], 0.5), (plane.out[0], 0.25), (plane.out[1], 0.25), (shape[1], 0.0)])
    };
    match &step.work {
        Kernel::Gemm(gemm) => {
            let (extents, powers) = (gemm.extents(), [0.0, 1.0, 0.0, 0.0, 0.0, 0.5, 0.5]);
            from_fn(|index| (extents[index], powers[index]))
        }
        Kernel::Depthwise { plane, .. } => images(plane),
        Kernel::Separable(layer) => images(&layer.plane),
        Kernel::BackToBack(layers) => padded(&[(layers.first.shape.rows, 1.0)]),
        Kernel::Bottleneck(layers) => padded(&[(layers.inner.shape.rows, 1.0)]),
        Kernel::Attention(attention) => {
            padded(&[(shape[0], 1.0), (shape[1], 0.0), (attention.queries, 0.0), (attention.keys, 0.0)])
        }
        _ => padded(&[]),
    }
}

pub fn workload(step: &Step, sizes: &Sizes) -> Workload {
    symbolic_workload(step).map(|(size, _)| sizes.extent(size))
}

/// Offers each sensible variant with its time in clock cycles. Of two that take as long, the earlier is better.
fn estimate(step: &Step, workload: Workload, gpu: Properties, offer: &mut dyn FnMut(usize, Variant)) {
    let [first, second, third, fourth, ..] = workload;
    match &step.work {
        Kernel::Gemm(gemm) => {
            let size = GemmSize::new(gemm, workload);
            hopper::estimate(&size, gpu, |cycles, tiling| {
                if !gemm.has_one_order || tiling.splits == 1 {
                    offer(cycles, Variant::Hopper(tiling));
                }
            });
            if let Some(layer) = &gemm.patches {
                patch::estimate(&size, layer, gpu, |cycles, tiling| offer(cycles, Variant::Patches(tiling)));
            }
            if !gemm.has_one_order || gemm.tma.is_none() {
                warp::estimate(&size, gpu, |cycles, tiling| offer(cycles, Variant::Warps(tiling)));
            }
        }
        Kernel::BackToBack(layers) => {
            back_to_back::estimate(layers, first, gpu, |cycles, tiling| {
                offer(cycles, Variant::BackToBack(tiling))
            });
        }
        Kernel::Bottleneck(layers) => {
            bottleneck::tilings(layers, gpu).for_each(|tiling| offer(0, Variant::Bottleneck(tiling)));
        }
        Kernel::Depthwise { plane, lanes, on_tensor_cores, has_one_order } => {
            if let Some(layer) = on_tensor_cores {
                let pixels = [first, second, third];
                separable::estimate(layer, pixels, gpu, |cycles, tiling| {
                    offer(cycles, Variant::Separable(tiling))
                });
            }
            if !has_one_order || on_tensor_cores.is_none() {
                let shape = [first, second, third, fourth];
                depthwise::estimate(plane, *lanes, shape, gpu, |cycles, tile| {
                    offer(cycles, Variant::Depthwise(tile))
                });
            }
        }
        Kernel::Separable(layer) => {
            let pixels = [first, second, third];
            separable::estimate(layer, pixels, gpu, |cycles, tiling| {
                offer(cycles, Variant::Separable(tiling))
            });
        }
        Kernel::Attention(layer) if !layer.queries.is(1) => {
            let shape = [first * second, third, fourth];
            attention::estimate(layer, shape, gpu, |cycles, tiling| {
                offer(cycles, Variant::Attention(tiling))
            });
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
    /// Of the input's area, up and down, in steps of half a doubling.
    const HALF_DOUBLINGS: i32 = 24;
    let growth = |(size, power): (Size, f64)| if size.fixed().is_some() { 0.0 } else { power };
    let powers = symbolic_workload(step).map(growth);
    if powers.iter().all(|&power| power == 0.0) {
        return Vec::new();
    }
    let mut variants = vec![chosen];
    for doublings in (-HALF_DOUBLINGS..=HALF_DOUBLINGS).map(|halves| f64::from(halves) / 2.0) {
        let grown = |index: usize| workload[index] as f64 * (doublings * powers[index]).exp2();
        let other = best(step, from_fn(|index| grown(index).ceil() as usize), gpu);
        if !variants.iter().any(|variant| variant.gives_bits_of(other)) {
            variants.push(other);
        }
    }
    variants.split_off(1)
}
