//! `umiak build`

use crate::{MODEL, Sandbox, repository};

const RANGE: &str = "image=1x1x16x16:1x1x32x32:4x1x64x64";

fn write_paddlex_file(sandbox: &Sandbox, ranges: &str) {
    let text = format!("Hpi:\n  backend_configs:\n    tensorrt:\n      dynamic_shapes:\n        {ranges}\n");
    std::fs::write(sandbox.path(MODEL).join("inference.yml"), text).unwrap();
}

#[test]
fn the_plan_prints_and_runs_without_the_library() {
    let sandbox = Sandbox::new();
    let plan = sandbox.umiak(&["build", MODEL, "--print-layers"]).succeeds().stdout;
    assert!(plan.starts_with("t0 = input \"image\" float32[?, 1, ?, ?]") && plan.contains("= Convolution("));
    let expected = repository().join("examples/stripes/expected.npy");
    let verify = ["verify", MODEL, "--backend", "tensorrt-plan", "-i", "image.npy", "--expect"];
    sandbox.umiak(&[&verify[..], &[expected.to_str().unwrap()]].concat()).succeeds();
}

#[test]
fn mistakes_in_ranges_are_refused_before_anything_is_written() {
    let sandbox = Sandbox::new();
    let build = |flags: &[&str]| sandbox.umiak(&[&["build", MODEL, "-o", "a.engine"], flags].concat());
    build(&[]).fails(1, &["--shape image=1x1x32x32:"]);
    build(&["--shape", "image=4x1x16x16:4x1x16x16:1x1x16x16"]).fails(1, &["`image`", "MIN is above MAX"]);
    build(&["--shape", "image=1x1x16x16:4x1x64x64"]).fails(2, &["MIN:OPT:MAX"]);
    build(&["--shape", RANGE, "--ranges", "absent.yml"]).fails(1, &["absent.yml"]);
    write_paddlex_file(&sandbox, "img: [[1, 1, 8, 8], [1, 1, 8, 8], [1, 1, 9, 9]]");
    build(&[]).fails(1, &["only for `img`", "--shape image="]);
    write_paddlex_file(&sandbox, "image: [[1, 1, 8, 8], [1, 1, 9, 9], [1, 1, 8, 8]]");
    build(&[]).fails(1, &["inference.yml", "the order is MIN:OPT:MAX"]);
    assert!(!sandbox.path("a.engine").exists());
}

#[test]
#[cfg(not(feature = "tensorrt"))]
fn a_build_without_the_feature_says_how_to_get_it() {
    Sandbox::new()
        .umiak(&["build", MODEL, "-o", "a.engine", "--shape", RANGE])
        .fails(1, &["--features tensorrt"]);
}

#[test]
#[cfg(feature = "tensorrt")]
#[ignore = "needs TensorRT"]
fn ranges_come_from_flags_or_from_either_file() {
    let sandbox = Sandbox::new();
    let build = |flags: &[&str]| {
        let outcome = sandbox.umiak(&[&["build", MODEL, "-o", "a.engine", "-v"], flags].concat()).succeeds();
        assert_eq!(&sandbox.read("a.engine")[1..4], b"trt");
        let range = "`image` ranges from [1, 1, 16, 16] to [4, 1, 64, 64], and is tuned for [1, 1, 32, 32]";
        assert!(outcome.stderr.contains(range), "{}", outcome.stderr);
        outcome.stderr
    };
    write_paddlex_file(&sandbox, "image: [[1, 1, 16, 16], [1, 1, 32, 32], [4, 1, 64, 64]]");
    assert!(build(&[]).contains("inference.yml"));
    assert!(!build(&["--shape", RANGE, "--precision", "fp16"]).contains("inference.yml"));

    let collected = r#"shape_range_info {
        name: "image" min_shape: [1, 1, 16, 16] max_shape: [4, 1, 64, 64] opt_shape: [1, 1, 32, 32] }"#;
    std::fs::write(sandbox.path("tuned.pbtxt"), collected).unwrap();
    assert!(build(&["--ranges", "tuned.pbtxt"]).contains("tuned.pbtxt"));
    let overwrite = sandbox.umiak(&["build", MODEL, "-o", "tuned.pbtxt", "--ranges", "tuned.pbtxt"]);
    overwrite.fails(1, &["is one of the inputs"]);
}
