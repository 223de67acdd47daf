//! The wrong file gets a message that names the cause.

use serde_json::json;
use umiak_paddle::ImportOptions;

use crate::models::*;

const PICKLE: &[u8] = b"\x80\x04\x95\x10\0\0\0\0\0\0\0}\x94.";

#[test]
fn foreign_files_are_named_as_graph_and_as_weights() {
    let foreign: [(&[u8], &str); 6] = [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html>Sign in</html>", "web page"),
        (PICKLE, "training checkpoint"),
        (b"\x08\x08\x12\x07pytorch", "ONNX model"),
        (b"\x1f\x8b\x08\0", "unpack it"),
        (b"", "empty"),
    ];
    for (content, phrase) in foreign {
        assert_refused(open(folder(&[("m.pdmodel", content)]).path()), &["m.pdmodel", phrase]);
        let root = folder(&[("m.json", &pir::affine()), ("m.pdiparams", content)]);
        assert_refused(open(root.path()), &["m.pdiparams", phrase]);
    }
}

#[test]
fn every_truncation_of_the_weights_is_refused() {
    let weights = affine_weights();
    for length in 1..weights.len() {
        let root = folder(&[("m.json", &pir::affine()), ("m.pdiparams", &weights[..length])]);
        let phrase = if length == weights.len() / 2 { "`w` is missing" } else { "truncated" };
        assert_refused(open(root.path()), &["m.pdiparams", phrase]);
    }
}

#[test]
fn every_truncation_of_the_graph_is_refused() {
    for graph in [pir::affine(), legacy::affine("w")] {
        for length in 3..graph.len() {
            assert_refused(load(graph[..length].to_vec(), &ImportOptions::default()), &["cut short"]);
        }
    }
}

#[test]
fn a_badly_edited_graph_is_told_what_and_where() {
    let read = |parts: &[&[u8]]| load(parts.concat(), &ImportOptions::default());
    assert_refused(read(&[b"// exported today\n", &pir::affine()]), &["other text before"]);
    assert_refused(read(&[&pir::affine(), b"\n```"]), &["other text follows"]);
    assert_refused(read(&[&pir::affine()[..100], &[0; 100]]), &["cut short"]);
    let axis = [pir::attribute("axis", "0.a_i32", json!(0.5))];
    let graph = pir::file(&[pir::input(1, "x", &[2]), pir::op("1.softmax", &[1], 2, &axis), pir::fetch(2)]);
    assert_refused(read(&[&graph]), &["block 0, operator 1", "(0.5 is not a whole number)"]);
}

#[test]
fn another_models_weights_are_refused() {
    let other_shape = [stored(&[3], &[0.0; 3]), stored(&[2], &[0.0; 2])].concat();
    for weights in [other_shape, affine_weights().repeat(2)] {
        let root = folder(&[("m.pdmodel", &legacy::affine("w")), ("m.pdiparams", &weights)]);
        assert_refused(open(root.path()), &["another model's weights"]);
    }
}

#[test]
fn missing_weights_are_named() {
    assert_refused(
        open(folder(&[("m.json", &pir::affine())]).path()),
        &["`w`", "m.pdiparams does not exist", "--weights"],
    );
    let with_checkpoint = folder(&[("m.json", &pir::affine()), ("m.pdparams", PICKLE)]);
    assert_refused(open(with_checkpoint.path()), &["training checkpoint"]);
    let partial = folder(&[("__model__", &legacy::affine("w")), ("w", &stored(&[2], &[1.0; 2]))]);
    assert_refused(open(partial.path()), &["parameter `a`", "missing"]);
}

#[test]
fn a_path_without_exactly_one_model_is_refused() {
    let root = folder(&[("det.json", &pir::affine()), ("rec.pdmodel", &legacy::affine("w"))]);
    assert_refused(open(root.path()), &["several models", "det.json", "rec.pdmodel"]);
    assert_refused(open(&root.path().join("cls")), &["no such file"]);
    let trained = folder(&[("best.pdparams", PICKLE)]);
    for path in [trained.path().to_owned(), trained.path().join("best")] {
        assert_refused(open(&path), &["training checkpoint", "paddle.jit.save"]);
    }
    assert_refused(open(folder(&[("notes.txt", b"hello")]).path()), &["no Paddle model"]);
    assert_refused(load(b"{\"labels\": []}".to_vec(), &ImportOptions::default()), &["not a Paddle program"]);
}

#[test]
fn all_unsupported_operators_are_reported_together() {
    let graph = pir::file(&[
        pir::input(1, "x", &[-1, 2]),
        pir::op("1.novelty", &[1], 2, &[]),
        pir::op("1.relu", &[2], 3, &[pir::attribute("leak", "0.a_f32", json!(0.5))]),
        pir::op("1.unneeded", &[3], 4, &[]),
        pir::op("3.my_kernel", &[3], 5, &[]),
        pir::fetch(5),
    ]);
    let phrases =
        ["these 3 operators", "novelty (output novelty.2, block 0, operator 1)", "`leak`", "my_kernel"];
    assert_refused(load(graph, &ImportOptions::default()), &phrases);
}

#[test]
fn a_failing_operator_is_named_with_its_operands() {
    let ops = [pir::input(1, "x", &[-1, 2]), pir::op("1.matmul", &[1, 2], 3, &[]), pir::fetch(3)];
    let graph = pir::file(&[&[pir::input(2, "z", &[3, 3])], &ops[..]].concat());
    assert_refused(load(graph, &ImportOptions::default()), &["matmul (output matmul.3", "z float32[3, 3]"]);
    let no_scale = legacy::main_block(&[legacy::op("quantize_linear", "X=x -> Y=y", &[])]);
    assert_refused(load(no_scale, &ImportOptions::default()), &["quantize_linear", "`Scale` is missing"]);
}
