//! Which tensors only pass from one task to another, so that a kernel which does both need not store them.

use rustc_hash::FxHashMap;
use umiak_schedule::{Buffer, Home, Operand, Storage, Task};

pub struct Links {
    /// For each buffer in the arena, how many views of it are read or written.
    uses: FxHashMap<Buffer, usize>,
}

impl Links {
    pub fn new<W>(tasks: &[Task<W>], storage: &Storage) -> Self {
        let mut uses = FxHashMap::default();
        for view in tasks.iter().flat_map(|task| task.reads().chain(task.writes())) {
            if matches!(view.buffer, Buffer::Working(index) if storage.working[index].home == Home::Arena) {
                *uses.entry(view.buffer).or_default() += 1;
            }
        }
        Self { uses }
    }

    /// Whether one task writes it, one reads it, and it does not outlive the segment.
    pub fn has_one_reader(&self, buffer: Buffer) -> bool {
        self.uses.get(&buffer) == Some(&2)
    }

    /// Whether the result of `first` is the first operand of `second`, just as it is, and has no other use.
    pub fn joins(&self, first: &Task, second: &Task) -> bool {
        let result = &first.sink.destination;
        let Some(Operand::Stored(read)) = second.operands.first() else { return false };
        !first.sink.expression.is_displaced()
            && read.buffer == result.buffer
            && self.has_one_reader(result.buffer)
            && read == result
    }
}
