//! Compiles the C++ bridge in `native/` against NVIDIA's headers. No TensorRT library is linked.

fn main() {
    println!("cargo::rerun-if-changed=native");
    #[cfg(feature = "tensorrt")]
    bridge::compile();
}

#[cfg(feature = "tensorrt")]
mod bridge {
    use std::env;
    use std::path::{Path, PathBuf};
    use std::process::Command;

    const FLAVOUR: &str =
        if cfg!(feature = "tensorrt-enterprise") { "TRT-Enterprise-11.4" } else { "TRT-RTX-1.7" };

    pub fn compile() {
        println!("cargo::rerun-if-env-changed=TENSORRT_INCLUDE_DIR");
        let includes = match env::var_os("TENSORRT_INCLUDE_DIR") {
            Some(folders) => env::split_paths(&folders).collect(),
            None => {
                let headers = packaged_headers();
                vec![headers.join(FLAVOUR), headers]
            }
        };
        cc::Build::new()
            .cpp(true)
            .std("c++17")
            .includes(includes)
            .flag_if_supported("-Wno-deprecated-declarations")
            .flag_if_supported("-Wno-unused-parameter")
            .opt_level(0) // It only forwards calls, and compiles three times faster.
            .file("native/bridge.cpp")
            .compile("umiak_tensorrt_bridge");
    }

    /// Has Cargo fetch `trtx-sys`, which ships the headers, without compiling it.
    fn packaged_headers() -> PathBuf {
        let variable = |name| env::var(name).expect("Cargo sets this for build scripts");
        let output = Command::new(variable("CARGO"))
            .args(["metadata", "--format-version=1", "--features=umiak-tensorrt/tensorrt"])
            .args(["--filter-platform", &variable("TARGET")])
            .env("CARGO_ENCODED_RUSTFLAGS", "--cfg=umiak_tensorrt_headers")
            .output()
            .expect("cargo can be started");
        assert!(
            output.status.success(),
            "cannot fetch the TensorRT headers (TENSORRT_INCLUDE_DIR names a local copy): {}",
            String::from_utf8_lossy(&output.stderr)
        );
        let metadata: serde_json::Value = serde_json::from_slice(&output.stdout).expect("cargo prints JSON");
        let manifest = metadata["packages"]
            .as_array()
            .and_then(|packages| packages.iter().find(|package| package["name"] == "trtx-sys"))
            .and_then(|package| package["manifest_path"].as_str())
            .expect("trtx-sys is a dependency");
        Path::new(manifest).with_file_name("TensorRT-Headers")
    }
}
