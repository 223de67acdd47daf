//! Questions about a graph that change nothing in it.

mod batching;
mod columns;

pub use batching::batching_obstacle;
pub use columns::Columns;
