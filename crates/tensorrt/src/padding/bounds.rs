//! Integers whose bounds follow from the inputs' shapes, although they themselves depend on data.

use std::rc::Rc;

use umiak_ir::{Binary, Builder, Result, Value};

/// An index with up to this many values is followed value by value.
const MAX_CASES: i64 = 4096;

/// Int64 scalars, where there is a bound.
#[derive(Clone, Copy, Default)]
pub struct Bounds {
    pub low: Option<Value>,
    pub high: Option<Value>,
}

/// What a size is for each value of the one index that it is computed from. Bounds alone would take `n / i * i` to be
/// as much as `n * n`.
#[derive(Clone)]
struct Cases {
    index: Value,
    values: Rc<[i64]>,
}

#[derive(Clone)]
pub struct Size {
    /// An int64 scalar.
    pub actual: Value,
    pub bounds: Bounds,
    /// Whether it follows from the inputs' shapes.
    pub is_fixed: bool,
    cases: Option<Cases>,
}

pub fn constant(b: &Builder, value: Option<Value>) -> Option<i64> {
    b.constant_ints(value?)?.pop()
}

fn both(b: &mut Builder, kind: Binary, x: Option<Value>, y: Option<Value>) -> Result<Option<Value>> {
    x.zip(y).map(|(x, y)| b.binary(kind, x, y)).transpose()
}

fn either(b: &mut Builder, kind: Binary, x: Option<Value>, y: Option<Value>) -> Result<Option<Value>> {
    Ok(both(b, kind, x, y)?.or(x).or(y))
}

impl Bounds {
    pub fn between(low: Value, high: Value) -> Self {
        Self { low: Some(low), high: Some(high) }
    }

    pub fn is_nonnegative(self, b: &Builder) -> bool {
        self.low.and_then(|low| b.contents(low)?.pop()?).is_some_and(|low| low.is_nonnegative())
    }

    pub fn union(self, b: &mut Builder, other: Self) -> Result<Self> {
        Ok(Self {
            low: both(b, Binary::Min, self.low, other.low)?,
            high: both(b, Binary::Max, self.high, other.high)?,
        })
    }

    /// Of `x kind y`.
    pub fn of_binary(b: &mut Builder, kind: Binary, x: Self, y: Self) -> Result<Self> {
        let are_nonnegative = x.is_nonnegative(b) && y.is_nonnegative(b);
        let (low, high) = match kind {
            Binary::Add => (both(b, kind, x.low, y.low)?, both(b, kind, x.high, y.high)?),
            Binary::Sub => (both(b, kind, x.low, y.high)?, both(b, kind, x.high, y.low)?),
            Binary::Min => (both(b, kind, x.low, y.low)?, either(b, kind, x.high, y.high)?),
            Binary::Max => (either(b, kind, x.low, y.low)?, both(b, kind, x.high, y.high)?),
            Binary::Mul if are_nonnegative => (both(b, kind, x.low, y.low)?, both(b, kind, x.high, y.high)?),
            Binary::Mul | Binary::FloorDiv
                if y.low == y.high && constant(b, y.low).is_some_and(|y| y != 0) =>
            {
                let ends = (both(b, kind, x.low, y.low)?, both(b, kind, x.high, y.low)?);
                if y.is_nonnegative(b) { ends } else { (ends.1, ends.0) }
            }
            Binary::Div | Binary::FloorDiv if are_nonnegative => {
                let one = Some(b.int(1));
                let least = both(b, Binary::Max, y.low, one)?;
                (Some(b.int(0)), both(b, Binary::FloorDiv, x.high, least)?)
            }
            Binary::Mod if y.is_nonnegative(b) => (Some(b.int(0)), y.high),
            _ => (None, None),
        };
        Ok(Self { low, high })
    }
}

impl Size {
    pub fn fixed(actual: Value) -> Self {
        Self { actual, bounds: Bounds::between(actual, actual), is_fixed: true, cases: None }
    }

    pub fn bounded(actual: Value, bounds: Bounds) -> Self {
        Self { actual, bounds, is_fixed: false, cases: None }
    }

    /// A number that was read from data.
    pub fn read(b: &Builder, actual: Value, bounds: Bounds) -> Self {
        let ends = constant(b, bounds.low).zip(constant(b, bounds.high));
        let few = ends.filter(|&(low, high)| (0..MAX_CASES).contains(&high.saturating_sub(low)));
        let cases = few.map(|(low, high)| Cases { index: actual, values: (low..=high).collect() });
        Self { cases, ..Self::bounded(actual, bounds) }
    }

    /// `self kind other`. A divisor of 0, which only padding or a branch not taken can hold, counts as 1.
    pub fn binary(&self, b: &mut Builder, kind: Binary, other: &Self) -> Result<Self> {
        let mut right = other.actual;
        if matches!(kind, Binary::Div | Binary::FloorDiv | Binary::Mod) {
            right = if other.is_fixed && other.bounds.is_nonnegative(b) {
                b.max(right, 1)?
            } else {
                nonzero(b, right)?
            };
        }
        let actual = b.binary(kind, self.actual, right)?;
        if self.is_fixed && other.is_fixed {
            return Ok(Self::fixed(actual));
        }
        let cases = self.cases_with(b, kind, other);
        let ends = cases.as_ref().and_then(|cases| cases.values.iter().min().zip(cases.values.iter().max()));
        let bounds = match ends {
            Some((&low, &high)) => Bounds::between(b.int(low), b.int(high)),
            None => Bounds::of_binary(b, kind, self.bounds, other.bounds)?,
        };
        Ok(Self { actual, bounds, is_fixed: false, cases })
    }

    pub fn with_number(&self, b: &mut Builder, kind: Binary, number: i64) -> Result<Self> {
        let number = Self::fixed(b.int(number));
        self.binary(b, kind, &number)
    }

    /// `self` where `condition` holds, else `other`.
    pub fn or_else(&self, b: &mut Builder, condition: Value, other: &Self) -> Result<Self> {
        Ok(Self::bounded(
            b.select(condition, self.actual, other.actual)?,
            self.bounds.union(b, other.bounds)?,
        ))
    }

    fn cases_with(&self, b: &Builder, kind: Binary, other: &Self) -> Option<Cases> {
        let Cases { index, values } = self.cases.as_ref().or(other.cases.as_ref())?;
        let at = |size: &Self, case: usize| match &size.cases {
            Some(cases) => (cases.index == *index).then(|| cases.values.get(case).copied())?,
            None => constant(b, size.is_fixed.then_some(size.actual)),
        };
        let compute = |case: usize| {
            let (x, y) = (at(self, case)?, at(other, case)?);
            match kind {
                Binary::Add => x.checked_add(y),
                Binary::Sub => x.checked_sub(y),
                Binary::Mul => x.checked_mul(y),
                Binary::Min => Some(x.min(y)),
                Binary::Max => Some(x.max(y)),
                Binary::FloorDiv if y >= 0 => Some(x.div_euclid(y.max(1))),
                Binary::Div if y >= 0 => Some(x / y.max(1)),
                Binary::Mod if y >= 0 => Some(x.rem_euclid(y.max(1))),
                _ => None,
            }
        };
        Some(Cases { index: *index, values: (0..values.len()).map(compute).collect::<Option<_>>()? })
    }
}

/// With 1 in place of 0.
pub fn nonzero(b: &mut Builder, divisor: Value) -> Result<Value> {
    let is_zero = b.equal(divisor, 0)?;
    b.select(is_zero, 1, divisor)
}
