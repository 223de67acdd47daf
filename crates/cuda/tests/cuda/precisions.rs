//! FP32 on tensor cores, and BF16.

use umiak_ir::*;

use crate::graphs::{self, Example};
use crate::on_gpu::{FP16_TOLERANCE, assert_agrees};
use crate::runners::{portable_runner, runner};
use crate::{attention, fused, gates, resnets};

/// BF16 has three bits fewer than FP16.
const BF16_TOLERANCE: f64 = 8.0 * FP16_TOLERANCE;

fn product(x: Tensor, weight: Tensor) -> Example {
    Example::new(|s| {
        let (x, weight) = (s.given(x)?, s.b.tensor(weight));
        let y = s.b.op(Op::MatMul, &[x, weight])?;
        s.output("y", y);
        Ok(())
    })
}

/// Positive terms show any bias in the rounding, which would grow with the depth.
#[test]
#[ignore = "needs a GPU"]
fn long_sums_are_as_accurate_as_in_plain_fp32_on_gpu() {
    let (mut random, [rows, depth, cols]) = (fastrand::Rng::with_seed(9), [200, 4096, 64]);
    let [x, weight] =
        [rows * depth, depth * cols].map(|count| Vec::from_iter((0..count).map(|_| random.f32())));
    let pairs =
        |at: usize| x[at / cols * depth..][..depth].iter().zip(weight[at % cols..].iter().step_by(cols));
    let exact = Vec::from_iter(
        (0..rows * cols).map(|at| pairs(at).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>()),
    );
    let plain =
        Vec::from_iter((0..rows * cols).map(|at| pairs(at).fold(0f32, |sum, (a, &b)| a.mul_add(b, sum))));
    let error = |found: Vec<f32>| {
        let squares =
            found.iter().zip(&exact).map(|(&found, exact)| (f64::from(found) / exact - 1.0).powi(2));
        (squares.sum::<f64>() / exact.len() as f64).sqrt()
    };
    let (allowed, example) =
        (error(plain), product(Tensor::new(&[rows, depth], x), Tensor::new(&[depth, cols], weight)));
    for runner in [runner(&example.graph), portable_runner(&example.graph)] {
        let found = error(runner.run(&example.inputs).unwrap()[0].to_f32s());
        println!("relative error {found:.2e}, and {allowed:.2e} in plain FP32");
        assert!(found <= allowed);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn extreme_fp32_factors_give_what_plain_fp32_does_on_gpu() {
    let firsts = [f32::INFINITY, f32::NEG_INFINITY, f32::NAN, f32::MAX, -3.0, 0.0];
    let seconds = [1.0, -0.3, 0.0, f32::INFINITY];
    let x = Tensor::new(
        &[6, 8],
        firsts.iter().flat_map(|&first| [first, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]).collect(),
    );
    let example = product(x, Tensor::new(&[8, 4], [&seconds[..], &[0.5; 28]].concat()));
    for runner in [runner(&example.graph), portable_runner(&example.graph)] {
        for (at, found) in runner.run(&example.inputs).unwrap()[0].to_f32s().into_iter().enumerate() {
            let expected = firsts[at / 4] * seconds[at % 4];
            let is_close = found == expected || (found / expected - 1.0).abs() < 2e-6;
            assert!(is_close || (found.is_nan() && expected.is_nan()), "{found} is not {expected}");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn bf16_on_gpu() {
    let examples = [
        graphs::convolutions(),
        graphs::transformers(),
        fused::separable_blocks(),
        gates::gated_layers(),
        resnets::stems(false),
        fused::tma_epilogues(),
        attention::tiles(),
        attention::single_queries(),
    ];
    for example in examples.map(Example::in_bf16) {
        for runner in [runner(&example.graph), portable_runner(&example.graph)] {
            assert_agrees(&runner, &example.graph, &example.inputs, BF16_TOLERANCE);
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn portable_attention_in_fp16_on_gpu() {
    for example in [graphs::transformers(), attention::tiles()].map(Example::in_half) {
        assert_agrees(&portable_runner(&example.graph), &example.graph, &example.inputs, FP16_TOLERANCE);
    }
}
