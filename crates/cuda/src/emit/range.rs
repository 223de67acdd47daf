//! Finds the FP16 results that cannot overflow, so that their kernels need not look.

use umiak_ir::{Activation, Binary, DType, Unary};
use umiak_schedule::{Function, Term};

/// Whether the term at `index` is finite in FP16 whenever all that it reads from FP16 memory is.
pub fn stays_in_range(terms: &[(Term, DType)], index: usize) -> bool {
    let mut stays: Vec<bool> = Vec::with_capacity(index + 1);
    for (term, dtype) in &terms[..=index] {
        stays.push(match term {
            Term::Head => false,
            Term::Load(_) | Term::Scalar(_) => dtype.size() <= 2,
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
