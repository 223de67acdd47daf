use umiak_ir::{Border, Builder, GridSample, Origin, Reduction};

use super::*;
use crate::testing::*;

/// Each node as its operator and the bits of its result.
fn precisions(graph: &Graph) -> Vec<String> {
    let spell = |node: &&Node| format!("{}{}", node.op.name(), 8 * graph.dtype(node.output()).size());
    graph.all_nodes().iter().map(spell).collect()
}

#[track_caller]
fn assert_converts(graph: &Graph, options: &HalfOptions, expected: &[&str]) {
    let half = to_half(graph, options).unwrap();
    assert_eq!(precisions(&half), expected, "\n{half}");
    let error = relative_error(graph, &half, &feed(graph, 5));
    assert!(error < 1e-2, "off by {error}:\n{half}");
}

#[test]
fn a_residual_net_has_one_cast_at_each_end() {
    let graph = graph_of(&[ANY, 4, ANY, ANY], |b, x| {
        let y = conv(b, x, 4, 3, 1)?;
        let y = b.add(x, y)?;
        let y = b.relu(y)?;
        let y = b.reduce(Reduction::Mean, y, &[2, 3], false)?;
        let y = linear(b, y, 3)?;
        b.op(Op::Softmax { axis: 1 }, &[y])
    });
    let expected =
        ["Cast16", "Conv16", "Add16", "Relu16", "ReduceMean16", "MatMul16", "Add16", "Softmax16", "Cast32"];
    assert_converts(&graph, &HalfOptions::default(), &expected);
}

#[test]
fn an_embedding_is_stored_and_read_in_half() {
    let graph = graph_of(&[ANY], |b, x| {
        let (ids, table) = (b.cast(x, DType::I64)?, weights(b, &[10, 8]));
        let embedded = b.gather(table, ids, 0)?;
        let operands = [embedded, weights(b, &[8]), weights(b, &[8])];
        let y = b.op(Op::LayerNorm { axis: 1, epsilon: 1e-12 }, &operands)?;
        linear(b, y, 3)
    });
    let expected = ["Cast64", "Gather16", "LayerNorm16", "MatMul16", "Add16", "Cast32"];
    assert_converts(&graph, &HalfOptions::default(), &expected);
}

/// Three products, of which the first gives about 200,000 and the second scales that back.
fn swelling_net() -> Graph {
    let product = |b: &mut Builder, x: Value, name: &str, factor: f32| {
        b.set_origin(Origin { operator: "matmul".into(), output: name.into(), place: String::new() });
        let weight = weights(b, &[64, 64]);
        let weight = b.mul(weight, factor)?;
        b.matmul(x, weight)
    };
    graph_of(&[ANY, 64], |b, x| {
        let y = product(b, x, "up_0.tmp", 30_000.0)?;
        let y = product(b, y, "down_0.tmp", 1e-3)?;
        product(b, y, "head_0.tmp", 0.1)
    })
}

const ONLY_THE_HEAD_IN_HALF: [&str; 5] = ["MatMul32", "MatMul32", "Cast16", "MatMul16", "Cast32"];

#[test]
fn overflow_shows_on_the_evaluator_and_samples_mend_it() {
    let graph = swelling_net();
    let blind = to_half(&graph, &HalfOptions::default()).unwrap();
    assert!(run(&blind, &feed(&graph, 5))[0].to_f32s().iter().any(|x| !x.is_finite()));
    let options = HalfOptions { samples: vec![feed(&graph, 2)], ..Default::default() };
    assert_converts(&graph, &options, &ONLY_THE_HEAD_IN_HALF);
}

#[test]
fn patterns_keep_operators_in_single() {
    let keeping = |patterns: &[&str]| HalfOptions {
        keep_fp32: patterns.iter().map(|&pattern| pattern.into()).collect(),
        ..Default::default()
    };
    assert_converts(&swelling_net(), &keeping(&["up_0", "d*n_*.tmp"]), &ONLY_THE_HEAD_IN_HALF);
    assert_converts(&swelling_net(), &keeping(&["matmul"]), &["MatMul32"; 3]);
}

#[test]
fn a_sample_of_the_wrong_shape_is_named() {
    let options = HalfOptions { samples: vec![vec![random(&[3], 0)]], ..Default::default() };
    let message = to_half(&swelling_net(), &options).unwrap_err().to_string();
    assert!(message.starts_with("FP16 sample 1: input x has shape [3]"), "{message}");
}

#[test]
fn spelled_out_statistics_stay_in_single() {
    let graph = graph_of(&[ANY, 8], |b, x| {
        let weight = weights(b, &[8, 128]);
        let weight = b.mul(weight, 500.0)?;
        let y = b.matmul(x, weight)?;
        let squares = b.mul(y, y)?;
        let sum = b.reduce(Reduction::Sum, squares, &[1], true)?;
        let length = b.sqrt(sum)?;
        let (unit, weight) = (b.div(y, length)?, weights(b, &[128, 4]));
        b.matmul(unit, weight)
    });
    let expected = [
        "Cast16",
        "MatMul16",
        "Cast32",
        "Mul32",
        "ReduceSum32",
        "Sqrt32",
        "Div32",
        "Cast16",
        "MatMul16",
        "Cast32",
    ];
    assert_converts(&graph, &HalfOptions::default(), &expected);
}

#[test]
fn box_decoding_after_the_last_layer_stays_in_single() {
    let graph = graph_of(&[ANY, 8], |b, x| {
        let offsets = linear(b, x, 4)?;
        b.add(offsets, 4000.0)
    });
    assert_converts(&graph, &HalfOptions::default(), &["Cast16", "MatMul16", "Add16", "Cast32", "Add32"]);
}

#[test]
fn a_sampling_grid_stays_in_single_beside_its_image() {
    let graph = graph_of(&[1, 2, 2, 2], |b, x| {
        let y = conv(b, x, 2, 1, 1)?;
        let grid = b.tanh(y)?;
        let settings = GridSample { nearest: false, border: Border::Edge, align_corners: true };
        let sampled = b.op(Op::GridSample(settings), &[y, grid])?;
        conv(b, sampled, 2, 1, 1)
    });
    let expected = ["Cast16", "Conv16", "Cast32", "Tanh32", "GridSample16", "Conv16", "Cast32"];
    assert_converts(&graph, &HalfOptions::default(), &expected);
}

#[test]
fn a_huge_attention_mask_is_clamped() {
    let graph = graph_of(&[1, 1, 4, 4], |b, x| {
        let mask = b.relu(x)?;
        let mask = b.mul(mask, -1e6)?;
        b.op(Op::Attention { scale: 0.5 }, &[x, x, x, mask])
    });
    let half = to_half(&graph, &HalfOptions::default()).unwrap();
    assert_eq!(precisions(&half), ["Relu32", "Mul32", "Cast16", "Clip32", "Cast16", "Attention16", "Cast32"]);
    let all_masked = Tensor::new(&[1, 1, 4, 4], vec![1f32; 16]);
    assert_eq!(run(&half, std::slice::from_ref(&all_masked))[0], all_masked);
}

#[test]
fn a_row_that_a_huge_mask_hides_weighs_its_least_hidden_keys_alike() {
    let masked_by = |levels: [i64; 9], is_constant: bool| {
        let graph = graph_of(&[1, 2, 3, 4], |b, x| {
            let levels = b.tensor(Tensor::new(&[3, 3], levels.to_vec()).cast(DType::F32));
            let zero = b.reduce_all(Reduction::Max, x)?;
            let zero = b.sub(zero, zero)?;
            let levels = if is_constant { levels } else { b.add(levels, zero)? };
            let mask = b.mul(levels, -1e9)?;
            b.op(Op::Attention { scale: 2.0 }, &[x, x, x, mask])
        });
        let half = to_half(&graph, &HalfOptions::default()).unwrap();
        assert!(precisions(&half).contains(&"Attention16".into()));
        assert!(relative_error(&graph, &half, &feed(&graph, 1)) < 2e-3, "{half}");
        precisions(&half)
    };
    for is_constant in [false, true] {
        masked_by([0, 1, 0, 1, 1, 1, 1, 2, 1], is_constant);
    }
    assert_eq!(masked_by([0, 1, 1, 0, 0, 1, 0, 0, 0], true), ["Cast16", "Attention16", "Cast32"]);
}

#[test]
fn a_loop_accumulates_in_single() {
    let graph = graph_of(&[1, 8], |b, x| {
        let (limit, go, step) = (b.int(3000), b.scalar(DType::Bool, 1), linear(b, x, 8)?);
        let sums = b.repeat(Some(limit), go, &[x], |b, _, sum| {
            Ok(umiak_ir::LoopStep { condition: go, carried: vec![b.add(sum[0], step)?], scanned: vec![] })
        })?;
        Ok(sums[0])
    });
    let half = to_half(&graph, &HalfOptions::default()).unwrap();
    assert!(precisions(&half).contains(&"MatMul16".into()));
    assert!(relative_error(&graph, &half, &feed(&graph, 1)) < 2e-3);
}

#[test]
fn no_cast_separates_a_layer_from_its_dequantized_operands() {
    let graph = graph_of(&[2, 8], |b, x| {
        let step = b.scalar(DType::F32, 0.01);
        let quantized = b.op(Op::Quantize { axis: None }, &[x, step])?;
        let (y, weight) = (b.op(Op::Dequantize { axis: None }, &[quantized, step])?, weights(b, &[8, 8]));
        b.matmul(y, weight)
    });
    assert_converts(&graph, &HalfOptions::default(), &["Quantize8", "Dequantize32", "MatMul32"]);
}
