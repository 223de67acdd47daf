//! Random graphs combine layouts, views and fusions in ways that no hand-made example does.

use rayon::prelude::*;
use umiak_ir::{Evaluator, Executor, Graph, Result, Tensor, ensure};
use umiak_passes::{HalfOptions, OptimizeOptions, optimize, to_half};
use umiak_random_graphs::{Case, Style, seeds};

use crate::runners::runner_of_rank;

const FP32_TOLERANCE: f64 = 2e-4;
const FP16_TOLERANCE: f64 = 1e-2;

/// The third run replays a CUDA graph. The seed picks among each kernel's variants.
fn check(case: &Case, graph: &Graph, expected: &[Tensor], tolerance: f64) -> Result<()> {
    let runner = runner_of_rank(case.seed as usize, graph);
    (0..3).try_for_each(|_| case.compare(&runner.run(&case.feed)?, expected, tolerance))
}

fn in_fp32(case: &Case) -> Result<()> {
    let expected = Evaluator::new(case.graph.clone()).run(&case.feed)?;
    check(case, &optimize(&case.graph, &OptimizeOptions::default())?, &expected, FP32_TOLERANCE)
}

/// A plan that was made at one size gives at another what a plan made there does, or refuses it as that would.
fn at_another_size(case: &Case) -> Result<()> {
    let (used, fresh) =
        (runner_of_rank(case.seed as usize, &case.graph), runner_of_rank(case.seed as usize, &case.graph));
    used.run(&case.feed)?;
    let feed = case.resized_feed();
    let Ok(expected) = Evaluator::new(case.graph.clone()).run(&feed) else {
        ensure!(used.run(&feed).is_err(), Runtime, "inputs that the evaluator refuses are taken: {feed:?}");
        return Ok(());
    };
    let found = used.run(&feed)?;
    let shapes = |tensors: &[Tensor]| Vec::from_iter(tensors.iter().map(|tensor| tensor.shape().to_vec()));
    ensure!(shapes(&found) == shapes(&expected), Runtime, "the shapes are {:?} for {feed:?}", shapes(&found));
    // A scatter adds floats in no fixed order.
    let adds_at_random = case.operators().iter().any(|name| name.starts_with("Scatter"));
    ensure!(adds_at_random || found == fresh.run(&feed)?, Runtime, "the plans differ for {feed:?}");
    Ok(())
}

fn assert_none(failures: Vec<String>) {
    assert!(failures.is_empty(), "{} graphs fail:\n{}", failures.len(), failures.join("\n\n"));
}

fn check_all(style: Style, count: u64, check: fn(&Case) -> Result<()>) {
    assert_none(
        seeds(count).into_par_iter().filter_map(|seed| Case::new(style, seed).failure(check)).collect(),
    );
}

#[test]
#[ignore = "needs a GPU"]
fn mixed_operators_agree_on_gpu() {
    check_all(Style::Mixed, 600, in_fp32);
}

#[test]
#[ignore = "needs a GPU"]
fn networks_agree_on_gpu_in_fp32() {
    check_all(Style::Layers, 100, in_fp32);
}

#[test]
#[ignore = "needs a GPU"]
fn plans_are_reused_rightly_on_gpu() {
    check_all(Style::Mixed, 300, at_another_size);
    check_all(Style::Layers, 40, at_another_size);
}

/// The graph in FP16 and its true results, unless it magnifies rounding errors, as the CPU's own FP16 result shows.
fn well_conditioned(case: &Case) -> Option<(Graph, Vec<Tensor>)> {
    let expected = Evaluator::new(case.graph.clone()).run(&case.feed).unwrap();
    let optimized = optimize(&case.graph, &OptimizeOptions::default()).unwrap();
    let half = to_half(&optimized, &HalfOptions::default()).unwrap();
    let on_cpu = Evaluator::new(half.clone()).run(&case.feed).unwrap();
    case.compare(&on_cpu, &expected, FP16_TOLERANCE / 5.0).is_ok().then_some((half, expected))
}

#[test]
#[ignore = "needs a GPU"]
fn networks_agree_on_gpu_in_fp16() {
    let cases: Vec<_> = seeds(100).map(|seed| Case::new(Style::Layers, seed)).collect();
    let usable: Vec<_> = cases.par_iter().filter_map(|case| Some((case, well_conditioned(case)?))).collect();
    println!(
        "{} of {} graphs are skipped, as FP16 cannot compute them",
        cases.len() - usable.len(),
        cases.len()
    );
    assert!(5 * usable.len() >= 4 * cases.len(), "only {} graphs can run in FP16", usable.len());
    let failure = |(case, (half, expected)): &(&Case, (Graph, Vec<Tensor>))| {
        case.failure(|case| check(case, half, expected, FP16_TOLERANCE))
    };
    assert_none(usable.par_iter().filter_map(failure).collect());
}
