//! The variants that timing has found fastest, in this process or an earlier one.

use std::fmt::Write;
use std::sync::Mutex;

use rustc_hash::FxHashMap;
use umiak_cache::Cache;
use umiak_gpu::Properties;
use umiak_schedule::Term;

use super::locks::lock;
use crate::step::{Kernel, Step};
use crate::variants::{Variant, Workload, ranked};

/// For one kind of layer.
const MOST_SIZES: usize = 64;

/// How to choose among the variants of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tuning {
    /// By an estimate, unless the disk cache holds the result of an earlier timing.
    Estimated,
    /// By timing them at the first input size, which takes seconds unless the result is cached.
    Timed,
    /// The one of this rank, counted round and round. Tests reach every variant with it.
    Nth(usize),
}

/// The name of the fastest variant at each size.
type Entries = Vec<(Workload, String)>;

/// Each layer's entries are read from the disk only once, so another process cannot change this one's results.
pub struct Choices {
    cache: Cache,
    gpu: Properties,
    by_layer: Mutex<FxHashMap<String, Entries>>,
}

/// What makes layers alike, whatever their size and whether or not that is fixed. `None` if there is no choice.
pub fn layer_key(step: &Step) -> Option<String> {
    let mut key = match &step.work {
        Kernel::Gemm(gemm) => {
            let (shape, plane) = (gemm.shape, gemm.plane);
            let form = (gemm.dtype, gemm.tma.is_some(), gemm.has_one_order, gemm.gated_pixels.is_some());
            format!("{:?}", (form, shape.cols, shape.channels, plane.kernel, plane.strides, plane.dilations))
        }
        Kernel::Depthwise { plane, lanes, has_one_order, .. } => {
            let x = step.operands[0].view();
            format!(
                "{:?}",
                (x.dtype, x.shape[3], lanes, has_one_order, plane.kernel, plane.strides, plane.dilations)
            )
        }
        Kernel::BackToBack(layers) => {
            let (first, shape) = (&layers.first, layers.first.shape);
            format!(
                "{:?}",
                (
                    first.dtype,
                    shape.channels,
                    shape.cols,
                    first.plane.kernel,
                    layers.second_cols,
                    layers.stores_first
                )
            )
        }
        Kernel::Bottleneck(layers) => {
            format!("{:?}", (layers.inner.dtype, layers.inner.shape.channels, layers.cols))
        }
        Kernel::Separable(layer) => {
            let depth = layer.expansion.map(|layer| layer.depth());
            format!(
                "{:?}",
                (step.operands[1].view().dtype, depth, layer.channels, layer.projection, layer.plane.strides)
            )
        }
        Kernel::Attention(layer) => {
            format!(
                "{:?}",
                (
                    layer.depth,
                    step.operands.len(),
                    layer.mask_is_packed,
                    layer.suits_hopper,
                    layer.has_one_order
                )
            )
        }
        _ => return None,
    };
    for (term, dtype) in &step.sink.expression.terms {
        match term {
            Term::Load(view) | Term::Reshaped(view) => write!(key, " {dtype} {}", view.is_constant()),
            Term::Apply(function, _) => write!(key, " {dtype} {function:?}"),
            Term::Head | Term::Scalar(_) => Ok(()),
        }
        .expect("a string accepts any text");
    }
    Some(format!("{} {} {key}", env!("CARGO_PKG_VERSION"), step.work))
}

impl Choices {
    pub fn new(cache: Cache, gpu: Properties) -> Self {
        Self { cache, gpu, by_layer: Mutex::default() }
    }

    fn stored(&self, key: &str) -> Entries {
        self.cache.get(key).and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
    }

    pub fn of(&self, step: &Step) -> Vec<(Workload, Variant)> {
        let Some(key) = layer_key(step) else { return Vec::new() };
        let mut by_layer = lock(&self.by_layer);
        let entries = by_layer.entry(key).or_insert_with_key(|key| self.stored(key));
        let named = |(workload, name): &(Workload, String)| {
            let variant =
                ranked(step, *workload, self.gpu).into_iter().find(|variant| variant.to_string() == *name);
            Some((*workload, variant?))
        };
        entries.iter().filter_map(named).collect()
    }

    pub fn remember(&self, step: &Step, workload: Workload, fastest: Variant) {
        let Some(key) = layer_key(step) else { return };
        let entry = (workload, fastest.to_string());
        let mut stored = self.stored(&key);
        stored.retain(|(other, _)| *other != workload);
        stored.insert(0, entry.clone());
        stored.truncate(MOST_SIZES);
        self.cache.put(key.as_str(), &serde_json::to_vec(&stored).expect("numbers and text are JSON"));
        let mut by_layer = lock(&self.by_layer);
        let entries = by_layer.entry(key).or_default();
        entries.retain(|(other, _)| *other != workload);
        entries.push(entry);
    }
}
