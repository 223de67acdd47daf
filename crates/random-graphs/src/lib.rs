//! Seeded random graphs of most IR operators, with dynamic axes and all element types. Only tests use this.

mod draft;
mod steps;

use std::collections::BTreeSet;
use std::ops::Range;

use umiak_ir::{Graph, Result, Tensor, ensure};

use draft::Draft;
use steps::{LAYER_STEPS, STEPS};

/// What kind of graph to draw.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// A few operators of any kind and type, on tiny tensors.
    Mixed,
    /// Longer float32 networks, with extents that fill vectors and tiles or just miss them.
    Layers,
}

/// A graph with at least one output, and inputs for it.
pub struct Case {
    pub seed: u64,
    pub graph: Graph,
    pub feed: Vec<Tensor>,
}

impl Case {
    pub fn new(style: Style, seed: u64) -> Self {
        let mut draft = Draft::new(style, seed);
        let (steps, most) = if style == Style::Mixed { (STEPS, 6) } else { (LAYER_STEPS, 12) };
        let mut left = draft.rng.usize(1..=most);
        while left > 0 || draft.is_empty() {
            draft.pick(steps)(&mut draft);
            left = left.saturating_sub(1);
        }
        let (graph, feed) = draft.finish();
        Self { seed, graph, feed }
    }

    /// The inputs with other dynamic extents, filled by repeating their elements. The graph may not take them,
    /// though extents that were equal mostly stay so.
    pub fn resized_feed(&self) -> Vec<Tensor> {
        let mut random = fastrand::Rng::with_seed(self.seed);
        let (factor, is_consistent) = (random.usize(1..4), random.u8(..4) > 0);
        let mut feed = Vec::new();
        for (port, tensor) in self.graph.inputs().iter().zip(&self.feed) {
            let mut shape = tensor.shape().to_vec();
            for (extent, dim) in shape.iter_mut().zip(self.graph.shape(port.value)) {
                if dim.known().is_none() {
                    *extent = if is_consistent { *extent * factor + 1 } else { random.usize(..4) };
                }
            }
            let elements = tensor.to_f64s().into_iter().cycle().chain(std::iter::repeat(0.0));
            feed.push(
                Tensor::new(&shape, elements.take(shape.iter().product()).collect()).cast(tensor.dtype()),
            );
        }
        feed
    }

    /// The names of its operators.
    pub fn operators(&self) -> BTreeSet<String> {
        self.graph.all_nodes().iter().map(|node| node.op.name()).collect()
    }

    /// Floats may be off by `tolerance` times their tensor's largest magnitude, or times 1 if that is more.
    pub fn compare(&self, found: &[Tensor], expected: &[Tensor], tolerance: f64) -> Result<()> {
        ensure!(found.len() == expected.len(), Runtime, "{} outputs, not {}", found.len(), expected.len());
        for (port, (found, expected)) in self.graph.outputs().iter().zip(found.iter().zip(expected)) {
            let name = &port.name;
            let (ty, wanted) = ((found.dtype(), found.shape()), (expected.dtype(), expected.shape()));
            ensure!(ty == wanted, Runtime, "{name} is {ty:?}, not {wanted:?}");
            let scale = expected.to_f64s().iter().fold(1.0f64, |scale, x| scale.max(x.abs()));
            let allowed = if expected.dtype().is_float() { tolerance * scale } else { 0.0 };
            for (at, (found, expected)) in found.to_f64s().into_iter().zip(expected.to_f64s()).enumerate() {
                ensure!(
                    (found - expected).abs() <= allowed,
                    Runtime,
                    "{name}[{at}] is {found}, not {expected}"
                );
            }
        }
        Ok(())
    }

    /// What to print if `check` fails on this case.
    pub fn failure(&self, check: impl FnOnce(&Self) -> Result<()>) -> Option<String> {
        check(self).err().map(|error| format!("seed {}: {error}\n{}\n{:?}", self.seed, self.graph, self.feed))
    }
}

/// The seeds to try. `UMIAK_RANDOM_GRAPHS` asks for another count, and so for a longer search.
pub fn seeds(usual_count: u64) -> Range<u64> {
    let asked = std::env::var("UMIAK_RANDOM_GRAPHS").ok();
    0..asked.map_or(usual_count, |count| count.parse().expect("UMIAK_RANDOM_GRAPHS is a count"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_graphs_cover_the_operators() {
        let seen: BTreeSet<_> = (0..600).flat_map(|seed| Case::new(Style::Mixed, seed).operators()).collect();
        let rare = "Attention ConvTranspose DeformConv GridSample Loop Nms RoiAlign Rnn Unique";
        assert!(rare.split(' ').all(|name| seen.contains(name)) && seen.len() > 80, "{seen:?}");
    }
}
