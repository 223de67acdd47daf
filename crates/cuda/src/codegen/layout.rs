//! How a kernel's rows and columns map to the elements of several views at once.

use crate::plan::expression::{Expression, Sink};
use crate::plan::view::View;

/// Neighbouring axes that every view walks as one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub extent: usize,
    /// One for each view.
    pub strides: Vec<isize>,
}

/// An expression, and where its result goes, seen as a matrix.
#[derive(Clone, Debug)]
pub struct Layout {
    pub(super) expression: Expression,
    /// The expression's loads, then its destination if it has one.
    pub(super) views: Vec<View>,
    pub(super) rows: Vec<Run>,
    /// Never empty. Vectors lie along the last.
    pub(super) cols: Vec<Run>,
}

impl Layout {
    /// For reading `expression`. Rows count over the axes `rows`, outermost first, and columns over `cols`.
    pub fn input(expression: Expression, shape: &[usize], rows: &[usize], cols: &[usize]) -> Self {
        let views = expression.views().cloned().collect();
        Self::new(expression, views, shape, rows, cols)
    }

    pub fn output(sink: &Sink, rows: &[usize], cols: &[usize]) -> Self {
        let views = sink.expression.views().chain([&sink.destination]).cloned().collect();
        Self::new(sink.expression.clone(), views, &sink.destination.shape, rows, cols)
    }

    /// With columns as long as possible, and in the order of the destination.
    pub fn flat(sink: &Sink) -> Self {
        let mut layout = Self::output(sink, &[], &sink.destination.order());
        layout.rows = layout.cols.drain(..layout.cols.len() - 1).collect();
        layout
    }

    fn new(
        expression: Expression,
        views: Vec<View>,
        shape: &[usize],
        rows: &[usize],
        cols: &[usize],
    ) -> Self {
        let (rows, mut cols) = (runs(&views, shape, rows), runs(&views, shape, cols));
        if cols.is_empty() {
            cols.push(Run { extent: 1, strides: vec![0; views.len()] });
        }
        Self { expression, views, rows, cols }
    }

    pub fn dtype(&self) -> umiak_ir::DType {
        self.expression.dtype()
    }

    pub fn row_count(&self) -> usize {
        self.rows.iter().map(|run| run.extent).product()
    }

    pub fn col_count(&self) -> usize {
        self.cols.iter().map(|run| run.extent).product()
    }

    pub(super) fn innermost(&self) -> &Run {
        &self.cols[self.cols.len() - 1]
    }

    /// Whether every vector of this view that starts at a multiple of `lanes` is contiguous and aligned.
    pub(super) fn has_vectors(&self, view: usize, lanes: usize) -> bool {
        let outer = self.rows.iter().chain(&self.cols[..self.cols.len() - 1]);
        let mut steps = outer.map(|run| run.strides[view]).chain([self.views[view].offset]);
        self.innermost().strides[view] == 1 && steps.all(|step| step % lanes as isize == 0)
    }

    /// The widest vectors, up to eight, that fill the columns and suit every view that is contiguous along them.
    pub fn widest_lanes(&self) -> usize {
        let contiguous: Vec<_> =
            (0..self.views.len()).filter(|&view| self.innermost().strides[view] == 1).collect();
        let suits = |&lanes: &usize| {
            self.innermost().extent.is_multiple_of(lanes)
                && contiguous.iter().all(|&view| self.has_vectors(view, lanes))
        };
        [8, 4, 2].into_iter().find(suits).filter(|_| !contiguous.is_empty()).unwrap_or(1)
    }
}

fn runs(views: &[View], shape: &[usize], axes: &[usize]) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    // A batch of one keeps its axis, so that its kernel also serves larger batches.
    let is_outer_batch =
        |axis: usize| axis == 0 && axes[0] == 0 && axes.iter().any(|&other| shape[other] != 1);
    for &axis in axes.iter().filter(|&&axis| shape[axis] != 1 || is_outer_batch(axis)) {
        let run = Run { extent: shape[axis], strides: views.iter().map(|view| view.strides[axis]).collect() };
        let continues =
            |outer: &Run| outer.strides.iter().zip(&run.strides).all(|(&a, &b)| a == b * run.extent as isize);
        match runs.last_mut() {
            Some(outer) if continues(outer) => *outer = Run { extent: outer.extent * run.extent, ..run },
            _ => runs.push(run),
        }
    }
    if runs.is_empty()
        && let Some(&axis) = axes.first()
    {
        runs.push(Run { extent: 1, strides: views.iter().map(|view| view.strides[axis]).collect() });
    }
    runs
}
