//! What the fuzz targets share: how one input holds a whole model, and how it is mutated.

mod protobuf;
mod tree;

use fastrand::Rng;
use umiak_ir::Result;
use umiak_paddle::Program;

/// What stands between the graph and the weights in an input. `run` writes it too.
const SEPARATOR: &[u8] = b"<weights>";

fn graph_end(input: &[u8]) -> usize {
    memchr::memmem::find(input, SEPARATOR).unwrap_or(input.len())
}

fn weights_start(input: &[u8]) -> usize {
    input.len().min(graph_end(input) + SEPARATOR.len())
}

/// Reads an input as a model.
pub fn open(input: &[u8]) -> Result<Program> {
    let (graph, weights) = (&input[..graph_end(input)], &input[weights_start(input)..]);
    Program::from_bytes(graph.to_vec().into(), Some(weights.to_vec().into()))
}

/// Mutates the graph at the start of `data[..size]` so that it stays well formed, and returns the new
/// size. One time in eight, or if the graph does not parse, libFuzzer mutates the bytes instead.
pub fn mutate_graph(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let mut random = Rng::with_seed(seed.into());
    let (graph, rest) = data[..size].split_at(graph_end(&data[..size]));
    let is_json = graph.starts_with(b"{");
    let tree = if is_json { serde_json::from_slice(graph).ok() } else { protobuf::decode(graph, 0) };
    if let Some(mut tree) = tree.filter(|_| random.u8(..8) > 0) {
        tree::mutate(&mut tree, &mut random);
        let graph = if is_json { tree.to_string().into_bytes() } else { protobuf::encode(&tree) };
        let mutated = [&graph, rest].concat();
        if mutated.len() <= max_size {
            data[..mutated.len()].copy_from_slice(&mutated);
            return mutated.len();
        }
    }
    libfuzzer_sys::fuzzer_mutate(data, size, max_size)
}

/// Mutates the bytes of the weights alone, and returns the new size.
pub fn mutate_weights(data: &mut [u8], size: usize, max_size: usize) -> usize {
    let start = weights_start(&data[..size]);
    match max_size.checked_sub(start) {
        Some(room @ 1..) => start + libfuzzer_sys::fuzzer_mutate(&mut data[start..], size - start, room),
        _ => size.min(max_size),
    }
}
