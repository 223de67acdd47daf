//! Non-maximum suppression.

use crate::convert::Operator;

pub(super) const OPERATORS: &[Operator] = &[];
