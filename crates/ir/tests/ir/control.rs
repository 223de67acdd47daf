use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use umiak_ir::{Builder, DType, ErrorKind, Evaluator, Executor, Graph, LoopStep, Tensor, interrupt, rebuild};

use crate::{counting, finish, operators, run};

#[test]
fn a_growing_loop_does_not_bake_in_its_first_shape() {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, &[Some(1), Some(2)]).unwrap();
    let trips = b.input("trips", DType::I64, &[]).unwrap();
    let always = b.scalar(DType::Bool, 1);
    let results = b.repeat(Some(trips), always, &[x], |b, _, carried| {
        let length = b.extent(carried[0], 0)?;
        Ok(LoopStep {
            condition: always,
            carried: vec![b.concat(&[carried[0], x], 0)?],
            scanned: vec![length],
        })
    });
    let graph = finish(b, &results.unwrap());
    assert_eq!(graph.ty(graph.outputs()[0].value).to_string(), "float32[?, 2]");
    for graph in [rebuild(&graph, |_, _| Ok(None)).unwrap(), graph] {
        let outputs = run(&graph, &[counting(&[1, 2]), Tensor::scalar(3i64)]);
        assert_eq!((outputs[0].shape(), outputs[1].to_i64s()), (&[4, 2][..], vec![1, 2, 3]));
        assert_eq!(run(&graph, &[counting(&[1, 2]), Tensor::scalar(0i64)])[1].shape(), [0]);
    }
}

#[test]
fn a_node_inside_a_branch_is_not_shared_with_later_ones() {
    let mut b = Builder::new();
    let (flag, x) =
        (b.input("flag", DType::Bool, &[Some(1)]).unwrap(), b.input("x", DType::F32, &[None]).unwrap());
    let chosen = b.branch(flag, |b, taken| Ok(vec![if taken { b.neg(x)? } else { x }])).unwrap()[0];
    let negated = b.neg(x).unwrap();
    let outputs = run(&finish(b, &[chosen, negated]), &[Tensor::from_bools(&[1], [false]), counting(&[2])]);
    assert_eq!((outputs[0].to_f32s(), outputs[1].to_f32s()), (vec![0.0, 1.0], vec![0.0, -1.0]));
}

#[test]
fn a_constant_condition_leaves_only_its_side() {
    let mut b = Builder::new();
    let (never, x) = (b.scalar(DType::Bool, 0), b.input("x", DType::F32, &[None]).unwrap());
    let chosen = b.branch(never, |b, taken| Ok(vec![if taken { b.neg(x)? } else { b.exp(x)? }])).unwrap();
    assert_eq!(operators(&finish(b, &chosen)), ["Exp"]);
}

fn endless() -> Graph {
    let mut b = Builder::new();
    let (always, zero) = (b.scalar(DType::Bool, 1), b.int(0));
    let results = b.repeat(None, always, &[zero], |_, _, carried| {
        Ok(LoopStep { condition: always, carried: carried.to_vec(), scanned: Vec::new() })
    });
    finish(b, &results.unwrap())
}

#[test]
fn an_endless_loop_can_be_bounded_or_interrupted() {
    let error = Evaluator::new(endless()).with_max_iterations(100).run(&[]).unwrap_err();
    assert!(error.to_string().contains("limit of 100 iterations"), "{error}");

    let evaluator = Evaluator::new(endless());
    let error = interrupt::watching(Arc::new(AtomicBool::new(true)), || evaluator.run(&[])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Interrupted);
}
