//! `umiak quantize`, and what the other commands do with its result.

use crate::run::floats;
use crate::{MODEL, Sandbox, repository};

/// A sandbox with a folder of samples, and the model quantized as `small.umiak`.
fn quantized(flags: &[&str]) -> (Sandbox, serde_json::Value) {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("data")).unwrap();
    std::fs::copy(sandbox.path("image.npy"), sandbox.path("data/first.npy")).unwrap();
    std::fs::write(sandbox.path("data/._first.npy"), "left by macOS").unwrap();
    let words = [&["quantize", MODEL, "--data", "data", "-o", "small.umiak", "--json"], flags].concat();
    let report = serde_json::from_str(&sandbox.umiak(&words).succeeds().stdout).unwrap();
    (sandbox, report)
}

/// How far the model's scores are from those of Paddle's float model.
fn deviation(sandbox: &Sandbox, model: &str, backend: &str) -> f32 {
    sandbox
        .umiak(&["run", model, "--backend", backend, "--input", "image.npy", "--output-dir", "out"])
        .succeeds();
    let expected = floats(&std::fs::read(repository().join("examples/stripes/expected.npy")).unwrap());
    let actual = floats(&sandbox.read("out/output_0.npy"));
    assert_eq!(actual.len(), expected.len());
    actual.iter().zip(expected).map(|(a, e)| (a - e).abs()).max_by(f32::total_cmp).unwrap()
}

fn count(file: &[u8], word: &str) -> usize {
    file.windows(word.len()).filter(|window| *window == word.as_bytes()).count()
}

fn in_int8(report: &serde_json::Value) -> usize {
    report["layers"].as_array().unwrap().iter().filter(|layer| layer["quantized"] == true).count()
}

#[test]
fn each_method_gives_a_model_that_runs_and_converts() {
    for method in ["min-max", "percentile", "mse"] {
        let (sandbox, report) = quantized(&["--method", method]);
        assert_eq!(in_int8(&report), 3);
        let deviation = deviation(&sandbox, "small.umiak", "cpu");
        assert!(deviation > 0.0 && deviation < 0.02, "{method}: {deviation}");
        sandbox.umiak(&["convert", "small.umiak", "-o", "small.onnx"]).succeeds();
        assert!(count(&sandbox.read("small.onnx"), "DequantizeLinear") >= 6);
    }
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn onnx_runtime_runs_the_quantized_model() {
    assert!(deviation(&quantized(&[]).0, "small.umiak", "onnxruntime") < 0.02);
}

#[test]
fn max_error_leaves_layers_in_float() {
    let (sandbox, report) = quantized(&["--max-error", "0"]);
    assert_eq!(in_int8(&report), 0);
    assert!(report["layers"][0]["sensitivity"].as_f64().unwrap() > 0.0);
    assert!(deviation(&sandbox, "small.umiak", "cpu") < 1e-5);
}

#[test]
fn a_folder_can_be_the_output_unless_it_holds_the_float_model() {
    let (sandbox, _) = quantized(&[]);
    sandbox.umiak(&["quantize", MODEL, "--data", "data", "-o", "data"]).succeeds();
    assert_eq!(deviation(&sandbox, "data", "cpu"), deviation(&sandbox, "small.umiak", "cpu"));
    sandbox.umiak(&["quantize", MODEL, "--data", "data", "-o", MODEL]).fails(1, &["holds the float model"]);
}

#[test]
fn per_channel_steps_are_refused_below_opset_13() {
    let words = ["convert", "small.umiak", "-o", "old.onnx", "--opset", "12"];
    quantized(&[]).0.umiak(&words).fails(1, &["conv2d", "needs opset 13"]);
}

#[test]
fn the_calibration_cache_names_tensors_of_a_float_file() {
    let (sandbox, _) = quantized(&["--method", "min-max"]);
    sandbox
        .umiak(&["convert", "small.umiak", "-o", "float.onnx", "--calibration-cache", "steps.txt"])
        .succeeds();
    let (onnx, cache) = (sandbox.read("float.onnx"), String::from_utf8(sandbox.read("steps.txt")).unwrap());
    assert_eq!(count(&onnx, "uantizeLinear"), 0);
    let largest =
        floats(&sandbox.read("image.npy")).into_iter().fold(0.0f32, |largest, x| largest.max(x.abs()));
    assert!(cache.contains(&format!("\nimage: {:08x}\n", (largest / 127.0).to_bits())), "{cache}");
    assert!(cache.lines().skip(1).all(|line| count(&onnx, line.rsplit_once(": ").unwrap().0) > 0));

    sandbox
        .umiak(&["convert", MODEL, "-o", "a.onnx", "--calibration-cache", "a.txt"])
        .fails(1, &["not quantized"]);
    assert!(!sandbox.path("a.onnx").exists());
}

#[test]
fn mistakes_name_their_cause() {
    let (sandbox, _) = quantized(&[]);
    let quantize = |model, data, output| sandbox.umiak(&["quantize", model, "--data", data, "-o", output]);
    quantize(MODEL, MODEL, "a.umiak").fails(1, &["no .npy or .npz file"]);
    quantize(MODEL, "absent", "a.umiak").fails(1, &["absent"]);
    quantize(MODEL, "data", "data/first.npy").fails(1, &["one of the inputs"]);
    quantize("small.umiak", "data", "a.umiak").fails(1, &["already quantized"]);
    sandbox.write_npy("data/second.npy", "<f4", "(1,)", &[0; 4]);
    quantize(MODEL, "data", "a.umiak").fails(1, &["second.npy", "image"]);
    assert!(!sandbox.path("a.umiak").exists());
}

/// A stored model whose plan has been edited.
fn with_plan(file: &[u8], edit: impl FnOnce(&mut serde_json::Value)) -> Vec<u8> {
    let end = 20 + u64::from_le_bytes(file[12..20].try_into().unwrap()) as usize;
    let mut plan = serde_json::from_slice(&file[20..end]).unwrap();
    edit(&mut plan);
    let plan = plan.to_string();
    [&file[..12], &(plan.len() as u64).to_le_bytes(), plan.as_bytes(), &file[end..]].concat()
}

#[test]
fn what_would_silently_change_the_model_is_said() {
    let (sandbox, _) = quantized(&[]);
    let warning = |line| sandbox.line(line).succeeds().stderr;
    assert!(!warning("convert small.umiak -o a.onnx").contains("warning"));
    assert!(!warning("convert small.umiak -o a.onnx --outputs relu.22").contains("warning"));

    std::fs::copy(sandbox.path("small.umiak"), sandbox.path(MODEL).join("model.umiak")).unwrap();
    assert!(warning("convert MODEL -o a.onnx").contains("using the quantized"));
    sandbox.line("inspect small.umiak --weights image.npy").fails(1, &["holds its own weights"]);
}

#[test]
fn a_plan_that_does_not_fit_its_model_is_refused() {
    let (sandbox, _) = quantized(&[]);
    type Edit = fn(&mut serde_json::Value);
    let edits: [(Edit, &str); 3] = [
        (|plan| plan["layers"][0] = "gone".into(), "no layer `gone`"),
        (|plan| _ = plan["ranges"].as_object_mut().unwrap().remove("image"), "has no range"),
        (|plan| plan["channel_means"]["image"] = vec![0, 0].into(), "`image` with 2 channels"),
    ];
    for (edit, cause) in edits {
        std::fs::write(sandbox.path("bad.umiak"), with_plan(&sandbox.read("small.umiak"), edit)).unwrap();
        for flags in ["", " --input-shape image=1x1x16x16"] {
            sandbox.line(&format!("convert bad.umiak -o a.onnx{flags}")).fails(1, &["bad.umiak", cause]);
        }
    }
}

#[test]
fn the_worst_layers_stay_in_float_by_default_and_the_verdict_is_plain() {
    // So low a percentile clips nearly everything.
    let clipped = ["--percentile", "1"];
    let (sandbox, report) = quantized(&clipped);
    assert!(report["error"].as_f64().unwrap() <= 0.05 && in_int8(&report) < 3, "{report}");
    assert!(deviation(&sandbox, "small.umiak", "cpu") < 0.05);

    let quantize =
        |flags| sandbox.line(&format!("quantize MODEL --data data -o a.umiak{flags}")).succeeds().stderr;
    assert!(quantize("").contains("\nfit to ship"));
    assert!(quantize(" --percentile 1 --max-error inf").contains("not fit to ship: the outputs are off"));
    assert!(quantize(" --max-error 0").contains("not fit to ship: no layer"));
}

#[test]
fn a_damaged_or_newer_file_is_refused() {
    let (sandbox, _) = quantized(&[]);
    let whole = sandbox.read("small.umiak");
    let changed = |position: usize, byte: u8| [&whole[..position], &[byte], &whole[position + 1..]].concat();
    let cases = [
        (whole[..10].to_vec(), "truncated"),
        (whole[..whole.len() - 1].to_vec(), "truncated"),
        (changed(19, 0xff), "truncated"),
        (changed(8, 2), "format version 2"),
        (changed(20, b'?'), "ranges are damaged"),
        (with_plan(&whole, |plan| plan["ranges"]["image"] = (-1).into()), "`image` is out of range"),
    ];
    for (content, cause) in cases {
        std::fs::write(sandbox.path("bad.umiak"), content).unwrap();
        sandbox.umiak(&["inspect", "bad.umiak"]).fails(1, &["bad.umiak", cause]);
    }
}

/// The file is never regenerated: it stands for those that users have stored.
#[test]
fn a_file_of_format_version_1_still_opens_with_every_layer_in_int8() {
    let (sandbox, stored) = (Sandbox::new(), repository().join("tests/data/stripes-v1.umiak"));
    let stored = stored.to_str().unwrap();
    let deviation = deviation(&sandbox, stored, "cpu");
    assert!(deviation > 0.0 && deviation < 0.02, "{deviation}");
    let graph = sandbox.umiak(&["inspect", stored, "--graph"]).succeeds().stdout;
    assert!(graph.matches("= Dequantize").count() >= 6, "{graph}");
}

/// Neither file is ever regenerated. The model has a layer for most of the rules that run before quantizing.
#[test]
fn a_stored_file_gives_the_results_that_it_gave_when_it_was_written() {
    let (sandbox, data) = (Sandbox::new(), repository().join("tests/data"));
    let stored = data.join("blocks-v1.umiak");
    let input = repository().join("examples/stripes/image.npy");
    let expected = data.join("blocks-v1.npy");
    let [stored, input, expected] = [&stored, &input, &expected].map(|path| path.to_str().unwrap());
    // Its quantization error is over ten times this.
    sandbox
        .umiak(&[
            "verify",
            stored,
            "--backend",
            "reference",
            "--input",
            input,
            "--expect",
            expected,
            "--tolerance",
            "0.001",
        ])
        .succeeds();
    let graph = sandbox.umiak(&["inspect", stored, "--graph"]).succeeds().stdout;
    assert_eq!(graph.matches("= Quantize").count(), 11, "{graph}");
}
