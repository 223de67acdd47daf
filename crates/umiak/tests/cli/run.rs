//! `umiak run`

use crate::{MODEL, Sandbox, repository};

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

/// With `x.npy` and `step.npy`, the loop of `countdown.json` never ends.
fn with_endless_inputs() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write_npy("x.npy", "<f4", "(1,)", &1f32.to_le_bytes());
    sandbox.write_npy("step.npy", "<f4", "(1,)", &0f32.to_le_bytes());
    sandbox
}

fn stops_a_loop_that_never_ends(backend: &str) {
    let sandbox = with_endless_inputs();
    let words =
        ["run", "countdown.json", "-i", "x=x.npy", "-i", "step=step.npy", "-o", "out", "--timeout", "0.2"];
    sandbox.umiak(&[&words[..], &["--backend", backend]].concat()).fails(1, &["--timeout"]);
    assert!(!sandbox.path("out").exists());
}

#[test]
fn the_cpu_gives_paddles_scores_and_stops_an_endless_loop() {
    gives_paddles_scores("cpu");
    stops_a_loop_that_never_ends("cpu");
    stops_a_loop_that_never_ends("tensorrt-plan");
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn onnx_runtime_gives_paddles_scores_and_stops_an_endless_loop() {
    gives_paddles_scores("onnxruntime");
    stops_a_loop_that_never_ends("onnxruntime");
}

#[test]
fn every_command_that_runs_a_model_takes_a_timeout() {
    let sandbox = with_endless_inputs();
    for command in ["verify", "bench"] {
        let line = format!("{command} countdown.json -i x=x.npy -i step=step.npy --timeout 0.1");
        sandbox.line(&line).fails(1, &["ran past --timeout"]);
    }
    sandbox.write_npy("large.npy", "<f4", "(1, 1, 1024, 1024)", &vec![1; 4 << 20]);
    sandbox.line("quantize MODEL --data large.npy -o a.umiak --timeout 0").fails(1, &["ran past --timeout"]);
    sandbox.line("verify MODEL --timeout 1e9").succeeds();
    sandbox.line("verify MODEL --timeout soon").fails(2, &["number of seconds"]);
}

#[test]
#[cfg(unix)]
fn ctrl_c_stops_an_endless_loop() {
    use crate::{Outcome, PROGRAM, words};

    for timeout in ["", " --timeout 1000"] {
        let sandbox = with_endless_inputs();
        assert!(sandbox.command("mkfifo").arg("pipe").status().unwrap().success());
        let line = format!("run countdown.json -i x=pipe -i step=step.npy -o out{timeout}");
        let mut command = sandbox.command(PROGRAM);
        let child = command.args(words(&line)).stderr(std::process::Stdio::piped()).spawn().unwrap();
        // This waits for the program to read, by when it handles the signal.
        std::fs::write(sandbox.path("pipe"), sandbox.read("x.npy")).unwrap();
        sandbox.command("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap();
        Outcome::of(child.wait_with_output().unwrap()).fails(130, &[]);
        assert!(!sandbox.path("out").exists());
    }
}
