//! Pointwise expressions as short programs, each of whose instructions is a vector loop over a chunk in the cache.

mod compile;
mod epilogue;
mod program;

pub use compile::supports;
pub use epilogue::{Epilogue, Fusion};
pub use program::{Program, floats};
