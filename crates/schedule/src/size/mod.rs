//! Extents, strides and offsets that may depend on the input's size.
//!
//! A plan is made once, at one size, by ordinary code that computes with [`Size`]s. Each comparison that it makes
//! becomes a guard. At any size where the guards hold, that code would have taken the same path, so the plan is the
//! very one that it would have made there, and only the arithmetic has to be done again.

mod formulas;
mod recorder;

use std::cmp::Ordering;
use std::fmt;
use std::ops::{Add, Div, Mul, Rem, Sub};
use std::sync::Arc;

use formulas::{Number, Operation, Program, Relation};
use recorder::{record, with_recorder};
use umiak_ir::{Result, Tensor};

/// An integer that is either fixed, or follows from the input's size. The latter can be computed with and compared
/// only inside [`trace`]. Division rounds down.
///
/// Where a choice only affects speed, ask [`is`](Self::is) or [`fixed`](Self::fixed), which need no guard.
#[derive(Clone, Copy)]
pub struct Size(Number);

/// The value of each symbolic [`Size`] at one input size: first what enters a segment, then what formulas add.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sizes(Vec<i64>);

/// How the [`Size`]s made during a [`trace`] follow from those before it, and its guards.
#[derive(Clone)]
pub struct Formulas(Program);

/// Runs `work` at these sizes, and adds the values of the sizes that it makes.
pub fn trace<T>(sizes: &mut Sizes, work: impl FnOnce() -> Result<T>) -> Result<(T, Formulas)> {
    let (result, program) = record(&mut sizes.0, work);
    Ok((result?, Formulas(program)))
}

impl Formulas {
    /// Adds the values of the traced sizes. If the trace does not hold here, this says so and adds nothing.
    #[must_use]
    pub fn evaluate(&self, sizes: &mut Sizes) -> bool {
        let given = sizes.0.len();
        let holds = given == self.0.given && self.0.run(&mut sizes.0);
        if !holds {
            sizes.0.truncate(given);
        }
        holds
    }
}

impl Sizes {
    /// Enters the next input of a segment.
    pub fn push_shape(&mut self, shape: &[usize]) {
        self.0.extend(shape.iter().map(|&extent| extent as i64));
    }

    /// The same, for one of its [`size_inputs`](crate::size_inputs).
    pub fn push_tensor(&mut self, tensor: &Tensor) {
        self.push_shape(tensor.shape());
        self.0.extend(encode(tensor));
    }

    pub fn get(&self, size: Size) -> i64 {
        size.0.value(&self.0)
    }

    /// For a size that cannot be negative.
    pub fn extent(&self, size: Size) -> usize {
        self.get(size) as usize
    }

    pub fn extents(&self, sizes: &[Size]) -> Vec<usize> {
        sizes.iter().map(|&size| self.extent(size)).collect()
    }

    /// Drops the values that `work` adds, so that several traces can continue one.
    pub fn scoped<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let count = self.0.len();
        let result = work(self);
        self.0.truncate(count);
        result
    }
}

/// A tensor's elements as integers. A float gives the bits of its float64.
pub(crate) fn encode(tensor: &Tensor) -> Vec<i64> {
    if tensor.dtype().is_float() {
        tensor.to_f64s().into_iter().map(|element| element.to_bits() as i64).collect()
    } else {
        tensor.to_i64s()
    }
}

impl Size {
    /// The number that entered the segment at this position.
    pub fn given(position: usize) -> Self {
        Self(Number::Slot(position as u32))
    }

    /// Its value, if that is the same at every input size.
    pub fn fixed(self) -> Option<i64> {
        match self.0 {
            Number::Fixed(value) => Some(value),
            Number::Slot(_) => None,
        }
    }

    /// Whether it is `value` at every input size.
    pub fn is(self, value: i64) -> bool {
        self.fixed() == Some(value)
    }

    /// Whether the two are evidently equal at every input size.
    pub fn is_same(self, other: Self) -> bool {
        self.0 == other.0
    }

    /// Its value now. The trace then holds only for sizes at which it has that value.
    pub fn pin(self) -> i64 {
        self.fixed().unwrap_or_else(|| {
            with_recorder(|recorder| {
                let value = recorder.value(self.0);
                recorder.guard(Relation::Equal, self.0, Number::Fixed(value));
                value
            })
        })
    }

    /// Its value now, with no guard. Only for choices that are right at every size and change no result.
    pub(crate) fn sample(self) -> i64 {
        self.fixed().unwrap_or_else(|| with_recorder(|recorder| recorder.value(self.0)))
    }

    /// Results of any function of sizes, which must always give equally many. Where it fails, the trace does not hold.
    pub fn call(
        operands: &[Self],
        function: impl Fn(&[i64]) -> Result<Vec<i64>> + Send + Sync + 'static,
    ) -> Result<Vec<Self>> {
        if let Some(arguments) = operands.iter().map(|operand| operand.fixed()).collect::<Option<Vec<_>>>() {
            return Ok(function(&arguments)?.into_iter().map(Self::from).collect());
        }
        let operands = operands.iter().map(|operand| operand.0).collect();
        let results = with_recorder(|recorder| recorder.call(Arc::new(function), operands))?;
        Ok(results.into_iter().map(Self).collect())
    }

    pub fn min(self, other: impl Into<Self>) -> Self {
        self.compute(Operation::Min, other.into())
    }

    pub fn max(self, other: impl Into<Self>) -> Self {
        self.compute(Operation::Max, other.into())
    }

    pub fn abs(self) -> Self {
        self.max(self * -1)
    }

    pub fn div_ceil(self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        (self + (divisor - 1)) / divisor
    }

    pub fn next_multiple_of(self, step: impl Into<Self>) -> Self {
        let step = step.into();
        self.div_ceil(step) * step
    }

    pub fn next_power_of_two(self) -> Self {
        self.compute(Operation::NextPowerOfTwo, 0.into())
    }

    pub fn is_multiple_of(self, step: impl Into<Self>) -> bool {
        self % step == 0
    }

    fn compute(self, operation: Operation, other: Self) -> Self {
        use Number::Fixed;
        use Operation::*;
        // One order of operands lets equal sums and products share a slot. Fixed numbers come second.
        let commutes = matches!(operation, Add | Mul | Min | Max);
        let (a, b) = if commutes && self.0 < other.0 { (other.0, self.0) } else { (self.0, other.0) };
        Self(match (operation, a, b) {
            (_, Fixed(a), Fixed(b)) => Fixed(operation.apply(a, b)),
            (Add | Sub, _, Fixed(0)) | (Mul | Div, _, Fixed(1)) => a,
            (Mul, _, Fixed(0)) | (Rem, _, Fixed(1)) => Fixed(0),
            _ => with_recorder(|recorder| recorder.compute(operation, a, b)),
        })
    }

    fn compare(self, relation: Relation, other: Self) -> bool {
        match (self.0, other.0) {
            (Number::Fixed(a), Number::Fixed(b)) => relation.holds(a, b),
            (a, b) if a == b => relation == Relation::Equal,
            (a, b) => with_recorder(|recorder| recorder.guard(relation, a, b)),
        }
    }
}

pub fn product(sizes: &[Size]) -> Size {
    // From the innermost, as strides are, so that the two share their slots.
    sizes.iter().rfold(1.into(), |product, &size| product * size)
}

/// Whether a tensor of this shape has no elements.
pub fn is_empty(shape: &[Size]) -> bool {
    shape.iter().any(|&extent| extent == 0)
}

/// The extents, if none depends on the input's size.
pub fn fixed_extents(shape: &[Size]) -> Option<Vec<usize>> {
    shape.iter().map(|extent| extent.fixed().map(|extent| extent as usize)).collect()
}

macro_rules! conversions {
    ($($type:ty),*) => {$(
        impl From<$type> for Size {
            fn from(value: $type) -> Self {
                Self(Number::Fixed(value.try_into().unwrap_or(i64::MAX)))
            }
        }
    )*};
}
conversions!(i64, i32, usize, bool);

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl<T: Into<Size>> $trait<T> for Size {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.compute(Operation::$trait, other.into())
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div, Rem rem);

impl<T: Into<Size> + Copy> PartialEq<T> for Size {
    fn eq(&self, other: &T) -> bool {
        self.compare(Relation::Equal, (*other).into())
    }
}

/// Each operator guards only what it asks.
impl<T: Into<Size> + Copy> PartialOrd<T> for Size {
    fn partial_cmp(&self, other: &T) -> Option<Ordering> {
        let not_less = || if self.gt(other) { Ordering::Greater } else { Ordering::Equal };
        Some(if self.lt(other) { Ordering::Less } else { not_less() })
    }

    fn lt(&self, other: &T) -> bool {
        self.compare(Relation::Less, (*other).into())
    }

    fn gt(&self, other: &T) -> bool {
        (*other).into().compare(Relation::Less, *self)
    }

    fn le(&self, other: &T) -> bool {
        !self.gt(other)
    }

    fn ge(&self, other: &T) -> bool {
        !self.lt(other)
    }
}

/// `?`, unless it is fixed.
impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.fixed() {
            Some(value) => write!(f, "{value}"),
            None => f.write_str("?"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Arithmetic whose path depends on its comparisons.
    fn branching(a: Size, b: Size, seed: u64) -> Size {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut sizes = vec![a, b, random.i64(0..4).into()];
        for _ in 0..8 {
            let (x, y) = (sizes[random.usize(..sizes.len())], sizes[random.usize(..sizes.len())]);
            sizes.push(match random.u8(..8) {
                0 => x + y,
                1 => x * y,
                2 => x.div_ceil(y.max(1)),
                3 => (x - y).abs().next_power_of_two(),
                4 if x <= y => x % y,
                5 if x.is_multiple_of(2) => x / 2,
                6 => x.min(3).pin().into(),
                _ => y - x,
            });
        }
        sizes[sizes.len() - 1]
    }

    #[test]
    fn where_its_guards_hold_a_trace_gives_what_the_code_would() -> Result<()> {
        let (mut random, mut held) = (fastrand::Rng::with_seed(1), 0);
        for seed in 0..2000 {
            let [mut first, mut second] = [(); 2].map(|()| Sizes(vec![random.i64(0..9), random.i64(0..9)]));
            let (result, formulas) =
                trace(&mut first, || Ok(branching(Size::given(0), Size::given(1), seed)))?;
            let expected = branching(second.0[0].into(), second.0[1].into(), seed);
            if formulas.evaluate(&mut second) {
                assert_eq!(Some(second.get(result)), expected.fixed(), "seed {seed}");
                held += 1;
            } else {
                assert_eq!(second.0.len(), 2);
            }
        }
        assert!((500..1900).contains(&held), "{held}");
        Ok(())
    }
}
