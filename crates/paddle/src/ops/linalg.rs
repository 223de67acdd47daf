//! Linear algebra.

use crate::convert::Operator;

pub(super) const OPERATORS: &[Operator] = &[];
