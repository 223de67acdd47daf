//! Follows a `squeeze` of dynamic axes, whose result has a rank that only the run decides.
//!
//! Values have one rank, so a variable holds the one that the model was exported for. Next to it goes a
//! form that keeps those axes, through each operator that does the same with them as without. If that
//! form reaches an output or a reshape, it is the one that is used.

use umiak_ir::{Builder, Result, Value};

use super::driver::Driver;
use crate::code::{Attribute, COPY, Operation, VarId};
use crate::convert::{Binding, Converter, Operand, PaddleOp};
use crate::ops::{self, Row, Squeezed};

impl<'a> Driver<'a> {
    /// The first result of an operation, with the optional axes that it makes or passes on.
    pub(super) fn with_optional_axes(&self, b: &mut Builder, operation: &'a Operation) -> Option<Squeezed> {
        let carrier = operation.reads().find_map(|id| self.squeezed.get(&id));
        let name = operation.kind.trim_end_matches('_').trim_end_matches('2');
        if carrier.is_none() && name != "squeeze" {
            return None;
        }
        if matches!(name, COPY | "assign" | "share_data") {
            return carrier.filter(|_| operation.reads().count() == 1).cloned();
        }
        let row = ops::find(&operation.kind, self.setting.format)?;
        let op = PaddleOp::bind(b, operation, &row.signature, self.setting, |id| self.widest(id)).ok()?;
        let Some(carrier) = carrier else {
            return ops::squeezed(b, &op).ok().filter(|squeezed| !squeezed.optional_axes.is_empty());
        };
        let Converter::Single(convert) = row.operator.converter else { return None };
        if operation.reads().any(|id| self.setting.code[id].is_complex()) {
            return None;
        }
        if name == "reshape" {
            let copies_extents = op.attr::<Vec<i64>>("shape").is_ok_and(|shape| shape.contains(&0));
            let value = convert(b, &op).ok().filter(|_| !copies_extents)?;
            return Some(Squeezed { value, optional_axes: Vec::new() });
        }
        self.ignores_axes(b, operation, row, carrier).then_some(())?;
        let value = convert(b, &op).ok().filter(|&value| b.rank(value) == b.rank(carrier.value))?;
        Some(Squeezed { value, optional_axes: carrier.optional_axes.clone() })
    }

    fn widest(&self, id: VarId) -> Result<Binding> {
        match self.squeezed.get(&id) {
            Some(squeezed) => Ok(Binding::Tensor(Operand { value: squeezed.value, offsets: None })),
            None => self.binding(id).cloned(),
        }
    }

    /// Whether an operation reaches only axes that are on one side of all the optional ones.
    fn ignores_axes(&self, b: &Builder, operation: &Operation, row: &Row, carrier: &Squeezed) -> bool {
        let (rank, axes) = (b.rank(carrier.value), &carrier.optional_axes);
        let (leading, trailing) = (axes[0], rank - 1 - axes[axes.len() - 1]);
        let is_alike = |other: &Squeezed| other.optional_axes == *axes && b.rank(other.value) == rank;
        let (carriers, others): (Vec<_>, Vec<_>) =
            operation.reads().partition(|id| self.squeezed.contains_key(id));
        let others: Vec<Value> = others.into_iter().filter_map(|id| self.tensor(id).ok()).collect();
        let others_within = |most: usize| {
            others.iter().all(|&x| b.rank(x) <= most || (b.rank(x) == 1 && b.ty(x).count().is(1)))
        };
        let is_on = |name| operation.attribute(name) == Some(&Attribute::Bool(true));
        let axis = match operation.attribute("axis") {
            Some(&Attribute::Int(axis)) => axis,
            _ => -1,
        };
        match row.operator.all_names().next().unwrap_or_default() {
            _ if !carriers.iter().all(|id| is_alike(&self.squeezed[id])) => false,
            "matmul" | "legacy_matmul" | "linear_v2" => {
                let is_left = carriers.len() == 1 && operation.reads().next() == Some(carriers[0]);
                let transposes = is_on("transpose_x") || is_on("trans_x") || is_on("transpose_X");
                is_left && trailing > 0 && others_within(2) && !transposes
            }
            "softmax" | "log_softmax" => (-(trailing as i64)..leading as i64).contains(&axis),
            "prelu" | "maxout" | "swiglu" | "isnan" => false,
            _ if !row.is_mostly_pointwise() => false,
            _ if axis >= 0 => others_within(leading.saturating_sub(axis as usize)),
            _ => axis == -1 && others_within(trailing),
        }
    }
}
