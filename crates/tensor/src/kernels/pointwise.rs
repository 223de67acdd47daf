//! Element-by-element arithmetic.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::number::{Number, Real, Word, product, stored};
use super::walk::Walk;
use crate::{Activation, Binary, DType, Element, Result, Tensor, Unary, ensure};

fn map<T: Element>(x: &Tensor, function: impl Fn(T) -> T) -> Tensor {
    stored(x.dtype(), x.shape(), x.values::<T>().iter().map(|&value| function(value)).collect())
}

pub fn unary(kind: Unary, x: &Tensor) -> Tensor {
    match kind {
        _ if x.dtype().is_float() => on_real!(x.dtype(), real_unary(kind, x)),
        Unary::Not if x.dtype() == DType::Bool => {
            Tensor::from_bools(x.shape(), x.bytes().iter().map(|&v| v == 0))
        }
        Unary::Not => map(x, |value: i64| !value),
        Unary::Neg => map(x, i64::wrapping_neg),
        Unary::Abs => map(x, i64::wrapping_abs),
        _ => map(x, i64::signum),
    }
}

fn real_unary<T: Real>(kind: Unary, x: &Tensor) -> Tensor {
    let test =
        |holds: fn(T) -> bool| Tensor::from_bools(x.shape(), x.values().iter().map(|&value| holds(value)));
    let function: fn(T) -> T = match kind {
        Unary::IsNan => return test(T::is_nan),
        Unary::IsInf => return test(T::is_infinite),
        Unary::Neg => T::neg,
        Unary::Abs => T::abs,
        Unary::Sign => |value| if value.is_zero() { value } else { value.signum() },
        Unary::Floor => T::floor,
        Unary::Ceil => T::ceil,
        Unary::Round => T::round_even,
        Unary::Exp => T::exp,
        Unary::Expm1 => T::exp_m1,
        Unary::Log => T::ln,
        Unary::Log1p => T::ln_1p,
        Unary::Sqrt => T::sqrt,
        Unary::Reciprocal => T::recip,
        Unary::Erf => T::erf,
        Unary::Sin => T::sin,
        Unary::Cos => T::cos,
        Unary::Tan => T::tan,
        Unary::Asin => T::asin,
        Unary::Acos => T::acos,
        Unary::Atan => T::atan,
        Unary::Sinh => T::sinh,
        Unary::Cosh => T::cosh,
        Unary::Asinh => T::asinh,
        Unary::Acosh => T::acosh,
        Unary::Atanh => T::atanh,
        Unary::Not => unreachable!("floats have no bits to invert"),
    };
    map(x, function)
}

pub fn activation(kind: Activation, x: &Tensor) -> Tensor {
    on_real!(x.dtype(), real_activation(kind, x))
}

fn real_activation<T: Real>(kind: Activation, x: &Tensor) -> Tensor {
    let (zero, half, one) = (T::zero(), T::of(0.5), T::one());
    let ramp = |v: T| v.greater(zero).lesser(one);
    let softplus = |v: T| v.greater(zero) + (-v.abs()).exp().ln_1p();
    match kind {
        Activation::Relu => map(x, |v: T| v.greater(zero)),
        Activation::Clip { min, max } => map(x, |v: T| v.greater(T::of(min)).lesser(T::of(max))),
        Activation::LeakyRelu { slope } => map(x, |v: T| if v > zero { v } else { v * T::of(slope) }),
        Activation::Sigmoid => map(x, T::sigmoid),
        Activation::Tanh => map(x, T::tanh),
        Activation::HardSigmoid { slope, offset } => map(x, |v: T| ramp(v * T::of(slope) + T::of(offset))),
        Activation::HardSwish => map(x, |v: T| v * ramp(v / T::of(6) + half)),
        Activation::Silu => map(x, |v: T| v * v.sigmoid()),
        Activation::Gelu => map(x, |v: T| half * v * (one + (v * T::of(FRAC_1_SQRT_2)).erf())),
        Activation::GeluTanh => {
            let gain = T::of(FRAC_2_PI.sqrt());
            map(x, |v: T| half * v * (one + (gain * (v + T::of(0.044715) * v * v * v)).tanh()))
        }
        Activation::Mish => map(x, |v: T| v * softplus(v).tanh()),
        Activation::Softplus => map(x, softplus),
        Activation::Softsign => map(x, |v: T| v / (one + v.abs())),
        Activation::Elu { alpha } => map(x, |v: T| if v > zero { v } else { T::of(alpha) * v.exp_m1() }),
    }
}

/// Two operands and the shape that they broadcast to.
#[derive(Clone, Copy)]
struct Pair<'a> {
    a: &'a Tensor,
    b: &'a Tensor,
    shape: &'a [usize],
}

impl Pair<'_> {
    fn zip<T: Element, U>(self, function: impl Fn(T, T) -> U) -> Vec<U> {
        let (a, b) = (self.a.values::<T>(), self.b.values::<T>());
        let walk = Walk::broadcasting([self.a.shape(), self.b.shape()], self.shape);
        let mut results = Vec::with_capacity(product(self.shape));
        let n = walk.length;
        walk.rows([0, 0], &mut |[i, j]| match (walk.steps, a[i], b[j]) {
            ([0, _], first, _) => results.extend(b[j..j + n].iter().map(|&second| function(first, second))),
            ([_, 0], _, second) => results.extend(a[i..i + n].iter().map(|&first| function(first, second))),
            _ => results.extend(a[i..i + n].iter().zip(&b[j..j + n]).map(|(&x, &y)| function(x, y))),
        });
        results
    }

    fn compute<T: Element>(self, function: impl Fn(T, T) -> T) -> Tensor {
        stored(self.a.dtype(), self.shape, self.zip(function))
    }

    fn compare<T: Element>(self, holds: impl Fn(T, T) -> bool) -> Tensor {
        Tensor::from_bools(self.shape, self.zip(holds))
    }
}

pub fn binary(kind: Binary, a: &Tensor, b: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let pair = Pair { a, b, shape };
    if let Some(result) = on_number!(a.dtype(), common_binary(kind, pair)) {
        return Ok(result);
    }
    if a.dtype().is_float() {
        Ok(on_real!(a.dtype(), real_binary(kind, pair)))
    } else {
        integer_binary(kind, pair)
    }
}

fn common_binary<T: Number>(kind: Binary, pair: Pair) -> Option<Tensor> {
    Some(match kind {
        Binary::Add => pair.compute(T::plus),
        Binary::Mul => pair.compute(T::times),
        Binary::Min => pair.compute(T::lesser),
        Binary::Max => pair.compute(T::greater),
        Binary::Equal => pair.compare(|a: T, b| a == b),
        Binary::Less => pair.compare(|a: T, b| a < b),
        Binary::LessEqual => pair.compare(|a: T, b| a <= b),
        _ => return None,
    })
}

fn real_binary<T: Real>(kind: Binary, pair: Pair) -> Tensor {
    let function: fn(T, T) -> T = match kind {
        Binary::Sub => return pair.compute(T::sub),
        Binary::Div => return pair.compute(T::div),
        Binary::FloorDiv => |a, b| (a / b).floor(),
        Binary::Mod => |a, b| match a % b {
            rest if !rest.is_zero() && (rest < T::zero()) != (b < T::zero()) => rest + b,
            rest => rest,
        },
        Binary::Pow => T::powf,
        Binary::PRelu => |a, b| if a > T::zero() { a } else { a * b },
        _ => unreachable!("{kind:?} is not for floats"),
    };
    pair.compute(function)
}

fn integer_binary(kind: Binary, pair: Pair) -> Result<Tensor> {
    let divides = matches!(kind, Binary::Div | Binary::FloorDiv | Binary::Mod);
    ensure!(!(divides && pair.b.values::<i64>().contains(&0)), Input, "integer division by zero");
    let function: fn(i64, i64) -> i64 = match kind {
        Binary::Sub => i64::wrapping_sub,
        Binary::Div => i64::wrapping_div,
        Binary::FloorDiv => floor_div,
        Binary::Mod => |a, b| a.wrapping_sub(floor_div(a, b).wrapping_mul(b)),
        Binary::Pow => power,
        Binary::And => |a, b| a & b,
        Binary::Or => |a, b| a | b,
        Binary::Xor => |a, b| a ^ b,
        _ => unreachable!("{kind:?} is not for integers"),
    };
    Ok(pair.compute(function))
}

fn floor_div(a: i64, b: i64) -> i64 {
    a.wrapping_div(b) - i64::from(a.wrapping_rem(b) != 0 && (a < 0) != (b < 0))
}

/// A negative exponent gives the truncated reciprocal.
fn power(base: i64, exponent: i64) -> i64 {
    u32::try_from(exponent)
        .map_or_else(|_| (base as f64).powf(exponent as f64) as i64, |n| base.wrapping_pow(n))
}

pub fn select(condition: &Tensor, a: &Tensor, b: &Tensor, shape: &[usize]) -> Tensor {
    on_word!(a.dtype(), select_words(condition, a, b, shape))
}

fn select_words<W: Word>(condition: &Tensor, a: &Tensor, b: &Tensor, shape: &[usize]) -> Tensor {
    let (holds, first, second) = (condition.bytes(), a.words::<W>(), b.words::<W>());
    let mut results = Vec::with_capacity(product(shape));
    Walk::broadcasting([condition.shape(), a.shape(), b.shape()], shape)
        .elements(|[c, i, j]| results.push(if holds[c] != 0 { first[i] } else { second[j] }));
    Tensor::from_words(a.dtype(), shape, results)
}
