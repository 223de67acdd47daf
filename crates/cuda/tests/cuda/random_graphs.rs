//! Random graphs combine layouts, views and fusions in ways that no hand-made example does.

use rayon::prelude::*;
use umiak_cuda::{Options, Session, Tuning};
use umiak_ir::{Evaluator, Executor, Graph, Result, Tensor};
use umiak_passes::{HalfOptions, OptimizeOptions, optimize, to_half};
use umiak_random_graphs::{Case, Style, seeds};

const FP32_TOLERANCE: f64 = 2e-4;
const FP16_TOLERANCE: f64 = 1e-2;

/// Runs twice, as the second run replays a CUDA graph. The seed picks among each kernel's variants.
fn check(case: &Case, graph: &Graph, expected: &[Tensor], tolerance: f64) -> Result<()> {
    let session =
        Session::new(graph, &Options { tuning: Tuning::Nth(case.seed as usize), ..Options::default() })?;
    (0..2).try_for_each(|_| case.compare(&session.run(&case.feed)?, expected, tolerance))
}

fn in_fp32(case: &Case) -> Result<()> {
    let expected = Evaluator::new(case.graph.clone()).run(&case.feed)?;
    check(case, &optimize(&case.graph, &OptimizeOptions::default())?, &expected, FP32_TOLERANCE)
}

/// A graph that magnifies rounding errors, as the CPU's own FP16 result shows, is checked in FP32 instead.
fn in_fp16(case: &Case) -> Result<()> {
    let expected = Evaluator::new(case.graph.clone()).run(&case.feed)?;
    let half = to_half(&optimize(&case.graph, &OptimizeOptions::default())?, &HalfOptions::default())?;
    match case.compare(&Evaluator::new(half.clone()).run(&case.feed)?, &expected, FP16_TOLERANCE / 5.0) {
        Ok(()) => check(case, &half, &expected, FP16_TOLERANCE),
        Err(_) => in_fp32(case),
    }
}

fn check_all(style: Style, count: u64, check: fn(&Case) -> Result<()>) {
    let failures: Vec<_> =
        seeds(count).into_par_iter().filter_map(|seed| Case::new(style, seed).failure(check)).collect();
    assert!(failures.is_empty(), "{} graphs fail:\n{}", failures.len(), failures.join("\n\n"));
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
fn networks_agree_on_gpu_in_fp16() {
    check_all(Style::Layers, 100, in_fp16);
}
