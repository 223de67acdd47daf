//! Puts the small constants of a layer's epilogue in the form that costs the fewest instructions for each result.

use umiak_ir::{DType, Op, Tensor};
use umiak_schedule::{Buffer, Constant, Known, Storage, Task, Term, View, Work};

/// Each takes eight registers in FP32.
const MOST_WIDENED: usize = 2;
/// Anything longer is no bias or scale.
const LONGEST_VECTOR: usize = 1 << 16;

/// The tensor behind a term that loads a constant vector of floats.
fn vector<'a>(term: &Term, storage: &'a Storage) -> Option<&'a Tensor> {
    let Term::Load(view @ View { buffer: Buffer::Constant(index), .. }) = term else { return None };
    let Constant::Given(tensor) = &storage.constants[*index] else { return None };
    let moving =
        view.shape.iter().zip(&view.strides).filter(|(extent, stride)| !extent.is(1) && !stride.is(0));
    (moving.count() == 1 && tensor.dtype().is_float() && tensor.len() <= LONGEST_VECTOR).then_some(tensor)
}

/// A vector of equal numbers becomes an argument, and one of 16 bits is widened once and for all.
pub fn prepare(task: &mut Task, storage: &mut Storage) {
    if !matches!(task.work, Work::Operator(Op::Conv { .. } | Op::ConvTranspose { .. } | Op::MatMul)) {
        return;
    }
    let terms = &mut task.sink.expression.terms;
    for (term, dtype) in terms.iter_mut() {
        if let Some(value) = vector(term, storage).and_then(Tensor::uniform_value) {
            *term = Term::Scalar(Known::of(&Tensor::scalar(value).cast(*dtype)));
        }
    }
    if terms.iter().filter(|(term, _)| vector(term, storage).is_some()).count() > MOST_WIDENED {
        return;
    }
    for (term, dtype) in terms.iter_mut().filter(|(_, dtype)| dtype.is_half()) {
        if let Some(wide) = vector(term, storage).map(|tensor| tensor.cast(DType::F32))
            && let Term::Load(view) = term
        {
            (view.buffer, view.dtype, *dtype) = (storage.constant(wide).buffer, DType::F32, DType::F32);
        }
    }
}
