//! Decoding and sequences.

use crate::convert::Operator;

pub(super) const OPERATORS: &[Operator] = &[];
