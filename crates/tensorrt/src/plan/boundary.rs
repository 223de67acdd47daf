//! Between the model's tensors and the engine's, which may be narrowed or padded.

use umiak_ir::{Op, Result, Tensor, error, evaluate_op};

use super::Plan;

impl Plan {
    /// The model's inputs in the engine's types.
    pub(crate) fn narrow_inputs(&self, tensors: &[Tensor]) -> Vec<Tensor> {
        self.inputs.iter().zip(tensors).map(|(input, tensor)| tensor.cast(input.dtype)).collect()
    }

    /// The model's outputs, from the tensors of [`Self::output_bindings`].
    pub(crate) fn restore_outputs(&self, tensors: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let mut tensors = tensors.into_iter();
        let mut next = || tensors.next().ok_or_else(|| error!(Runtime, "the engine gave too few outputs"));
        let restore = |output: &super::Output| {
            let rows = next()?.cast(output.dtype);
            if output.count.is_none() {
                return Ok(rows);
            }
            let rows = evaluate_op(&Op::Trim, &[&rows, &next()?])?.remove(0);
            // A copy, because the caller may overwrite its results.
            let copy =
                |tensor: &Tensor| Tensor::from_bytes(tensor.dtype(), tensor.shape(), tensor.bytes().to_vec());
            output.placeholder.as_ref().filter(|_| rows.is_empty()).map_or(Ok(rows), copy)
        };
        self.outputs.iter().map(restore).collect()
    }
}
