//! Pointwise computations that a kernel does as it loads or stores.

use std::fmt;

use umiak_ir::{Activation, Binary, DType, Tensor, Unary};

use crate::known::Known;
use crate::size::Size;
use crate::view::{View, row_major};

/// The type in which elements of `dtype` are computed with. Operators that share a kernel do not round between them.
pub fn widened(dtype: DType) -> DType {
    if dtype.is_half() { DType::F32 } else { dtype }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Unary(Unary),
    Activation(Activation),
    Binary(Binary),
    Where,
    Cast,
    /// A multiplication that, unlike the IR's in FP32, may be fused with an addition.
    Scale,
    /// `(x / step, zero?)`
    Quantize,
    /// `(x, shift)` stores `x` this many elements after its place in the destination. Only a sink's last term is this,
    /// and the one before it loads the shift, which the lanes of a vector share.
    Displace,
}

#[derive(Clone, Debug)]
pub enum Term {
    /// What the kernel itself computed.
    Head,
    Load(View),
    /// A load of the result's elements in row-major order, from a view with more axes. Only sinks have these, and
    /// [`Factors`](crate::Factors) turns them into plain ones.
    Reshaped(View),
    /// Passed as an argument, so that layers which differ only in such numbers share a kernel.
    Scalar(Known),
    /// The operands are earlier terms.
    Apply(Function, Vec<usize>),
}

/// Typed terms, of which the last is the result. All plain loads have the result's shape.
#[derive(Clone, Debug, Default)]
pub struct Expression {
    pub terms: Vec<(Term, DType)>,
}

impl Expression {
    pub fn head(dtype: DType) -> Self {
        Self { terms: vec![(Term::Head, dtype)] }
    }

    pub fn load(view: View) -> Self {
        let dtype = view.dtype;
        Self { terms: vec![(Term::Load(view), dtype)] }
    }

    /// `value` has one element.
    pub fn known(value: Known) -> Self {
        let dtype = value.dtype;
        Self { terms: vec![(Term::Scalar(value), dtype)] }
    }

    pub fn scalar(value: &Tensor) -> Self {
        Self::known(Known::of(value))
    }

    pub fn dtype(&self) -> DType {
        self.terms[self.result()].1
    }

    pub fn result(&self) -> usize {
        self.terms.len() - 1
    }

    pub fn push(&mut self, function: Function, operands: &[usize], dtype: DType) -> usize {
        self.terms.push((Term::Apply(function, operands.to_vec()), dtype));
        self.result()
    }

    /// Adds the terms of `other`, and gives the position of its result.
    pub fn append(&mut self, other: Self) -> usize {
        let shift = self.terms.len();
        for (mut term, dtype) in other.terms {
            if let Term::Apply(_, operands) = &mut term {
                operands.iter_mut().for_each(|operand| *operand += shift);
            }
            self.terms.push((term, dtype));
        }
        self.result()
    }

    pub fn cast(mut self, dtype: DType) -> Self {
        self.push(Function::Cast, &[self.result()], dtype);
        self
    }

    pub fn times(self, factor: Self) -> Self {
        self.combined(Function::Scale, factor)
    }

    pub fn plus(self, addend: Self) -> Self {
        self.combined(Function::Binary(Binary::Add), addend)
    }

    pub fn combined(mut self, function: Function, other: Self) -> Self {
        let (first, dtype) = (self.result(), self.dtype());
        let second = self.append(other);
        self.push(function, &[first, second], dtype);
        self
    }

    /// The view, if this does nothing but load it.
    pub fn as_view(&self) -> Option<&View> {
        if let [(Term::Load(view), _)] = &self.terms[..] { Some(view) } else { None }
    }

    pub fn views(&self) -> impl Iterator<Item = &View> {
        self.terms.iter().filter_map(|(term, _)| match term {
            Term::Load(view) | Term::Reshaped(view) => Some(view),
            _ => None,
        })
    }

    pub fn reshaped_views(&self) -> impl Iterator<Item = &View> {
        self.terms
            .iter()
            .filter_map(|(term, _)| if let Term::Reshaped(view) = term { Some(view) } else { None })
    }

    /// Whether it is a sink's, and stores some results elsewhere than the destination says.
    pub fn is_displaced(&self) -> bool {
        matches!(self.terms.last(), Some((Term::Apply(Function::Displace, _), _)))
    }

    /// Whether strides alone say where it loads and stores.
    pub fn is_strided(&self) -> bool {
        !self.is_displaced() && self.reshaped_views().next().is_none()
    }

    /// Reshaped loads stay as they are, which is right as long as `change` only splits or adds axes.
    pub fn map_views(mut self, change: impl Fn(&View) -> View) -> Self {
        for (term, _) in &mut self.terms {
            if let Term::Load(view) = term {
                *view = change(view);
            }
        }
        self
    }

    /// Whether it is the same in every run, so that it can be computed once.
    pub fn is_constant(&self) -> bool {
        self.terms.iter().all(|(term, _)| match term {
            Term::Head => false,
            Term::Load(view) | Term::Reshaped(view) => view.is_constant() && view.is_fixed(),
            Term::Scalar(value) => value.elements[0].fixed().is_some(),
            Term::Apply(..) => true,
        })
    }

    /// The order in which its largest operand is stored, which is the cheapest one for its result.
    pub fn order(&self, rank: usize) -> Vec<usize> {
        self.stored_order(rank).unwrap_or_else(|| row_major(rank))
    }

    pub(crate) fn stored_order(&self, rank: usize) -> Option<Vec<usize>> {
        let whole = self.views().filter(|view| view.rank() == rank && !view.is_broadcast());
        whole.min_by_key(|view| view.is_constant()).map(View::order)
    }
}

/// Its functions and buffers in order, as in `head c2 Add Relu`.
impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spell = |(term, dtype): &(Term, DType)| match term {
            Term::Head => "head".into(),
            Term::Load(view) => view.buffer.to_string(),
            Term::Reshaped(view) => format!("{}{:?}", view.buffer, view.shape),
            Term::Scalar(_) => "scalar".into(),
            Term::Apply(Function::Unary(kind), _) => format!("{kind:?}"),
            Term::Apply(Function::Activation(kind), _) => format!("{kind:?}"),
            Term::Apply(Function::Binary(kind), _) => format!("{kind:?}"),
            Term::Apply(Function::Cast, _) => dtype.to_string(),
            Term::Apply(function, _) => format!("{function:?}"),
        };
        f.write_str(&self.terms.iter().map(spell).collect::<Vec<_>>().join(" "))
    }
}

/// What becomes of a kernel's results: they are the head of an expression, which is stored.
#[derive(Clone, Debug)]
pub struct Sink {
    pub expression: Expression,
    pub destination: View,
}

impl Sink {
    /// Stores the head as it is.
    pub fn plain(destination: View) -> Self {
        Self { expression: Expression::head(destination.dtype), destination }
    }

    pub fn split_axis(self, axis: usize, inner: impl Into<Size>) -> Self {
        let inner = inner.into();
        let expression = self.expression.map_views(|view| view.split_axis(axis, inner));
        Self { expression, destination: self.destination.split_axis(axis, inner) }
    }
}
