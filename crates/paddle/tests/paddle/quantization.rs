//! Which form the quantization operators take, and what they refuse.

use umiak_ir::{DType, Graph, Op, Result};
use umiak_paddle::{ImportOptions, Program, import};

use crate::models::*;

const QUANTIZE: &str = "X=x Scale=scale -> Y=levels";

fn int(name: &str, value: i32) -> Vec<u8> {
    legacy::attribute(name, 0, 3, value)
}

/// A model with the parameters `scale` and `w[2, 2]`.
fn model(scale: &[f32], ops: &[Vec<u8>]) -> Result<Graph> {
    let length = [scale.len() as i64];
    let parameters = [legacy::variable("scale", &length, true), legacy::variable("w", &[2, 2], true)];
    let weights = [stored(&length, scale), stored(&[2, 2], &[127.0, 0.0, 0.0, -64.0])].concat();
    let graph = legacy::main_block(&[&parameters, ops].concat());
    import(&Program::from_bytes(graph.into(), Some(weights.into()))?, &ImportOptions::default())
}

fn pair(settings: &[Vec<u8>], result: &str) -> Vec<Vec<u8>> {
    let settings = [&[int("quant_axis", -1)], settings].concat();
    let dequantize = format!("X=levels Scale=scale -> Y={result}");
    vec![
        legacy::op("quantize_linear", QUANTIZE, &settings),
        legacy::op("dequantize_linear", &dequantize, &settings),
    ]
}

fn operators(graph: &Graph) -> Vec<String> {
    graph.all_nodes().iter().map(|node| node.op.name()).collect()
}

#[test]
fn a_plain_pair_is_a_real_pair_with_a_step_of_scale_over_127() {
    let graph = model(&[2.54], &pair(&[], "y")).unwrap();
    assert_eq!(operators(&graph), ["Quantize", "Dequantize"]);
    assert_eq!(graph.uniform_value(graph.all_nodes()[0].inputs[1]), Some(f64::from(2.54f32 / 127.0)));
}

#[test]
fn what_a_real_pair_cannot_express_is_arithmetic() {
    let cases = [
        (vec![int("round_type", 1)], [-127.0, 3.0]),
        (vec![int("qmin", 0), int("qmax", 254)], [-127.5, 2.5]),
        (vec![int("bit_length", 2)], [-254.0, 0.0]),
    ];
    for (settings, expected) in cases {
        let graph = model(&[127.0], &pair(&settings, "y")).unwrap();
        assert!(!operators(&graph).contains(&"Quantize".into()));
        assert_eq!(run(&graph, [-300.0, 2.5]), expected);
    }
}

#[test]
fn a_pair_before_a_matmul_is_real_and_keeps_its_rounding_and_bounds() {
    let matmul = legacy::op("matmul_v2", "X=rounded Y=w -> Out=y", &[]);
    let graph = model(&[127.0], &[pair(&[int("round_type", 1)], "rounded"), vec![matmul]].concat()).unwrap();
    assert_eq!(operators(&graph), ["Clip", "Quantize", "Dequantize", "MatMul"]);
    assert_eq!(graph.all_nodes()[1].inputs[1], graph.all_nodes()[2].inputs[1]);
    let y = run(&graph, [-300.0, 2.5]);
    assert_eq!([(y[0] / 127.0).round(), (y[1] / -64.0).round()], [-127.0, 3.0]);
}

#[test]
fn an_observer_is_the_identity() {
    let graph = model(&[3.0], &pair(&[legacy::attribute("only_observer", 6, 10, 1)], "y")).unwrap();
    assert!(operators(&graph).is_empty());
}

#[test]
fn the_older_style_becomes_a_layer_on_dequantized_operands() {
    let ops = [
        legacy::op("fake_quantize_range_abs_max", "X=x InScale=scale -> Out=levels OutScale=scale", &[]),
        legacy::op("matmul_v2", "X=levels Y=w -> Out=product", &[]),
        legacy::op(
            "fake_dequantize_max_abs",
            "X=product Scale=scale -> Out=y",
            &[int("max_range", 127 * 127)],
        ),
    ];
    let graph = model(&[127.0], &ops).unwrap();
    let layer = graph.producer(graph.outputs()[0].value).unwrap();
    assert_eq!(layer.op, Op::MatMul);
    assert!(
        layer
            .inputs
            .iter()
            .all(|&operand| graph.dtype(graph.producer(operand).unwrap().inputs[0]) == DType::I8)
    );
    let y = run(&graph, [3.2, 127.0]);
    assert!((y[0] - 3.0).abs() < 1e-5 && (y[1] + 64.0).abs() < 1e-4, "{y:?}");
}

#[test]
fn a_missing_scale_is_named() {
    for kind in ["quantize_linear", "dequantize_linear"] {
        assert_refused(model(&[1.0], &[legacy::op(kind, "X=x -> Y=y", &[])]), &[kind, "`Scale` is missing"]);
        let ops =
            [legacy::variable("x@scale", &[1], true), legacy::op(kind, "X=x Scale=x@scale -> Y=y", &[])];
        assert_refused(load(legacy::main_block(&ops), &ImportOptions::default()), &["`x@scale`"]);
    }
}

#[test]
fn a_scale_count_that_does_not_match_the_axis_is_refused() {
    for kind in ["quantize_linear", "dequantize_linear"] {
        let on_axis = |axis| {
            model(&[1.0; 3], &[legacy::op(kind, "X=x Scale=scale -> Y=y", &[int("quant_axis", axis)])])
        };
        assert_refused(on_axis(1), &[kind, "Scale has 3 values", "axis 1", "extent 2"]);
        assert_refused(on_axis(-1), &[kind, "Scale has 3 values", "per tensor"]);
        assert_refused(on_axis(2), &[kind, "axis is 2"]);
    }
}

#[test]
fn impossible_settings_are_refused() {
    let with = |settings: &[Vec<u8>]| model(&[1.0], &pair(settings, "y"));
    assert_refused(with(&[int("round_type", 2)]), &["round_type is 2"]);
    assert_refused(with(&[int("bit_length", 64)]), &["bit length is 64"]);
    assert_refused(with(&[int("qmin", 5), int("qmax", 5)]), &["qmin 5 and qmax 5"]);
    assert_refused(with(&[int("qmin", -448), int("qmax", 448)]), &["8-bit floats"]);
}
