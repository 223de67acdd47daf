//! Places working buffers in one arena, so that those which are never live together share memory.

use std::cmp::Reverse;
use std::ops::{Range, RangeInclusive};

const ALIGNMENT: usize = 256;

/// A buffer's size, and the steps from its first use to its last.
pub struct Lifetime {
    pub bytes: usize,
    pub steps: RangeInclusive<usize>,
}

/// The offset of each buffer, and the size of the arena. Larger buffers choose first, and each takes the lowest gap.
pub fn place(lifetimes: &[Lifetime]) -> (Vec<usize>, usize) {
    let mut by_size: Vec<_> = (0..lifetimes.len()).collect();
    by_size.sort_by_key(|&buffer| Reverse(lifetimes[buffer].bytes));
    let mut offsets = vec![0; lifetimes.len()];
    // Sorted by offset.
    let mut placed: Vec<(Range<usize>, &RangeInclusive<usize>)> = Vec::new();
    for buffer in by_size {
        let Lifetime { bytes, steps } = &lifetimes[buffer];
        let bytes = bytes.max(&1).next_multiple_of(ALIGNMENT);
        let rivals =
            placed.iter().filter(|(_, other)| other.start() <= steps.end() && steps.start() <= other.end());
        let mut offset = 0;
        for (taken, _) in rivals {
            if offset + bytes <= taken.start {
                break;
            }
            offset = offset.max(taken.end);
        }
        offsets[buffer] = offset;
        placed.insert(
            placed.partition_point(|(taken, _)| taken.start < offset),
            (offset..offset + bytes, steps),
        );
    }
    (offsets, placed.iter().map(|(taken, _)| taken.end).max().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_needs_two_buffers() {
        let chain: Vec<_> = (0..10).map(|step| Lifetime { bytes: 1024, steps: step..=step + 1 }).collect();
        assert_eq!(place(&chain).1, 2048);
    }

    #[test]
    fn buffers_that_are_live_together_never_overlap() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut lifetime = |_| {
            let first = random.usize(..40);
            Lifetime { bytes: random.usize(1..5000), steps: first..=first + random.usize(..8) }
        };
        let lifetimes: Vec<_> = (0..100).map(&mut lifetime).collect();
        let (offsets, size) = place(&lifetimes);
        for step in 0..50 {
            let live = lifetimes.iter().zip(&offsets).filter(|(lifetime, _)| lifetime.steps.contains(&step));
            let mut spans: Vec<_> =
                live.map(|(lifetime, &offset)| (offset, offset + lifetime.bytes)).collect();
            spans.sort();
            assert!(spans.windows(2).all(|pair| pair[0].1 <= pair[1].0));
            assert!(spans.iter().all(|span| span.0 % ALIGNMENT == 0 && span.1 <= size));
        }
    }
}
