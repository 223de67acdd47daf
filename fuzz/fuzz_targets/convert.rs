//! The whole path from the files to ONNX.
#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use umiak::{OnnxOptions, Options};

fuzz_target!(|input: &[u8]| {
    let onnx =
        umiak_fuzz::open(input).and_then(|model| model.to_onnx(&Options::default(), &OnnxOptions::default()));
    let _ = onnx.and_then(|onnx| onnx.to_bytes());
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    umiak_fuzz::mutate_graph(data, size, max_size, seed)
});
