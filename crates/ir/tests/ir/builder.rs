use umiak_ir::{Builder, DType, ErrorKind, Evaluator, Executor, Op, Origin, Tensor, operands, specialize};

use crate::{counting, finish, operators, run};

#[test]
fn identical_nodes_are_shared_and_unused_ones_dropped() {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, &[None]).unwrap();
    let (first, second) = (b.mul(x, 2.0).unwrap(), b.mul(x, 2.0).unwrap());
    b.exp(x).unwrap();
    assert_eq!(first, second);
    assert_eq!(operators(&finish(b, &[first])), ["Mul"]);
}

#[test]
fn constants_fold_but_a_dequantize_does_not() {
    let mut b = Builder::new();
    let (weight, step) = (b.tensor(Tensor::vector(&[1.0f32, -2.5])), b.scalar(DType::F32, 0.5));
    let levels = b.op(Op::Quantize { axis: None }, &[weight, step]).unwrap();
    assert_eq!(b.constant(levels), Some(&Tensor::vector(&[2i8, -5])));
    let restored = b.op(Op::Dequantize { axis: None }, &[levels, step]).unwrap();
    assert_eq!(operators(&finish(b, &[restored])), ["Dequantize"]);
}

#[test]
fn a_huge_constant_is_neither_folded_nor_allocated() {
    let mut b = Builder::new();
    let huge = b.full(DType::F32, &[1 << 20, 1 << 20], 1.0).unwrap();
    let error = Evaluator::new(finish(b, &[huge])).run(&[]).unwrap_err();
    assert!(error.to_string().contains("past the limit of 16 GiB"), "{error}");
}

#[test]
fn repeated_doubling_stops_folding() {
    let mut b = Builder::new();
    let mut x = b.tensor(Tensor::vector(&[1i64, 2]));
    for _ in 0..40 {
        x = b.concat(&[x, x], 0).unwrap();
    }
    assert!(b.constant(x).is_none());
}

#[test]
fn shape_arithmetic_becomes_a_constant_target() {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, &[None, Some(6), None]).unwrap();
    let (batch, width) = (b.extent(x, 0).unwrap(), b.extent(x, 2).unwrap());
    let doubled = b.mul(width, 2).unwrap();
    let y = b.reshape(x, &operands![batch, 3, doubled]).unwrap();
    let graph = finish(b, &[y]);
    assert_eq!(operators(&graph), ["Reshape"]);
    let line = "float32[s0, 3, 2*s1] = Reshape { zero_copies: true } (%0, int64[3] [0, 3, -1])";
    assert!(graph.to_string().contains(line), "{graph}");
    assert_eq!(run(&graph, &[counting(&[2, 6, 5])])[0].shape(), [2, 3, 10]);
    assert_eq!(run(&graph, &[counting(&[0, 6, 5])])[0].shape(), [0, 3, 10]);
}

#[test]
fn specializing_folds_what_depends_only_on_shapes() {
    let mut b = Builder::new();
    let x = b.input("x", DType::I64, &[None]).unwrap();
    let length = b.extent(x, 0).unwrap();
    let positions = b.iota(length).unwrap();
    let y = b.add(x, positions).unwrap();
    assert_eq!(operators(&specialize(&finish(b, &[y]), &[vec![3]]).unwrap()), ["Add"]);
}

#[test]
fn a_bad_index_names_the_source_operator() {
    let mut b = Builder::new();
    let ids = b.input("ids", DType::I64, &[None]).unwrap();
    b.set_origin(Origin { operator: "embedding".into(), output: "words".into(), place: "operator 3".into() });
    let table = b.tensor(counting(&[4, 2]));
    let y = b.gather(table, ids, 0).unwrap();
    let error = Evaluator::new(finish(b, &[y])).run(&[Tensor::vector(&[1i64, 4])]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Input);
    assert_eq!(
        error.to_string(),
        "embedding (output words, operator 3): index 4 is out of range for an axis of extent 4"
    );
}
