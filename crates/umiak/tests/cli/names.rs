//! Names from a model stay text, wherever they are shown.

use crate::Sandbox;

/// Clears the screen in two ways, reverses the text, and starts a line of its own. As JSON.
const HOSTILE: &str = r"\u001b[2J\u009b2J\u202e\u2067\nforged";

#[track_caller]
fn shows_it_escaped(sandbox: &Sandbox, lines: &[&str]) {
    for line in lines {
        let outcome = sandbox.line(line);
        let text = outcome.stdout + &outcome.stderr;
        assert!(text.contains("[2J") && (0..=1).contains(&outcome.status), "{line}: {text}");
        assert!(!text.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\u{2067}']), "{line}: {text:?}");
        assert!(!text.contains("\nforged"), "{line}: {text}");
    }
}

#[test]
fn the_name_of_an_input() {
    let sandbox = Sandbox::new();
    sandbox.edit_graph("\"image\"", &format!("\"{HOSTILE}\""));
    sandbox.write_npy("flat.npy", "<f4", "(1,)", &[0; 4]);
    let lines = [
        "inspect MODEL",
        "inspect MODEL --json",
        "inspect MODEL --graph",
        "convert MODEL -o a.onnx --input-shape x=1",
        "build MODEL --print-layers",
        "build MODEL -o a.engine",
        "run MODEL -o out",
        "bench MODEL -i image.npy --seconds 0",
        "bench MODEL -i image.npy --seconds 0 --json",
        "verify MODEL",
        "verify MODEL --json",
        "quantize MODEL --data flat.npy -o a.umiak",
    ];
    shows_it_escaped(&sandbox, &lines);
}

#[test]
fn the_name_of_an_output() {
    let sandbox = Sandbox::new();
    sandbox.edit_graph("fetch_name_0", HOSTILE);
    let lines = [
        "inspect MODEL",
        "build MODEL --print-layers",
        "run MODEL -i image.npy -o out",
        "verify MODEL -i image.npy --expect image.npy",
    ];
    shows_it_escaped(&sandbox, &lines);

    sandbox.line("package MODEL -o models --name net").succeeds();
    let config = String::from_utf8(sandbox.read("models/net/config.pbtxt")).unwrap();
    assert!(config.contains(r#"name: "\x1b[2J\xc2\x9b2J\xe2\x80\xae\xe2\x81\xa7\nforged""#), "{config}");
}

#[test]
fn a_name_in_a_warning() {
    let sandbox = Sandbox::new();
    let graph = String::from_utf8(sandbox.read("countdown.json")).unwrap();
    std::fs::write(sandbox.path("countdown.json"), graph.replace("\"step\"", &format!("\"{HOSTILE}\"")))
        .unwrap();
    shows_it_escaped(&sandbox, &["package countdown.json -o models --name net"]);
}

#[test]
fn the_name_of_an_operator() {
    let sandbox = Sandbox::new();
    sandbox.edit_graph("1.relu", &format!("1.{HOSTILE}"));
    shows_it_escaped(&sandbox, &["inspect MODEL", "inspect MODEL --json", "convert MODEL -o a.onnx"]);
}
