//! A graph built on dynamic extents must compute what its operators compute one at a time.

use fastrand::Rng;
use umiak_ir::{
    Builder, DType, Op, PadMode, Padding, PoolKind, Reduction, Tensor, Window, evaluate_op, specialize,
};

use crate::{counting, finish, run};

fn ints(values: &[i64]) -> Tensor {
    Tensor::vector(values)
}

/// An operator for a tensor of rank 3, and its other operands.
fn random_step(rng: &mut Rng) -> (Op, Vec<Tensor>) {
    let axis = rng.usize(..3);
    let bound = |rng: &mut Rng| rng.choice([-9, -3, -1, 0, 0, 1, 2, 9, i64::MAX, i64::MIN]).unwrap();
    match rng.u8(..7) {
        0 | 1 => {
            let bounds = [bound(rng), bound(rng), rng.choice([-2, -1, 1, 1, 1, 3]).unwrap()];
            (Op::Slice { axes: vec![axis] }, bounds.map(|bound| ints(&[bound])).into())
        }
        2 => (Op::Transpose { perm: rng.choice([[0, 2, 1], [1, 2, 0], [2, 1, 0]]).unwrap().into() }, vec![]),
        3 => {
            let target = rng.choice([[0, -1, 1], [-1, 1, 2], [1, 0, -1], [0, 0, -1]]).unwrap();
            (Op::Reshape { zero_copies: true }, vec![ints(&target)])
        }
        4 => {
            let pads: Vec<_> = (0..6).map(|_| rng.i64(-1..3)).collect();
            (Op::Pad(PadMode::Constant), vec![ints(&pads), Tensor::scalar(7.0f32)])
        }
        5 => (Op::Reduce { kind: Reduction::Sum, axes: vec![axis], keep_axes: true }, vec![]),
        _ => {
            let padding =
                if rng.bool() { Padding::Same } else { Padding::Explicit(vec![(rng.usize(..2), 1)]) };
            let window =
                Window { strides: vec![rng.usize(1..4)], padding, ..Window::plain(&[rng.usize(2..4)]) };
            (Op::Pool { kind: PoolKind::Max, window, ceil: rng.bool() }, vec![])
        }
    }
}

#[test]
fn simplifying_on_symbols_changes_no_result() {
    for seed in 0..1500 {
        let mut rng = Rng::with_seed(seed);
        let input = counting(&[rng.usize(1..5), rng.usize(1..5), rng.usize(1..9)]);
        let declared: Vec<_> =
            input.shape().iter().map(|&extent| (rng.u8(..3) == 0).then_some(extent)).collect();
        let mut b = Builder::new();
        let (mut value, mut expected) = (b.input("x", DType::F32, &declared).unwrap(), input.clone());
        for _ in 0..5 {
            let (op, others) = random_step(&mut rng);
            let operands: Vec<_> = [&expected].into_iter().chain(&others).collect();
            let Ok(mut results) = evaluate_op(&op, &operands) else { continue };
            // A -1 beside an empty axis could be anything.
            if expected.is_empty() && op.is_view() {
                continue;
            }
            let inputs: Vec<_> =
                [value].into_iter().chain(others.into_iter().map(|other| b.tensor(other))).collect();
            (value, expected) = (b.op(op, &inputs).unwrap(), results.remove(0));
        }
        let shape = b.shape_of(value).unwrap();
        let graph = finish(b, &[value, shape]);
        for graph in [specialize(&graph, &[input.shape().to_vec()]).unwrap(), graph] {
            let outputs = run(&graph, std::slice::from_ref(&input));
            assert_eq!(outputs[0], expected, "seed {seed}\n{graph}");
            assert_eq!(
                *outputs[1].values::<i64>(),
                Vec::from_iter(expected.shape().iter().map(|&n| n as i64))
            );
        }
    }
}

#[test]
fn slices_follow_the_clamping_rules() {
    let slice = |start, end, step| {
        let operands = [&counting(&[5]), &ints(&[start]), &ints(&[end]), &ints(&[step])];
        evaluate_op(&Op::Slice { axes: vec![0] }, &operands).unwrap()[0].to_i64s()
    };
    assert_eq!(slice(-2, i64::MAX, 1), [3, 4]);
    assert_eq!(slice(9, i64::MIN, -2), [4, 2, 0]);
    assert_eq!(slice(3, -1, -1), []);
    assert_eq!(slice(-9, 9, i64::MAX), [0]);
}
