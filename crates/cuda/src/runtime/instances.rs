//! The input sizes that a context keeps ready.

use lru::LruCache;
use umiak_ir::NodeId;

use super::instance::Instance;

/// A segment's first node, and the extents of its inputs. In a loop that grows, a number for its plan instead.
pub type Key = (NodeId, Vec<usize>);

/// A context's instances, within a bound on their memory. Those used longest ago go first.
pub struct Instances {
    by_key: LruCache<Key, Instance>,
    bytes: usize,
    most_bytes: usize,
}

impl Instances {
    pub fn new(most_bytes: usize) -> Self {
        Self { by_key: LruCache::unbounded(), bytes: 0, most_bytes }
    }

    pub fn take(&mut self, key: &Key) -> Option<Instance> {
        let instance = self.by_key.pop(key)?;
        self.bytes -= instance.bytes();
        Some(instance)
    }

    pub fn put(&mut self, key: Key, instance: Instance) {
        self.bytes += instance.bytes();
        while self.bytes > self.most_bytes
            && let Some((_, oldest)) = self.by_key.pop_lru()
        {
            self.bytes -= oldest.bytes();
        }
        self.by_key.put(key, instance);
    }

    pub fn take_latest(&mut self) -> Option<Instance> {
        let key = self.by_key.peek_mru()?.0.clone();
        self.take(&key)
    }
}
