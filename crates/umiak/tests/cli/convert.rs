//! `umiak convert`

use crate::{MODEL, Sandbox};

#[test]
fn every_way_of_naming_a_model_gives_the_same_bytes() {
    let sandbox = Sandbox::new();
    let outcome = sandbox.umiak(&["convert", MODEL, "-o", "new/folder.onnx"]).succeeds();
    assert!(
        outcome.stdout.is_empty()
            && outcome.stderr.lines().count() == 1
            && outcome.stderr.contains("opset 17")
    );
    for model in ["模型 1/inference", "模型 1/inference.json"] {
        let quiet = sandbox.umiak(&["convert", model, "-o", "other.onnx", "-q"]).succeeds();
        assert_eq!(quiet.stderr, "");
        assert_eq!(sandbox.read("other.onnx"), sandbox.read("new/folder.onnx"));
    }
}

#[test]
fn verbose_says_which_rules_fired_unless_they_are_off() {
    let sandbox = Sandbox::new();
    assert!(sandbox.umiak(&["convert", MODEL, "-o", "a.onnx", "-v"]).succeeds().stderr.contains("fired"));
    let plain = sandbox.umiak(&["convert", MODEL, "-o", "b.onnx", "-v", "--no-optimize"]).succeeds();
    assert!(!plain.stderr.contains("fired"));
    assert_ne!(sandbox.read("a.onnx"), sandbox.read("b.onnx"));
}

#[test]
fn a_folder_cannot_be_the_output() {
    Sandbox::new().line("convert MODEL -o MODEL").fails(1, &["is a folder"]);
}

#[test]
fn a_refusal_leaves_the_old_output() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("out.onnx"), "old").unwrap();
    let convert = |more: &[&str]| sandbox.umiak(&[&["convert", MODEL, "-o", "out.onnx"], more].concat());
    convert(&["--opset", "9"]).fails(1, &["10 to 23"]);
    convert(&["--input-shape", "x=1x1x8x8"]).fails(1, &["image"]);
    convert(&["--custom-op", "relu=Relu"]).fails(1, &["needs a domain"]);
    assert_eq!(sandbox.read("out.onnx"), b"old");
}

#[test]
fn wrong_usage_exits_with_2() {
    let sandbox = Sandbox::new();
    sandbox.umiak(&["convert", MODEL]).fails(2, &["--output"]);
    sandbox
        .umiak(&["convert", MODEL, "-o", "a.onnx", "--input-shape", "image=1xx3"])
        .fails(2, &["1x3x48x320"]);
    sandbox.umiak(&["convert", MODEL, "-o", "a.onnx", "--precision", "int4"]).fails(2, &["fp16"]);
}
