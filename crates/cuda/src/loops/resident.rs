//! A loop as one kernel, whose values stay in shared memory from one iteration to the next.
//!
//! A step of a small decoder is a dozen kernels that each take longer to start than to run. Here one block does all
//! of them, with only barriers between. On Hopper a cluster does: each block keeps a copy of all values, computes a
//! share of each product, and sends that to the others. So each keeps its share of the weights in its L1 cache.

use std::fmt;

use rustc_hash::FxHashMap;
use umiak_schedule::{Buffer, Size, View};

use super::part::Part;

/// Where the kernel keeps a buffer that is not in global memory. Shared memory holds elements of at least 32 bits.
#[derive(Clone, Copy, Debug)]
pub enum Residence {
    /// The number of the iteration, in a register.
    Iteration,
    /// At this offset in bytes.
    Shared(Size),
    /// The same, for what other blocks write. They may be an iteration ahead, so odd iterations use a second copy.
    Exchanged(Size),
}

/// The step's destination gets how many iterations have run, and the condition after the last.
#[derive(Clone, Debug)]
pub struct ResidentLoop {
    /// Before the first iteration, and after the last.
    pub entry: Vec<Part>,
    pub exit: Vec<Part>,
    /// One iteration, with a barrier after each round.
    pub rounds: Vec<Vec<Part>>,
    /// `None` if it is always true.
    pub condition: Option<View>,
    pub residences: FxHashMap<Buffer, Residence>,
    pub blocks: usize,
    /// How far the second copy of exchanged values is from the first.
    pub exchanged_bytes: Size,
    pub shared_bytes: Size,
    pub first_iteration: Size,
    pub most_iterations: Size,
}

impl ResidentLoop {
    /// Each exchange has a `Mailbox` of `kernels/loop.cuh` for even iterations, and one for odd ones.
    pub const MAILBOX_BYTES: usize = 2 * 40;
    /// A fault's step has the number of its part, counted from 1, from this bit on.
    pub const PART_SHIFT: u32 = 40;

    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.entry.iter().chain(self.rounds.iter().flatten()).chain(&self.exit)
    }
}

impl fmt::Display for ResidentLoop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Loop of {} rounds in {} blocks", self.rounds.len(), self.blocks)
    }
}
