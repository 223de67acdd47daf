//! Groups parts into rounds, which need no barrier within them.

use rustc_hash::FxHashMap;
use umiak_schedule::Buffer;

use super::part::Part;

/// Each part goes in the first round after all that write what it touches, or read what it writes.
pub fn rounds(parts: Vec<Part>) -> Vec<Vec<Part>> {
    // For each buffer, the first round in which it can be read, and in which it can be written.
    let mut free_from: FxHashMap<Buffer, (usize, usize)> = FxHashMap::default();
    let mut rounds: Vec<Vec<Part>> = Vec::new();
    for part in parts {
        let written = part.sink.destination.buffer;
        let readable = part.reads().filter_map(|view| Some(free_from.get(&view.buffer)?.0));
        let round = readable.chain(free_from.get(&written).map(|free| free.1)).max().unwrap_or(0);
        for view in part.reads() {
            let writable = &mut free_from.entry(view.buffer).or_default().1;
            *writable = (*writable).max(round + 1);
        }
        free_from.insert(written, (round + 1, round + 1));
        rounds.resize_with(rounds.len().max(round + 1), Vec::new);
        rounds[round].push(part);
    }
    rounds
}
