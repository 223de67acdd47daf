//! Shorthands for arithmetic, so that converters read as their formulas.

use umiak_tensor::{Activation, Binary, DType, Reduction, Result, Unary};

use crate::{Builder, Op, Value};

/// A value, or a plain number that takes the type of the operand beside it: `b.mul(x, 0.5)`.
#[derive(Clone, Copy, Debug)]
pub enum Operand {
    Value(Value),
    Float(f64),
    Int(i64),
}

macro_rules! operand_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Operand {
            fn from(source: $source) -> Self {
                Self::$variant(source.into())
            }
        }
    )*};
}

operand_from!(Value => Value, f64 => Float, f32 => Float, i64 => Int, i32 => Int);

impl From<usize> for Operand {
    fn from(count: usize) -> Self {
        Self::Int(count.try_into().unwrap_or(i64::MAX))
    }
}

macro_rules! binary_shorthands {
    ($($name:ident $kind:ident),*) => {$(
        pub fn $name(&mut self, a: impl Into<Operand>, b: impl Into<Operand>) -> Result<Value> {
            self.binary(Binary::$kind, a, b)
        }
    )*};
}

macro_rules! unary_shorthands {
    ($($name:ident $family:ident::$kind:ident),*) => {$(
        pub fn $name(&mut self, x: Value) -> Result<Value> {
            self.op(Op::$family($family::$kind), &[x])
        }
    )*};
}

impl Builder {
    /// The value itself, or the number as a scalar of `dtype`.
    pub fn operand(&mut self, operand: impl Into<Operand>, dtype: DType) -> Value {
        match operand.into() {
            Operand::Value(value) => value,
            Operand::Float(number) => self.scalar(dtype, number),
            Operand::Int(number) => self.scalar(dtype, number),
        }
    }

    /// Two plain numbers become int64 if both are integers, else float32.
    fn operand_pair(&mut self, a: Operand, b: Operand) -> [Value; 2] {
        let dtype = match (a, b) {
            (Operand::Value(value), _) | (_, Operand::Value(value)) => self.dtype(value),
            (Operand::Int(_), Operand::Int(_)) => DType::I64,
            _ => DType::F32,
        };
        [self.operand(a, dtype), self.operand(b, dtype)]
    }

    pub fn binary(&mut self, kind: Binary, a: impl Into<Operand>, b: impl Into<Operand>) -> Result<Value> {
        let operands = self.operand_pair(a.into(), b.into());
        self.op(Op::Binary(kind), &operands)
    }

    binary_shorthands!(
        add Add, sub Sub, mul Mul, div Div, floor_div FloorDiv, modulo Mod, pow Pow, min Min, max Max,
        and And, or Or, xor Xor, equal Equal, less Less, less_equal LessEqual
    );

    pub fn greater(&mut self, a: impl Into<Operand>, b: impl Into<Operand>) -> Result<Value> {
        self.less(b, a)
    }

    pub fn greater_equal(&mut self, a: impl Into<Operand>, b: impl Into<Operand>) -> Result<Value> {
        self.less_equal(b, a)
    }

    pub fn not_equal(&mut self, a: impl Into<Operand>, b: impl Into<Operand>) -> Result<Value> {
        let equal = self.equal(a, b)?;
        self.not(equal)
    }

    /// `min(max(x, low), high)`, for any type and for bounds that are values.
    pub fn clamp(&mut self, x: Value, low: impl Into<Operand>, high: impl Into<Operand>) -> Result<Value> {
        let raised = self.max(x, low)?;
        self.min(raised, high)
    }

    /// `a` where `condition` holds, else `b`.
    pub fn select(
        &mut self,
        condition: Value,
        a: impl Into<Operand>,
        b: impl Into<Operand>,
    ) -> Result<Value> {
        let [a, b] = self.operand_pair(a.into(), b.into());
        self.op(Op::Where, &[condition, a, b])
    }

    pub fn unary(&mut self, kind: Unary, x: Value) -> Result<Value> {
        self.op(Op::Unary(kind), &[x])
    }

    pub fn activation(&mut self, kind: Activation, x: Value) -> Result<Value> {
        self.op(Op::Activation(kind), &[x])
    }

    unary_shorthands!(
        neg Unary::Neg, abs Unary::Abs, sign Unary::Sign, floor Unary::Floor, ceil Unary::Ceil,
        round Unary::Round, exp Unary::Exp, log Unary::Log, sqrt Unary::Sqrt, reciprocal Unary::Reciprocal,
        not Unary::Not, relu Activation::Relu, sigmoid Activation::Sigmoid, tanh Activation::Tanh
    );

    pub fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        self.op(Op::Cast(dtype), &[x])
    }

    /// The axes may come in any order. With none, the result is `x`.
    pub fn reduce(&mut self, kind: Reduction, x: Value, axes: &[usize], keep_axes: bool) -> Result<Value> {
        let mut axes = axes.to_vec();
        axes.sort_unstable();
        axes.dedup();
        if axes.is_empty() { Ok(x) } else { self.op(Op::Reduce { kind, axes, keep_axes }, &[x]) }
    }

    /// Reduces every axis, to a scalar.
    pub fn reduce_all(&mut self, kind: Reduction, x: Value) -> Result<Value> {
        self.reduce(kind, x, &Vec::from_iter(0..self.rank(x)), false)
    }

    pub fn cumsum(&mut self, x: Value, axis: usize) -> Result<Value> {
        self.op(Op::CumSum { axis, exclusive: false, reverse: false }, &[x])
    }

    /// The values and their positions.
    pub fn top_k(
        &mut self,
        x: Value,
        k: impl Into<Operand>,
        axis: usize,
        largest: bool,
    ) -> Result<(Value, Value)> {
        let k = self.index_scalar(k)?;
        let results = self.apply(Op::TopK { axis, largest }, &[x, k])?;
        Ok((results[0], results[1]))
    }

    pub fn matmul(&mut self, a: Value, b: Value) -> Result<Value> {
        self.op(Op::MatMul, &[a, b])
    }
}
