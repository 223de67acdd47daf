//! Gamma, Bessel and inverse error functions, by series.

use std::f64::consts::{PI, TAU};

use umiak_ir::{Builder, DType, Reduction, Result, Tensor, Unary, Value, ensure};

use super::unary::as_float;
use crate::convert::{Operator, PaddleOp};

const X: &str = "x -> out";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("lgamma gammaln", X, |b, op| precisely(b, op, log_gamma)),
    Operator::new("digamma", X, |b, op| precisely(b, op, digamma)),
    Operator::new("erfinv", X, |b, op| precisely(b, op, inverse_erf)).restricted("Float64 is refused."),
    Operator::new("i0", X, |b, op| precisely(b, op, |b, x| bessel(b, x, 0))),
    Operator::new("i0e", X, |b, op| precisely(b, op, |b, x| scaled_bessel(b, x, 0))),
    Operator::new("i1", X, |b, op| precisely(b, op, |b, x| bessel(b, x, 1))),
    Operator::new("i1e", X, |b, op| precisely(b, op, |b, x| scaled_bessel(b, x, 1))),
];

/// From here on, the asymptotic series of the gamma functions are exact to about 1e-12.
const GAMMA_SERIES_FROM: usize = 8;
/// The same for the Bessel functions.
const BESSEL_SERIES_FROM: f64 = 25.0;
const BESSEL_NODES: usize = 24;

/// The series need more than float16.
fn precisely(
    b: &mut Builder,
    op: &PaddleOp,
    function: fn(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let x = as_float(b, op.input("x")?)?;
    let wide = if b.dtype(x) == DType::F16 { b.cast(x, DType::F32)? } else { x };
    let y = function(b, wide)?;
    b.cast(y, b.dtype(x))
}

/// The coefficients start with the highest power.
pub(super) fn polynomial(b: &mut Builder, x: Value, coefficients: &[f64]) -> Result<Value> {
    let leading = b.scalar(b.dtype(x), coefficients[0]);
    coefficients[1..].iter().try_fold(leading, |sum, &coefficient| {
        let product = b.mul(sum, x)?;
        b.add(product, coefficient)
    })
}

/// Numbers on a new last axis, to broadcast against the returned form of `x`.
fn against(b: &mut Builder, x: Value, numbers: impl Iterator<Item = f64>) -> Result<(Value, Value)> {
    let numbers = b.tensor(Tensor::vector(&Vec::from_iter(numbers)).cast(b.dtype(x)));
    Ok((b.unsqueeze(x, &[b.rank(x)])?, numbers))
}

/// What both gamma functions start from.
struct Reflected {
    is_negative: Value,
    /// `x`, or `1 - x` where that is negative.
    positive: Value,
    /// `pi * x`, less whole multiples of pi, so that the poles are exact.
    angle: Value,
}

fn reflected(b: &mut Builder, x: Value) -> Result<Reflected> {
    let (is_negative, mirrored, whole) = (b.less(x, 0)?, b.sub(1, x)?, b.round(x)?);
    let fraction = b.sub(x, whole)?;
    Ok(Reflected { is_negative, positive: b.select(is_negative, mirrored, x)?, angle: b.mul(fraction, PI)? })
}

/// `x`, `x + 1` and so on, on a new last axis, up to where the series hold.
fn steps_up(b: &mut Builder, x: Value) -> Result<Value> {
    let (column, steps) = against(b, x, (0..GAMMA_SERIES_FROM).map(|step| step as f64))?;
    b.add(column, steps)
}

/// Stirling's series at a larger argument, less the logarithms of the steps to there.
fn log_gamma(b: &mut Builder, x: Value) -> Result<Value> {
    let Reflected { is_negative, positive, angle } = reflected(b, x)?;
    let (is_small, raised, steps) =
        (b.less(positive, GAMMA_SERIES_FROM)?, b.add(positive, GAMMA_SERIES_FROM)?, steps_up(b, positive)?);
    let (z, product) =
        (b.select(is_small, raised, positive)?, b.reduce(Reduction::Prod, steps, &[b.rank(x)], false)?);
    let (product, inverse, log) = (b.select(is_small, product, 1)?, b.reciprocal(z)?, b.log(z)?);
    let (weight, log_less_one, inverse_square) = (b.sub(z, 0.5)?, b.sub(log, 1)?, b.mul(inverse, inverse)?);
    let series = polynomial(
        b,
        inverse_square,
        &[1.0 / 1188.0, -1.0 / 1680.0, 1.0 / 1260.0, -1.0 / 360.0, 1.0 / 12.0],
    )?;
    let (main, tail, climbed) = (b.mul(weight, log_less_one)?, b.mul(series, inverse)?, b.log(product)?);
    let (main, tail) = (b.sub(main, climbed)?, b.add(tail, (TAU.ln() - 1.0) / 2.0)?);
    let (direct, sine) = (b.add(main, tail)?, b.unary(Unary::Sin, angle)?);
    let sine = b.abs(sine)?;
    let ratio = b.div(PI, sine)?;
    let both = b.log(ratio)?;
    let mirrored = b.sub(both, direct)?;
    b.select(is_negative, mirrored, direct)
}

fn digamma(b: &mut Builder, x: Value) -> Result<Value> {
    let Reflected { is_negative, positive, angle } = reflected(b, x)?;
    let (z, steps) = (b.add(positive, GAMMA_SERIES_FROM)?, steps_up(b, positive)?);
    let (inverse, log, inverse_steps) = (b.reciprocal(z)?, b.log(z)?, b.reciprocal(steps)?);
    let bernoulli_terms =
        [1.0 / 132.0, 0.0, -1.0 / 240.0, 0.0, 1.0 / 252.0, 0.0, -1.0 / 120.0, 0.0, 1.0 / 12.0, 0.5, 0.0];
    let (series, climbed) = (
        polynomial(b, inverse, &bernoulli_terms)?,
        b.reduce(Reduction::Sum, inverse_steps, &[b.rank(x)], false)?,
    );
    let at_z = b.sub(log, series)?;
    let (direct, tangent, is_pole) = (b.sub(at_z, climbed)?, b.unary(Unary::Tan, angle)?, b.equal(angle, 0)?);
    let jump = b.div(PI, tangent)?;
    let mirrored = b.sub(direct, jump)?;
    let mirrored = b.select(is_pole, f64::NAN, mirrored)?;
    b.select(is_negative, mirrored, direct)
}

/// Giles's single-precision approximation, in `w = -log(1 - x * x)`.
fn inverse_erf(b: &mut Builder, x: Value) -> Result<Value> {
    const CENTRE: [f64; 9] = [
        2.81022636e-8,
        3.43273939e-7,
        -3.5233877e-6,
        -4.39150654e-6,
        2.1858087e-4,
        -1.25372503e-3,
        -4.17768164e-3,
        0.246640727,
        1.50140941,
    ];
    const TAILS: [f64; 9] = [
        -2.00214257e-4,
        1.00950558e-4,
        1.34934322e-3,
        -3.67342844e-3,
        5.73950773e-3,
        -7.6224613e-3,
        9.43887047e-3,
        1.00167406,
        2.83297682,
    ];
    ensure!(b.dtype(x) != DType::F64, Unsupported, "float64 is not supported");
    let (below, above) = (b.sub(1, x)?, b.add(1, x)?);
    let room = b.mul(below, above)?;
    let log = b.log(room)?;
    let w = b.neg(log)?;
    let (is_central, root, is_end) = (b.less(w, 5)?, b.sqrt(w)?, b.equal(room, 0)?);
    let (near, far) = (b.sub(w, 2.5)?, b.sub(root, 3)?);
    let (centre, tails) = (polynomial(b, near, &CENTRE)?, polynomial(b, far, &TAILS)?);
    let ratio = b.select(is_central, centre, tails)?;
    let ratio = b.select(is_end, f64::INFINITY, ratio)?;
    b.mul(ratio, x)
}

fn bessel(b: &mut Builder, x: Value, order: i32) -> Result<Value> {
    let (scaled, magnitude) = (scaled_bessel(b, x, order)?, b.abs(x)?);
    let growth = b.exp(magnitude)?;
    b.mul(scaled, growth)
}

/// `I(x) / exp(|x|)` of order 0 or 1. Near zero it is the mean of `exp(|x| (cos t - 1)) (x sin^2 t)^order` over half
/// a turn, for which the midpoint rule converges exponentially.
fn scaled_bessel(b: &mut Builder, x: Value, order: i32) -> Result<Value> {
    let angles = || (0..BESSEL_NODES).map(|node| (node as f64 + 0.5) * PI / BESSEL_NODES as f64);
    let magnitude = b.abs(x)?;
    let (column, drops) = against(b, magnitude, angles().map(|angle| angle.cos() - 1.0))?;
    let (_, weights) = against(b, magnitude, angles().map(|angle| angle.sin().powi(2 * order)))?;
    let exponents = b.mul(column, drops)?;
    let samples = b.exp(exponents)?;
    let samples = b.mul(samples, weights)?;
    let near = b.reduce(Reduction::Mean, samples, &[b.rank(x)], false)?;

    let mut coefficients = vec![TAU.sqrt().recip()];
    for k in 1..12 {
        coefficients
            .insert(0, coefficients[0] * f64::from((2 * k - 1) * (2 * k - 1) - 4 * order) / f64::from(8 * k));
    }
    let (inverse, root, is_near) =
        (b.reciprocal(magnitude)?, b.sqrt(magnitude)?, b.less(magnitude, BESSEL_SERIES_FROM)?);
    let series = polynomial(b, inverse, &coefficients)?;
    let far = b.div(series, root)?;
    if order == 0 {
        return b.select(is_near, near, far);
    }
    let sign = b.sign(x)?;
    let (near, far) = (b.mul(near, x)?, b.mul(far, sign)?);
    b.select(is_near, near, far)
}
