//! One pointwise function over a block of floats.

use crate::math;
use crate::vector::Vector;

/// A function of the operands `a`, `b` and `c`. Truth is 1 or 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Add,
    Sub,
    Mul,
    Div,
    Min,
    Max,
    /// `a` if positive, else `a * b`.
    PRelu,
    Equal,
    Less,
    LessEqual,
    /// `b` where `a` is true, else `c`.
    Select,
    /// `a * b + c`
    MulAdd,
    /// `a` between `b` and `c`, which are not NaN.
    Clamp,
    Abs,
    Floor,
    Ceil,
    Round,
    Sqrt,
    Exp,
    Sigmoid,
    Tanh,
    HardSwish,
    Silu,
    Gelu,
    GeluTanh,
    Mish,
}

#[derive(Clone, Copy, Debug)]
pub struct Operand {
    pub start: *const f32,
    pub row_stride: isize,
    /// 1, or 0 if `start` holds [`MOST_LANES`](crate::MOST_LANES) copies of one value.
    pub step: usize,
}

/// The result may take the place of an operand. Operands that the function lacks are not read.
pub struct Map {
    pub function: Function,
    pub operands: [Operand; 3],
    pub out: *mut f32,
    pub out_stride: isize,
    pub rows: usize,
    pub columns: usize,
}

pub(crate) unsafe fn map<V: Vector>(job: &Map) {
    macro_rules! each {
        (|$($operand:ident),*| $result:expr) => {
            // SAFETY: the caller vouches for the job.
            unsafe { V::enter(#[inline(always)] || block(job, #[inline(always)] |[$($operand),*]: [V; _]| $result)) }
        };
    }
    match job.function {
        Function::Add => each!(|a, b| a + b),
        Function::Sub => each!(|a, b| a - b),
        Function::Mul => each!(|a, b| a * b),
        Function::Div => each!(|a, b| a / b),
        Function::Min => each!(|a, b| a.negated().greater(b.negated()).negated()),
        Function::Max => each!(|a, b| a.greater(b)),
        Function::PRelu => each!(|a, b| V::zero().if_less(a, a, a * b)),
        Function::Equal => each!(|a, b| a.if_equal(b, V::splat(1.0), V::zero())),
        Function::Less => each!(|a, b| a.if_less(b, V::splat(1.0), V::zero())),
        Function::LessEqual => {
            each!(|a, b| a.if_less(b, V::splat(1.0), a.if_equal(b, V::splat(1.0), V::zero())))
        }
        Function::Select => each!(|a, b, c| a.if_equal(V::zero(), c, b)),
        Function::MulAdd => each!(|a, b, c| a.mul_add(b, c)),
        Function::Clamp => each!(|a, b, c| a.clamp(b, c)),
        Function::Abs => each!(|a| a.abs()),
        Function::Floor => each!(|a| a.floor()),
        Function::Ceil => each!(|a| a.negated().floor().negated()),
        Function::Round => each!(|a| a.round()),
        Function::Sqrt => each!(|a| a.sqrt()),
        Function::Exp => each!(|a| math::exp(a)),
        Function::Sigmoid => each!(|a| math::sigmoid(a)),
        Function::Tanh => each!(|a| math::tanh(a)),
        Function::HardSwish => {
            each!(|a| a * a.mul_add(V::splat(1.0 / 6.0), V::splat(0.5)).clamp(V::zero(), V::splat(1.0)))
        }
        Function::Silu => each!(|a| a * math::sigmoid(a)),
        Function::Gelu => each!(|a| math::gelu(a)),
        Function::GeluTanh => each!(|a| math::gelu_tanh(a)),
        Function::Mish => each!(|a| math::mish(a)),
    }
}

#[inline(always)]
unsafe fn block<V: Vector, const N: usize>(job: &Map, function: impl Fn([V; N]) -> V) {
    let &Map { operands, out, out_stride, rows, columns, .. } = job;
    let (whole, rest) = (columns / V::LANES, columns % V::LANES);
    let mut values = [V::zero(); N];
    for row in 0..rows as isize {
        // SAFETY: the caller vouches for the job, and the last vector of a row is masked.
        unsafe {
            let mut to = out.offset(row * out_stride);
            let mut from = [std::ptr::null(); N];
            for index in 0..N {
                from[index] = operands[index].start.offset(row * operands[index].row_stride);
            }
            for _ in 0..whole {
                for index in 0..N {
                    values[index] = V::load(from[index]);
                    from[index] = from[index].add(operands[index].step * V::LANES);
                }
                function(values).store(to);
                to = to.add(V::LANES);
            }
            if rest > 0 {
                for index in 0..N {
                    values[index] = V::load_masked(from[index], V::mask(rest));
                }
                function(values).store_masked(to, V::mask(rest));
            }
        }
    }
}
