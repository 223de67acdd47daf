//! Turns a graph with fixed shapes into kernel launches and a memory layout. This needs no GPU.

pub mod expression;
pub mod fusion;
mod memory;
mod planner;
pub mod view;

use std::sync::Arc;

pub use umiak_gpu::Properties as Target;
use umiak_ir::{Origin, Tensor};

use crate::codegen::Launch;
pub use planner::{Planner, plan};
use view::{Buffer, View};

pub struct Plan {
    pub steps: Vec<Step>,
    pub constants: Vec<Constant>,
    /// The place of each working buffer in the arena.
    pub offsets: Vec<usize>,
    pub arena_bytes: usize,
    /// Row-major, as the outputs are.
    pub inputs: Vec<View>,
    pub outputs: Vec<Output>,
}

#[derive(Clone)]
pub enum Output {
    /// Follows from the shapes alone.
    Known(Tensor),
    Stored(View),
}

pub enum Constant {
    Given(Tensor),
    /// Made on the GPU from earlier constants, as repacked weights are.
    Derived {
        bytes: usize,
        launch: Launch,
    },
}

/// One kernel of a run.
pub struct Step {
    /// The source operators whose work it does, the main one first.
    pub origins: Vec<Arc<Origin>>,
    /// Ways to do it, on the same buffers, the most promising first.
    pub variants: Vec<Variant>,
    /// The first variant's launch.
    pub launch: Launch,
    /// Tells apart the problems for which different variants may be fastest.
    pub problem: String,
    /// Multiply-adds of a convolution or matrix product.
    pub products: u64,
}

/// A way to do a step. Its code is generated only when it is wanted.
pub struct Variant {
    /// Means the same kernel at every input size.
    pub label: String,
    /// Whether its step has a variant of this label at every input size.
    pub suits_any_size: bool,
    pub launch: Box<dyn Fn() -> Launch + Send + Sync>,
}

impl Variant {
    pub fn new(label: String, launch: impl Fn() -> Launch + Send + Sync + 'static) -> Self {
        Self { label, suits_any_size: true, launch: Box::new(launch) }
    }
}

impl Plan {
    /// `sizes` holds the bytes of each working buffer.
    fn new(
        steps: Vec<Step>,
        constants: Vec<Constant>,
        sizes: &[usize],
        inputs: Vec<View>,
        outputs: Vec<Output>,
    ) -> Self {
        let mut spans: Vec<Option<(usize, usize)>> = vec![None; sizes.len()];
        let mut touch = |buffer: Buffer, time: usize| {
            if let Buffer::Working(index) = buffer {
                spans[index].get_or_insert((time, time)).1 = time;
            }
        };
        // Inputs stay intact to the end, so that a run can be repeated without copying them in again.
        inputs.iter().for_each(|input| touch(input.buffer, 0));
        for (time, step) in steps.iter().enumerate() {
            step.launch.buffers().for_each(|buffer| touch(buffer, time));
        }
        let stored = outputs
            .iter()
            .filter_map(|output| if let Output::Stored(view) = output { Some(view) } else { None });
        inputs.iter().chain(stored).for_each(|view| touch(view.buffer, steps.len()));

        let lifetime = |(span, &bytes): (&Option<(usize, usize)>, &usize)| match *span {
            Some((first, last)) => memory::Lifetime { bytes, steps: first..=last },
            None => memory::Lifetime { bytes: 0, steps: 0..=0 },
        };
        let (offsets, arena_bytes) =
            memory::place(&spans.iter().zip(sizes).map(lifetime).collect::<Vec<_>>());
        Self { steps, constants, offsets, arena_bytes, inputs, outputs }
    }
}
