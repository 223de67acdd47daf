//! A model that takes pixels: wrapping its graph, compiling it, and batching the work of its callers.

mod batcher;
mod compiler;
mod crew;
mod queue;
mod sample;
mod wrap;

pub(crate) use self::batcher::{Announcement, Batching, Network};
pub use self::compiler::{Compiler, Hardware, Usage};
pub(crate) use self::crew::Crew;
pub(crate) use self::sample::{Pixels, Sample, stack};
pub(crate) use self::wrap::{InputForm, Normalization, Source, keep_outputs};
