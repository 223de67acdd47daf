//! The program, as people use it.

mod build;
mod convert;
mod describe;
mod inputs;
mod names;
#[cfg(unix)]
mod outputs;
mod package;
mod quantize;
mod run;
mod verify;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use tempfile::TempDir;

/// What a run of the program left.
struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Outcome {
    /// A program that a signal ended has the status -1.
    fn of(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code().unwrap_or(-1),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    fn succeeds(self) -> Self {
        assert_eq!(self.status, 0, "{}", self.stderr);
        self
    }

    #[track_caller]
    fn fails(self, status: i32, parts: &[&str]) {
        assert_eq!(self.status, status, "{}", self.stderr);
        assert!(
            parts.iter().all(|part| self.stderr.contains(part)),
            "{parts:?} are not all in: {}",
            self.stderr
        );
    }
}

/// A folder to work in. It holds the example model as `模型 1`, its input as `image.npy`, and
/// `countdown.json`, a loop over the inputs `x` and `step`.
struct Sandbox(TempDir);

const MODEL: &str = "模型 1";
const PROGRAM: &str = env!("CARGO_BIN_EXE_umiak");

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

impl Sandbox {
    fn new() -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        std::fs::create_dir(sandbox.path(MODEL)).unwrap();
        let copy = |from: &str, to: PathBuf| std::fs::copy(repository().join(from), to).unwrap();
        for name in ["inference.json", "inference.pdiparams"] {
            copy(&format!("examples/stripes/{name}"), sandbox.path(MODEL).join(name));
        }
        copy("examples/stripes/image.npy", sandbox.path("image.npy"));
        copy("tests/data/countdown.json", sandbox.path("countdown.json"));
        sandbox
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    /// Writes a `.npy` file. `shape` is a Python tuple.
    fn write_npy(&self, name: &str, descriptor: &str, shape: &str, data: &[u8]) {
        let header = format!("{{'descr': '{descriptor}', 'fortran_order': False, 'shape': {shape}}}\n");
        let length = (header.len() as u16).to_le_bytes();
        std::fs::write(
            self.path(name),
            [b"\x93NUMPY\x01\x00", &length[..], header.as_bytes(), data].concat(),
        )
        .unwrap();
    }

    fn edit_graph(&self, from: &str, to: &str) {
        let path = self.path("模型 1/inference.json");
        std::fs::write(&path, std::fs::read_to_string(&path).unwrap().replace(from, to)).unwrap();
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.0);
        command
    }

    fn umiak(&self, words: &[impl AsRef<OsStr>]) -> Outcome {
        Outcome::of(self.command(PROGRAM).args(words).output().unwrap())
    }

    /// Runs a command line that is written as one string.
    fn line(&self, line: &str) -> Outcome {
        self.umiak(&words(line))
    }
}

/// Splits at spaces, and puts the example model for the word `MODEL`.
fn words(line: &str) -> Vec<String> {
    line.split(' ').map(|word| word.replace("MODEL", MODEL)).collect()
}
