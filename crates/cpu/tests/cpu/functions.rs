//! Vector functions are as accurate as the evaluator's over their whole range, and agree on special values.

use umiak_cpu::Cpu;
use umiak_ir::{
    Activation, Binary, Builder, DType, Evaluator, Executor, Op, Reduction, Result, Tensor, Unary,
};

use crate::{kernels, runner};

const SPECIAL: [f32; 10] =
    [0.0, -0.0, 0.5, -2.5, 1e-40, f32::MAX, f32::MIN, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];

/// Each result may be off by a few of its own last bits, plus `slack`.
fn check(op: Op, feed: &[Tensor], slack: f32) -> Result<()> {
    let mut b = Builder::new();
    let mut inputs = Vec::new();
    for (name, tensor) in ["a", "b"].into_iter().zip(feed) {
        inputs.push(b.input(name, DType::F32, &vec![None; tensor.rank()])?);
    }
    let y = b.op(op.clone(), &inputs)?;
    b.output("y", y);
    let graph = b.finish();
    let expected = Evaluator::new(graph.clone()).run(feed)?[0].to_f32s();
    for (name, cpu) in Cpu::each() {
        let runner = runner(&cpu, &graph, 1)?;
        assert!(!kernels(&runner, feed)?.contains(&"evaluator".into()), "{op:?} has no kernel");
        for (index, (found, &wanted)) in runner.run(feed)?[0].to_f32s().into_iter().zip(&expected).enumerate()
        {
            let is_near = (found - wanted).abs() <= 6e-7 * wanted.abs() + slack && wanted.is_finite();
            let agrees = is_near || found == wanted || (found.is_nan() && wanted.is_nan());
            assert!(agrees, "{name}: {op:?} of {} is {found:e}, not {wanted:e}", feed[0].to_f32s()[index]);
        }
    }
    Ok(())
}

#[test]
fn functions_of_one_number() -> Result<()> {
    let magnitudes = (-1500..=700).map(|step| (step as f32 / 100.0).exp2());
    let feed = [Tensor::vector(&Vec::from_iter(magnitudes.flat_map(|x| [x, -x]).chain(SPECIAL)))];
    use Unary::*;
    for kind in [Neg, Abs, Floor, Ceil, Round, Exp, Sqrt, Reciprocal, IsNan, IsInf] {
        check(Op::Unary(kind), &feed, 3e-45)?;
    }
    use Activation::*;
    for kind in
        [Relu, Clip { min: -1.0, max: 6.0 }, LeakyRelu { slope: 0.1 }, Sigmoid, Tanh, Silu, Mish, Softsign]
    {
        check(Op::Activation(kind), &feed, 1e-35)?;
    }
    // In the evaluator too, these lose their relative accuracy where they approach zero.
    for kind in [Gelu, GeluTanh, HardSwish, HardSigmoid { slope: 0.2, offset: 0.5 }] {
        check(Op::Activation(kind), &feed, 4e-7)?;
    }
    Ok(())
}

#[test]
fn functions_of_two_numbers() -> Result<()> {
    let feed = [[SPECIAL.len(), 1], [1, SPECIAL.len()]].map(|shape| Tensor::new(&shape, SPECIAL.to_vec()));
    use Binary::*;
    [Add, Sub, Mul, Div, FloorDiv, Min, Max, PRelu, Equal, Less, LessEqual]
        .into_iter()
        .try_for_each(|kind| check(Op::Binary(kind), &feed, 0.0))
}

#[test]
fn a_special_value_anywhere_in_a_row() -> Result<()> {
    const LENGTH: usize = 37;
    for special in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 1e4] {
        let element =
            |index: usize| if index.is_multiple_of(LENGTH + 1) { special } else { (index % 7) as f32 };
        let feed = [Tensor::new(&[LENGTH, LENGTH], (0..LENGTH * LENGTH).map(element).collect())];
        for axis in 0..2 {
            check(Op::Softmax { axis }, &feed, 0.0)?;
            check(Op::LogSoftmax { axis }, &feed, 0.0)?;
            for kind in [Reduction::Max, Reduction::Mean] {
                check(Op::Reduce { kind, axes: vec![axis], keep_axes: false }, &feed, 0.0)?;
            }
        }
    }
    Ok(())
}
