//! The way from a kernel's results to their destination. What is cheap happens in the kernel's registers, and the
//! rest in a program, while the results are still in the cache.

use std::ops::Range;

use umiak_ir::{Activation, Binary, DType};
use umiak_schedule::Function;
use umiak_simd::{Ending, Finish, MOST_LANES};

use super::program::{Program, floats};
use crate::bound::{Expression, Sink, Term};
use crate::constants::Constants;
use crate::space::{Matrix, Space, Worker};

/// What a kernel can do in its registers.
#[derive(Clone, Copy, PartialEq)]
pub enum Fusion {
    None,
    /// A bias for each column, and a [`Finish`].
    Activation,
    /// Also a residual between those two.
    Residual,
    /// Also a scale for each column before the bias, as sums of levels have.
    Scaled,
}

pub struct Epilogue {
    /// With room for a whole vector from any column on.
    pub biases: Vec<f32>,
    /// As long as the biases, with [`Fusion::Scaled`].
    pub scales: Option<Vec<f32>>,
    pub finish: Finish,
    residual: Option<Matrix>,
    /// The destination, if the kernel can write there itself.
    direct: Option<Matrix>,
    rest: Option<Program>,
}

impl Epilogue {
    pub fn new(sink: &Sink, space: &Space, fusion: Fusion, constants: &Constants) -> Option<Self> {
        let expression = &sink.expression;
        let head = expression.terms.iter().position(|(term, _)| matches!(term, Term::Head))?;
        let mut peeler = Peeler { expression, head };
        let (mut biases, mut residual, mut finish) = (Vec::new(), None, Finish::None);
        let scales = (fusion == Fusion::Scaled).then(|| {
            let scales = peeler.operand(Binary::Mul, |term| by_column(term, space, constants));
            let mut scales = scales.unwrap_or_default();
            scales.resize(space.column_count() + MOST_LANES, 1.0);
            scales
        });
        if fusion != Fusion::None {
            biases = vec![0.0; space.column_count() + MOST_LANES];
            while let Some(terms) = peeler.operand(Binary::Add, |term| by_column(term, space, constants)) {
                biases.iter_mut().zip(terms).for_each(|(bias, term)| *bias += term);
            }
            if fusion != Fusion::Activation {
                residual = peeler.operand(Binary::Add, |term| match term {
                    Term::Load(view) => space.matrix(view),
                    _ => None,
                });
            }
            finish = peeler.finish();
        }
        let direct = space.matrix(&sink.destination);
        let rest = match direct {
            Some(_) if peeler.head == expression.result() => None,
            _ => Some(Program::storing(expression, Some(peeler.head), &sink.destination, space)?),
        };
        Some(Self { biases, scales, finish, residual, direct, rest })
    }

    /// For a kernel that must write contiguous rows of `columns`.
    pub fn only_dense(mut self, sink: &Sink, space: &Space) -> Option<Self> {
        if self.direct.is_some_and(|direct| direct.row_stride != space.column_count() as isize) {
            self.direct = None;
            if self.rest.is_none() {
                let head = Some(sink.expression.result());
                self.rest = Some(Program::storing(&sink.expression, head, &sink.destination, space)?);
            }
        }
        Some(self)
    }

    pub fn passes(&self) -> usize {
        self.rest.as_ref().map_or(0, Program::passes)
    }

    /// Where the kernel puts these results, and the floats from one row to the next.
    pub fn place(
        &self,
        worker: &mut Worker,
        rows: &Range<usize>,
        columns: &Range<usize>,
    ) -> (*mut f32, isize) {
        match &self.direct {
            Some(matrix) => (matrix.locate(worker, rows.start, columns.start), matrix.row_stride),
            None => (worker.scratch.head.reserve(rows.len() * columns.len()), columns.len() as isize),
        }
    }

    /// For a product whose results start at this row, and at column 0.
    pub fn ending(&self, worker: &Worker, row: usize) -> Ending {
        let mut ending = Ending { biases: self.biases.as_ptr(), finish: self.finish, ..Ending::PLAIN };
        if let Some(scales) = &self.scales {
            ending.scales = scales.as_ptr();
        }
        if let Some(matrix) = &self.residual {
            (ending.residual, ending.residual_stride) = (matrix.locate(worker, row, 0), matrix.row_stride);
        }
        ending
    }

    /// # Safety
    /// The results must be in their [place](Self::place), and the worker's buffers must hold the rows.
    pub unsafe fn complete(&self, worker: &mut Worker, rows: Range<usize>, columns: Range<usize>) {
        if let Some(program) = &self.rest {
            let (start, stride) = self.place(worker, &rows, &columns);
            // SAFETY: the caller's promise is the same.
            unsafe { program.run(worker, rows, columns, Some(floats(start, stride)), None) }
        }
    }
}

/// The term's value in each column, if it is constant and the same in every row.
fn by_column(term: &Term, space: &Space, constants: &Constants) -> Option<Vec<f32>> {
    match (term, &space.columns[..]) {
        (Term::Load(view), &[axis])
            if space.rows.iter().all(|&row| view.strides[row] == 0 || view.shape[row] == 1) =>
        {
            constants.along(view, axis)
        }
        _ => number(term).map(|number| vec![number; space.column_count()]),
    }
}

fn number(term: &Term) -> Option<f32> {
    if let Term::Scalar(value) = term { Some(value.to_f32s()[0]) } else { None }
}

/// Moves the head of an expression forward, past the terms that the kernel takes over.
struct Peeler<'a> {
    expression: &'a Expression,
    head: usize,
}

impl Peeler<'_> {
    /// The only reader of the head, with its function and operands.
    fn next(&self) -> Option<(usize, Function, &[usize])> {
        let mut readers = self.expression.terms.iter().enumerate().filter_map(|(index, term)| match term {
            (Term::Apply(function, operands), dtype) if operands.contains(&self.head) => {
                Some((*dtype == DType::F32).then_some((index, *function, &operands[..])))
            }
            _ => None,
        });
        readers.next().filter(|_| readers.next().is_none())?
    }

    /// Takes the next term if it is `kind` of the head and of something that `accept` takes.
    fn operand<T>(&mut self, kind: Binary, accept: impl Fn(&Term) -> Option<T>) -> Option<T> {
        let (index, function, &[a, b]) = self.next()? else { return None };
        let matches =
            function == Function::Binary(kind) || (kind == Binary::Mul && function == Function::Scale);
        let other = (matches && a != b).then_some(if a == self.head { b } else { a })?;
        let accepted = accept(&self.expression.terms[other].0)?;
        self.head = index;
        Some(accepted)
    }

    fn finish(&mut self) -> Finish {
        let Some((index, Function::Activation(kind), _)) = self.next() else { return Finish::None };
        let (low, high) = match kind {
            Activation::Relu => (0.0, f32::INFINITY),
            Activation::Clip { min, max } => (min, max),
            Activation::HardSwish => {
                self.head = index;
                let gain = self.operand(Binary::Mul, |term| number(term).filter(|gain| gain.is_normal()));
                let (gain, shift) = (gain.unwrap_or(1.0), self.operand(Binary::Add, number).unwrap_or(0.0));
                let (low, high) = (gain.min(0.0), gain.max(0.0));
                return Finish::Gate { slope: gain / 6.0, offset: gain / 2.0, low, high, shift };
            }
            _ => return Finish::None,
        };
        self.head = index;
        Finish::Clamp { low, high }
    }
}
