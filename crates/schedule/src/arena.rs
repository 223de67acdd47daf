//! Places working buffers in one arena, so that those which are never live together share memory.

use std::cmp::Reverse;
use std::ops::{Range, RangeInclusive};

use crate::size::Size;
use crate::storage::Home;
use crate::task::Schedule;
use crate::view::Buffer;

pub struct Arena {
    /// In bytes, for each working buffer whose home it is.
    pub offsets: Vec<Size>,
    pub bytes: Size,
}

/// A buffer's size, and the tasks from its first use to its last.
pub struct Lifetime {
    pub bytes: Size,
    pub tasks: RangeInclusive<usize>,
}

impl Arena {
    /// Every offset is a multiple of this.
    pub const ALIGNMENT: usize = 256;

    pub fn place<W>(schedule: &Schedule<W>) -> Self {
        let working = &schedule.storage.working;
        let mut lifetimes: Vec<Option<Lifetime>> = working.iter().map(|_| None).collect();
        for (time, task) in schedule.tasks.iter().enumerate() {
            for view in task.reads().chain(task.writes()) {
                if let Buffer::Working(index) = view.buffer
                    && working[index].home == Home::Arena
                {
                    let first = lifetimes[index].as_ref().map_or(time, |earlier| *earlier.tasks.start());
                    let bytes = working[index].bytes().next_multiple_of(Self::ALIGNMENT);
                    lifetimes[index] = Some(Lifetime { bytes, tasks: first..=time });
                }
            }
        }
        Self::pack(&lifetimes)
    }

    /// The buffers are stacked as suits the traced size. At any size, each then starts where the highest of its
    /// rivals below it ends, so none overlap.
    pub fn pack(lifetimes: &[Option<Lifetime>]) -> Self {
        let mut arena = Self { offsets: vec![0.into(); lifetimes.len()], bytes: 0.into() };
        let mut below: Vec<(&Lifetime, Size)> = Vec::new();
        for (buffer, lifetime) in stacking_order(lifetimes) {
            let rivals = below.iter().filter(|(other, _)| other.meets(lifetime));
            let offset = rivals.map(|&(_, end)| end).reduce(Size::max).unwrap_or(0.into());
            arena.offsets[buffer] = offset;
            arena.bytes = arena.bytes.max(offset + lifetime.bytes);
            below.push((lifetime, offset + lifetime.bytes));
        }
        arena
    }
}

impl Lifetime {
    fn meets(&self, other: &Self) -> bool {
        self.tasks.start() <= other.tasks.end() && other.tasks.start() <= self.tasks.end()
    }
}

/// The buffers from the lowest to the highest, if larger ones choose first and each takes the lowest gap.
fn stacking_order(lifetimes: &[Option<Lifetime>]) -> Vec<(usize, &Lifetime)> {
    let mut by_size: Vec<_> = lifetimes
        .iter()
        .enumerate()
        .filter_map(|(buffer, lifetime)| Some((buffer, lifetime.as_ref()?)))
        .collect();
    by_size.sort_by_key(|(_, lifetime)| Reverse(lifetime.bytes.sample()));
    // Sorted by offset.
    let mut placed: Vec<(Range<i64>, usize, &Lifetime)> = Vec::new();
    for (buffer, lifetime) in by_size {
        let (bytes, mut offset) = (lifetime.bytes.sample(), 0i64);
        for (taken, ..) in placed.iter().filter(|(.., other)| other.meets(lifetime)) {
            if offset.saturating_add(bytes) <= taken.start {
                break;
            }
            offset = offset.max(taken.end);
        }
        let position = placed.partition_point(|(taken, ..)| taken.start < offset);
        placed.insert(position, (offset..offset.saturating_add(bytes), buffer, lifetime));
    }
    placed.into_iter().map(|(_, buffer, lifetime)| (buffer, lifetime)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::size::{Sizes, trace};

    #[test]
    fn a_chain_needs_two_buffers() {
        let link = |task| Some(Lifetime { bytes: 1024.into(), tasks: task..=task + 1 });
        assert!(Arena::pack(&Vec::from_iter((0..10).map(link))).bytes.is(2048));
    }

    #[test]
    fn buffers_that_are_live_together_overlap_at_no_size() {
        let mut random = fastrand::Rng::with_seed(2);
        let lifetime = |buffer| {
            let first = random.usize(..40);
            Some(Lifetime { bytes: Size::given(buffer), tasks: first..=first + random.usize(..8) })
        };
        let lifetimes: Vec<_> = (0..100).map(lifetime).collect();
        let [mut first, mut sizes] = [(); 2].map(|()| {
            let mut sizes = Sizes::default();
            sizes.push_shape(&Vec::from_iter((0..100).map(|_| random.usize(..5000))));
            sizes
        });
        let (arena, formulas) = trace(&mut first, || Ok(Arena::pack(&lifetimes))).unwrap();
        assert!(formulas.evaluate(&mut sizes));
        for task in 0..50 {
            let live =
                lifetimes.iter().flatten().zip(&arena.offsets).filter(|(own, _)| own.tasks.contains(&task));
            let mut spans: Vec<_> = live
                .map(|(own, &offset)| (sizes.get(offset), sizes.get(offset) + sizes.get(own.bytes)))
                .collect();
            spans.sort();
            assert!(spans.windows(2).all(|pair| pair[0].1 <= pair[1].0));
            assert!(spans.iter().all(|span| span.1 <= sizes.get(arena.bytes)));
        }
    }
}
