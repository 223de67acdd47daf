//! Changing a model while importing it.

use serde_json::json;
use umiak_ir::{CustomAttribute, DType, Op, Type};
use umiak_paddle::{CustomOp, ImportOptions};

use crate::models::*;

/// `y = novelty(relu(x), z)`.
fn with_unknown_end() -> Vec<u8> {
    pir::file(&[
        pir::input(1, "x", &[-1, 2]),
        pir::input(2, "z", &[-1, 2]),
        pir::op("1.relu", &[1], 3, &[]),
        pir::op("1.novelty", &[3, 2], 4, &[pir::attribute("mode", "0.a_i32", json!(7))]),
        pir::fetch(4),
    ])
}

fn reshaped(name: &str, shape: &[Option<usize>]) -> ImportOptions {
    ImportOptions {
        input_shapes: vec![(name.into(), shape.to_vec())],
        seeded_weights: true,
        ..Default::default()
    }
}

#[test]
fn input_shapes_fix_and_free_axes() {
    let fixed = load(pir::affine(), &reshaped("x", &[Some(5), Some(2)])).unwrap();
    assert_eq!(*fixed.ty(fixed.outputs()[0].value), Type::fixed(DType::F32, &[5, 2]));
    let freed = load(pir::affine(), &reshaped("x", &[Some(5), None])).unwrap();
    assert_eq!(freed.ty(freed.inputs()[0].value).to_string(), "float32[5, ?]");
    assert_refused(load(pir::affine(), &reshaped("image", &[None])), &["`image`", "its inputs are `x`"]);
    assert_refused(load(pir::affine(), &reshaped("x", &[None])), &["`x`", "1 axes", "[-1, 2]"]);
}

#[test]
fn outputs_cut_the_graph_before_an_unknown_operator() {
    let cut = |name: &str| {
        load(with_unknown_end(), &ImportOptions { outputs: vec![name.into()], ..Default::default() })
    };
    let graph = cut("relu.3").unwrap();
    assert_eq!((graph.inputs().len(), graph.outputs()[0].name.as_str()), (1, "relu.3"));
    assert_eq!(run(&graph, [1.0, -1.0]), [1.0, 0.0]);
    assert_refused(cut("relu_0"), &["no value named `relu_0`", "`y`", "`relu.3`"]);
}

#[test]
fn a_custom_operator_is_passed_through() {
    let custom =
        CustomOp { paddle: "pd_op.novelty".into(), domain: "org.example".into(), name: "Novelty".into() };
    let graph =
        load(with_unknown_end(), &ImportOptions { custom_ops: vec![custom], ..Default::default() }).unwrap();
    let node = graph.producer(graph.outputs()[0].value).unwrap();
    let Op::Custom(custom) = &node.op else { panic!("{:?}", node.op) };
    assert_eq!(
        (custom.domain.as_str(), custom.name.as_str(), node.inputs.len()),
        ("org.example", "Novelty", 2)
    );
    assert_eq!(custom.attributes, [("mode".into(), CustomAttribute::Int(7))]);
    assert_eq!(graph.ty(node.output()).to_string(), "float32[?, 2]");
}

#[test]
fn seeded_weights_repeat_and_keep_a_deep_network_in_range() {
    let mut ops = vec![pir::input(1, "x", &[-1, 2])];
    for layer in 0..60 {
        let (x, rows) = (1 + 5 * layer, if layer == 0 { 2 } else { 64 });
        ops.push(pir::parameter(x + 1, &format!("w{layer}"), &[rows, 64]));
        ops.push(pir::parameter(x + 2, &format!("b{layer}"), &[64]));
        ops.extend([
            pir::op("1.matmul", &[x, x + 1], x + 3, &[]),
            pir::op("1.add", &[x + 3, x + 2], x + 4, &[]),
        ]);
        ops.push(pir::op("1.relu", &[x + 4], x + 5, &[]));
    }
    ops.push(pir::fetch(301));
    let result = || run(&load(pir::file(&ops), &reshaped("x", &[None, Some(2)])).unwrap(), [1.0, -1.0]);
    let largest = result().into_iter().fold(0.0, f32::max);
    assert!((0.1..10.0).contains(&largest), "{largest}");
    assert_eq!(result(), result());
}
