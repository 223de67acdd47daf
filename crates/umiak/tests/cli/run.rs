//! `umiak run`

use crate::{MODEL, Outcome, Sandbox, repository};

pub fn floats(npy: &[u8]) -> Vec<f32> {
    let start = 10 + usize::from(u16::from_le_bytes([npy[8], npy[9]]));
    npy[start..].chunks(4).map(|bytes| f32::from_le_bytes(bytes.try_into().unwrap())).collect()
}

fn gives_paddles_scores(backend: &str) {
    let sandbox = Sandbox::new();
    let expected = floats(&std::fs::read(repository().join("examples/stripes/expected.npy")).unwrap());
    std::fs::copy(sandbox.path("image.npy"), sandbox.path("a=b.npy")).unwrap();
    for input in ["image=image.npy", "image.npy", "image=a=b.npy", "a=b.npy"] {
        sandbox
            .umiak(&["run", MODEL, "--backend", backend, "--input", input, "--output-dir", "out"])
            .succeeds();
        let actual = floats(&sandbox.read("out/output_0.npy"));
        assert_eq!(actual.len(), expected.len());
        assert!(actual.iter().zip(&expected).all(|(a, e)| (a - e).abs() < 1e-5), "{actual:?}");
    }
}

fn stops_a_loop_that_never_ends(backend: &str) {
    let sandbox = Sandbox::new();
    sandbox.write_npy("x.npy", "<f4", "(1,)", &1f32.to_le_bytes());
    sandbox.write_npy("step.npy", "<f4", "(1,)", &0f32.to_le_bytes());
    let words =
        ["run", "countdown.json", "-i", "x=x.npy", "-i", "step=step.npy", "-o", "out", "--timeout", "0.2"];
    sandbox.umiak(&[&words[..], &["--backend", backend]].concat()).fails(1, &["--timeout"]);
    assert!(!sandbox.path("out").exists());
}

#[test]
fn the_cpu_gives_paddles_scores_and_stops_an_endless_loop() {
    gives_paddles_scores("cpu");
    stops_a_loop_that_never_ends("cpu");
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn onnx_runtime_gives_paddles_scores_and_stops_an_endless_loop() {
    gives_paddles_scores("onnxruntime");
    stops_a_loop_that_never_ends("onnxruntime");
}

#[test]
fn a_wrong_input_is_told_apart_by_name_type_rank_and_extent() {
    let sandbox = Sandbox::new();
    let run = |inputs: &[&str]| -> Outcome {
        let inputs = inputs.iter().flat_map(|&input| ["--input", input]);
        sandbox.umiak(&Vec::from_iter(["run", MODEL, "-o", "out"].into_iter().chain(inputs)))
    };
    sandbox.write_npy("double.npy", "<f8", "(1, 1, 8, 8)", &[0; 512]);
    sandbox.write_npy("flat.npy", "<f4", "(8, 8)", &[0; 256]);
    sandbox.write_npy("colour.npy", "<f4", "(1, 3, 8, 8)", &[0; 768]);
    run(&[]).fails(1, &["`image` is missing"]);
    run(&["x=image.npy"]).fails(1, &["no input `x`", "image: float32[?, 1, ?, ?]"]);
    run(&["image.npy", "image=image.npy"]).fails(1, &["given twice"]);
    run(&["double.npy"]).fails(1, &["float64", "convert it to float32"]);
    run(&["flat.npy"]).fails(1, &["rank is 2, not 4"]);
    run(&["colour.npy"]).fails(1, &["axis 1"]);
    run(&["image=absent.npy"]).fails(1, &["absent.npy"]);
    run(&["image=countdown.json"]).fails(1, &["countdown.json", "not a .npy file"]);
}

#[test]
fn an_input_file_is_never_overwritten() {
    let sandbox = Sandbox::new();
    std::fs::rename(sandbox.path("image.npy"), sandbox.path("output_0.npy")).unwrap();
    sandbox.umiak(&["run", MODEL, "-i", "output_0.npy", "-o", "."]).fails(1, &["is one of the inputs"]);
}
