//! bfloat16 variables, which are held in float32.
//!
//! Paddle's own kernels compute in float32 and round each result. Converters spell many operators out in steps, with
//! positions, counts and constants that 8 bits would ruin. So a value is rounded only where it enters or leaves
//! bfloat16, and the type that layers compute in is left to the chosen precision.

use umiak_ir::{Builder, DType, Origin, Result, Tensor, Value};

use super::driver::Driver;
use crate::code::{Operation, VarId, Variable};
use crate::convert::Binding;

/// An input, as converters see it.
pub(super) fn held_input(b: &mut Builder, name: &str, value: Value) -> Result<Value> {
    if b.dtype(value) == DType::BF16 {
        b.set_origin(Origin {
            operator: "feed".into(),
            output: name.into(),
            place: "a bfloat16 input".into(),
        });
    }
    held(b, value)
}

fn held(b: &mut Builder, value: Value) -> Result<Value> {
    if b.dtype(value) == DType::BF16 { b.cast(value, DType::F32) } else { Ok(value) }
}

pub(super) fn held_weights(weights: &Tensor) -> Tensor {
    if weights.dtype() == DType::BF16 { weights.cast(DType::F32) } else { weights.clone() }
}

/// The value of a variable, in the type that the file declares for it.
pub(super) fn stored(b: &mut Builder, variable: &Variable, value: Value) -> Result<Value> {
    if variable.is_bfloat16() && b.dtype(value) == DType::F32 {
        b.cast(value, DType::BF16)
    } else {
        Ok(value)
    }
}

impl Driver<'_> {
    /// Calls `convert`, and rounds the bfloat16 operands of an operation that gives other types, such as a cast or a
    /// comparison, or the bfloat16 results of one that takes other types.
    pub(super) fn with_rounding(
        &mut self,
        b: &mut Builder,
        operation: &Operation,
        convert: impl FnOnce(&mut Self, &mut Builder) -> Result<()>,
    ) -> Result<()> {
        let code = self.setting.code;
        let is_bfloat16 = |&id: &VarId| code[id].is_bfloat16();
        let mut operands: Vec<_> = operation.reads().filter(is_bfloat16).collect();
        let results: Vec<_> = operation.writes().filter(is_bfloat16).collect();
        if operands.is_empty() {
            convert(self, b)?;
            return results.into_iter().try_for_each(|id| self.round(b, id));
        }
        if !results.is_empty() || operation.kind.starts_with("shape") {
            return convert(self, b);
        }
        operands.sort_unstable();
        operands.dedup();
        // The rounded values may belong to an inner block, so they must not outlive the operation.
        let before: Vec<_> = operands.iter().map(|id| self.bindings[id.index()].clone()).collect();
        let converted = operands.iter().try_for_each(|&id| self.round(b, id)).and_then(|()| convert(self, b));
        operands.iter().zip(before).for_each(|(id, binding)| self.bindings[id.index()] = binding);
        converted
    }

    fn round(&mut self, b: &mut Builder, id: VarId) -> Result<()> {
        if let Some(Binding::Tensor(operand)) = &mut self.bindings[id.index()] {
            let narrow = stored(b, &self.setting.code[id], operand.value)?;
            operand.value = held(b, narrow)?;
        }
        Ok(())
    }
}
