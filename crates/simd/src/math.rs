//! Transcendental functions of vectors. The polynomials' coefficients are those of Cephes, and of Abramowitz and
//! Stegun's formula 7.1.26.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use crate::vector::Vector;

/// The highest power comes first.
#[inline(always)]
fn polynomial<V: Vector, const N: usize>(x: V, coefficients: [f32; N]) -> V {
    let mut sum = V::splat(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, V::splat(coefficient));
    }
    sum
}

/// `m` and a whole `n` such that `exp(x) = m * 2^n`.
#[inline(always)]
fn exp_parts<V: Vector>(x: V) -> (V, V) {
    let n = (x * V::splat(LOG2_E)).round();
    // The logarithm of 2 in two parts, of which the first times `n` is exact.
    let rest = n.mul_add(V::splat(2.121_944_4e-4), n.mul_add(V::splat(-355.0 / 512.0), x));
    let terms = [1.987_569_1e-4, 1.398_199_9e-3, 8.333_452e-3, 4.166_579_6e-2, 0.166_666_66, 0.5, 1.0, 1.0];
    (polynomial(rest, terms), n)
}

/// Over the whole range, from subnormal results to infinity.
#[inline(always)]
pub fn exp<V: Vector>(x: V) -> V {
    let (mantissa, n) = exp_parts(x.clamp(V::splat(-105.0), V::splat(89.0)));
    let half = (n * V::splat(0.5)).floor();
    mantissa * half.power_of_two() * (n - half).power_of_two()
}

/// For `x <= 0`. Results below 1e-38 are 0.
#[inline(always)]
pub fn decay<V: Vector>(x: V) -> V {
    let (mantissa, n) = exp_parts(x.at_least(V::splat(-88.0)));
    mantissa * n.power_of_two()
}

#[inline(always)]
pub fn sigmoid<V: Vector>(x: V) -> V {
    let (one, small) = (V::splat(1.0), decay(x.abs().negated()));
    x.if_less(V::zero(), small, one) / (one + small)
}

#[inline(always)]
pub fn tanh<V: Vector>(x: V) -> V {
    let (one, square, small) = (V::splat(1.0), x * x, decay(x.abs() * V::splat(-2.0)));
    let far = x.if_less(V::zero(), small - one, one - small) / (one + small);
    let terms = [-5.704_988_7e-3, 2.063_909e-2, -5.373_971_5e-2, 0.133_314_42, -0.333_332_8];
    let near = (polynomial(square, terms) * square).mul_add(x, x);
    x.abs().if_less(V::splat(0.625), near, far)
}

#[inline(always)]
pub fn gelu<V: Vector>(x: V) -> V {
    let one = V::splat(1.0);
    let t = one / x.abs().mul_add(V::splat(0.327_591_1 * FRAC_1_SQRT_2), one);
    let terms = [0.530_702_7, -0.726_576, 0.710_706_9, -0.142_248_37, 0.127_414_8];
    // The normal distribution's mass beyond `|x|`.
    let tail = polynomial(t, terms) * t * decay(x * x * V::splat(-0.5));
    x * x.if_less(V::zero(), tail, one - tail)
}

/// `(1 + tanh(u)) / 2` is `sigmoid(2u)`.
#[inline(always)]
pub fn gelu_tanh<V: Vector>(x: V) -> V {
    const GAIN: f32 = 1.595_769;
    x * sigmoid(x * (x * x).mul_add(V::splat(GAIN * 0.044_715), V::splat(GAIN)))
}

/// `tanh(log(1 + e))` is `n / (n + 2)` with `n = e * (e + 2)`.
#[inline(always)]
pub fn mish<V: Vector>(x: V) -> V {
    let (two, e) = (V::splat(2.0), exp(x.at_most(V::splat(20.0))));
    let n = e * (e + two);
    x * (n / (n + two))
}
