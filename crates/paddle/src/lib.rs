//! Reads Paddle inference models of every format, and converts them to Umiak's IR.
//!
//! [`Program::open`] reads the files, and [`import`] applies one converter to each operator.

mod array;
mod code;
mod convert;
mod element;
mod import;
mod limits;
mod open;
mod ops;
mod ownership;
mod program;
mod read;
mod usage;

pub use import::{CustomOp, ImportOptions, OFFSETS_SUFFIX, import, unsupported};
pub use ops::{OperatorInfo, UNCONVERTED, operators};
pub use program::{Declaration, Format, Program};
