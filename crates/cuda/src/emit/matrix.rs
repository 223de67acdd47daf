//! How a kernel's rows and columns map to the elements of several views at once.

use umiak_schedule::{Expression, Factors, Sink, Size, View};

/// Neighbouring axes that every view walks as one.
#[derive(Clone, Debug)]
pub struct Run {
    pub extent: Size,
    /// One for each view.
    pub strides: Vec<Size>,
}

/// An expression, and where its result goes, seen as a matrix.
#[derive(Clone, Debug)]
pub struct Matrix {
    pub expression: Expression,
    /// The expression's loads, then its destination if it has one.
    pub views: Vec<View>,
    pub rows: Vec<Run>,
    /// Never empty. Vectors lie along the last.
    pub cols: Vec<Run>,
}

impl Matrix {
    /// For reading `expression`. Rows count over the axes `rows`, outermost first, and columns over `cols`.
    pub fn input(expression: Expression, shape: &[Size], rows: &[usize], cols: &[usize]) -> Self {
        let views = expression.views().cloned().collect();
        Self::new(expression, views, shape, rows, cols)
    }

    pub fn output(sink: &Sink, rows: &[usize], cols: &[usize]) -> Self {
        if let Some(factors) = Factors::of(sink) {
            return Self::output(&factors.sink(sink), &factors.axes(rows), &factors.axes(cols));
        }
        let views = sink.expression.views().chain([&sink.destination]).cloned().collect();
        Self::new(sink.expression.clone(), views, &sink.destination.shape, rows, cols)
    }

    /// With the last axis of `order` as the columns.
    pub fn by_last_axis(sink: &Sink, order: &[usize]) -> Self {
        let (rows, cols) = order.split_at(order.len().saturating_sub(1));
        Self::output(sink, rows, cols)
    }

    /// With columns as long as possible.
    pub fn flat(sink: &Sink, order: &[usize]) -> Self {
        let mut matrix = Self::output(sink, &[], order);
        matrix.rows = matrix.cols.drain(..matrix.cols.len() - 1).collect();
        matrix
    }

    fn new(expression: Expression, views: Vec<View>, shape: &[Size], rows: &[usize], cols: &[usize]) -> Self {
        let (rows, mut cols) = (runs(&views, shape, rows), runs(&views, shape, cols));
        if cols.is_empty() {
            cols.push(Run { extent: 1.into(), strides: vec![0.into(); views.len()] });
        }
        Self { expression, views, rows, cols }
    }

    pub fn row_count(&self) -> Size {
        self.rows.iter().fold(1.into(), |count, run| count * run.extent)
    }

    pub fn col_count(&self) -> Size {
        self.cols.iter().fold(1.into(), |count, run| count * run.extent)
    }

    pub fn innermost(&self) -> &Run {
        &self.cols[self.cols.len() - 1]
    }

    /// Whether every vector of this view that starts at a multiple of `lanes` is contiguous and aligned.
    pub fn has_vectors(&self, view: usize, lanes: usize) -> bool {
        let outer = self.rows.iter().chain(&self.cols[..self.cols.len() - 1]);
        let mut steps = outer.map(|run| run.strides[view]).chain([self.views[view].offset]);
        self.innermost().strides[view].is(1) && steps.all(|step| step.is_multiple_of(lanes))
    }

    /// The widest vectors, up to eight, that fill the columns and suit every view that is contiguous along them.
    pub fn widest_lanes(&self) -> usize {
        let contiguous: Vec<_> =
            (0..self.views.len()).filter(|&view| self.innermost().strides[view].is(1)).collect();
        let suits = |&lanes: &usize| {
            !contiguous.is_empty()
                && self.innermost().extent.is_multiple_of(lanes)
                && contiguous.iter().all(|&view| self.has_vectors(view, lanes))
        };
        [8, 4, 2].into_iter().find(suits).unwrap_or(1)
    }
}

fn runs(views: &[View], shape: &[Size], axes: &[usize]) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for &axis in axes.iter().filter(|&&axis| !shape[axis].is(1)) {
        let run = Run { extent: shape[axis], strides: views.iter().map(|view| view.strides[axis]).collect() };
        let continues =
            |outer: &Run| outer.strides.iter().zip(&run.strides).all(|(&a, &b)| a == b * run.extent);
        match runs.last_mut() {
            Some(outer) if continues(outer) => *outer = Run { extent: outer.extent * run.extent, ..run },
            _ => runs.push(run),
        }
    }
    if runs.is_empty()
        && let Some(&axis) = axes.first()
    {
        runs.push(Run { extent: 1.into(), strides: views.iter().map(|view| view.strides[axis]).collect() });
    }
    runs
}
