//! Umiak's intermediate representation: a typed SSA graph with symbolic shapes.
//!
//! A [`Builder`] makes a [`Graph`] of [`Op`]s, [`rebuild`] rewrites one, and the [`Evaluator`] runs it.

mod builder;
mod dim;
mod eval;
mod files;
mod graph;
mod infer;
pub mod interrupt;
pub mod libraries;
mod op;
mod rebuild;
mod schema;
mod text;
mod types;
mod verify;

pub use builder::{Builder, LoopStep, Operand};
pub use dim::Dim;
pub use eval::{Evaluator, Executor, Observer, evaluate_op, interpreter};
pub use files::{AtomicFile, create_like, sync_folder, write_atomically};
pub use graph::{Block, Graph, Node, NodeId, Origin, Port, Unsupported, Uses, Value};
pub use infer::{OperandType, result_shapes};
pub use op::{Custom, CustomAttribute, Op};
pub use rebuild::{Rebuild, Rewrite, Verbatim, rebuild, rebuild_with, specialize};
pub use schema::{Class, Role, Schema};
pub use types::{MAX_RANK, Type};
pub use umiak_tensor::*;
