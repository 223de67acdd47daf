//! No command harms an input or an earlier result.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{FileTypeExt, symlink};
use std::path::{Path, PathBuf};

use crate::{Outcome, PROGRAM, Sandbox, repository, words};

const GRAPH: &str = "MODEL/inference.json";
const WEIGHTS: &str = "MODEL/inference.pdiparams";

/// Every file below `folder`, but for the hidden ones that are never read.
fn visible_files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in folder.read_dir().unwrap().map(Result::unwrap) {
        match entry.path() {
            _ if entry.file_name().to_string_lossy().starts_with('.') => {}
            path if path.is_dir() => files.extend(visible_files(&path)),
            path => files.extend([(path.clone(), fs::read(path).unwrap())]),
        }
    }
    files
}

fn with_quantized_model() -> Sandbox {
    let sandbox = Sandbox::new();
    fs::copy(repository().join("tests/data/stripes-v1.umiak"), sandbox.path("int8.umiak")).unwrap();
    sandbox
}

#[test]
fn no_spelling_of_an_input_is_overwritten() {
    let sandbox = with_quantized_model();
    fs::write(sandbox.path("ranges.yml"), "").unwrap();
    let before = visible_files(sandbox.0.path());
    let commands: [(&str, &[&str]); 6] = [
        ("convert MODEL --precision fp16 --sample image.npy -o", &[GRAPH, WEIGHTS, "image.npy"]),
        ("convert MODEL --external-data -o", &[WEIGHTS]),
        ("convert int8.umiak -o a.onnx --calibration-cache", &["int8.umiak"]),
        ("build MODEL --sample image.npy --ranges ranges.yml -o", &[WEIGHTS, "image.npy", "ranges.yml"]),
        ("bench MODEL --sample image.npy --trace", &[GRAPH, "image.npy"]),
        ("quantize MODEL --data image.npy -o", &[GRAPH, "image.npy"]),
    ];
    for (command, inputs) in commands {
        for input in inputs {
            let target = sandbox.path(&words(input)[0]);
            symlink(&target, sandbox.path("soft")).unwrap();
            fs::hard_link(&target, sandbox.path("hard")).unwrap();
            for output in [*input, "soft", "hard", &format!("absent/../{input}")] {
                sandbox.line(&format!("{command} {output}")).fails(1, &["is one of the inputs"]);
            }
            ["soft", "hard"].iter().for_each(|link| fs::remove_file(sandbox.path(link)).unwrap());
        }
    }
    assert!(visible_files(sandbox.0.path()) == before);
}

#[test]
fn no_input_in_an_output_folder_is_overwritten() {
    for (line, file) in [
        ("run MODEL -i out/output_0.npy -o absent/../out", "out/output_0.npy"),
        ("run MODEL -i image.npy --precision fp16 --sample out/output_0.npy -o out", "out/output_0.npy"),
        ("package MODEL --sample out/net/config.pbtxt -o out --name net", "out/net/config.pbtxt"),
        ("package MODEL --sample out/net/1/model.onnx -o out --name net", "out/net/1/model.onnx"),
    ] {
        let sandbox = Sandbox::new();
        fs::create_dir_all(sandbox.path("out/net/1")).unwrap();
        fs::copy(sandbox.path("image.npy"), sandbox.path(file)).unwrap();
        sandbox.line(line).fails(1, &["is one of the inputs"]);
        assert_eq!(sandbox.read(file), sandbox.read("image.npy"));
    }
}

#[test]
fn two_outputs_cannot_share_a_file() {
    let sandbox = with_quantized_model();
    symlink(".", sandbox.path("here")).unwrap();
    sandbox.line("convert int8.umiak -o a --calibration-cache here/a").fails(1, &["different paths"]);
}

#[test]
fn a_pipe_is_not_replaced_by_a_file() {
    let sandbox = Sandbox::new();
    assert!(sandbox.command("mkfifo").arg("pipe").status().unwrap().success());
    sandbox.line("convert MODEL -o pipe").fails(1, &["a device or a pipe"]);
    assert!(sandbox.path("pipe").metadata().unwrap().file_type().is_fifo());
}

/// Runs a command that can write only one block to each file. Past that the system kills it, or else
/// fails the write as a full disk does.
fn with_little_room(sandbox: &Sandbox, line: &str, is_killed: bool) -> Outcome {
    let trap = if is_killed { "" } else { "trap '' XFSZ;" };
    let script = format!("{trap} ulimit -c 0; ulimit -f 1; exec \"$0\" \"$@\"");
    Outcome::of(sandbox.command("sh").args(["-c", &script, PROGRAM]).args(words(line)).output().unwrap())
}

/// The flags in `change` give other contents to every file.
fn survives_a_full_disk_and_a_kill(line: &str, change: &str) {
    let sandbox = with_quantized_model();
    sandbox.line(line).succeeds();
    let (before, line) = (visible_files(sandbox.0.path()), format!("{line} {change}"));

    with_little_room(&sandbox, &line, false).fails(1, &["cannot write"]);
    let left = sandbox.command("find").args([".", "-name", "*.partial"]).output().unwrap().stdout;
    assert!(left.is_empty(), "{line}");
    with_little_room(&sandbox, &line, true).fails(-1, &[]);
    assert!(visible_files(sandbox.0.path()) == before, "{line}");
}

#[test]
fn a_full_disk_or_a_kill_leaves_the_old_results() {
    for (line, change) in [
        ("convert MODEL -o a.onnx", "--precision fp16"),
        ("convert MODEL -o a.onnx --external-data", "--precision fp16"),
        ("convert int8.umiak -o a.onnx --calibration-cache a.cache", "--outputs hardswish.27"),
        // The first of the two outputs fits.
        ("run MODEL -i image.npy -o out --outputs softmax.33,relu.22", "--precision fp16"),
        ("bench MODEL -i image.npy --seconds 0 --trace trace.json", "--no-optimize"),
        ("quantize MODEL --data image.npy -o a.umiak", "--method min-max"),
        // So does the config.
        ("package MODEL -o models --name net", "--outputs relu.22"),
    ] {
        survives_a_full_disk_and_a_kill(line, change);
    }
}

#[test]
#[cfg(feature = "tensorrt")]
#[ignore = "needs TensorRT"]
fn a_full_disk_or_a_kill_leaves_the_old_engine() {
    survives_a_full_disk_and_a_kill(
        "build MODEL -o a.engine --input-shape image=1x1x8x8",
        "--precision fp16",
    );
}

#[test]
fn a_failed_package_leaves_no_folder_for_triton_to_load() {
    let sandbox = Sandbox::new();
    with_little_room(&sandbox, "package MODEL -o models --name net", false).fails(1, &["cannot write"]);
    assert!(!sandbox.path("models/net").exists());
}

#[test]
fn of_two_conversions_at_once_one_wins_with_its_own_data() {
    let sandbox = Sandbox::new();
    let lines = ["fp32", "fp16"]
        .map(|precision| format!("convert MODEL -q -o out/a.onnx --external-data --precision {precision}"));
    let alone = lines.each_ref().map(|line| {
        sandbox.line(line).succeeds();
        visible_files(&sandbox.path("out"))
    });
    assert!(alone[0] != alone[1] && alone[0].len() == 2);
    for _ in 0..10 {
        let children =
            lines.each_ref().map(|line| sandbox.command(PROGRAM).args(words(line)).spawn().unwrap());
        assert!(children.map(|mut child| child.wait().unwrap().success()) == [true; 2]);
        assert!(alone.contains(&visible_files(&sandbox.path("out"))));
    }
}

#[test]
fn a_replaced_file_keeps_its_mode() {
    use std::os::unix::fs::PermissionsExt;

    for (line, file) in [
        ("convert MODEL -o out/a.onnx", "out/a.onnx"),
        ("convert MODEL -o out/a.onnx --external-data", "out/a.onnx"),
        ("run MODEL -i image.npy -o out", "out/output_0.npy"),
        ("quantize MODEL --data image.npy -o out/a.umiak", "out/a.umiak"),
    ] {
        let sandbox = Sandbox::new();
        fs::create_dir(sandbox.path("out")).unwrap();
        fs::write(sandbox.path(file), "old").unwrap();
        fs::set_permissions(sandbox.path(file), fs::Permissions::from_mode(0o600)).unwrap();
        sandbox.line(line).succeeds();
        for path in visible_files(&sandbox.path("out")).keys() {
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{line}: {path:?}");
        }
    }
}
