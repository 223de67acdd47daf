//! What a session promises besides its numbers.

use umiak_cpu::Cpu;
use umiak_ir::*;
use umiak_random_graphs::Case;

use crate::layers::Network;
use crate::{TOLERANCE, kernels, noise, runner};

fn network_of_any_size() -> Result<Case> {
    let mut net = Network::new(0);
    let x = net.b.input("x", DType::F32, &[None, Some(16), None, None])?;
    let window = Window { padding: Padding::Same, ..Window::plain(&[3, 3]) };
    let wide = net.convolution(x, 32, window.clone(), 1)?;
    let y = net.convolution(wide, 32, window, 32)?;
    Ok(net.finish(0, &[y]))
}

#[test]
fn callers_with_many_sizes_share_one_session() -> Result<()> {
    let case = network_of_any_size()?;
    let (shared, evaluator) = (runner(&Cpu::DEFAULT, &case.graph, 2)?, Evaluator::new(case.graph.clone()));
    let call = |seed: u64| {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..12).try_for_each(|_| {
            let shape = [random.usize(..3), 16, random.usize(1..80), random.usize(1..80)];
            let feed = [noise(&mut random, &shape, 1.0)];
            case.compare(&shared.run(&feed)?, &evaluator.run(&feed)?, TOLERANCE)
        })
    };
    std::thread::scope(|scope| {
        let callers = [1, 2, 3].map(|seed| scope.spawn(move || call(seed)));
        callers.into_iter().try_for_each(|caller| caller.join().unwrap())
    })
}

#[test]
fn an_input_may_lie_at_any_address() -> Result<()> {
    let (case, input) =
        (network_of_any_size()?, noise(&mut fastrand::Rng::with_seed(1), &[1, 16, 5, 5], 1.0));
    let shifted = Bytes::from([&[0], &input.bytes()[..]].concat()).slice(1..);
    let (shifted, runner) =
        (Tensor::from_bytes(DType::F32, input.shape(), shifted)?, runner(&Cpu::DEFAULT, &case.graph, 1)?);
    assert_eq!(runner.run(&[shifted])?, runner.run(&[input])?);
    Ok(())
}

#[test]
fn an_operator_without_a_kernel_is_profiled_as_the_evaluators() -> Result<()> {
    let mut net = Network::new(0);
    let x = net.b.input("x", DType::F32, &[None, Some(8), None, None])?;
    let y = net.convolution(x, 8, Window::plain(&[1, 1]), 1)?;
    let y = net.b.op(Op::Unary(Unary::Atan), &[y])?;
    let runner = runner(&Cpu::DEFAULT, &net.finish(0, &[y]).graph, 1)?;
    assert_eq!(kernels(&runner, &[Tensor::zeros(DType::F32, &[1, 8, 4, 4])])?, ["product", "evaluator"]);
    Ok(())
}

#[test]
fn a_constant_result_is_the_callers_own() -> Result<()> {
    let (mut b, constant) = (Builder::new(), Tensor::vector(&[1f32, 2.0]));
    let y = b.tensor(constant.clone());
    b.output("y", y);
    let results = runner(&Cpu::DEFAULT, &b.finish(), 1)?.run(&[])?;
    assert!(results[0] == constant && results[0].bytes().as_ptr() != constant.bytes().as_ptr());
    Ok(())
}

#[test]
fn a_huge_result_is_refused() -> Result<()> {
    let mut b = Builder::new();
    let (column, row) = (b.input("a", DType::F32, &[None, Some(1)])?, b.input("b", DType::F32, &[None])?);
    let y = b.add(column, row)?;
    b.output("y", y);
    let feed = [&[1 << 17, 1][..], &[1 << 17]].map(|shape| Tensor::zeros(DType::F32, shape));
    let error = runner(&Cpu::DEFAULT, &b.finish(), 1)?.run(&feed).unwrap_err();
    assert!(error.to_string().contains("past the limit of 16 GiB"), "{error}");
    Ok(())
}
