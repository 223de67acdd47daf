//! Complex numbers. A complex tensor is a real one with a last axis of 2.

use umiak_ir::{Builder, DType, Result, Unary, Value, bail, ensure, error};

use super::arithmetic::direction;
use super::axes::common_shape;
use crate::code::Attribute;
use crate::convert::{FromAttribute, Operator, PaddleOp};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("complex", "real|X imag|Y -> out", |b, op| Complex { real: op.input("real")?, imaginary: Some(op.input("imag")?) }.join(b))
        .complex()
        .restricted("Complex values go through arithmetic, products, sums, slices and other rearrangements, but cannot be a model's inputs or outputs."),
    Operator::new("as_real", "x -> out", reinterpret).complex(),
    Operator::new("as_complex", "x -> out", reinterpret).complex(),
    Operator::new("real", "x -> out", real).complex(),
    Operator::new("imag", "x -> out", imag).complex(),
    Operator::new("conj", "x -> out", conjugate).complex(),
    Operator::new("angle", "x -> out", angle).complex(),
];

/// How an operator on real numbers extends to complex ones.
#[derive(Clone, Copy)]
pub(crate) enum OnComplex {
    /// It is linear in its real and complex operands together, so it applies to each part by itself.
    Linear,
    /// It is linear in each of them.
    Product,
    Own(fn(&mut Builder, &PaddleOp) -> Result<Value>),
}

/// By the first name of the operator's row.
pub(crate) fn on_complex(name: &str) -> Option<OnComplex> {
    Some(match name {
        "add"
        | "subtract"
        | "add_n"
        | "sum"
        | "mean"
        | "cumsum"
        | "trace"
        | "where"
        | "shape"
        | "shape64"
        | "numel"
        | "reshape"
        | "flatten"
        | "squeeze"
        | "unsqueeze"
        | "transpose"
        | "expand"
        | "expand_as"
        | "tile"
        | "flip"
        | "roll"
        | "pad"
        | "pad3d"
        | "repeat_interleave"
        | "concat"
        | "stack"
        | "split"
        | "split_with_num"
        | "unbind"
        | "slice"
        | "crop"
        | "set_value_with_tensor"
        | "gather"
        | "index_select"
        | "gather_nd"
        | "take_along_axis"
        | "masked_select"
        | "scatter"
        | "index_put"
        | "tril"
        | "diagonal"
        | "frame"
        | "overlap_add"
        | "set_value" => OnComplex::Linear,
        "multiply" | "matmul" | "bmm" | "mv" | "kron" | "einsum" => OnComplex::Product,
        "divide" => OnComplex::Own(divide),
        "exp" => OnComplex::Own(exp),
        "scale" => OnComplex::Own(scale),
        "cast" => OnComplex::Own(cast),
        "full" | "full_like" | "empty" | "empty_like" => OnComplex::Own(full),
        _ => return None,
    })
}

#[derive(Clone, Copy)]
pub(super) struct Complex {
    pub real: Value,
    /// `None` is zero.
    pub imaginary: Option<Value>,
}

impl Complex {
    pub fn of(b: &mut Builder, pairs: Value) -> Result<Self> {
        let axis = b.rank(pairs).saturating_sub(1);
        Ok(Self { real: b.gather(pairs, 0, axis)?, imaginary: Some(b.gather(pairs, 1, axis)?) })
    }

    pub fn join(self, b: &mut Builder) -> Result<Value> {
        let parts = self.parts(b);
        let shape = common_shape(b, &parts)?;
        let parts = [b.expand(parts[0], &[shape])?, b.expand(parts[1], &[shape])?];
        b.stack(&parts, b.rank(parts[0]))
    }

    fn parts(self, b: &mut Builder) -> [Value; 2] {
        [self.real, self.imaginary.unwrap_or(b.scalar(b.dtype(self.real), 0))]
    }
}

/// The real and the imaginary part of an operand, which may be real.
fn parts(b: &mut Builder, op: &PaddleOp, name: &str) -> Result<[Value; 2]> {
    let x = op.input(name)?;
    Ok(if op.is_complex(name) { Complex::of(b, x)? } else { Complex { real: x, imaginary: None } }.parts(b))
}

fn joined(b: &mut Builder, real: Value, imaginary: Value) -> Result<Value> {
    Complex { real, imaginary: Some(imaginary) }.join(b)
}

/// The type of the result's parts, if it is complex.
fn part_type(op: &PaddleOp) -> Option<DType> {
    op.declared_output("out")?.element.part()
}

/// `as_real` and `as_complex`, which change only how the last axis is read.
fn reinterpret(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    let has_pairs = b.shape(x).last().is_some_and(|extent| !extent.contradicts(&2.into()));
    ensure!(has_pairs, Model, "{} does not hold pairs of real and imaginary parts", b.ty(x));
    Ok(x)
}

fn real(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    if op.is_complex("x") { Ok(Complex::of(b, x)?.real) } else { Ok(x) }
}

fn imag(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let x = op.input("x")?;
    ensure!(op.is_complex("x"), Model, "its operand is not complex");
    b.gather(x, 1, b.rank(x).saturating_sub(1))
}

fn conjugate(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let [real, imaginary] = parts(b, op, "x")?;
    let negated = b.neg(imaginary)?;
    if op.is_complex("x") { joined(b, real, negated) } else { Ok(real) }
}

/// A zero counts as positive, since the sign of one that a transform gives is an accident.
fn angle(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let [real, imaginary] = parts(b, op, "x")?;
    let signs = [b.less(imaginary, 0)?, b.less(real, 0)?];
    direction(b, [imaginary, real], signs)
}

fn divide(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    ensure!(op.attr_or("axis", -1i64)? == -1, Unsupported, "complex operands must broadcast from the end");
    let ([x_real, x_imaginary], [y_real, y_imaginary]) = (parts(b, op, "x")?, parts(b, op, "y")?);
    let mut dot = |[p, q]: [Value; 2], [r, s]: [Value; 2]| {
        let (first, second) = (b.mul(p, r)?, b.mul(q, s)?);
        b.add(first, second)
    };
    let (y, x) = ([y_real, y_imaginary], [x_real, x_imaginary]);
    let (norm, real) = (dot(y, y)?, dot(x, y)?);
    let (ahead, behind) = (b.mul(x_imaginary, y_real)?, b.mul(x_real, y_imaginary)?);
    let imaginary = b.sub(ahead, behind)?;
    let (real, imaginary) = (b.div(real, norm)?, b.div(imaginary, norm)?);
    joined(b, real, imaginary)
}

fn exp(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let [real, imaginary] = parts(b, op, "x")?;
    let (magnitude, cosine, sine) =
        (b.exp(real)?, b.unary(Unary::Cos, imaginary)?, b.unary(Unary::Sin, imaginary)?);
    let (real, imaginary) = (b.mul(magnitude, cosine)?, b.mul(magnitude, sine)?);
    joined(b, real, imaginary)
}

fn scale(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    ensure!(!op.is_complex("scale"), Unsupported, "a complex factor is not supported");
    let [real, imaginary] = parts(b, op, "x")?;
    let (factor, mut bias) =
        (op.scalar(b, "scale", b.dtype(real))?, b.scalar(b.dtype(real), op.attr_or("bias", 0.0)?));
    if !op.attr_or("bias_after_scale", true)? {
        bias = b.mul(bias, factor)?;
    }
    let (real, imaginary) = (b.mul(real, factor)?, b.mul(imaginary, factor)?);
    let real = b.add(real, bias)?;
    joined(b, real, imaginary)
}

/// To a real type, it drops the imaginary part.
fn cast(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let [real, imaginary] = parts(b, op, "x")?;
    let Some(dtype) = part_type(op) else {
        let dtype = op.attr("dtype")?;
        ensure!(dtype != DType::Bool, Unsupported, "complex numbers cannot be cast to bool");
        return b.cast(real, dtype);
    };
    op.ignore(&["dtype"]);
    let (real, imaginary) = (b.cast(real, dtype)?, b.cast(imaginary, dtype)?);
    joined(b, real, imaginary)
}

/// `full` and `full_like`.
fn full(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let dtype = part_type(op)
        .ok_or_else(|| error!(Unsupported, "a real tensor like a complex one is not supported"))?;
    op.ignore(&["dtype", "str_value"]);
    let number = match op.optional_attr::<Attribute>("value")? {
        Some(Attribute::Text(_)) => bail!(Unsupported, "its value is not a number that can be read"),
        Some(value) => Vec::<f64>::from_attribute(&value)?,
        None => Vec::new(),
    };
    let [real, imaginary] = [0, 1].map(|part| b.scalar(dtype, number.get(part).copied().unwrap_or(0.0)));
    let shape = match op.optional_input("x")? {
        Some(_) => parts(b, op, "x").and_then(|[like, _]| b.shape_of(like))?,
        None => op.int_vector(b, "shape")?,
    };
    let real = b.expand(real, &[shape])?;
    joined(b, real, imaginary)
}
