//! Axes seen as products of finer ones, so that strides can express repeats and any reshape.

use crate::expression::{Expression, Sink, Term};
use crate::size::Size;
use crate::view::View;

/// For each axis of a shape, the extents of the finer axes that it consists of, outermost first.
#[derive(Clone, Debug)]
pub struct Factors(pub(crate) Vec<Vec<Size>>);

impl Factors {
    /// The coarsest split of `shape` that is also one of `other`, which has as many elements, and not none.
    pub(crate) fn common(shape: &[Size], other: &[Size]) -> Option<Self> {
        let mut pieces = Vec::from_iter(other.iter().copied().filter(|extent| !extent.is(1)));
        // The outermost takes all that is left without a guard, so the batch size never decides anything.
        pieces.drain(..pieces.len().min(1));
        let mut axes = vec![Vec::new(); shape.len()];
        for (factors, &extent) in axes.iter_mut().zip(shape).rev() {
            let mut left = extent;
            while let Some(piece) = pieces.pop_if(|_| !left.is(1)) {
                if left == piece {
                    left = if piece.fixed().is_some() { piece } else { left };
                    break;
                }
                if !left.is_multiple_of(piece) {
                    piece.is_multiple_of(left).then(|| pieces.push(piece / left))?;
                    break;
                }
                factors.insert(0, piece);
                left = left / piece;
            }
            factors.insert(0, left);
        }
        Some(Self(axes))
    }

    /// The axes over which the sink's [reshaped loads](Term::Reshaped) have strides, if it has any.
    pub fn of(sink: &Sink) -> Option<Self> {
        sink.expression.reshaped_views().next()?;
        let mut factors = Self(sink.destination.shape.iter().map(|&extent| vec![extent]).collect());
        for view in sink.expression.reshaped_views() {
            let finer =
                Self::common(&factors.shape(), &view.shape).expect("the layout chose views that nest");
            let split =
                |axis| factors.axes(&[axis]).into_iter().flat_map(|fine| finer.0[fine].clone()).collect();
            factors = Self((0..factors.0.len()).map(split).collect());
        }
        Some(factors)
    }

    pub(crate) fn shape(&self) -> Vec<Size> {
        self.0.concat()
    }

    /// The finer axes that these consist of.
    pub fn axes(&self, axes: &[usize]) -> Vec<usize> {
        let finer = |&axis: &usize| (self.0[..axis].iter().map(Vec::len).sum()..).take(self.0[axis].len());
        axes.iter().flat_map(finer).collect()
    }

    pub(crate) fn view(&self, view: &View) -> View {
        let mut strides = Vec::new();
        for (factors, &stride) in self.0.iter().zip(&view.strides).rev() {
            factors.iter().rfold(stride, |stride, &factor| {
                strides.push(stride);
                stride * factor
            });
        }
        strides.reverse();
        view.with_axes(self.shape(), strides)
    }

    /// The sink over the finer axes, with plain loads only.
    pub fn sink(&self, sink: &Sink) -> Sink {
        let Expression { mut terms } = sink.expression.clone().map_views(|view| self.view(view));
        for (term, _) in &mut terms {
            if let Term::Reshaped(view) = term {
                *term = Term::Load(view.reshaped(&self.shape()).expect("these axes split the view's"));
            }
        }
        Sink { expression: Expression { terms }, destination: self.view(&sink.destination) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn common(shape: &[usize], other: &[usize]) -> Option<Vec<Vec<i64>>> {
        let sizes = |extents: &[usize]| Vec::from_iter(extents.iter().map(|&extent| Size::from(extent)));
        let factors = Factors::common(&sizes(shape), &sizes(other))?;
        Some(factors.0.iter().map(|axis| axis.iter().map(|factor| factor.pin()).collect()).collect())
    }

    #[test]
    fn shapes_share_a_split_only_if_their_bounds_nest() {
        assert_eq!(
            common(&[16, 1, 4, 6], &[2, 32, 3, 2]),
            Some(vec![vec![2, 8], vec![1], vec![4], vec![3, 2]])
        );
        assert_eq!(common(&[6, 4], &[4, 6]), None);
    }
}
