//! Which steps have to look for FP16 results that are out of range. Looking costs a few percent in an epilogue.

use rustc_hash::FxHashMap;
use umiak_ir::{Activation, Binary, DType, Interpolation, Op, Unary};
use umiak_schedule::{Buffer, Function, Home, Schedule, Term};

use crate::step::{Kernel, Step};

/// For each step, whether it has to look. It need not if every reader of its result turns an infinity into a result
/// of its own that is not finite, and takes any such result for an overflow. So a chain of layers that hide nothing
/// is checked only at its end.
pub fn watched_steps(schedule: &Schedule<Kernel>) -> Vec<bool> {
    let mut is_noticed_later: FxHashMap<Buffer, bool> = FxHashMap::default();
    let mut watched = vec![true; schedule.tasks.len()];
    for (step, is_watched) in schedule.tasks.iter().zip(&mut watched).rev() {
        let result = step.sink.destination.buffer;
        let stays_inside =
            matches!(result, Buffer::Working(index) if schedule.storage.working[index].home == Home::Arena);
        let is_gated = matches!(&step.work, Kernel::Gemm(gemm) if gemm.gated_pixels.is_some());
        let casts = |(term, _): &(Term, DType)| matches!(term, Term::Apply(Function::Cast, _));
        let rounds_earlier = is_gated || step.sink.expression.terms.iter().any(casts);
        let is_left_to_readers =
            is_layer(step) && stays_inside && !rounds_earlier && is_noticed_later.get(&result) == Some(&true);
        *is_watched = !(step.fills_constant() || is_left_to_readers || only_moves_or_averages(step));
        for view in step.reads() {
            *is_noticed_later.entry(view.buffer).or_insert(true) &=
                is_layer(step) && passes_on(step, view.buffer);
        }
    }
    watched
}

/// Whether each result lies between elements that are FP16 already.
fn only_moves_or_averages(step: &Step) -> bool {
    let is_bounded = match &step.work {
        Kernel::Attention(_) => true,
        Kernel::Operator(Op::Resize { interpolation, .. }) => *interpolation != Interpolation::Cubic,
        Kernel::Operator(op) => op.moves_elements() || matches!(op, Op::Pool { .. }),
        _ => false,
    };
    is_bounded && matches!(step.sink.expression.terms[..], [(Term::Head, DType::F16)])
}

/// These use the fast check, which does not ask where an infinity came from.
fn is_layer(step: &Step) -> bool {
    let is_fast = match step.work {
        Kernel::Gemm(_) => step.order.last().is_some_and(|&axis| has_whole_vectors(step, axis)),
        Kernel::Depthwise { lanes, .. } => lanes > 1,
        _ => false,
    };
    is_fast && step.sink.destination.dtype == DType::F16
}

/// Other GEMMs may store lane by lane, with the exact check.
fn has_whole_vectors(step: &Step, axis: usize) -> bool {
    step.sink.destination.shape[axis].fixed().is_some_and(|extent| extent % 8 == 0)
}

/// Whether an element of `buffer` that is not finite makes every result that depends on it so, by whichever way.
fn passes_on(step: &Step, buffer: Buffer) -> bool {
    let is_operand = step.operands.iter().any(|operand| operand.view().buffer == buffer);
    let mut is_spoiled: Vec<bool> = Vec::new();
    for (term, _) in &step.sink.expression.terms {
        is_spoiled.push(match term {
            Term::Head => is_operand,
            Term::Load(view) | Term::Reshaped(view) => view.buffer == buffer,
            Term::Scalar(_) => false,
            Term::Apply(function, operands) => {
                let reads_spoiled = operands.iter().any(|&operand| is_spoiled[operand]);
                if reads_spoiled && !keeps_non_finite(*function) {
                    return false;
                }
                reads_spoiled
            }
        });
    }
    is_spoiled.last() == Some(&true)
}

/// Infinity times zero is NaN, so the activations that multiply by a gate count.
fn keeps_non_finite(function: Function) -> bool {
    use Activation::*;
    matches!(
        function,
        Function::Scale
            | Function::Displace
            | Function::Binary(Binary::Add | Binary::Sub | Binary::Mul)
            | Function::Activation(HardSwish | Silu | Gelu | LeakyRelu { .. })
    )
}

/// Whether the term at `index` is finite in FP16 whenever all that it reads from FP16 memory is.
pub fn stays_in_range(terms: &[(Term, DType)], index: usize) -> bool {
    let mut stays: Vec<bool> = Vec::with_capacity(index + 1);
    for (term, dtype) in &terms[..=index] {
        stays.push(match term {
            Term::Head => false,
            Term::Load(_) | Term::Reshaped(_) | Term::Scalar(_) => dtype.size() <= 2,
            Term::Apply(function, _) if is_bounded(*function) => true,
            Term::Apply(function, operands) => {
                never_grows(*function) && operands.iter().all(|&operand| stays[operand])
            }
        });
    }
    stays[index]
}

fn is_bounded(function: Function) -> bool {
    use Activation::*;
    match function {
        Function::Activation(Clip { min, max }) => min.abs().max(max.abs()) <= DType::F16.range().1 as f32,
        Function::Activation(Sigmoid | Tanh | HardSigmoid { .. } | Softsign) => true,
        Function::Binary(kind) => kind.is_comparison(),
        _ => false,
    }
}

fn never_grows(function: Function) -> bool {
    use Activation::*;
    matches!(
        function,
        Function::Cast
            | Function::Where
            | Function::Unary(Unary::Neg | Unary::Abs)
            | Function::Binary(Binary::Min | Binary::Max)
            | Function::Activation(Relu | HardSwish | Silu | Gelu | GeluTanh | Mish)
    )
}
