//! Every test compares with the evaluator, on each instruction set that the processor has.

mod functions;
mod layers;
mod random_graphs;
mod sessions;

use std::num::NonZeroUsize;

use umiak_cpu::Cpu;
use umiak_ir::{Evaluator, Executor, Graph, Result, Tensor};
use umiak_random_graphs::Case;
use umiak_runtime::{Runner, Settings};

const TOLERANCE: f64 = 2e-5;

fn runner(cpu: &Cpu, graph: &Graph, threads: usize) -> Result<Runner> {
    Runner::new(cpu, graph.clone(), &Settings { threads: NonZeroUsize::new(threads), ..Settings::default() })
}

/// The kernel of each step, or `evaluator`.
fn kernels(runner: &Runner, feed: &[Tensor]) -> Result<Vec<String>> {
    let steps = runner.with_context(|context| context.profile(feed))?;
    Ok(steps.into_iter().map(|step| step.kernel.unwrap_or("evaluator".into())).collect())
}

/// One thread must come near the evaluator, and three must give the bits of one.
fn check(case: &Case, tolerance: f64) -> Result<()> {
    let expected = Evaluator::new(case.graph.clone()).run(&case.feed)?;
    for (name, cpu) in Cpu::each() {
        let alone = runner(&cpu, &case.graph, 1)?.run(&case.feed)?;
        case.compare(&alone, &expected, tolerance).map_err(|error| error.context(name))?;
        let shared = runner(&cpu, &case.graph, 3)?.run(&case.feed)?;
        umiak_ir::ensure!(shared == alone, Runtime, "{name}: the results depend on the threads");
    }
    Ok(())
}

fn assert_all_pass(cases: impl Iterator<Item = Case>, tolerance: f64) {
    let failures: Vec<_> = cases.filter_map(|case| case.failure(|case| check(case, tolerance))).collect();
    assert!(
        failures.is_empty(),
        "{} graphs fail:\n{}",
        failures.len(),
        failures[..failures.len().min(4)].join("\n\n")
    );
}

fn noise(random: &mut fastrand::Rng, shape: &[usize], bound: f32) -> Tensor {
    Tensor::new(shape, (0..shape.iter().product()).map(|_| (2.0 * random.f32() - 1.0) * bound).collect())
}

#[test]
fn the_portable_set_is_always_tried() {
    let names: Vec<_> = Cpu::each().map(|(name, _)| name).collect();
    println!("instruction sets: {}", names.join(", "));
    assert_eq!(names.last(), Some(&"portable"));
}
