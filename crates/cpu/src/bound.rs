//! The schedule's views and expressions at one input size, in plain numbers.

use std::cmp::Reverse;

use umiak_ir::{DType, Tensor};
use umiak_schedule::{self as schedule, Buffer, Function, Sizes, row_major};

/// A tensor's place in a buffer. The offset and the strides count elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub buffer: Buffer,
    pub dtype: DType,
    pub offset: isize,
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
}

impl View {
    pub fn bind(view: &schedule::View, sizes: &Sizes) -> Self {
        let strides = view.strides.iter().map(|&stride| sizes.get(stride) as isize).collect();
        let (offset, shape) = (sizes.get(view.offset) as isize, sizes.extents(&view.shape));
        Self { buffer: view.buffer, dtype: view.dtype, offset, shape, strides }
    }

    /// A whole buffer, whose axes are stored in `order`.
    pub fn dense(buffer: Buffer, dtype: DType, shape: &[usize], order: &[usize]) -> Self {
        let mut view =
            Self { buffer, dtype, offset: 0, shape: shape.to_vec(), strides: vec![0; shape.len()] };
        order.iter().rfold(1, |stride, &axis| {
            view.strides[axis] = stride;
            stride * shape[axis] as isize
        });
        view
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    fn moves(&self, axis: usize) -> bool {
        self.shape[axis] != 1 && self.strides[axis] != 0
    }

    /// With one element on each axis along which it repeats.
    pub fn without_repeats(&self) -> Self {
        let extent =
            |axis: usize| if self.strides[axis] == 0 { self.shape[axis].min(1) } else { self.shape[axis] };
        Self { shape: (0..self.rank()).map(extent).collect(), ..self.clone() }
    }

    /// Whether its elements follow each other, with the axes in this order.
    pub fn is_dense(&self, order: &[usize]) -> bool {
        let dense = Self::dense(self.buffer, self.dtype, &self.shape, order);
        (0..self.rank()).all(|axis| self.shape[axis] == 1 || self.strides[axis] == dense.strides[axis])
    }

    /// The axes as they are stored, outermost first. Those that do not move come before the others.
    pub fn order(&self) -> Vec<usize> {
        let mut axes = row_major(self.rank());
        axes.sort_by_key(|&axis| self.moves(axis).then(|| Reverse(self.strides[axis].abs())));
        axes
    }

    pub fn permuted(&self, axes: &[usize]) -> Self {
        let (shape, strides) = axes.iter().map(|&axis| (self.shape[axis], self.strides[axis])).unzip();
        Self { shape, strides, ..*self }
    }

    /// Broadcast as in NumPy.
    pub fn broadcast(&self, shape: &[usize]) -> Self {
        let mut strides = vec![0; shape.len() - self.rank()];
        strides.extend((0..self.rank()).map(|axis| if self.moves(axis) { self.strides[axis] } else { 0 }));
        Self { shape: shape.to_vec(), strides, ..*self }
    }

    pub fn with_unit_axis(&self, axis: usize) -> Self {
        let mut view = self.clone();
        view.shape.insert(axis, 1);
        view.strides.insert(axis, 0);
        view
    }

    /// `count` successive indices of `axis`.
    pub fn sliced(mut self, axis: usize, first: usize, count: usize) -> Self {
        self.offset += first as isize * self.strides[axis];
        self.shape[axis] = count;
        self
    }

    pub fn stepped(mut self, axis: usize, step: isize) -> Self {
        self.strides[axis] *= step;
        self
    }
}

#[derive(Clone, Debug)]
pub enum Term {
    Head,
    Load(View),
    /// In a pointwise expression, it has rank 0.
    Scalar(Tensor),
    Apply(Function, Vec<usize>),
}

/// Typed terms, of which the last is the result. All views have the result's shape.
#[derive(Clone, Debug)]
pub struct Expression {
    pub terms: Vec<(Term, DType)>,
}

impl Expression {
    pub fn bind(
        expression: &schedule::Expression,
        sizes: &Sizes,
        bind: &dyn Fn(&schedule::View) -> View,
    ) -> Self {
        let mut terms: Vec<(Term, DType)> = Vec::with_capacity(expression.terms.len());
        for (term, dtype) in &expression.terms {
            let term = match term {
                schedule::Term::Head => Term::Head,
                schedule::Term::Load(view) => Term::Load(bind(view)),
                schedule::Term::Reshaped(_) => unreachable!("the CPU does not ask for these"),
                schedule::Term::Scalar(known) => {
                    Term::Scalar(known.at(sizes).reshaped(&[]).expect("a scalar has one element"))
                }
                schedule::Term::Apply(function, operands) => match (function, &terms[operands[0]].0) {
                    (Function::Cast, Term::Scalar(value)) => Term::Scalar(value.cast(*dtype)),
                    _ => Term::Apply(*function, operands.clone()),
                },
            };
            terms.push((term, *dtype));
        }
        Self { terms }
    }

    pub fn load(view: View) -> Self {
        let dtype = view.dtype;
        Self { terms: vec![(Term::Load(view), dtype)] }
    }

    pub fn result(&self) -> usize {
        self.terms.len() - 1
    }

    pub fn dtype(&self) -> DType {
        self.terms[self.result()].1
    }

    /// As floats, times `factor`.
    pub fn scaled(mut self, factor: f32) -> Self {
        let result = self.result();
        let added = [
            Term::Apply(Function::Cast, vec![result]),
            Term::Scalar(Tensor::scalar(factor)),
            Term::Apply(Function::Scale, vec![result + 1, result + 2]),
        ];
        self.terms.extend(added.map(|term| (term, DType::F32)));
        self
    }

    /// The view, if this does nothing but load it.
    pub fn as_view(&self) -> Option<&View> {
        if let [(Term::Load(view), _)] = &self.terms[..] { Some(view) } else { None }
    }

    pub fn views(&self) -> impl Iterator<Item = &View> {
        self.terms.iter().filter_map(|term| if let Term::Load(view) = &term.0 { Some(view) } else { None })
    }

    pub fn map_views(mut self, change: impl Fn(&View) -> View) -> Self {
        for term in &mut self.terms {
            if let Term::Load(view) = &mut term.0 {
                *view = change(view);
            }
        }
        self
    }

    /// The order in which its largest operand is stored.
    pub fn order(&self, rank: usize) -> Vec<usize> {
        let size = |view: &&View| (view.without_repeats().count(), matches!(view.buffer, Buffer::Working(_)));
        let largest = self.views().min_by_key(|view| Reverse(size(view)));
        largest.map_or_else(|| row_major(rank), View::order)
    }
}

/// A kernel's results are the head of the expression, which is stored.
#[derive(Clone, Debug)]
pub struct Sink {
    pub expression: Expression,
    pub destination: View,
}

impl Sink {
    pub fn plain(destination: View) -> Self {
        Self { expression: Expression { terms: vec![(Term::Head, destination.dtype)] }, destination }
    }

    pub fn is_plain(&self) -> bool {
        matches!(self.expression.terms[..], [(Term::Head, _)])
    }

    /// The head is the first term.
    pub fn head_dtype(&self) -> DType {
        self.expression.terms[0].1
    }

    pub fn map_views(&self, change: impl Fn(&View) -> View) -> Self {
        Self { destination: change(&self.destination), expression: self.expression.clone().map_views(change) }
    }
}
