//! Decides which operators share a kernel and where each tensor lives, for any device.
//!
//! The phases run one way, and each gives data that can be printed:
//!
//! | Phase | Gives |
//! |---|---|
//! | [`cut`] | Segments, whose shapes all follow from what enters them |
//! | [`Region::new`] | A segment's shapes as [`Size`]s, without its shape arithmetic |
//! | [`fuse`] | [`Group`]s of nodes that share a kernel |
//! | [`lay_out`] | A [`Schedule`] of [`Task`]s over strided [`View`]s |
//! | [`Arena::place`] | The offset of each buffer, once a back end has added its own tasks |
//!
//! All but the first run inside [`trace`], at one input size. What they give holds at every size for which the
//! trace's [`Formulas`] evaluate, which takes microseconds:
//!
//! ```
//! use umiak_ir::{Builder, DType};
//! use umiak_schedule::{Region, Sizes, cut, fuse, lay_out, trace};
//!
//! let mut b = Builder::new();
//! let x = b.input("x", DType::F32, &[None, Some(8)])?;
//! let y = b.mul(x, x)?;
//! b.output("y", y);
//! let graph = b.finish();
//! let program = cut(&graph);
//! let (segment, _) = program.segments()[0];
//!
//! let mut sizes = Sizes::default();
//! sizes.push_shape(&[2, 8]);
//! let (schedule, formulas) = trace(&mut sizes, || {
//!     let region = Region::new(&graph, segment)?;
//!     lay_out(&region, &fuse(&region))
//! })?;
//!
//! let mut others = Sizes::default();
//! others.push_shape(&[5, 8]);
//! assert!(formulas.evaluate(&mut others));
//! assert_eq!(others.extents(&schedule.tasks[0].sink.destination.shape), [5, 8]);
//! # Ok::<(), umiak_ir::Error>(())
//! ```

mod arena;
mod cut;
mod describe;
mod expression;
mod extents;
mod factors;
mod fuse;
mod known;
mod layout;
mod region;
mod rewrites;
mod size;
mod storage;
mod task;
mod view;
mod window;

pub use arena::{Arena, Lifetime};
pub use cut::{cut, is_one_segment, runs_on_host, size_inputs};
pub use describe::describe_segments;
pub use expression::{Expression, Function, Sink, Term, widened};
pub use factors::Factors;
pub use fuse::{Group, fuse};
pub use known::Known;
pub use layout::lay_out;
pub use region::{Abilities, Region};
pub use rewrites::{merge_projections, rearranged_for_vectors, untranspose_convolutions};
pub use size::{Formulas, Size, Sizes, fixed_extents, is_empty, product, trace};
pub use storage::{Constant, Home, Storage, Working};
pub use task::{Operand, Output, Schedule, Task, Work};
pub use view::{Buffer, View, channels_last, row_major};
pub use window::pads;
