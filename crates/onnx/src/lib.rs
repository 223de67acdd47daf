//! Writes Umiak's IR as ONNX, and runs it in ONNX Runtime.
//!
//! `form` says how a node is spelled at an opset, or what it lacks there. `lower` rewrites the nodes
//! that lack something, `writer` spells the rest, and `file` streams the result to disk.

mod backend;
mod empty_operands;
mod file;
mod form;
mod kernels;
mod lower;
mod names;
mod proto;
mod runtime;
mod stale_data;
mod writer;

use std::borrow::Cow;
use std::ops::RangeInclusive;

use umiak_ir::{Graph, Op, Result, Unsupported, bail, ensure};

pub use backend::OnnxRuntime;
pub use file::Model;
pub use runtime::{Runtime, availability};

use form::{Dialect, Lack};
use lower::{Legalized, legalize};

/// The opsets that can be written.
pub const OPSETS: RangeInclusive<u32> = 10..=23;
const DEFAULT_OPSET: u32 = 17;

/// The Paddle operators that ONNX output limits in some way, for the operator table.
pub const RESTRICTED: &[(&[&str], &str)] = &[
    (&["quantize_linear", "dequantize_linear"], "per-channel scales need opset 13"),
    (&["roi_align", "gaussian", "uniform", "randint"], "ONNX Runtime loads it only up to opset 21"),
];

/// Which opset to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opset {
    /// A graph that needs more is refused.
    Exactly(u32),
    /// The lowest one from here on that can hold the graph.
    AtLeast(u32),
}

impl Default for Opset {
    fn default() -> Self {
        Self::AtLeast(DEFAULT_OPSET)
    }
}

/// The runtime that will load the file, which decides between equivalent standard forms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Target {
    #[default]
    OnnxRuntime,
    TensorRt,
    OpenVino,
    Rknn,
}

/// Converts a graph. No weight is copied until the model is written.
pub fn export(graph: &Graph, opset: Opset, target: Target) -> Result<Model> {
    let (lowest, highest) = OPSETS.into_inner();
    let (first, may_raise) = match opset {
        Opset::Exactly(opset) => (opset, false),
        Opset::AtLeast(opset) => (opset.max(lowest), true),
    };
    ensure!(OPSETS.contains(&first), Input, "Umiak writes opsets {lowest} to {highest}, not {first}");
    ensure!(
        umiak_passes::first_in_bf16(graph).is_none(),
        Unsupported,
        "ONNX output cannot compute in BF16, as ONNX Runtime lacks the kernels; use --precision fp16 or fp32"
    );

    let graph =
        &*if target == Target::OnnxRuntime { empty_operands::guard(graph)? } else { Cow::Borrowed(graph) };
    let wanted = legalize(graph, Dialect { opset: first, target, may_raise })?;
    let too_new = wanted.unsupported();
    let chosen = raise_until_legal(graph, wanted)?;
    Unsupported::refuse("ONNX", &chosen.unsupported())?;
    if let Opset::Exactly(opset) = opset
        && let Err(refusal) = Unsupported::refuse(&format!("ONNX opset {opset}"), &too_new)
    {
        let needed = chosen.dialect.opset;
        bail!(Unsupported, "{refusal}\nuse --opset {needed} or higher, or leave it out to have it chosen");
    }
    warn_of_shortfalls(&chosen);
    writer::write(&chosen.graph, chosen.dialect)
}

/// What cannot be written at any opset.
pub fn unsupported(graph: &Graph) -> Vec<Unsupported> {
    // A graph that cannot be lowered at all gets its message from `export`.
    let dialect = Dialect { opset: *OPSETS.end(), target: Target::default(), may_raise: false };
    legalize(graph, dialect).map(|legalized| legalized.unsupported()).unwrap_or_default()
}

/// The lowest opset that can hold the graph, if any can.
pub fn lowest_opset(graph: &Graph) -> Option<u32> {
    let oldest =
        legalize(graph, Dialect { opset: *OPSETS.start(), target: Target::default(), may_raise: false })
            .ok()?;
    let chosen = raise_until_legal(graph, oldest).ok()?;
    chosen.lacks.is_empty().then_some(chosen.dialect.opset)
}

/// Goes up one opset at a time, since a lowering may open a way before the operator itself arrives.
fn raise_until_legal<'a>(graph: &'a Graph, mut attempt: Legalized<'a>) -> Result<Legalized<'a>> {
    while attempt.lacks.iter().any(|(_, lack)| matches!(lack, Lack::Opset(_))) {
        attempt = legalize(graph, Dialect { opset: attempt.dialect.opset + 1, ..attempt.dialect })?;
    }
    Ok(attempt)
}

fn warn_of_shortfalls(legalized: &Legalized) {
    if let Some(first) = legalized.narrowed.first() {
        let count = legalized.narrowed.len();
        log::warn!(
            "{count} float64 operator(s) compute in float32, as ONNX Runtime has no more; first {first}"
        );
    }
    let Dialect { opset, target, .. } = legalized.dialect;
    let lacks_kernel = |op: &Op| matches!(op, Op::RoiAlign(_) | Op::Random { .. });
    if opset > kernels::LAST_OPSET_WITH_ALL_KERNELS
        && target == Target::OnnxRuntime
        && let Some(node) = legalized.graph.all_nodes().into_iter().find(|node| lacks_kernel(&node.op))
    {
        log::warn!(
            "ONNX Runtime's CPU provider has no {} kernel at opset {opset}, so it will not load {}; use --opset {}",
            node.op.name(),
            node.origin,
            kernels::LAST_OPSET_WITH_ALL_KERNELS
        );
    }
}
