//! Builds mock libraries, and runs a test in a process that sees only them.

use std::env;
use std::path::Path;
use std::process::Command;

const IS_CHILD: &str = "UMIAK_TEST_IS_MOCKED";

#[derive(Clone, Copy)]
pub struct Machine {
    /// As in 12040 for CUDA 12.4.
    pub driver: u32,
    pub capability: u32,
    pub has_pools: bool,
    pub kernels_work: bool,
    /// The major and minor version in each folder of the search path.
    pub nvrtcs: &'static [(u32, u32)],
}

pub const H100: Machine =
    Machine { driver: 13000, capability: 90, has_pools: true, kernels_work: true, nvrtcs: &[(13, 0)] };

fn compile(source: &str, library: &Path, macros: &[(&str, u32)]) {
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-w", "-xc", source, "-ldl", "-o"]).arg(library);
    cc.arg(format!("-Wl,-soname,{}", library.file_name().unwrap().display()));
    cc.args(macros.iter().map(|(name, value)| format!("-D{name}={value}")));
    assert!(cc.status().unwrap().success());
}

impl Machine {
    /// Libraries are loaded once for each process, so this starts the calling test again in a new one.
    pub fn run(self, test: impl FnOnce()) {
        if env::var_os(IS_CHILD).is_some() {
            return test();
        }
        let root = tempfile::tempdir().unwrap();
        let driver = [
            ("VERSION", self.driver),
            ("CAPABILITY", self.capability),
            ("POOLS", self.has_pools.into()),
            ("STEP", self.kernels_work.into()),
        ];
        compile("tests/mocked/driver.c", &root.path().join("libcuda.so.1"), &driver);
        let mut folders = vec![root.path().to_owned()];
        for &(major, minor) in self.nvrtcs {
            let folder = root.path().join(format!("{major}.{minor}"));
            std::fs::create_dir(&folder).unwrap();
            let newest = if (major, minor) < (12, 8) { 90 } else { 120 };
            let macros = [("MAJOR", major), ("MINOR", minor), ("NEWEST", newest)];
            compile("tests/mocked/nvrtc.c", &folder.join(format!("libnvrtc.so.{major}")), &macros);
            compile("/dev/null", &folder.join(format!("libnvrtc-builtins.so.{major}.{minor}")), &[]);
            folders.push(folder);
        }
        let output = Command::new(env::current_exe().unwrap())
            .args(["--exact", std::thread::current().name().unwrap()])
            .env_clear()
            .env(IS_CHILD, "1")
            .env("UMIAK_LIBRARY_PATH", env::join_paths(folders).unwrap())
            .output()
            .unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && report.contains("1 passed"), "{}: {report}", output.status);
    }
}
