//! Discrete Fourier transforms as matmuls.

use std::f64::consts::TAU;

use umiak_ir::{Builder, Result, Unary, Value, bail, ensure};

use crate::convert::PaddleOp;
use crate::ops::axes::resolve_axes;
use crate::ops::complex::Complex;
use crate::ops::rows::positions;

/// The matrix of a transform grows with the square of this.
const MAX_POINTS: usize = 8192;

struct Transform {
    axes: Vec<usize>,
    is_forward: bool,
    /// Results are multiplied by the number of points to this power.
    scale_exponent: f64,
}

impl Transform {
    fn new(b: &Builder, op: &PaddleOp, x: Complex) -> Result<Self> {
        let (axes, is_forward) =
            (resolve_axes(&op.attr::<Vec<i64>>("axes")?, b.rank(x.real))?, op.attr("forward")?);
        ensure!(!axes.is_empty() && b.rank(x.real) > 0, Model, "it has no axis to transform");
        let scale_exponent = match (op.attr::<String>("normalization")?.as_str(), is_forward) {
            ("ortho", _) => -0.5,
            ("forward", true) | ("backward", false) => -1.0,
            ("forward", false) | ("backward", true) => 0.0,
            (other, _) => bail!(Unsupported, "the normalization `{other}` is not supported"),
        };
        Ok(Self { axes, is_forward, scale_exponent })
    }

    fn last_axis(&self) -> usize {
        self.axes[self.axes.len() - 1]
    }

    /// Transforms every axis but the last of `self.axes`.
    fn leading_axes(&self, b: &mut Builder, x: Complex) -> Result<Complex> {
        self.axes[..self.axes.len() - 1].iter().try_fold(x, |x, &axis| {
            let points = b.extent(x.real, axis)?;
            self.along(b, x, axis, points, points)
        })
    }

    /// The first `outputs` results of a transform of `points` points, of which `x` has the first ones.
    fn along(
        &self,
        b: &mut Builder,
        x: Complex,
        axis: usize,
        points: Value,
        outputs: Value,
    ) -> Result<Complex> {
        let is_long = b.uniform_value(points).is_some_and(|points| points > MAX_POINTS as f64);
        ensure!(!is_long, Unsupported, "transforms of more than {MAX_POINTS} points are not supported");
        let (inputs, outputs) = (positions(b, x.real, axis)?, b.iota(outputs)?);
        let inputs = b.unsqueeze(inputs, &[1])?;
        // Whole turns are dropped in integers, where that is exact.
        let turns = b.mul(inputs, outputs)?;
        let turns = b.modulo(turns, points)?;
        // At half a turn the sine is exactly 0, which decides the angle of a real result.
        let doubled = b.mul(turns, 2)?;
        let is_half_turn = b.equal(doubled, points)?;
        let (turns, points) = (b.cast(turns, b.dtype(x.real))?, b.cast(points, b.dtype(x.real))?);
        let (step, scale) =
            (b.div(if self.is_forward { -TAU } else { TAU }, points)?, b.pow(points, self.scale_exponent)?);
        let angles = b.mul(turns, step)?;
        let (cosines, sines) = (b.unary(Unary::Cos, angles)?, b.unary(Unary::Sin, angles)?);
        let sines = b.select(is_half_turn, 0, sines)?;
        let (cosines, sines) = (b.mul(cosines, scale)?, b.mul(sines, scale)?);

        let (mut real, mut imaginary) =
            (project(b, x.real, axis, cosines)?, project(b, x.real, axis, sines)?);
        if let Some(part) = x.imaginary {
            let (by_cosines, by_sines) = (project(b, part, axis, cosines)?, project(b, part, axis, sines)?);
            (real, imaginary) = (b.sub(real, by_sines)?, b.add(imaginary, by_cosines)?);
        }
        Ok(Complex { real, imaginary: Some(imaginary) })
    }
}

/// Multiplies one axis of `x` by a matrix.
fn project(b: &mut Builder, x: Value, axis: usize, matrix: Value) -> Result<Value> {
    let last = b.rank(x) - 1;
    let rows = b.move_axis(x, axis, last)?;
    let rows = b.with_rank(rows, 2)?;
    let product = b.matmul(rows, matrix)?;
    if last == 0 { b.squeeze(product, &[0]) } else { b.move_axis(product, last, axis) }
}

pub(super) fn real_to_complex(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = Complex { real: op.input("x")?, imaginary: None };
    let transform = Transform::new(b, op, x)?;
    let points = b.extent(x.real, transform.last_axis())?;
    let outputs = if op.attr("onesided")? { one_side(b, points)? } else { points };
    let x = transform.along(b, x, transform.last_axis(), points, outputs)?;
    transform.leading_axes(b, x)?.join(b)
}

pub(super) fn complex_to_complex(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = Complex::of(b, op.input("x")?)?;
    let transform = Transform::new(b, op, x)?;
    let points = b.extent(x.real, transform.last_axis())?;
    let x = transform.along(b, x, transform.last_axis(), points, points)?;
    transform.leading_axes(b, x)?.join(b)
}

/// The input is one side of a symmetric spectrum.
pub(super) fn complex_to_real(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = Complex::of(b, op.input("x")?)?;
    let transform = Transform::new(b, op, x)?;
    let (x, axis) = (transform.leading_axes(b, x)?, transform.last_axis());
    let points = match op.attr_or("last_dim_size", 0i64)? {
        ..=0 => b.extent(x.real, axis).and_then(|given| b.sub(given, 1)).and_then(|half| b.mul(half, 2))?,
        stated => b.int(stated),
    };

    // Each frequency stands for its mirror image too, unless it is its own.
    let frequencies = positions(b, x.real, axis)?;
    let doubled = b.mul(frequencies, 2)?;
    let (is_zero, is_middle, is_beyond) =
        (b.equal(doubled, 0)?, b.equal(doubled, points)?, b.greater(doubled, points)?);
    let is_own_mirror = b.or(is_zero, is_middle)?;
    let weights = b.select(is_own_mirror, 1, 2)?;
    let weights = b.select(is_beyond, 0, weights)?;
    let weights = b.cast(weights, b.dtype(x.real))?;
    let weights = b.align_to_axis(weights, x.real, axis)?;
    let imaginary = x.imaginary.map(|part| b.mul(part, weights)).transpose()?;
    let weighted = Complex { real: b.mul(x.real, weights)?, imaginary };
    Ok(transform.along(b, weighted, axis, points, points)?.real)
}

fn one_side(b: &mut Builder, points: Value) -> Result<Value> {
    let half = b.floor_div(points, 2)?;
    b.add(half, 1)
}

/// The forward transform of the real `x` along one axis, scaled by the number of points to a power.
pub(super) fn spectrum(
    b: &mut Builder,
    x: Value,
    axis: usize,
    is_one_sided: bool,
    scale_exponent: f64,
) -> Result<Value> {
    let points = b.extent(x, axis)?;
    let outputs = if is_one_sided { one_side(b, points)? } else { points };
    let transform = Transform { axes: vec![axis], is_forward: true, scale_exponent };
    transform.along(b, Complex { real: x, imaginary: None }, axis, points, outputs)?.join(b)
}
