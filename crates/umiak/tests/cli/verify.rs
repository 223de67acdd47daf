//! `umiak verify`

use std::io::Write;

use crate::{Sandbox, repository};

#[test]
fn no_tolerance_lets_another_shape_pass() {
    let sandbox = Sandbox::new();
    sandbox.line("verify MODEL -i image.npy --expect image.npy --tolerance inf").fails(1, &["outside"]);
    sandbox.line("verify MODEL --tolerance nan").fails(1, &["zero or more"]);
}

#[test]
fn an_output_without_an_expected_result_is_pointed_out() {
    let sandbox = Sandbox::new();
    let mut archive = zip::ZipWriter::new(std::fs::File::create(sandbox.path("expected.npz")).unwrap());
    archive.start_file("softmax.33.npy", zip::write::SimpleFileOptions::default()).unwrap();
    archive.write_all(&std::fs::read(repository().join("examples/stripes/expected.npy")).unwrap()).unwrap();
    archive.finish().unwrap();

    let verify = "verify MODEL -i image.npy --expect expected.npz";
    let outcome = sandbox.line(&format!("{verify} --outputs relu.22,softmax.33")).succeeds();
    assert!(outcome.stderr.contains("not checked: relu.22\n"), "{}", outcome.stderr);
    sandbox.line(verify).fails(1, &["no expected result", "fetch_name_0"]);
}
