//! A small graph cannot make constant folding take much memory or time.

use umiak_ir::*;

use crate::finish;

/// Each is 2 MiB, so that 256 of them use up the budget of a graph without weights.
const ELEMENTS: usize = 1 << 18;

/// A chain of different constants, of which each is an output.
fn chain(b: &mut Builder, length: i64) -> Vec<Value> {
    let mut x = b.iota(ELEMENTS).unwrap();
    let link = |_| {
        x = b.add(x, 1).unwrap();
        x
    };
    (0..length).map(link).collect()
}

fn constant_outputs(graph: &Graph) -> usize {
    graph.outputs().iter().filter(|port| graph.constant(port.value).is_some()).count()
}

#[test]
fn a_long_chain_stops_folding_and_a_later_pass_does_not_start_over() {
    let mut b = Builder::new();
    let outputs = chain(&mut b, 600);
    let (two, three) = (b.int(2), b.int(3));
    let sum = b.add(two, three).unwrap();
    assert_eq!(b.uniform_value(sum), Some(5.0), "shape arithmetic must always fold");

    let graph = finish(b, &outputs);
    assert_eq!(constant_outputs(&graph), 255);
    assert_eq!(constant_outputs(&rebuild_with(&graph, &mut Verbatim).unwrap()), 255);
}

#[test]
fn weights_raise_the_budget() {
    let mut b = Builder::new();
    b.weight(Tensor::zeros(DType::I64, &[ELEMENTS]));
    let outputs = chain(&mut b, 300);
    assert_eq!(constant_outputs(&finish(b, &outputs)), 300);
}

#[test]
fn a_small_result_that_takes_much_work_is_not_folded() {
    let mut b = Builder::new();
    let tall = b.full(DType::F32, &[1, 1, ELEMENTS, 1], 1.0).unwrap();
    let wide = b.ints(&[1, ELEMENTS as i64]);
    let padding = Padding::Explicit(vec![(ELEMENTS / 2, ELEMENTS / 2 - 1), (0, 0)]);
    let window = Window { padding, ..Window::plain(&[ELEMENTS, 1]) };
    let resize = Op::Resize { interpolation: Interpolation::Linear, coordinates: Coordinates::HalfPixel };
    let hollow = b.tensor(Tensor::zeros(DType::F32, &[1 << 40, 0]));
    for (op, operands) in [
        (Op::Conv { window: window.clone(), groups: 1 }, vec![tall, tall]),
        (Op::Pool { kind: PoolKind::Max, window, ceil: false }, vec![tall]),
        (resize, vec![tall, wide]),
        (Op::Unique { axis: 0 }, vec![hollow]),
    ] {
        let result = b.op(op.clone(), &operands).unwrap();
        assert!(b.constant(result).is_none(), "{op:?}");
    }
}

#[test]
fn an_empty_tensor_with_a_huge_axis_allocates_nothing() {
    let hollow = Tensor::zeros(DType::F32, &[1 << 40, 0]);
    let error = evaluate_op(&Op::Unique { axis: 0 }, &[&hollow]).unwrap_err();
    assert!(error.to_string().contains("past the limit"), "{error}");

    let shapes: [&[usize]; 5] = [&[1, 1 << 40, 0], &[1, 0, 0], &[1, 0, 0], &[1, 0], &[1, 1 << 40, 0]];
    let operands = shapes.map(|shape| Tensor::zeros(DType::F32, shape));
    let rnn = Op::Rnn { cell: Cell::Tanh, direction: Direction::Forward };
    assert_eq!(evaluate_op(&rnn, &Vec::from_iter(&operands)).unwrap()[0].shape(), [1, 1, 1 << 40, 0]);
}
