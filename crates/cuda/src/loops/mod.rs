//! What makes loops fast.
//!
//! | Module | Job |
//! |---|---|
//! | `branches` | Turns small branches into selections, so that a body is one segment |
//! | `caches` | Lets a growing value be extended in place |
//! | `resident`, `part` | A loop with a small body as one kernel, and the pieces of its work |
//! | `plan`, `planner`, `rounds` | Whether a loop becomes that; its parts and their memory; their order |
//! | `describe` | Those plans as text |

mod branches;
mod caches;
mod describe;
mod part;
mod plan;
mod planner;
mod resident;
mod rounds;

use umiak_ir::{Graph, Node, Op};

pub use branches::flatten_branches;
pub use caches::{Append, append_in_place, grow_outermost, growing_nodes};
pub use describe::{PlannedLoop, describe_loops};
pub use part::{Job, Part};
pub use plan::{is_counted, plan_loop, resident_segment};
pub use resident::{Residence, ResidentLoop};

fn loops(graph: &Graph) -> impl Iterator<Item = &Node> {
    graph.all_nodes().into_iter().filter(|node| node.op == Op::Loop)
}
