//! The reader of protobuf graphs.
#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target};

fuzz_target!(|graph: &[u8]| {
    let _ = umiak_paddle::Program::from_bytes(graph.to_vec().into(), None);
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    umiak_fuzz::mutate_graph(data, size, max_size, seed)
});
