//! What a converter is given and what it returns, and the rows that register it.

mod attribute;
mod bookkeeping;
mod op;
mod operator;

pub(crate) use attribute::{FromAttribute, Layout};
pub(crate) use bookkeeping::{WEIGHT_SCALE_SUFFIX, is_bookkeeping};
pub(crate) use op::{Binding, Operand, PaddleOp, Reader, Setting};
pub(crate) use operator::{Converter, LEGACY_ONLY, Operator, Outputs, Signature};
