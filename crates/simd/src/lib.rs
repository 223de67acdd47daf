//! The CPU back end's inner loops. Each is written once, over the `Vector` trait, and compiled for every instruction
//! set. They work on raw addresses, and know nothing of tensors, caches or threads.
//!
//! The crate has no dependencies, so that no change elsewhere makes it compile again.

// Indices keep the loops over registers simple enough to be unrolled.
#![allow(clippy::needless_range_loop)]

mod blend;
mod cell;
mod convert;
mod depthwise;
mod finish;
mod map;
mod math;
mod product;
mod rows;
mod sets;
mod vector;
mod winograd;

pub use blend::{Blend, Tap};
pub use cell::CellStep;
pub use convert::{Block, Convert, Format};
pub use depthwise::Depthwise;
pub use finish::Finish;
pub use map::{Function, Map, Operand};
pub use product::{Ending, Product, ROW_VECTORS, TILE_ROWS};
pub use rows::{RowFunction, Rows};
pub use sets::Kernels;
pub use vector::MOST_LANES;
pub use winograd::{WinogradInput, WinogradOutput, winograd_filter_transform};
