//! Extents as integer expressions over symbols.

use std::cmp::Ordering;
use std::fmt;
use std::ops::{Add, Mul, Sub};
use std::sync::Arc;

/// An integer polynomial in canonical form, so that equal expressions compare equal. Two that compare
/// unequal may still have the same value at run time.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Dim {
    constant: i64,
    /// Sorted by their factors, with no zero coefficient; `None` rather than empty.
    terms: Option<Arc<[Term]>>,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Term {
    /// Sorted, and never empty.
    factors: Vec<Atom>,
    coefficient: i64,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Atom {
    /// An unknown extent: zero or more.
    Symbol(u32),
    FloorDiv(Dim, Dim),
    Min(Dim, Dim),
    Max(Dim, Dim),
    /// The extent that these broadcast to. Sorted and distinct.
    Broadcast(Vec<Dim>),
    /// What an expression becomes when it overflows or grows too large. The builder replaces it with
    /// a new symbol.
    Lost,
}

/// Expressions with more atoms than this are not worth tracking.
const MAX_ATOMS: usize = 96;

impl From<i64> for Dim {
    fn from(constant: i64) -> Self {
        Self { constant, terms: None }
    }
}

impl From<usize> for Dim {
    fn from(extent: usize) -> Self {
        i64::try_from(extent).map_or_else(|_| Self::lost(), Self::from)
    }
}

impl From<i32> for Dim {
    fn from(constant: i32) -> Self {
        i64::from(constant).into()
    }
}

impl From<&Dim> for Dim {
    fn from(dim: &Dim) -> Self {
        dim.clone()
    }
}

impl From<Atom> for Dim {
    fn from(atom: Atom) -> Self {
        Self { constant: 0, terms: Some([Term { factors: vec![atom], coefficient: 1 }].into()) }
    }
}

impl Dim {
    pub(crate) fn symbol(id: u32) -> Self {
        Atom::Symbol(id).into()
    }

    pub(crate) fn lost() -> Self {
        Atom::Lost.into()
    }

    pub(crate) fn is_lost(&self) -> bool {
        matches!(self.as_atom(), Some(Atom::Lost))
    }

    pub fn known(&self) -> Option<i64> {
        self.terms.is_none().then_some(self.constant)
    }

    /// The value, if it is known and not negative.
    pub fn extent(&self) -> Option<usize> {
        self.known()?.try_into().ok()
    }

    /// Whether this is known to be `value`.
    pub fn is(&self, value: i64) -> bool {
        self.known() == Some(value)
    }

    /// Whether both are known and they differ.
    pub fn contradicts(&self, other: &Self) -> bool {
        matches!((self.known(), other.known()), (Some(a), Some(b)) if a != b)
    }

    pub fn product(dims: &[Self]) -> Self {
        dims.iter().fold(1.into(), |product, dim| product * dim)
    }

    /// Whether this depends on `symbol`, which is an extent from [`Builder::symbol`](crate::Builder::symbol).
    pub fn mentions(&self, symbol: &Self) -> bool {
        let is_or_holds = |atom: &Atom| {
            Some(atom) == symbol.as_atom() || atom.operands().iter().any(|dim| dim.mentions(symbol))
        };
        self.atoms().any(is_or_holds)
    }

    /// The highest symbol that this mentions. Symbols are numbered in order of creation.
    pub(crate) fn newest_symbol(&self) -> Option<u32> {
        let newest = |atom: &Atom| match atom {
            Atom::Symbol(id) => Some(*id),
            _ => atom.operands().into_iter().filter_map(Self::newest_symbol).max(),
        };
        self.atoms().filter_map(newest).max()
    }

    fn terms(&self) -> &[Term] {
        self.terms.as_deref().unwrap_or_default()
    }

    fn atoms(&self) -> impl Iterator<Item = &Atom> {
        self.terms().iter().flat_map(|term| &term.factors)
    }

    fn as_atom(&self) -> Option<&Atom> {
        match self.terms() {
            [Term { factors, coefficient: 1 }] if self.constant == 0 && factors.len() == 1 => factors.first(),
            _ => None,
        }
    }

    fn size(&self) -> usize {
        self.atoms().map(|atom| 1 + atom.operands().into_iter().map(Self::size).sum::<usize>()).sum()
    }

    /// All terms, with the constant as one that has no factors.
    fn monomials(&self) -> impl Iterator<Item = (&[Atom], i128)> {
        let terms = self.terms().iter().map(|term| (&term.factors[..], i128::from(term.coefficient)));
        terms.chain((self.constant != 0).then_some((&[][..], self.constant.into())))
    }

    fn from_monomials(mut monomials: Vec<(Vec<Atom>, i128)>) -> Self {
        monomials.sort();
        let (mut constant, mut terms) = (0, Vec::new());
        for like in monomials.chunk_by(|a, b| a.0 == b.0) {
            let factors = like[0].0.clone();
            let sum = like.iter().fold(0i128, |sum, monomial| sum.saturating_add(monomial.1));
            match i64::try_from(sum) {
                Ok(coefficient) if factors.is_empty() => constant = coefficient,
                Ok(_) if factors.contains(&Atom::Lost) => return Self::lost(),
                Ok(0) => {}
                Ok(coefficient) => terms.push(Term { factors, coefficient }),
                Err(_) => return Self::lost(),
            }
        }
        Self { constant, terms: (!terms.is_empty()).then(|| terms.into()) }.bounded()
    }

    fn bounded(self) -> Self {
        let has_lost_operand = self.atoms().flat_map(Atom::operands).any(Self::is_lost);
        if has_lost_operand || self.size() > MAX_ATOMS { Self::lost() } else { self }
    }

    /// `self + sign * other`.
    fn combine(&self, other: &Self, sign: i128) -> Self {
        if let (Some(a), Some(b)) = (self.known(), other.known()) {
            return i64::try_from(i128::from(a) + sign * i128::from(b))
                .map_or_else(|_| Self::lost(), Self::from);
        }
        let signed = other.monomials().map(|(factors, coefficient)| (factors, sign * coefficient));
        Self::from_monomials(self.monomials().chain(signed).map(|(f, c)| (f.to_vec(), c)).collect())
    }

    fn times(&self, other: &Self) -> Self {
        if let (Some(a), Some(b)) = (self.known(), other.known()) {
            return a.checked_mul(b).map_or_else(Self::lost, Self::from);
        }
        let mut products = Vec::new();
        for (left, a) in self.monomials() {
            for (right, b) in other.monomials() {
                let mut factors = [left, right].concat();
                factors.sort();
                products.push((factors, a * b));
            }
        }
        Self::from_monomials(products)
    }

    /// The quotient, if `divisor` is a single term that divides every term of this.
    pub fn exact_div(&self, divisor: &Self) -> Option<Self> {
        if self == divisor && !self.is(0) && !self.is_lost() {
            return Some(1.into());
        }
        let [(by_factors, by)] = divisor.monomials().collect::<Vec<_>>()[..] else { return None };
        let divide = |(factors, coefficient): (&[Atom], i128)| {
            let mut rest = factors.to_vec();
            for factor in by_factors {
                rest.remove(rest.iter().position(|atom| atom == factor && *atom != Atom::Lost)?);
            }
            (coefficient % by == 0).then_some((rest, coefficient / by))
        };
        Some(Self::from_monomials(self.monomials().map(divide).collect::<Option<_>>()?))
    }

    /// The quotient, rounded down.
    pub fn floor_div(&self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        match (self.known(), divisor.known()) {
            (_, Some(0 | i64::MIN)) => Self::lost(),
            (_, Some(by @ ..0)) => (self * -1).floor_div(-by),
            (Some(value), Some(by)) => value.div_euclid(by).into(),
            (None, Some(by)) => self.floor_div_by(by),
            (_, None) => {
                let unsimplified = || Self::from(Atom::FloorDiv(self.clone(), divisor.clone())).bounded();
                self.exact_div(&divisor).unwrap_or_else(unsimplified)
            }
        }
    }

    /// Moves whole multiples of `by` out of the quotient, and merges nested quotients, so that a chain
    /// of strided windows stays one short expression.
    fn floor_div_by(&self, by: i64) -> Self {
        let divisor = i128::from(by);
        let part = |keep: &dyn Fn(i128) -> i128| {
            Self::from_monomials(self.monomials().map(|(f, c)| (f.to_vec(), keep(c))).collect())
        };
        let (whole, rest) = (part(&|c| c.div_euclid(divisor)), part(&|c| c.rem_euclid(divisor)));
        if rest.known().is_some() {
            return whole;
        }
        let common = rest.terms().iter().fold(by, |common, term| gcd(common, term.coefficient));
        if common > 1 {
            return whole + rest.floor_div_by(common).floor_div(by / common);
        }
        let offset = rest.constant;
        match (&rest - offset).as_atom() {
            Some(Atom::FloorDiv(inner, inner_by)) if inner_by.known().is_some() => {
                whole + (inner + inner_by * offset).floor_div(inner_by * by)
            }
            _ => whole + Self::from(Atom::FloorDiv(rest, by.into())).bounded(),
        }
    }

    /// The quotient by a positive number, rounded up.
    pub fn ceil_div(&self, divisor: i64) -> Self {
        (self + (divisor - 1)).floor_div(divisor)
    }

    pub fn smaller(&self, other: impl Into<Self>) -> Self {
        self.extreme(other.into(), Ordering::Less, Atom::Min)
    }

    pub fn larger(&self, other: impl Into<Self>) -> Self {
        self.extreme(other.into(), Ordering::Greater, Atom::Max)
    }

    fn extreme(&self, other: Self, wanted: Ordering, atom: fn(Self, Self) -> Atom) -> Self {
        let order = match (self.known(), other.known()) {
            (Some(a), Some(b)) => a.cmp(&b),
            _ if (self - &other).is_nonnegative() => Ordering::Greater,
            _ if (&other - self).is_nonnegative() => Ordering::Less,
            _ if *self < other => return Self::from(atom(self.clone(), other)).bounded(),
            _ => return Self::from(atom(other, self.clone())).bounded(),
        };
        if order == wanted { self.clone() } else { other }
    }

    /// The extent that two extents broadcast to, unless they are known not to.
    pub fn broadcast(&self, other: &Self) -> Option<Self> {
        match (self.known(), other.known()) {
            (Some(1), _) => Some(other.clone()),
            (_, Some(1)) => Some(self.clone()),
            (Some(a), Some(b)) => (a == b).then(|| self.clone()),
            (Some(_), None) => Some(self.clone()),
            (None, Some(_)) => Some(other.clone()),
            (None, None) if self == other => Some(self.clone()),
            (None, None) => {
                let members = |dim: &Self| match dim.as_atom() {
                    Some(Atom::Broadcast(members)) => members.clone(),
                    _ => vec![dim.clone()],
                };
                let mut all = [members(self), members(other)].concat();
                all.sort();
                all.dedup();
                Some(Self::from(Atom::Broadcast(all)).bounded())
            }
        }
    }

    /// Whether this is provably zero or more.
    /// The value for these values of the symbols, unless it overflows, divides by zero or has been lost.
    pub fn evaluate(&self, symbol: &impl Fn(u32) -> i64) -> Option<i64> {
        let atom = |atom: &Atom| match atom {
            Atom::Symbol(id) => Some(symbol(*id)),
            Atom::FloorDiv(a, b) => a.evaluate(symbol)?.checked_div_euclid(b.evaluate(symbol)?),
            Atom::Min(a, b) => Some(a.evaluate(symbol)?.min(b.evaluate(symbol)?)),
            Atom::Max(a, b) => Some(a.evaluate(symbol)?.max(b.evaluate(symbol)?)),
            Atom::Broadcast(dims) => dims
                .iter()
                .try_fold(1, |common, dim| Some(if common == 1 { dim.evaluate(symbol)? } else { common })),
            Atom::Lost => None,
        };
        self.monomials().try_fold(0i64, |sum, (factors, coefficient)| {
            let term = factors
                .iter()
                .try_fold(i64::try_from(coefficient).ok()?, |term, x| term.checked_mul(atom(x)?));
            sum.checked_add(term?)
        })
    }

    pub fn is_nonnegative(&self) -> bool {
        let is_nonnegative =
            |term: &Term| term.coefficient > 0 && term.factors.iter().all(Atom::is_nonnegative);
        self.constant >= 0 && self.terms().iter().all(is_nonnegative)
    }
}

impl Atom {
    fn operands(&self) -> Vec<&Dim> {
        match self {
            Self::Symbol(_) | Self::Lost => Vec::new(),
            Self::FloorDiv(a, b) | Self::Min(a, b) | Self::Max(a, b) => vec![a, b],
            Self::Broadcast(members) => members.iter().collect(),
        }
    }

    fn is_nonnegative(&self) -> bool {
        match self {
            Self::Symbol(_) | Self::Broadcast(_) => true,
            Self::FloorDiv(a, b) | Self::Min(a, b) => a.is_nonnegative() && b.is_nonnegative(),
            Self::Max(a, b) => a.is_nonnegative() || b.is_nonnegative(),
            Self::Lost => false,
        }
    }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

macro_rules! operators {
    ($($trait:ident $method:ident |$a:ident, $b:ident| $body:expr;)*) => {$(
        impl<T: Into<Dim>> $trait<T> for &Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim {
                let ($a, $b) = (self, &other.into());
                $body
            }
        }

        impl<T: Into<Dim>> $trait<T> for Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim {
                (&self).$method(other)
            }
        }
    )*};
}

operators! {
    Add add |a, b| a.combine(b, 1);
    Sub sub |a, b| a.combine(b, -1);
    Mul mul |a, b| a.times(b);
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(value) = self.known() {
            return write!(f, "{value}");
        }
        for (position, (factors, coefficient)) in self.monomials().enumerate() {
            let sign = match (coefficient < 0, position) {
                (true, _) => "-",
                (false, 0) => "",
                (false, _) => "+",
            };
            let magnitude =
                (coefficient.abs() != 1 || factors.is_empty()).then(|| coefficient.abs().to_string());
            let parts: Vec<_> = magnitude.into_iter().chain(factors.iter().map(Atom::to_string)).collect();
            write!(f, "{sign}{}", parts.join("*"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let function = match self {
            Self::Symbol(id) => return write!(f, "s{id}"),
            Self::Lost => return f.write_str("?"),
            Self::FloorDiv(..) => "div",
            Self::Min(..) => "min",
            Self::Max(..) => "max",
            Self::Broadcast(_) => "broadcast",
        };
        let operands: Vec<_> = self.operands().iter().map(ToString::to_string).collect();
        write!(f, "{function}({})", operands.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(dim: &Dim, symbols: &[i64]) -> i64 {
        let atom = |atom: &Atom| match atom {
            Atom::Symbol(id) => symbols[*id as usize],
            Atom::FloorDiv(a, b) => value(a, symbols).div_euclid(value(b, symbols)),
            Atom::Min(a, b) => value(a, symbols).min(value(b, symbols)),
            Atom::Max(a, b) => value(a, symbols).max(value(b, symbols)),
            Atom::Broadcast(_) | Atom::Lost => unreachable!(),
        };
        dim.monomials().map(|(factors, c)| c as i64 * factors.iter().map(atom).product::<i64>()).sum()
    }

    fn random_expression(rng: &mut fastrand::Rng, symbols: &[i64], depth: u32) -> (Dim, i64) {
        if depth == 0 {
            let (id, constant) = (rng.usize(..symbols.len()), rng.i64(-5..9));
            return if rng.bool() {
                (Dim::symbol(id as u32), symbols[id])
            } else {
                (constant.into(), constant)
            };
        }
        let (a, x) = random_expression(rng, symbols, depth - 1);
        let (b, y) = random_expression(rng, symbols, depth / 2);
        let by = rng.i64(1..7);
        match rng.u8(..7) {
            0 => (a + b, x + y),
            1 => (a - b, x - y),
            2 => (a * b, x * y),
            3 => (a.smaller(b), x.min(y)),
            4 => (a.larger(b), x.max(y)),
            _ => (a.floor_div(by), x.div_euclid(by)),
        }
    }

    #[test]
    fn simplification_keeps_the_value() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let symbols = [rng.i64(0..20), rng.i64(0..20)];
            let (dim, expected) = random_expression(&mut rng, &symbols, 4);
            if !dim.is_lost() {
                assert_eq!(value(&dim, &symbols), expected, "{dim} at {symbols:?}");
                assert!(expected >= 0 || !dim.is_nonnegative(), "{dim}");
            }
        }
    }

    #[test]
    fn strided_windows_stay_one_quotient() {
        let halved_five_times = (0..5).fold(Dim::symbol(0), |extent, _| (extent + 2 - 3).floor_div(2) + 1);
        assert_eq!(halved_five_times, Dim::symbol(0).ceil_div(32));
    }

    #[test]
    fn a_product_divides_by_its_factors() {
        let (n, w) = (Dim::symbol(0), Dim::symbol(1));
        assert_eq!((&n * &w * 120).exact_div(&(&n * 8)), Some(&w * 15));
        assert_eq!((&w * 120).exact_div(&n), None);
    }

    #[test]
    fn overflow_is_lost_rather_than_wrapped() {
        let huge = Dim::from(i64::MAX) * 2;
        assert!(huge.is_lost() && (&huge - &huge).is_lost() && (huge + 1).is_lost());
    }
}
