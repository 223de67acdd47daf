//! ONNX Runtime on the optimised output must agree with the evaluator on the graph as it was built.

use std::collections::BTreeSet;

use umiak_ir::{DType, Evaluator, Executor, Graph, Result, Tensor, bail, ensure};
use umiak_onnx::{OPSETS, Opset, Runtime, Target, export, lowest_opset};
use umiak_passes::{OptimizeOptions, optimize};

use crate::draft::Draft;
use crate::steps::STEPS;

const DEFAULT_GRAPHS: u64 = 600;
/// ONNX Runtime has no `RoiAlign` beyond this opset.
const LAST_WITH_ROI_ALIGN: u32 = 21;

fn random_graph(seed: u64) -> (Graph, Vec<Tensor>) {
    let mut draft = Draft::new(seed);
    for _ in 0..draft.rng.usize(1..=6) {
        draft.pick(STEPS)(&mut draft);
    }
    draft.finish()
}

fn operators(graph: &Graph) -> BTreeSet<String> {
    graph.all_nodes().iter().map(|node| node.op.name()).collect()
}

fn compare(name: &str, actual: &Tensor, expected: &Tensor) -> Result<()> {
    let (found, wanted) = ((actual.dtype(), actual.shape()), (expected.dtype(), expected.shape()));
    ensure!(found == wanted, Runtime, "{name} is {found:?}, not {wanted:?}");
    let scale = expected.to_f64s().iter().fold(1.0f64, |scale, x| scale.max(x.abs()));
    let tolerance = match expected.dtype() {
        DType::F16 => 2e-3 * scale,
        DType::F32 | DType::F64 => 2e-4 * scale,
        _ => 0.0,
    };
    for (position, (actual, expected)) in actual.to_f64s().into_iter().zip(expected.to_f64s()).enumerate() {
        ensure!(
            (actual - expected).abs() <= tolerance,
            Runtime,
            "{name}[{position}] is {actual}, not {expected}"
        );
    }
    Ok(())
}

fn check(graph: &Graph, feed: &[Tensor], seed: u64) -> Result<()> {
    let expected = Evaluator::new(graph.clone()).run(feed)?;
    let optimised = optimize(graph, &OptimizeOptions { target: umiak_passes::Target::OnnxRuntime })?;
    let Some(lowest) = lowest_opset(&optimised) else { bail!(Unsupported, "no opset can hold it") };
    let highest = if operators(graph).contains("RoiAlign") { LAST_WITH_ROI_ALIGN } else { *OPSETS.end() };
    let mut rng = fastrand::Rng::with_seed(seed);
    let other =
        rng.choice([Target::OnnxRuntime, Target::OnnxRuntime, Target::TensorRt, Target::OpenVino]).unwrap();
    let later = rng.u32(lowest..=highest);
    let later = if other == Target::OnnxRuntime { Opset::Exactly(later) } else { Opset::AtLeast(later) };
    for (opset, target) in [(Opset::Exactly(lowest), Target::OnnxRuntime), (later, other)] {
        let run = || {
            let model = export(&optimised, opset, target)?;
            let actual = Runtime::load(&model, &optimised)?.run(feed)?;
            graph
                .outputs()
                .iter()
                .zip(actual.iter().zip(&expected))
                .try_for_each(|(port, (a, e))| compare(&port.name, a, e))
        };
        run().map_err(|error| error.context(format!("{target:?}, opset {opset:?}")))?;
    }
    Ok(())
}

/// `UMIAK_RANDOM_GRAPHS` asks for a longer search.
#[test]
#[ignore = "needs ONNX Runtime"]
fn onnx_runtime_agrees_with_the_evaluator() {
    umiak_onnx::availability().unwrap();
    let count = std::env::var("UMIAK_RANDOM_GRAPHS").map_or(DEFAULT_GRAPHS, |count| count.parse().unwrap());
    let mut failures = Vec::new();
    for seed in 0..count {
        let (graph, feed) = random_graph(seed);
        if !graph.outputs().is_empty()
            && let Err(error) = check(&graph, &feed, seed)
        {
            failures.push(format!("seed {seed}: {error}\n{graph}\n{feed:?}"));
        }
    }
    assert!(failures.is_empty(), "{} graphs fail:\n{}", failures.len(), failures.join("\n\n"));
}

#[test]
fn the_random_graphs_cover_the_operators() {
    let seen: BTreeSet<_> = (0..DEFAULT_GRAPHS).flat_map(|seed| operators(&random_graph(seed).0)).collect();
    let rare = [
        "Attention",
        "ConvTranspose",
        "DeformConv",
        "GridSample",
        "Loop",
        "Nms",
        "RoiAlign",
        "Rnn",
        "Unique",
    ];
    assert!(
        rare.iter().all(|&name| seen.contains(name)) && seen.len() > 80,
        "{} operators: {seen:?}",
        seen.len()
    );
}
