//! How each step goes through its tensors, so that the next finds as much as possible in the L2 cache.
//!
//! When a kernel ends, the cache holds what it touched last. If the next one starts there, it finds its first tens of
//! megabytes. If it starts at the other end, it evicts them before it gets to them. And what a kernel reads for the last
//! time should make room first.

use rustc_hash::FxHashMap;
use umiak_schedule::{Sizes, View};

use crate::step::{Kernel, Step};

/// A step that moves less than this share of another's bytes leaves the cache much as it was.
const NEGLIGIBLE_SHARE: usize = 8;
/// With more, so many blocks read each row that some would come too late.
const MOST_FILTERS: usize = 512;

/// As in `kernels/prelude.cuh`.
#[derive(Clone, Copy, Default)]
pub struct Sweep {
    pub is_backward: bool,
    /// Whether nothing needs the first operand again once it has been read.
    pub spends_input: bool,
}

impl Sweep {
    pub fn to_bytes(self) -> [[u8; 4]; 2] {
        [self.is_backward, self.spends_input].map(|flag| i32::from(flag).to_le_bytes())
    }
}

/// Whether the step is done with each part of its input soon after it first reads it, and that is much of its traffic.
fn streams_input(step: &Step, sizes: &Sizes) -> bool {
    match &step.work {
        Kernel::Gemm(gemm) => {
            sizes.extent(gemm.shape.cols) <= MOST_FILTERS.min(2 * sizes.extent(gemm.shape.channels))
        }
        Kernel::Depthwise { .. } | Kernel::Separable(_) => true,
        _ => false,
    }
}

pub fn sweeps(steps: &[&Step], sizes: &Sizes) -> Vec<Sweep> {
    let mut last_readers = FxHashMap::default();
    for (index, step) in steps.iter().enumerate() {
        last_readers.extend(step.reads().map(|view| (view.buffer, index)));
    }
    let mut earlier: Vec<(usize, Sweep)> = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        let tensors = step.reads().chain(step.writes()).filter(|view| !view.is_constant());
        let bytes = tensors.map(|view| view.distinct_bytes(sizes)).sum();
        let last = earlier.iter().rfind(|&&(other, _)| other >= bytes / NEGLIGIBLE_SHARE);
        let is_last_reader = |input: &View| last_readers[&input.buffer] == index;
        let sweep = Sweep {
            is_backward: last.is_some_and(|(_, sweep)| !sweep.is_backward),
            spends_input: streams_input(step, sizes) && step.reads().next().is_some_and(is_last_reader),
        };
        earlier.push((bytes, sweep));
    }
    earlier.into_iter().map(|(_, sweep)| sweep).collect()
}
