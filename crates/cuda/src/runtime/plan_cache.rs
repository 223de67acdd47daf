//! Loaded plans by input shape, within a bound on their memory.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use umiak_ir::{NodeId, Tensor};

use super::loaded::LoadedPlan;
use super::loader::Loaded;

/// What a step's source, arguments and graph node take, roughly.
const BYTES_PER_STEP: usize = 8 << 10;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    /// The first node of the segment.
    pub segment: NodeId,
    pub shapes: Vec<Vec<usize>>,
    pub sizes: Vec<Tensor>,
}

struct Entry {
    plan: Arc<LoadedPlan>,
    ticket: Option<Arc<()>>,
    bytes: usize,
    last_use: u64,
}

pub struct PlanCache {
    most_bytes: usize,
    bytes: usize,
    clock: u64,
    entries: FxHashMap<Key, Entry>,
    planned_segments: FxHashSet<NodeId>,
}

impl PlanCache {
    pub fn new(most_bytes: usize) -> Self {
        Self {
            most_bytes,
            bytes: 0,
            clock: 0,
            entries: FxHashMap::default(),
            planned_segments: FxHashSet::default(),
        }
    }

    /// A plan with stand-ins is no longer offered once its proper kernels are compiled.
    pub fn get(&mut self, key: &Key) -> Option<Arc<LoadedPlan>> {
        let entry = self.entries.get_mut(key)?;
        self.clock += 1;
        entry.last_use = self.clock;
        entry.ticket.as_ref().is_none_or(|ticket| Arc::strong_count(ticket) > 1).then(|| entry.plan.clone())
    }

    pub fn is_first_of_segment(&self, key: &Key) -> bool {
        !self.planned_segments.contains(&key.segment)
    }

    /// Drops the plans that were used longest ago, as far as needed.
    pub fn insert(&mut self, key: Key, Loaded { plan, new_bytes, ticket }: Loaded) {
        // A segment's first plan brings the weights, which all later ones share.
        let own_bytes = if self.planned_segments.insert(key.segment) { 0 } else { new_bytes };
        let bytes = own_bytes + (plan.steps.len() + 1) * BYTES_PER_STEP;
        // A plan is made again only once for the sake of its stand-ins, in case the disk cache cannot be written.
        let ticket = ticket.filter(|_| !self.entries.contains_key(&key));
        self.remove(&key);
        while self.bytes + bytes > self.most_bytes
            && let Some((oldest, _)) = self.entries.iter().min_by_key(|(_, entry)| entry.last_use)
        {
            self.remove(&oldest.clone());
        }
        self.clock += 1;
        self.bytes += bytes;
        self.entries.insert(key, Entry { plan, ticket, bytes, last_use: self.clock });
    }

    fn remove(&mut self, key: &Key) {
        self.bytes -= self.entries.remove(key).map_or(0, |entry| entry.bytes);
    }
}
