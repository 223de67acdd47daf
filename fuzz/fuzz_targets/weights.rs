//! The reader of weights, under an undamaged graph.
#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

fuzz_target!(|input: &[u8]| {
    let _ = umiak_fuzz::open(input);
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, _seed: u32| {
    let start = umiak_fuzz::weights_start(&data[..size]);
    match max_size.checked_sub(start) {
        Some(room @ 1..) => start + fuzzer_mutate(&mut data[start..], size - start, room),
        _ => size.min(max_size),
    }
});
