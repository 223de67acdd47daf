//! Cheaper ways to compute the last terms of an expression, which give the same bits.

use umiak_ir::{Activation, Binary, DType};
use umiak_schedule::{Function, Term};

use super::chain::RangeCheck;

/// The `Pack` method that does the last of these terms while it packs the lanes, if there is one.
pub fn finishing_setter(terms: &[(Term, DType)], lanes: usize, check: RangeCheck) -> Option<String> {
    let [earlier @ .., (Term::Apply(function, operands), dtype)] = terms else { return None };
    if operands[..] != [earlier.len() - 1] || terms[operands[0]].1 == DType::F64 {
        return None;
    }
    // The exact check looks at the lanes before they are packed.
    let rectifies = *dtype == DType::F16 && lanes.is_multiple_of(2) && check == RangeCheck::Fast;
    match *function {
        Function::Quantize if lanes.is_multiple_of(4) => {
            Some(format!("set_quantized<{}>(results)", relu_before_quantize(terms).is_some()))
        }
        Function::Activation(Activation::Relu) if rectifies => Some("set_rectified<false>(results)".into()),
        Function::Activation(Activation::Clip { min: 0.0, max }) if rectifies && max > 0.0 => {
            Some(format!("set_rectified<true>(results, __uint_as_float({:#x}))", max.to_bits()))
        }
        _ => None,
    }
}

/// The index of a ReLU whose result is only scaled by a positive number and quantized, so that it may come last.
pub fn relu_before_quantize(terms: &[(Term, DType)]) -> Option<usize> {
    let [
        earlier @ ..,
        (Term::Apply(Function::Activation(Activation::Relu), _), _),
        (Term::Scalar(scale), _),
        (Term::Apply(Function::Scale, scaled), _),
        (Term::Apply(Function::Quantize, _), _),
    ] = terms
    else {
        return None;
    };
    let (relu, scale) = (earlier.len(), scale.fixed()?.to_f32s()[0]);
    (scaled[..] == [relu, relu + 1] && scale > 0.0 && scale.is_finite()).then_some(relu)
}

/// The index of a division by one step of an ordinary size, whose result is only quantized, and that step.
pub fn division_before_quantize(terms: &[(Term, DType)]) -> Option<(usize, f32)> {
    let [
        earlier @ ..,
        (Term::Apply(Function::Binary(Binary::Div), divided), DType::F32),
        (Term::Apply(Function::Quantize, quantized), _),
    ] = terms
    else {
        return None;
    };
    let Term::Scalar(step) = &terms[divided[1]].0 else { return None };
    let step = step.fixed()?.to_f32s()[0];
    ((1e-20..1e20).contains(&step) && quantized[..] == [earlier.len()]).then_some((earlier.len(), step))
}
