//! The reader of weights, under an undamaged graph.
#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target};

fuzz_target!(|input: &[u8]| {
    let _ = umiak_fuzz::open(input);
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, _seed: u32| {
    umiak_fuzz::mutate_weights(data, size, max_size)
});
