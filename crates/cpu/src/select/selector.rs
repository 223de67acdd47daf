//! The steps of a plan in the making.

use std::sync::Arc;

use umiak_ir::{DType, Op, Origin, Result, Tensor, element_count, error};
use umiak_schedule::Buffer;
use umiak_simd::Kernels;

use crate::bound::{Expression, Sink, Term, View};
use crate::constants::Constants;
use crate::fallback::Fallback;
use crate::kernels::{CopyElements, Kernel, Map, Panels};
use crate::memory::Slabs;
use crate::pointwise::{Epilogue, Fusion, supports};
use crate::space::Space;
use crate::step::{Action, Step};
use crate::weights::{Form, Weights};

/// The most memory that one tensor may take, as in the evaluator.
const MOST_BYTES: usize = 16 << 30;

/// An operator's task at one input size.
pub struct Task<'a> {
    pub op: &'a Op,
    pub operands: Vec<Operand>,
    pub sink: Sink,
    pub others: Vec<View>,
}

#[derive(Clone)]
pub struct Operand {
    pub source: Expression,
    pub shape: Vec<usize>,
}

impl Operand {
    pub fn known(tensor: Tensor) -> Self {
        let (shape, dtype) = (tensor.shape().to_vec(), tensor.dtype());
        Self { source: Expression { terms: vec![(Term::Scalar(tensor), dtype)] }, shape }
    }

    /// The elements, if the host has them.
    pub fn tensor(&self) -> Option<&Tensor> {
        match &self.source.terms[..] {
            [(Term::Scalar(tensor), _)] if tensor.shape() == self.shape => Some(tensor),
            _ => None,
        }
    }
}

pub struct Selector<'a> {
    pub simd: &'static Kernels,
    pub constants: &'a Constants,
    pub weights: &'a Weights,
    /// The size of each working buffer.
    pub bytes: Vec<usize>,
    pub steps: Vec<Step>,
    /// Of the steps that are added next.
    pub origins: Vec<Arc<Origin>>,
}

impl Selector<'_> {
    pub fn add_buffer(&mut self, dtype: DType, shape: &[usize]) -> Result<Buffer> {
        let count = element_count(shape).filter(|&count| count <= MOST_BYTES / dtype.size());
        let count = count.ok_or_else(|| {
            error!(Input, "a result of {dtype}{shape:?} is past the limit of {} GiB", MOST_BYTES >> 30)
        })?;
        self.bytes.push(count * dtype.size());
        Ok(Buffer::Working(self.bytes.len() - 1))
    }

    pub fn allocate(&mut self, dtype: DType, shape: &[usize], order: &[usize]) -> Result<View> {
        Ok(View::dense(self.add_buffer(dtype, shape)?, dtype, shape, order))
    }

    /// The operand in new memory.
    pub fn stored(&mut self, operand: &Operand, order: &[usize]) -> Result<Operand> {
        let view = self.allocate(operand.source.dtype(), &operand.shape, order)?;
        self.pointwise(operand.source.clone(), view.clone())?;
        Ok(Operand { source: Expression::load(view), shape: operand.shape.clone() })
    }

    pub fn pointwise(&mut self, expression: Expression, destination: View) -> Result<()> {
        if destination.count() == 0 {
            return Ok(());
        }
        let sink = Sink::plain(destination);
        if let Some(map) = supports(&expression).then(|| Map::new(&expression, &sink.destination)).flatten() {
            self.push(map, &expression, &[], &sink);
        } else if let Some(from) = expression.as_view() {
            self.push(CopyElements::new(from, &sink.destination), &expression, &[], &sink);
        } else {
            self.fall_back(Fallback::Pointwise { expression, destination: sink.destination });
        }
        Ok(())
    }

    pub fn epilogue(&self, sink: &Sink, space: &Space, fusion: Fusion) -> Option<Epilogue> {
        Epilogue::new(sink, space, fusion, self.constants)
    }

    /// See [`Weights::packed`].
    pub fn packed(
        &self,
        weights: &Operand,
        form: Form,
        pack: impl Fn(&Tensor, &mut Slabs) -> Result<Panels>,
    ) -> Result<Arc<Panels>> {
        self.weights.packed((self.constants, &weights.source, &weights.shape), form, &pack)
    }

    /// Adds a kernel that reads `input`, which is its first operand, the `others`, and what the sink does.
    pub fn push(
        &mut self,
        kernel: impl Kernel + 'static,
        input: &Expression,
        others: &[View],
        sink: &Sink,
    ) -> &mut Step {
        self.steps.push_mut(Step {
            action: Action::Kernel(Box::new(kernel)),
            origins: self.origins.clone(),
            input: input.views().cloned().collect(),
            reads: others.iter().chain(sink.expression.views()).cloned().collect(),
            writes: vec![sink.destination.clone()],
        })
    }

    pub fn fall_back(&mut self, fallback: Fallback) {
        let (reads, writes) = match &fallback {
            Fallback::Pointwise { expression, destination } => {
                (expression.views().cloned().collect(), vec![destination.clone()])
            }
            Fallback::Operator { operands, results, .. } => {
                (operands.iter().flat_map(|(source, _)| source.views()).cloned().collect(), results.clone())
            }
        };
        let (action, origins) = (Action::Fallback(fallback), self.origins.clone());
        self.steps.push(Step { action, origins, input: Vec::new(), reads, writes });
    }
}

/// Unwraps an option, or returns `Ok(None)`: the task has no fast kernel.
macro_rules! or_decline {
    ($option:expr) => {
        match $option {
            Some(value) => value,
            None => return Ok(None),
        }
    };
}
pub(super) use or_decline;
