//! The commands that only print: `inspect`, `ops` and `completions`.

use serde_json::{Value, json};

use crate::{MODEL, Sandbox, repository};

fn report(sandbox: &Sandbox, words: &[&str]) -> Value {
    serde_json::from_str(&sandbox.umiak(words).succeeds().stdout).unwrap()
}

#[test]
fn inspect_gives_the_signature_with_and_without_weights() {
    let sandbox = Sandbox::new();
    let fixed = report(&sandbox, &["inspect", MODEL, "--json", "--input-shape", "image=[2, 1, -1, 16]"]);
    assert_eq!(fixed["inputs"], json!([{"name": "image", "dtype": "float32", "shape": [2, 1, null, 16]}]));
    assert_eq!(fixed["outputs"][0]["shape"], json!([2, 3]));
    assert_eq!((&fixed["format"], &fixed["operators"]["conv2d"]), (&json!("pir"), &json!(2)));

    std::fs::remove_file(sandbox.path("模型 1/inference.pdiparams")).unwrap();
    let bare = report(&sandbox, &["inspect", MODEL, "--json"]);
    assert_eq!((&bare["has_weights"], &bare["lowest_opset"]), (&json!(false), &json!(10)));
}

#[test]
fn inspect_says_whether_a_model_is_quantized() {
    let (sandbox, stored) = (Sandbox::new(), repository().join("tests/data/stripes-v1.umiak"));
    assert_eq!(report(&sandbox, &["inspect", MODEL, "--json"])["is_quantized"], false);
    assert_eq!(report(&sandbox, &["inspect", stored.to_str().unwrap(), "--json"])["is_quantized"], true);
}

#[test]
fn inspect_lists_an_unknown_operator_for_each_back_end() {
    let sandbox = Sandbox::new();
    sandbox.edit_graph("1.relu", "1.mystery");
    let found = report(&sandbox, &["inspect", MODEL, "--json"]);
    assert!(found["unsupported"].as_object().unwrap().values().all(|list| list[0]["operator"] == "mystery"));

    let passed =
        report(&sandbox, &["inspect", MODEL, "--json", "--custom-op", "mystery=com.example.Mystery"]);
    assert_eq!(passed["unsupported"]["onnx"], json!([]));
    assert_eq!(passed["unsupported"]["cpu"][0]["operator"], "mystery");
}

#[test]
fn ops_filters_by_name() {
    let sandbox = Sandbox::new();
    let listed = report(&sandbox, &["ops", "affine_channel", "--json"]);
    assert_eq!(listed[0]["backends"]["onnx"]["level"], "yes");
    sandbox.umiak(&["ops", "mystery"]).fails(1, &["mystery"]);
}

#[test]
fn completions_know_the_flags() {
    assert!(Sandbox::new().umiak(&["completions", "bash"]).succeeds().stdout.contains("--input-shape"));
}
