//! Values that are views only over finer axes than their own: tiles, nearest upsamplings and most other reshapes.
//! They are left for their readers to load, and stored only for one that cannot.

use umiak_ir::{Coordinates, Interpolation, Node, Op};

use crate::expression::{Expression, Term};
use crate::factors::Factors;
use crate::region::Region;
use crate::size::Size;
use crate::view::{View, row_major};

#[derive(Clone)]
pub struct Factored {
    /// Its views are over the finer axes.
    expression: Expression,
    factors: Factors,
    /// In which the value had best be stored.
    pub order: Vec<usize>,
}

impl Factored {
    pub fn reshaped(view: &View, shape: &[Size]) -> Option<Self> {
        let factors = Factors::common(shape, &Vec::from_iter(view.runs().into_iter().map(|run| run.0)))?;
        let expression = Expression::load(view.reshaped(&factors.shape())?);
        Some(Self { expression, factors, order: row_major(shape.len()) })
    }

    /// The first two axes of `view` as one.
    pub fn with_merged_batch(view: View) -> Self {
        let others = view.shape[2..].iter().map(|&extent| vec![extent]);
        let factors = Factors([view.shape[..2].to_vec()].into_iter().chain(others).collect());
        Self { order: row_major(view.rank() - 1), factors, expression: Expression::load(view) }
    }

    /// Along each axis, `counts` copies of each element, or with `tiles`, of the whole axis.
    pub fn repeated(source: Expression, shape: &[Size], counts: &[Size], tiles: bool) -> Self {
        let along = |(&extent, &count): (&Size, &Size)| match tiles {
            _ if count.is(1) => vec![extent],
            true => vec![count, extent],
            false => vec![extent, count],
        };
        let factors = Factors(shape.iter().zip(counts).map(along).collect());
        let with_copies = |view: &View| {
            let repeated = (0..shape.len()).rev().filter(|&axis| !counts[axis].is(1));
            let view =
                repeated.fold(view.clone(), |view, axis| view.with_unit_axis(axis + usize::from(!tiles)));
            view.broadcast(&factors.shape())
        };
        Self { order: source.order(shape.len()), expression: source.map_views(with_copies), factors }
    }

    pub fn permuted(&self, perm: &[usize]) -> Self {
        let finer = self.factors.axes(perm);
        let expression = self.expression.clone().map_views(|view| view.permuted(&finer));
        let ends_in_vectors =
            expression.as_view().and_then(|view| view.strides.last()).is_some_and(|stride| stride.is(1));
        let order = self.order.iter().filter_map(|old| perm.iter().position(|axis| axis == old));
        Self {
            expression,
            factors: Factors(perm.iter().map(|&axis| self.factors.0[axis].clone()).collect()),
            order: if ends_in_vectors { row_major(perm.len()) } else { order.collect() },
        }
    }

    /// Over the finer axes, if it computes nothing.
    pub fn as_view(&self) -> Option<&View> {
        self.expression.as_view()
    }

    /// The same, if this axis alone consists of several, and of two.
    pub fn split_only_at(&self, axis: usize) -> Option<&View> {
        self.as_view()
            .filter(|view| view.rank() == self.factors.0.len() + 1 && self.factors.0[axis].len() == 2)
    }

    /// Whether it splits axes only by powers of two, so that its finer axes nest with those of any other that does.
    pub fn always_nests(&self) -> bool {
        let is_power_of_two = |factor: &Size| factor.fixed().is_some_and(|factor| factor.count_ones() == 1);
        self.factors.0.iter().all(|factors| factors[1..].iter().all(is_power_of_two))
    }

    /// Whether a layer that writes vectors along this axis can load it. Such a kernel may split axes of its own.
    pub fn suits_layer(&self, innermost: usize) -> bool {
        self.factors.0[innermost].len() == 1 && self.always_nests()
    }

    pub fn source(&self) -> Expression {
        let mut expression = self.expression.clone();
        for (term, _) in &mut expression.terms {
            if let Term::Load(view) = term {
                *term = Term::Reshaped(view.clone());
            }
        }
        expression
    }
}

/// Whether it is a resize that only repeats each element, if it enlarges by a power of two. For other factors, not
/// every position is exact.
pub fn repeats_elements(op: &Op) -> bool {
    use {Coordinates::*, Interpolation::*};
    matches!(
        op,
        Op::Resize { interpolation: NearestFloor, coordinates: Asymmetric }
            | Op::Resize { interpolation: NearestHalfUp, coordinates: HalfPixel | HalfPixelOrZero }
    )
}

/// How often the node repeats each element along each axis, if that is all it does and the device can load so.
pub fn repeats(region: &Region, node: &Node) -> Option<Vec<Size>> {
    (repeats_elements(&node.op) && region.abilities.factored_views).then_some(())?;
    let (graph, target) = (region.graph, node.inputs[1]);
    let scales = if graph.dtype(target).is_float() { Some(graph.constant(target)?.to_f32s()) } else { None };
    let (from, to) = (region.shape(node.inputs[0]), region.shape(node.output()));
    let count = |axis: usize| {
        let is_scale =
            |count: &u8| scales.as_ref().is_none_or(|scales| scales[axis - 2] == f32::from(*count));
        let mut counts =
            [2, 1, 4, 8, 16, 32].into_iter().filter(is_scale).map(|count| Size::from(i32::from(count)));
        counts.find(|&count| to[axis] == from[axis] * count)
    };
    (0..from.len()).map(|axis| if axis < 2 { Some(1.into()) } else { count(axis) }).collect()
}
